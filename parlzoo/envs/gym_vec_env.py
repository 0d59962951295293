"""Gymnasium environments, stepped in turn, with every value checked before it can reach a model."""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import gymnasium
import numpy as np

from parlzoo.common import Tree, spaces, tree
from parlzoo.distributed import Heartbeat, Phase
from parlzoo.envs.vec_env import Scorekeeper, Step, VecEnv, first_step
from parlzoo.errors import TrainingError, UserError, summarize

View = tuple[Tree, np.ndarray | None]  # an observation and its mask


class GymVecEnv(VecEnv):
    def __init__(self, make: Callable[[], gymnasium.Env], seeds: Sequence[int], heartbeat: Heartbeat) -> None:
        self.num_envs, self._scorekeeper, self._heartbeat = len(seeds), Scorekeeper(len(seeds)), heartbeat
        self._slots, self._envs = np.arange(len(seeds)), []
        views: list[View] = []
        for seed in seeds:
            with heartbeat.during(Phase.STARTING), _blame("starting"):
                self._envs.append(env := make())
                observation, info = _unpack(env.reset(seed=int(seed)), 2, "reset", "observation, info")
                if not views:
                    masked = spaces.read_mask(env.action_space, observation, info) is not None
                    self.spaces = spaces.Spaces(env.observation_space, env.action_space, masked)
                views.append(self._view(observation, info))
        self._opening: Step | None = first_step(self._slots, *_stack(views))

    def send(self, slots: np.ndarray, actions: np.ndarray) -> None:
        self._actions = actions

    def receive(self) -> Step:
        if self._opening is not None:
            opening, self._opening = self._opening, None
            return opening
        with self._heartbeat.during(Phase.STEPPING), _blame("running"):
            results = [self._step(env, action) for env, action in zip(self._envs, self._actions, strict=True)]
        views, finals, *numbers = zip(*results, strict=True)
        reward, terminated, truncated = map(np.array, numbers)
        (observation, mask), ended = _stack(views), terminated | truncated
        final_observation, final_mask = _stack(finals) if ended.any() else (None, None)
        return Step(
            slots=self._slots,
            observation=observation,
            first=ended,
            action_mask=mask,
            reward=reward.astype(np.float32),
            learning_reward=reward.astype(np.float32),
            terminated=terminated,
            truncated=truncated & ~terminated,
            final_observation=final_observation,
            episodes=self._scorekeeper.count(self._slots, reward, ended),
            final_mask=final_mask,
        )

    def close(self) -> None:
        for env in self._envs:
            env.close()

    def _step(self, env: gymnasium.Env, action: np.ndarray) -> tuple[View, View, float, bool, bool]:
        self._heartbeat.beat()
        result = env.step(spaces.to_env_action(self.spaces.action, action))
        fields = "observation, reward, terminated, truncated, info"
        observation, reward, terminated, truncated, info = _unpack(result, 5, "step", fields)
        reward = _read_reward(reward)
        if not terminated and not truncated:
            view = self._view(observation, info)
            return view, view, reward, False, False
        final_mask = self.spaces.zeros_inputs().action_mask
        if final_mask is not None:
            with contextlib.suppress(UserError):  # the last step need not allow any action
                given = spaces.read_mask(self.spaces.action, observation, info)
                final_mask = final_mask if given is None else given
        final = (self._copy(observation), final_mask)
        view = self._view(*_unpack(env.reset(), 2, "reset", "observation, info"))
        return view, final, reward, bool(terminated), bool(truncated)

    def _copy(self, observation: Any) -> Tree:
        # An environment may write its next observation into the same array.
        return tree.apply(np.array, spaces.read_observation(self.spaces.observation, observation))

    def _view(self, observation: Any, info: dict) -> View:
        mask = spaces.read_mask(self.spaces.action, observation, info)
        if (mask is not None) != self.spaces.masked:
            raise UserError(f"The {spaces.MASK} comes and goes. Give it at every reset and every step.")
        return self._copy(observation), mask


def _stack(items: Sequence[Tree]) -> Tree:
    return tree.apply(lambda *leaves: np.array(leaves), *items)


def _unpack(result: Any, size: int, method: str, fields: str) -> tuple:
    if not isinstance(result, tuple) or len(result) != size:
        raise UserError(f"{method}() must return ({fields}), as in Gymnasium.")
    return result


def _read_reward(reward: Any) -> float:
    number = math.nan
    with contextlib.suppress(TypeError, ValueError):
        number = float(reward if isinstance(reward, float) else np.asarray(reward).item())
    if not abs(number) <= float(spaces.LARGEST):
        raise UserError(f"The reward is {reward!r}. Return one finite number, and no NaN.")
    return number


@contextlib.contextmanager
def _blame(doing: str) -> Iterator[None]:
    """What is wrong at the start is the user's input; what goes wrong later is a failed run."""
    try:
        yield
    except UserError as error:
        if doing == "starting":
            raise
        raise TrainingError(f"the environment gave a bad value. {error}") from error
    except (Exception, SystemExit) as error:
        if isinstance(error, SystemExit) and error.code == 143:  # the trainer's own answer to SIGTERM
            raise
        raise TrainingError(f"the environment failed while {doing}. {summarize(error)}") from error
