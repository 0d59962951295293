"""IMPALA (Espeholt et al., 2018): actors run ahead of the learner, and V-trace corrects for their lag."""

import numpy as np
from paddle import Tensor

from parlzoo.algorithms.actor_critic import ActorCriticAlgorithm
from parlzoo.algorithms.returns import vtrace
from parlzoo.config.algorithm_settings import IMPALASettings
from parlzoo.core import Batch, Minibatch


class IMPALA(ActorCriticAlgorithm):
    """IMPALA: actors run ahead of the learner, and V-trace corrects for their lag.

    It takes the arguments of `Algorithm`. Its own settings are `clip_rho` and `clip_pg_rho`.
    """

    name = "impala"
    Settings = IMPALASettings
    lookahead = 1  # the bootstrap value comes from the learner's weights, like the others
    off_policy = True

    def targets(self, batch: Batch) -> dict[str, np.ndarray]:
        reward, discount = batch.rewards_and_discounts(self.config.gamma)
        return {"reward": reward, "discount": discount}

    def estimates(self, value: Tensor, log_ratio: Tensor, minibatch: Minibatch) -> tuple[Tensor, Tensor]:
        config, reward, discount = self.config, minibatch.targets["reward"], minibatch.targets["discount"]
        return vtrace(log_ratio, reward, discount, value, config.trace_lambda, config.clip_rho, config.clip_pg_rho)
