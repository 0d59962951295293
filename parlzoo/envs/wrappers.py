"""What is put around a Gymnasium environment: the config's wrappers, its time limit, and Paddle's image layout."""

import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict
from gymnasium.wrappers import TimeLimit, TransformObservation

from parlzoo.common import sources, spaces
from parlzoo.errors import UserError

if TYPE_CHECKING:
    from parlzoo.envs import EnvSpec


def wrap(env: Any, spec: "EnvSpec") -> gymnasium.Env:
    for source, wrapper in zip(spec.wrappers, spec.config.wrappers, strict=True):
        env = call(sources.load(source), "env.wrappers", env, **wrapper.kwargs)
    if not isinstance(env, gymnasium.Env):
        raise UserError(f"{spec.config.name} gave a {type(env).__name__}. Return one gymnasium.Env.")
    if spec.time_limit:
        env = TimeLimit(env, spec.time_limit)
    spaces.check_supported(env.observation_space, env.action_space)
    return _channels_first(env)


def call(function: Callable[..., Any], key: str, *arguments: Any, **kwargs: Any) -> Any:
    try:
        inspect.signature(function).bind(*arguments, **kwargs)
    except TypeError as error:
        raise UserError(f"{getattr(function, '__name__', function)} can't be called: {error}. Check {key}.") from None
    return function(*arguments, **kwargs)


def _channels_first(env: gymnasium.Env) -> gymnasium.Env:
    """Gymnasium's images are `[H, W, C]`, or `[H, W]` when grey, and Paddle's `[C, H, W]`."""

    def turn(image: Any) -> np.ndarray:
        return np.atleast_3d(image).transpose(2, 0, 1)

    def is_last(space: gymnasium.Space) -> bool:
        shape = space.shape or ()
        colours = len(shape) == 3 and shape[2] <= 4
        return (
            isinstance(space, Box)
            and (colours or (len(shape) == 2 and space.dtype == np.uint8))
            and min(shape[:2]) >= 16
        )

    def turned(space: Any) -> gymnasium.Space:
        return Box(turn(space.low), turn(space.high), dtype=space.dtype) if is_last(space) else space

    space = env.observation_space
    if not isinstance(space, Dict):
        return TransformObservation(env, turn, turned(space)) if is_last(space) else env
    images = [key for key in space if is_last(space[key])]
    new_space = Dict({key: turned(entry) for key, entry in space.items()})
    return TransformObservation(env, lambda o: {**o, **{k: turn(o[k]) for k in images}}, new_space) if images else env
