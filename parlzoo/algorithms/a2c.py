"""Advantage actor-critic (Mnih et al., 2016), with generalised advantage estimates."""

import numpy as np
from paddle import Tensor

from parlzoo.algorithms.actor_critic import ActorCriticAlgorithm
from parlzoo.algorithms.returns import gae
from parlzoo.config.algorithm_settings import A2CSettings
from parlzoo.core import Batch, Minibatch


class A2C(ActorCriticAlgorithm):
    """Advantage actor-critic: the policy gradient on generalised advantage estimates.

    It takes the arguments of `Algorithm`.
    """

    name = "a2c"
    Settings = A2CSettings

    def targets(self, batch: Batch) -> dict[str, np.ndarray]:
        advantage = gae(*batch.rewards_and_discounts(self.config.gamma), batch.value, self.config.trace_lambda)
        return {"value": batch.value[:-1] + advantage, "advantage": advantage}

    def estimates(self, value: Tensor, log_ratio: Tensor, minibatch: Minibatch) -> tuple[Tensor, Tensor]:
        return minibatch.targets["value"], minibatch.targets["advantage"]
