"""A second head that predicts the next observation, with a setting of its own for its weight.

python examples/extending/auxiliary_loss.py --set algorithm.prediction_weight=0.3
"""

import sys

from paddle import nn

import parlzoo
from parlzoo import layers
from parlzoo.cli import main


class Heads(nn.Layer):
    def __init__(self, size, observation_space, action_space):
        super().__init__()
        self.actor_critic = layers.ActorCritic(size, action_space)
        self.predictor = nn.Linear(size, observation_space.shape[0])

    def forward(self, features):
        policy, value = self.actor_critic(features)
        return parlzoo.Output(policy, value, prediction=self.predictor(features))


class Net(parlzoo.Model):
    def __init__(self, observation_space, action_space):
        super().__init__()
        self.encoder = layers.mlp(observation_space)
        self.core = layers.LSTM(self.encoder.output_size, 64, join_input=True)
        self.head = Heads(self.core.output_size, observation_space, action_space)


class PredictivePPO(parlzoo.PPO):
    class Settings(parlzoo.PPO.Settings):
        prediction_weight: float = 1.0

    reads_next_observation = True

    def loss(self, output, minibatch):
        loss, metrics = super().loss(output, minibatch)
        error = (output.prediction - minibatch.next_observation).square().mean()
        return loss + self.config.prediction_weight * error, {**metrics, "prediction_error": error}


if __name__ == "__main__":
    main(
        [
            "train",
            "--algo",
            f"{__file__}:PredictivePPO",
            "--model",
            f"{__file__}:Net",
            "--env",
            "CueRecall",
            *sys.argv[1:],
        ]
    )
