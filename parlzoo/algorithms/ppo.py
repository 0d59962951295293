"""Proximal policy optimisation (Schulman et al., 2017): A2C's targets, reused under a clipped objective."""

import paddle
from paddle import Tensor

from parlzoo.algorithms.a2c import A2C


class PPO(A2C):
    name = "ppo"

    def policy_loss(self, log_prob: Tensor, log_ratio: Tensor, advantage: Tensor) -> Tensor:
        """Equation 7."""
        ratio = log_ratio.exp()
        clipped = ratio.clip(1 - self.config.clip_range, 1 + self.config.clip_range)
        return -paddle.minimum(ratio * advantage, clipped * advantage).mean()
