"""One batched interface over every family. A new family is an adapter here and a branch in `opening`."""

from parlzoo.envs.base import Episode, Step, VecEnv
from parlzoo.envs.opening import EnvSpec, make_env, open_envs, open_watched, read_spaces, seeds_for

__all__ = [
    "EnvSpec",
    "VecEnv",
    "Episode",
    "Step",
    "make_env",
    "open_envs",
    "open_watched",
    "read_spaces",
    "seeds_for",
]
