"""Fits what a model declares about its environment, from random play: `Normalize` layers and the value's scale."""

import contextlib
from typing import Any

import numpy as np
import paddle

from parlzoo.common import spaces, tree
from parlzoo.common.base_agent import BaseAgent
from parlzoo.common.tree import Tree
from parlzoo.common.types import Inputs, Output
from parlzoo.core import Agent
from parlzoo.core.model import run_model
from parlzoo.core.tensors import on_device, to_tensors
from parlzoo.envs import EnvSpec, open_watched, seeds_for
from parlzoo.layers import ActorCritic, Normalize
from parlzoo.layers.distributions import MASKED_LOGIT
from parlzoo.rollout.async_collector import collector_for

_SLOTS, _STEPS, _ROLLOUTS = 8, 50, 16  # 6,400 steps in all
_RANDOM_PLAY = 2  # keeps its seeds apart from training's


class RandomAgent(BaseAgent):
    def initial_state(self, batch_size: int) -> Tree:
        return ()

    def step(self, inputs: Inputs, state: Tree) -> tuple[Output, Tree]:
        policy = np.zeros((len(inputs.first), spaces.policy_size(self.action_space)), np.float32)
        if inputs.action_mask is not None:
            policy[~inputs.action_mask] = MASKED_LOGIT
        return Output(policy, np.zeros(len(policy), np.float32)), state


class _Moments:
    """The mean and the variance of all that a layer has been given."""

    def __init__(self) -> None:
        self.count, self.mean, self.variance = 0, np.zeros(()), np.zeros(())

    def __call__(self, layer: Normalize, arguments: tuple) -> None:
        x = arguments[0].numpy().reshape(-1, *layer.shape)
        mean = x.mean(0, dtype=np.float64)
        variance = np.square(x - mean.astype(np.float32)).mean(0, dtype=np.float64)
        self.count += len(x)
        share, shift = len(x) / self.count, mean - self.mean
        self.mean = self.mean + share * shift
        self.variance = (1 - share) * self.variance + share * variance + share * (1 - share) * shift**2


def calibrate(agent: Agent, env_spec: EnvSpec, seed: int, in_worker: bool) -> None:
    algorithm, model = agent.algorithm, agent.algorithm.model
    normalizers = {layer: _Moments() for layer in model.sublayers() if isinstance(layer, Normalize)}
    heads = [layer for layer in model.sublayers() if isinstance(layer, ActorCritic) and algorithm.config.scale_values]
    if not normalizers and not heads:
        return
    outcomes: list[Any] = []
    with contextlib.ExitStack() as stack:
        envs = open_watched(env_spec, seeds_for(_SLOTS, _RANDOM_PLAY, seed), in_worker)
        stack.callback(envs.close)
        for layer, moments in normalizers.items():
            stack.callback(layer.register_forward_pre_hook(moments).remove)
        collector = collector_for(envs, RandomAgent(envs.spaces.action, seed), _STEPS)
        for _ in range(_ROLLOUTS):
            batch, _ = collector.collect()
            outcomes.append(batch.rewards_and_discounts(algorithm.config.gamma))
            if normalizers:
                with on_device(algorithm.device), paddle.no_grad():
                    run_model(model, to_tensors(tree.take(batch.inputs, slice(_STEPS))), model.initial_state(_SLOTS))
    returns, discounts = (np.concatenate(part).astype(float) for part in zip(*outcomes, strict=True))
    for t in reversed(range(len(returns) - 1)):
        returns[t] += discounts[t] * returns[t + 1]
    # Never below 1: where random play finds little reward, a good policy will find more.
    scale = max(1.0, np.sqrt(np.square(returns).mean()))
    with on_device(algorithm.device):
        for layer, moments in normalizers.items():
            if moments.count:
                layer.fit(np.asarray(moments.mean), np.asarray(moments.variance))
        for head in heads:
            head.value_scale.set_value(np.array([scale], np.float32))
