"""The recipe for each algorithm on each kind of environment, where it differs from the schema's."""

from typing import Any, Literal, get_args

from parlzoo.config.schema import AlgorithmConfig
from parlzoo.errors import ConfigError

Kind = Literal["vector", "continuous", "image", "grid"]  # only a running environment tells which
KINDS: tuple[Kind, ...] = get_args(Kind)
Values = dict[str, Any]

_PIXELS: dict[str, Values] = {
    "impala": {"steps": 1_400_000, "algorithm": {"minibatches": 2, "learning_rate": 1.5e-3, "entropy_weight": 0.0025}},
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


_BY_KIND: dict[Kind, Values] = {
    "continuous": {"algorithm": {"entropy_weight": 0.0}},
    "grid": {"model": {"encoder": "grid"}},
}


def merge(*layers: Values) -> Values:
    """Later values win. Sections merge key by key, and so do `kwargs`."""
    merged: Values = {}
    for layer in layers:
        for key, value in layer.items():
            old = merged.get(key)
            merged[key] = merge(old if isinstance(old, dict) else {}, value) if isinstance(value, dict) else value
    return merged


def defaults(algorithm: str, kind: Kind) -> Values:
    """What a family of environments starts from, and may change."""
    shared, recipes = (_ALL_PIXELS, _PIXELS) if kind == "image" else (_ALL_VECTORS, _VECTORS)
    return merge(shared, recipes.get(algorithm, {}), _BY_KIND.get(kind, {}), {"algorithm": {"name": algorithm}})


def algorithm_config(name: str, settings: Values) -> AlgorithmConfig:
    """The settings of an algorithm that is built by hand, over its defaults for vector observations."""
    config = AlgorithmConfig.model_validate({**defaults(name, "vector")["algorithm"], **settings})
    if problems := config.problems():
        raise ConfigError("\n".join(f"{key} {reason}" for key, reason in problems))
    return config
