"""From a config to running environments, in this process or in a worker."""

import contextlib
import functools
import inspect
import random
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict
from gymnasium.wrappers import TimeLimit, TransformObservation

from parlzoo import bsuite_ids, env_names
from parlzoo.common import sources, spaces
from parlzoo.config import EnvConfig, layer_from_pairs, resolve
from parlzoo.distributed.heartbeat import Heartbeat, Phase
from parlzoo.distributed.worker import Worker, wait
from parlzoo.envs.atari import AtariEnv, AtariVecEnv
from parlzoo.envs.base import Step, VecEnv
from parlzoo.envs.bsuite import BsuiteEnv, BsuiteVecEnv
from parlzoo.envs.gym import GymVecEnv
from parlzoo.envs.unity import UnityEnv, UnityVecEnv, open_scene
from parlzoo.errors import UserError, summarize


class EnvSpec(NamedTuple):
    """All that a fresh process needs to make an environment."""

    config: EnvConfig
    factory: Any  # None for Atari; else a source, a callable, or a Gymnasium id or spec
    wrappers: tuple[sources.Source, ...] = ()
    step_limit: int | None = None  # a last resort, on top of the environment's own limit

    @classmethod
    def of(cls, config: EnvConfig, factory: Callable[..., Any] | None = None) -> "EnvSpec":
        name = config.name
        if factory is None and env_names.parse(name).rom:
            return cls(config, None)
        if factory is None and env_names.is_unity(name):
            return cls(config, UnityEnv)
        if name.startswith(bsuite_ids.PREFIX):
            factory = functools.partial(BsuiteEnv, name)
        # A worker has not run the script that registered an id, so it gets the spec itself.
        made_by = factory or gymnasium.registry.get(name) or sources.portable(env_names.BUILT_IN.get(name, name))
        return cls(config, made_by, tuple(sources.portable(wrapper.source) for wrapper in config.wrappers))

    @property
    def is_atari(self) -> bool:
        return self.factory is None

    @property
    def is_bsuite(self) -> bool:
        return self.config.name.startswith(bsuite_ids.PREFIX)

    @property
    def is_unity(self) -> bool:
        return self.factory is UnityEnv

    @property
    def timeouts(self) -> dict[Phase, float]:
        return {Phase.STARTING: self.config.startup_timeout, Phase.STEPPING: self.config.timeout}

    def make(self) -> gymnasium.Env:
        if self.is_atari:
            return AtariEnv(self.config)
        if self.is_unity:
            limit = self.config.max_episode_steps
            return TimeLimit(UnityEnv(self.config), limit) if limit else UnityEnv(self.config)
        env = self._make_bare()
        for source, wrapper in zip(self.wrappers, self.config.wrappers, strict=True):
            env = _call(sources.load(source), "env.wrappers", env, **wrapper.kwargs)
        if not isinstance(env, gymnasium.Env):
            raise UserError(f"{self.config.name} gave a {type(env).__name__}. Return one gymnasium.Env.")
        if limit := self.config.max_episode_steps or self.step_limit:
            env = TimeLimit(env, limit)
        spaces.check_supported(env.observation_space, env.action_space)
        return _channels_first(env)

    def _make_bare(self) -> Any:
        factory, kwargs = self.factory, dict[str, Any](self.config.kwargs)
        # `package:Name-v0` is Gymnasium's way to import a package and then look an id up.
        is_id = isinstance(factory, str) and not sources.is_file(factory) and "-" in factory
        if not is_id and not isinstance(factory, gymnasium.envs.registration.EnvSpec):
            return _call(sources.load(factory), "env.kwargs", **kwargs)
        try:
            return gymnasium.make(factory, self.config.max_episode_steps, disable_env_checker=True, **kwargs)
        except (gymnasium.error.Error, ImportError, TypeError) as error:
            raise UserError(f"Gymnasium can't make {self.config.name}. {summarize(error)}") from None


def make_env(config: EnvConfig | dict[str, Any] | str) -> gymnasium.Env:
    """One Gymnasium environment, preprocessed as in training, with true rewards and whole games."""
    if not isinstance(config, EnvConfig):
        values = {"name": config} if isinstance(config, str) else config
        config = resolve([layer_from_pairs("make_env", {"env": values, "actors.count": 0})]).env
    return EnvSpec.of(config).make()


def seeds_for(count: int, *key: int) -> list[int]:
    """Unrelated seeds for each key. Consecutive ones would make runs 1 and 2 share nearly all their games."""
    return (np.random.SeedSequence([len(key), *key]).generate_state(count) >> 1).tolist()


def open_envs(env_spec: EnvSpec, seeds: Sequence[int], heartbeat: Heartbeat | None = None) -> VecEnv:
    """One slot for each seed, in this process."""
    if env_spec.is_atari:
        return AtariVecEnv(env_spec.config, seeds)
    if env_spec.is_bsuite:
        return BsuiteVecEnv(env_spec.config, seeds)
    if env_spec.is_unity:
        limit = env_spec.config.max_episode_steps or env_spec.step_limit
        return UnityVecEnv(open_scene(env_spec.config, seeds[0], heartbeat), len(seeds), limit)
    if heartbeat is not None:  # in a worker, whose global generators are ours: some environments draw from them
        random.seed(seeds[0])
        np.random.seed(seeds[0])
    return GymVecEnv(env_spec.make, seeds, heartbeat or Heartbeat())


def open_watched(env_spec: EnvSpec, seeds: Sequence[int], in_worker: bool = True) -> VecEnv:
    """Like `open_envs`, but code that could hang or crash runs in a worker, under the time-outs."""
    built_in = env_spec.config.name in env_names.BUILT_IN and not env_spec.wrappers
    trusted = built_in or env_spec.is_atari or env_spec.is_bsuite or env_spec.is_unity  # it watches its own
    return _InWorker(env_spec, seeds) if in_worker and not trusted else open_envs(env_spec, seeds)


def read_spaces(env_spec: EnvSpec, in_worker: bool = True) -> spaces.Spaces:
    """Start one environment, to learn its spaces and that it works."""
    with contextlib.closing(open_watched(env_spec, [0], in_worker)) as envs:
        return envs.spaces


class _InWorker(VecEnv):
    def __init__(self, env_spec: EnvSpec, seeds: Sequence[int]) -> None:
        self.num_envs, self._worker = len(seeds), Worker("The environment's worker", env_spec.timeouts)
        try:
            self._worker.host(open_envs, env_spec, seeds)
            wait([self._worker])
            self.spaces = self._worker.call("__getattribute__", "spaces")
        except BaseException:
            self._worker.close(grace=0)
            raise

    def receive(self) -> Step:
        return self._worker.call("receive")

    def send(self, slots: np.ndarray, actions: np.ndarray) -> None:
        self._worker.call("send", slots, actions)

    def close(self) -> None:
        self._worker.close()


def _call(function: Callable[..., Any], key: str, *arguments: Any, **kwargs: Any) -> Any:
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
