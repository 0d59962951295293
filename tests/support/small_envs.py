"""Small environments as users write them, and a short way to train on one."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

import parlzoo

QUICK = {"model.normalize": False, "algorithm.scale_values": False}  # spares the random play


class Bit(gymnasium.Env):
    """Each episode shows a bit, as `show` draws it, and takes `length` actions, each of which `pay` rewards."""

    def __init__(self, space=None, show=None, action_space=None, pay=None, length=1):
        self.observation_space = Box(-np.inf, np.inf, (1,)) if space is None else space
        self.action_space = Discrete(2) if action_space is None else action_space
        self.show, self.pay = show or (lambda bit: np.float32([bit])), pay or (lambda bit, action: action == bit)
        self.length = length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bit, self.time = int(self.np_random.integers(2)), 0
        return self.show(self.bit), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        self.time += 1
        return self.show(self.bit), float(self.pay(self.bit, action)), self.time == self.length, False, {}


def train(folder, env, steps=128, more=None, **arguments):
    settings = {"actors.count": 0, "run.eval_episodes": 0, "env.num_envs": 16, "algorithm.rollout_length": 4}
    settings |= {"algorithm.epochs": 1, "algorithm.minibatches": 1, "algorithm.learning_rate": 0.01, **(more or {})}
    settings = {key: value for key, value in settings.items() if value is not ...}
    arguments = {"algo": "ppo", "progress": False, **arguments}
    return parlzoo.train(env=env, steps=steps, set=settings, runs_dir=folder, **arguments)


def last(run, tag):
    return [line[tag] for line in run.metrics() if tag in line][-1]


def mean_score(policy, make, episodes=20):
    """Each episode in an environment of its own, as a deployed agent meets them."""
    total = 0.0
    for seed in range(episodes):
        env, reward, done = make(), None, False
        observation, info = env.reset(seed=seed)
        policy.reset()
        while not done:
            observation, reward, terminated, truncated, info = env.step(
                policy.act(observation, reward=reward, info=info)
            )
            total, done = total + reward, terminated or truncated
    return total / episodes
