"""The recipe for each algorithm on each kind of environment, where it differs from the schema's."""

from typing import Any, Literal

from parlzoo import bsuite_ids
from parlzoo.config.schema import AlgorithmConfig
from parlzoo.errors import ConfigError

Kind = Literal["atari", "image", "vector", "continuous", "bsuite"]
KINDS_BY_SPACES: tuple[Kind, ...] = ("vector", "continuous", "image")  # only a running environment tells which
Values = dict[str, Any]

_PIXELS: dict[str, Values] = {
    "impala": {
        "steps": 1_400_000,
        "algorithm": {"minibatches": 2, "learning_rate": 1.5e-3, "entropy_weight": 0.0025},
    },
    "a2c": {
        "steps": 1_200_000,
        "env": {"num_envs": 16},
        "model": {"previous_action": True},
        "actors": {"count": 2},
        "algorithm": {
            "gamma": 0.97,
            "trace_lambda": 0.95,
            "rollout_length": 32,
            "learning_rate": 2.5e-3,
            "entropy_weight": 0.002,
        },
    },
    "ppo": {
        "steps": 700_000,
        "env": {"num_envs": 16},
        "model": {"previous_action": True},
        "algorithm": {
            "epochs": 3,
            "collect_ahead": True,
            "learning_rate": 1.5e-3,
            "clip_range": 0.1,
            "entropy_weight": 0.001,
        },
    },
}
_ALL_PIXELS: Values = {"algorithm": {"optimizer": "muon", "gamma": 0.98}}

_VECTORS: dict[str, Values] = {
    "impala": {"algorithm": {"rollout_length": 32, "minibatches": 2, "learning_rate": 2e-3}},
    "a2c": {"env": {"num_envs": 16}, "algorithm": {"rollout_length": 32, "learning_rate": 2e-3}},
    "ppo": {
        "env": {"num_envs": 16},
        "algorithm": {"rollout_length": 32, "epochs": 4, "minibatches": 2, "normalize_advantages": True},
    },
}
_ALL_VECTORS: Values = {"steps": 300_000, "model": {"encoder": "mlp", "hidden_size": 64}}

_BSUITE: dict[str, Values] = {
    "impala": {"algorithm": {"minibatches": 1, "learning_rate": 5e-3}},
    "a2c": {"algorithm": {"learning_rate": 5e-3}},
    "ppo": {"env": {"num_envs": 50}, "algorithm": {"epochs": 3, "minibatches": 1, "learning_rate": 1e-2}},
}
_LONGEST_ROLLOUT = 101  # memory_len's longest episode

_BY_KIND: dict[Kind, Values] = {
    "atari": {"algorithm": {"scale_values": False}},  # its rewards are clipped instead
    "image": {},
    "vector": {},
    "continuous": {"algorithm": {"entropy_weight": 0.0}},
    # Normalising and scaling are fitted to random play, which would be experience that bsuite does not count.
    "bsuite": {
        "env": {"num_envs": 20},  # divides both of bsuite's counts of episodes
        "actors": {"count": 0},  # its environments are trusted, and a step costs less than handing it over
        "model": {"normalize": False},
        "algorithm": {"scale_values": False, "optimizer": "muon", "trace_lambda": 0.8},
    },
}

ALGORITHMS = tuple(_PIXELS)


def merge(*layers: Values) -> Values:
    """Later values win. Sections merge key by key, and so do `kwargs`."""
    merged: Values = {}
    for layer in layers:
        for key, value in layer.items():
            old = merged.get(key)
            merged[key] = merge(old if isinstance(old, dict) else {}, value) if isinstance(value, dict) else value
    return merged


def defaults(algorithm: str, kind: Kind, env: str = "") -> Values:
    shared, recipes = (_ALL_PIXELS, _PIXELS) if kind in ("atari", "image") else (_ALL_VECTORS, _VECTORS)
    layers = [shared, recipes.get(algorithm, {}), _BY_KIND[kind], {"algorithm": {"name": algorithm}}]
    if kind == "bsuite":
        layers += [_BSUITE.get(algorithm, {}), _for_bsuite_id(env)]
    return merge(*layers)


def _for_bsuite_id(name: str) -> Values:
    """A rollout is one whole episode, so that the gradient reaches from its last step to its first."""
    length = bsuite_ids.longest_episode(name)
    # The episodes end the run. `steps` only caps it, with room for those that are left unfinished.
    steps = 2 * length * bsuite_ids.episodes(name)
    return {"steps": steps, "algorithm": {"rollout_length": length if length <= _LONGEST_ROLLOUT else 32}}


def algorithm_config(name: str, settings: Values) -> AlgorithmConfig:
    """The settings of an algorithm that is built by hand, over its defaults for vector observations."""
    config = AlgorithmConfig.model_validate({**defaults(name, "vector")["algorithm"], **settings})
    if problems := config.problems():
        raise ConfigError("\n".join(f"{key} {reason}" for key, reason in problems))
    return config
