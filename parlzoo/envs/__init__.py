"""One batched interface over every family of environments."""

import sys
from typing import Any

from parlzoo.envs.padding import Pad
from parlzoo.envs.spec import EnvSpec, make_env, seeds_for
from parlzoo.envs.vec_env import Episode, Step, VecEnv

_RENAMED = ["Blueprint", "Envs", "open_envs", "open_watched", "read_spaces"]
__all__ = ["EnvSpec", "Episode", "Pad", "Step", "VecEnv", "make_env", "seeds_for"]
__all__ += _RENAMED


def __getattr__(name: str) -> Any:
    """What earlier releases had here, as `compat.aliases` lists it."""
    if name in _RENAMED:
        return getattr(sys.modules[f"{__name__}.opening"], name)
    if module := sys.modules.get(f"{__name__}.{name}"):
        return module
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
