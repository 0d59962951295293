"""Proximal policy optimisation (Schulman et al., 2017): A2C's targets, reused under a clipped objective."""

import paddle
from paddle import Tensor

from parlzoo.algorithms.a2c import A2C
from parlzoo.config.algorithm_settings import PPOSettings


class PPO(A2C):
    """Proximal policy optimisation: several epochs over each batch, under a clipped probability ratio.

    It takes the arguments of `Algorithm`. Its own settings are `clip_range` and `target_kl`.
    """

    name = "ppo"
    Settings = PPOSettings

    def policy_loss(self, log_prob: Tensor, log_ratio: Tensor, advantage: Tensor) -> Tensor:
        """Equation 7."""
        ratio = log_ratio.exp()
        clipped = ratio.clip(1 - self.config.clip_range, 1 + self.config.clip_range)
        return -paddle.minimum(ratio * advantage, clipped * advantage).mean()

    def should_stop(self, metrics: dict[str, float]) -> bool:
        """With `target_kl`, once the policy has moved half as far again from the one that acted."""
        return self.config.target_kl is not None and metrics["approx_kl"] > 1.5 * self.config.target_kl
