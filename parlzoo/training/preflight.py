"""Everything that can be checked before a run starts: its config, its environment, its model and its size."""

import contextlib
import logging
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import psutil
from gymnasium.spaces import Box, Dict

from parlzoo.common import sources, spaces, tree
from parlzoo.config import Config, Kind, Layer, layer_from_pairs, registry, resolve
from parlzoo.distributed.ray import check_settings
from parlzoo.envs import EnvSpec
from parlzoo.errors import ConfigError

_GB = 2**30
_ACTOR_BYTES = 200 * 2**20
_STEP_BYTES = 40  # of a batch, apart from observations and memory
_COPIES = 4  # the actor's batch, the learner's, the one before it, and a minibatch
_ACTIVATION_BYTES = {"small": 90, "nature": 70, "resnet": 400, "mlp": 12}  # for each number in an observation

# What a checkpoint's weights, optimizer and curves depend on. Any other key may change when a run resumes.
_FIXED = ("seed", "model", "env", "algorithm.name", "algorithm.optimizer")
_FREE = ("env.num_envs", "env.timeout", "env.startup_timeout")
_log = logging.getLogger("parlzoo")


def plan(layers: Sequence[Layer], env: Callable[..., Any] | None = None) -> tuple[Config, EnvSpec, spaces.Spaces]:
    """Resolve the config. Its defaults depend on the environment's spaces, so one environment is started."""
    config = resolve(layers)
    check_settings(config)
    env_spec = EnvSpec.of(config.env, env)
    origin = ", ".join(dict.fromkeys(layer.origin for layer in layers if layer.values)) or "the defaults"
    reject_oversized(config, 0, env_spec, origin)
    env_spaces, surveyed = env_spec.family.survey(env_spec, config, layers)
    config = resolve([*layers, layer_from_pairs("the environment", surveyed)], _kind(env_spaces))
    for remark in (remark for family in registry.families() for remark in family.remarks(layers, config)):
        _log.warning("%s", remark)
    zeros = tree.leaves(spaces.zeros_observation(env_spaces.observation, ()))
    reject_oversized(config, sum(leaf.nbytes for leaf in zeros), env_spec, origin)
    return config, env_spec._replace(config=config.env), env_spaces


def reject_oversized(config: Config, observation_bytes: int, env_spec: EnvSpec, origin: str) -> None:
    """A rough sum that errs low, so that only what surely can't fit is rejected."""
    model, algorithm = config.model, config.algorithm
    hidden = 0 if model.source or model.core == "none" else model.hidden_size * model.num_layers
    per_number = 0 if model.source or config.device.startswith("gpu") else _ACTIVATION_BYTES.get(model.encoder, 0)
    minibatch = config.batch_steps // algorithm.minibatches
    actors = config.actors.count * _ACTOR_BYTES
    actors += config.env.num_envs * env_spec.family.env_bytes
    needed = (
        _COPIES * config.batch_steps * (observation_bytes + _STEP_BYTES)
        + minibatch * (observation_bytes * per_number // 4 + 64 * hidden)
        + (0 if config.actors.address else actors)  # on a cluster, they are on other machines
        + 5 * 16 * hidden * model.hidden_size
    )
    if needed > (limit := _memory_limit()):
        raise ConfigError(
            f"{origin}: a batch of {config.env.num_envs:,} envs x {algorithm.rollout_length:,} steps, with its model "
            f"and actors, needs at least {needed / _GB:,.1f} GB of memory, but there are {limit / _GB:.1f} GB. "
            "Lower env.num_envs, algorithm.rollout_length, model.hidden_size or actors.count."
        )


def reject_changes(before: Config, after: Config) -> None:
    """Raise if a run that was trained with `before` can't resume with `after`."""
    old, new = before.flat(), after.flat()
    fixed = [key for key in old if key in new and key not in _FREE and (key in _FIXED or key.split(".")[0] in _FIXED)]
    changed = [f"{key} from {old[key]!r} to {new[key]!r}" for key in fixed if _differ(old[key], new[key])]
    if bool(before.model.source) != bool(after.model.source):
        changed = [f"model.source from {before.model.source} to {after.model.source}"]
    if changed:
        raise ConfigError(
            f"A resumed run can't change {'; '.join(changed)}. "
            "Leave that out, or start a new run from these weights with --init-from."
        )


def _differ(old: Any, new: Any) -> bool:
    """The same class may be in another folder on another machine, or may have moved from a script to a file."""
    if isinstance(old, str) and isinstance(new, str) and any(map(sources.is_file, (old, new))):
        (old_home, _, old_name), (new_home, _, new_name) = old.rpartition(":"), new.rpartition(":")
        files = {re.split(r"[\\/]", home)[-1] for home in (old_home, new_home) if home != "__main__"}
        return "<" not in old_name and (old_name != new_name or len(files) > 1)
    if isinstance(old, list | dict) and tree.apply(lambda _: 0, old) == tree.apply(lambda _: 0, new):
        return any(map(_differ, tree.leaves(old), tree.leaves(new)))
    return bool(old != new)


def _kind(env_spaces: spaces.Spaces) -> Kind:
    space = env_spaces.observation
    if any(map(spaces.is_image, space.values() if isinstance(space, Dict) else [space])):
        return "image"
    return "continuous" if isinstance(env_spaces.action, Box) else "vector"


def _memory_limit() -> int:
    limits = [psutil.virtual_memory().total]
    for container_limit in ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"):
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(Path(container_limit).read_text()))
    if hasattr(psutil, "RLIMIT_AS"):
        limits += [psutil.Process().rlimit(kind)[0] for kind in (psutil.RLIMIT_AS, psutil.RLIMIT_DATA)]
    return min(limit for limit in limits if limit > 0)
