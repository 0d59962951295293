"""An LSTM that also reads its last action and reward, under a deeper head, to copy and change.

python examples/ppo/train.py --model examples/ppo/model.py:AtariModel
"""

from gymnasium import Space
from paddle import nn

import parlzoo
from parlzoo import layers


class AtariModel(parlzoo.Model):
    def __init__(self, observation_space: Space, action_space: Space) -> None:
        super().__init__()
        self.encoder = layers.small(observation_space)
        self.core = layers.LSTM(
            self.encoder.output_size, 128, join_input=True, previous_action=action_space, previous_reward=True
        )
        self.head = nn.Sequential(
            nn.Linear(self.core.output_size, 128),
            nn.ReLU(),
            layers.ActorCritic(128, action_space),
        )
