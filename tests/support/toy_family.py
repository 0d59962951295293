"""A family of environments in one file: `toy/N` shows one of N lights, and pays for naming it."""

import gymnasium
import numpy as np

from parlzoo import UserError
from parlzoo.config import merge
from parlzoo.families import Family, Section


class Lights(gymnasium.Env):
    def __init__(self, count):
        self.observation_space, self.action_space = (
            gymnasium.spaces.Box(0, 1, (count,)),
            gymnasium.spaces.Discrete(count),
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.lights = self.np_random.permutation(np.eye(self.action_space.n, dtype=np.float32)[0])
        return self.lights, {}

    def step(self, action):
        return self.lights, float(self.lights[action]), True, False, {}


class Toy(Family):
    def claims(self, name):
        return name.startswith("toy/")

    def canonical(self, name):
        if not name[4:].isdecimal():
            raise UserError("Write toy/N.")
        return name

    def defaults(self, algorithm, kind, env):
        own = {"env": {"num_envs": 6}, "algorithm": {"rollout_length": 4, "learning_rate": 0.01}}
        return merge(super().defaults(algorithm, kind, env), own)

    def create(self, spec):
        return Lights(int(spec.config.name[4:]))

    def report(self, groups, draw):
        count = sum(self.claims(cell.env) for group in groups for cell in group.cells)
        return Section(count, markdown=[f"## Toys: {count}"])
