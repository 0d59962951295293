"""One batched interface over every family. A new family is an adapter here and a branch in `opening`."""

from parlzoo.envs.base import Envs, Episode, Step
from parlzoo.envs.opening import Blueprint, make_env, open_envs, open_watched, read_spaces, seeds_for

__all__ = [
    "Blueprint",
    "Envs",
    "Episode",
    "Step",
    "make_env",
    "open_envs",
    "open_watched",
    "read_spaces",
    "seeds_for",
]
