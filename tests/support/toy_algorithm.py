"""An algorithm in one file: REINFORCE on the reward of each step."""

import parlzoo
from parlzoo import layers


class Reinforce(parlzoo.Algorithm):
    name = "reinforce"

    def targets(self, batch):
        return {"reward": batch.reward - batch.reward.mean()}

    def loss(self, output, minibatch):
        log_prob = layers.distribution(output.policy, self.action_space).log_prob(minibatch.action)
        return -(log_prob * minibatch.targets["reward"]).mean(), {"log_prob": log_prob.mean()}
