"""Small tasks that can't be solved without memory, for tests and quick demos."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete
from gymnasium.wrappers import TransformObservation


class CueRecall(gymnasium.Env):
    """A cue is shown, nothing for 1 to `max_delay` steps, and then a prompt to name the cue.

    The right answer earns 1 and a wrong one -1, so with two cues chance scores 0.
    """

    def __init__(self, cues: int = 2, max_delay: int = 10) -> None:
        self.cues, self.max_delay = cues, max_delay
        self.observation_space = Box(0, 1, (cues + 1,), np.float32)  # the cue, and then the prompt
        self.action_space = Discrete(cues)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self._cue = int(self.np_random.integers(self.cues))
        self._until_prompt = int(self.np_random.integers(1, self.max_delay + 1)) + 1
        return self._show(self._cue), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        if self._until_prompt == 0:
            return self._show(None), 1.0 if action == self._cue else -1.0, True, False, {}
        self._until_prompt -= 1
        return self._show(None if self._until_prompt else self.cues), 0.0, False, False, {}

    def _show(self, light: int | None) -> np.ndarray:
        observation = np.zeros(self.cues + 1, np.float32)
        if light is not None:
            observation[light] = 1
        return observation


def cart_pole_no_velocity() -> gymnasium.Env:
    return _keep(gymnasium.make("CartPole-v1"), [0, 2])


def pendulum_no_velocity() -> gymnasium.Env:
    return _keep(gymnasium.make("Pendulum-v1"), [0, 1])


def _keep(env: gymnasium.Env, entries: list[int]) -> gymnasium.Env:
    whole = env.observation_space
    assert isinstance(whole, Box)
    return TransformObservation(env, lambda seen: seen[entries], Box(whole.low[entries], whole.high[entries]))
