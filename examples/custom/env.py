"""A T-maze (Bakker, 2002): a sign at the start says which way to turn at the end of a corridor."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

FORWARD, LEFT, RIGHT = range(3)


class TMaze(gymnasium.Env):
    def __init__(self, length: int = 6) -> None:
        self.length = length
        self.action_space = spaces.Discrete(3)
        self.observation_space = spaces.Dict(
            sign=spaces.Discrete(3),  # 0 once it is out of sight
            position=spaces.Box(0, length, (1,), np.float32),
        )

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        super().reset(seed=seed)
        self.position, self.goal = 0, int(self.np_random.choice([LEFT, RIGHT]))
        return self.observe()

    def step(self, action: Any) -> tuple[dict, float, bool, bool, dict]:
        turned = action != FORWARD
        self.position += 0 if turned else 1
        observation, info = self.observe()
        return observation, float(action == self.goal), turned, False, info

    def observe(self) -> tuple[dict, dict]:
        at_junction = self.position == self.length
        observation = {"sign": self.goal if self.position == 0 else 0, "position": np.float32([self.position])}
        # The walls allow no turn before the junction, and nothing else at it.
        return observation, {"action_mask": np.array([not at_junction, at_junction, at_junction])}
