"""Recurrent PQN (Gallici et al., 2024): Q(lambda) with LayerNorm, and neither a replay buffer nor a target network.

python examples/extending/pqn.py --steps 60000
"""

import sys

import paddle
from paddle import nn

import parlzoo
from parlzoo import layers
from parlzoo.algorithms import gae
from parlzoo.cli import main


class QHead(nn.Layer):
    """Its policy is epsilon-greedy. Epsilon is among the weights, so actors and exports get it with them."""

    def __init__(self, size, action_count):
        super().__init__()
        self.norm, self.q, self.action_count = nn.LayerNorm(size), nn.Linear(size, action_count), action_count
        self.register_buffer("epsilon", paddle.ones([1]))

    def forward(self, features):
        q = self.q(self.norm(features))
        greedy = nn.functional.one_hot(q.argmax(-1), self.action_count)
        chances = (1 - self.epsilon) * greedy + self.epsilon / self.action_count
        return parlzoo.Output((chances + 1e-9).log(), q.max(-1), q=q)


class QNetwork(parlzoo.Model):
    def __init__(self, observation_space, action_space, size=64):
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(observation_space.shape[0], size), nn.LayerNorm(size), nn.ReLU())
        self.core = layers.LSTM(size, size, join_input=True)
        self.head = QHead(self.core.output_size, int(action_space.n))


class PQN(parlzoo.Algorithm):
    name = "pqn"

    class Settings(parlzoo.Algorithm.Settings):
        epsilon: float = 1.0
        schedules: dict = {"epsilon": [[0, 1], [15_000, 0.01]]}  # noqa: RUF012
        trace_lambda: float = 0.65
        epochs: int = 4
        minibatches: int = 2
        learning_rate: float = 2e-3

    def targets(self, batch):
        # The actors' values are the largest Q, so the lambda-return over them is Peng's Q(lambda).
        advantage = gae(*batch.rewards_and_discounts(self.config.gamma), batch.value, self.config.trace_lambda)
        return {"q": batch.value[:-1] + advantage}

    def loss(self, output, minibatch):
        taken = (output.q * nn.functional.one_hot(minibatch.action, output.q.shape[-1])).sum(-1)
        return (taken - minibatch.targets["q"]).square().mean(), {"q_mean": taken.mean()}

    def learn(self, batch):
        metrics = super().learn(batch)
        self.model.head.epsilon.set_value(paddle.full([1], self.config.epsilon))
        return metrics


if __name__ == "__main__":
    main(["train", "--algo", f"{__file__}:PQN", "--model", f"{__file__}:QNetwork", "--env", "CueRecall", *sys.argv[1:]])
