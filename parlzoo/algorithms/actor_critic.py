"""What the three losses share: a policy term, a value term and an entropy bonus."""

import math

import paddle
from paddle import Tensor

from parlzoo.common import Output
from parlzoo.core import Algorithm, Minibatch
from parlzoo.core.algorithm import Metrics
from parlzoo.layers import distribution

# The mean and the deviation of fewer advantages say little, and one alone would be standardised to 0.
MIN_SAMPLE = 8


class ActorCriticAlgorithm(Algorithm):
    def estimates(self, value: Tensor, log_ratio: Tensor, minibatch: Minibatch) -> tuple[Tensor, Tensor]:
        """The value targets and the advantages, both `[L, N]` and in reward units."""
        raise NotImplementedError

    def policy_loss(self, log_prob: Tensor, log_ratio: Tensor, advantage: Tensor) -> Tensor:
        """The policy gradient."""
        return -(log_prob * advantage).mean()

    def loss(self, output: Output, minibatch: Minibatch) -> tuple[Tensor, Metrics]:
        config, length = self.config, minibatch.action.shape[0]
        policy, value = distribution(output.policy[:length], self.action_space), output.value[:length]
        log_prob = policy.log_prob(minibatch.action)
        log_ratio = log_prob - distribution(minibatch.policy, self.action_space).log_prob(minibatch.action)

        target, advantage = self.estimates(output.value, log_ratio, minibatch)
        advantage = advantage / self.value_scale
        if config.normalize_advantages and math.prod(advantage.shape) >= MIN_SAMPLE:
            centred = advantage - advantage.mean()
            # Where returns are large and all alike, standardising would blow the value's noise up into a gradient.
            floor = config.min_advantage_std * (1 - 1 / self.value_scale) + paddle.zeros([1])
            advantage = centred / (paddle.maximum(centred.square().mean().sqrt(), floor) + 1e-8)

        policy_loss = self.policy_loss(log_prob, log_ratio, advantage)
        value_loss = ((value - target) / self.value_scale).square().mean()
        entropy = policy.entropy().mean()
        loss = policy_loss + config.value_weight * value_loss - minibatch.entropy_weight * entropy
        return loss, {
            "policy_loss": policy_loss,
            "value_loss": value_loss,
            "entropy": entropy,
            "value_mean": value.mean(),
            "approx_kl": (log_ratio.exp() - 1 - log_ratio).mean(),
        }
