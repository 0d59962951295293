"""Fits what a model declares about its environment, from random play: `Normalize` layers and the value's scale."""

import contextlib
from collections.abc import Callable, Iterator

import numpy as np
import paddle

from parlzoo.common import Inputs, Output, Tree, spaces, tree
from parlzoo.common.base_agent import BaseAgent
from parlzoo.core import Agent, Batch
from parlzoo.core.model import run_model
from parlzoo.core.tensors import on_device, to_tensors
from parlzoo.envs import EnvSpec, seeds_for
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


def play_at_random(
    env_spec: EnvSpec, seeds: list[int], seed: int, steps: int, count: int, watch: bool
) -> Iterator[Batch]:
    """`count` rollouts of `steps` steps each."""
    with contextlib.closing(env_spec.open_watched(seeds, watch)) as envs:
        collector = collector_for(envs, RandomAgent(envs.spaces.action, seed), steps)
        yield from (collector.collect()[0] for _ in range(count))


@contextlib.contextmanager
def fitting_normalizers(agent: Agent) -> Iterator[Callable[[Inputs], None]]:
    """Gives a function for inputs `[T, B, ...]`. Afterwards each `Normalize` has the statistics of what reached it."""
    model = agent.algorithm.model
    normalizers = {layer: _Moments() for layer in model.sublayers() if isinstance(layer, Normalize)}

    def show(inputs: Inputs) -> None:
        if normalizers:
            run_model(model, to_tensors(inputs), model.initial_state(inputs.first.shape[1]))

    with contextlib.ExitStack() as stack, on_device(agent.algorithm.device), paddle.no_grad():
        for layer, moments in normalizers.items():
            stack.callback(layer.register_forward_pre_hook(moments).remove)
        yield show
        for layer, moments in normalizers.items():
            if moments.count:
                layer.fit(np.asarray(moments.mean), np.asarray(moments.variance))


def calibrate(agent: Agent, env_spec: EnvSpec, seed: int, in_worker: bool) -> None:
    algorithm, sublayers, outcomes = agent.algorithm, agent.algorithm.model.sublayers(), []
    heads = [layer for layer in sublayers if isinstance(layer, ActorCritic) and algorithm.config.scale_values]
    if not heads and not any(isinstance(layer, Normalize) for layer in sublayers):
        return
    seeds = seeds_for(_SLOTS, _RANDOM_PLAY, seed)
    with fitting_normalizers(agent) as show:
        for batch in play_at_random(env_spec, seeds, seed, _STEPS, _ROLLOUTS, in_worker):
            outcomes.append(batch.rewards_and_discounts(algorithm.config.gamma))
            show(tree.take(batch.inputs, slice(_STEPS)))
    returns, discounts = (np.concatenate(part).astype(float) for part in zip(*outcomes, strict=True))
    for t in reversed(range(len(returns) - 1)):
        returns[t] += discounts[t] * returns[t + 1]
    # Never below 1: where random play finds little reward, a good policy will find more.
    scale = max(1.0, np.sqrt(np.square(returns).mean()))
    with on_device(algorithm.device):
        for head in heads:
            head.value_scale.set_value(np.array([scale], np.float32))
