"""Classes and functions of `parlzoo.envs` under the names, and with the arguments, that they were released with."""

from collections.abc import Sequence
from typing import Any

from parlzoo.common.spaces import Spaces
from parlzoo.config import registry
from parlzoo.distributed import Heartbeat
from parlzoo.envs import EnvSpec, VecEnv, make_env, seeds_for  # noqa: F401
from parlzoo.families.unity import UnityEnv, UnityVecEnv, one_play, open_scene  # noqa: F401

Envs = VecEnv


def _is_of(family: str) -> property:
    return property(lambda spec: type(spec.family) is registry.FAMILIES.load(family))


class Blueprint(EnvSpec):
    is_atari, is_bsuite, is_unity = map(_is_of, ("atari", "bsuite", "unity"))


class UnityEnvs(UnityVecEnv):
    def __init__(self, scene: Any, slot_count: int, step_limit: int | None = None) -> None:
        super().__init__(scene, slot_count, step_limit)


def open_envs(blueprint: EnvSpec, seeds: Sequence[int], heartbeat: Heartbeat | None = None) -> VecEnv:
    return blueprint.open(seeds, heartbeat)


def open_watched(blueprint: EnvSpec, seeds: Sequence[int], in_worker: bool = True) -> VecEnv:
    return blueprint.open_watched(seeds, in_worker)


def read_spaces(blueprint: EnvSpec, in_worker: bool = True) -> Spaces:
    return blueprint.read_spaces(in_worker)
