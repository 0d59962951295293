"""A built-in encoder under a GRU, to copy and change.

python examples/a2c/train.py --model examples/a2c/model.py:AtariModel
"""

from gymnasium import Space

import parlzoo
from parlzoo import layers


class AtariModel(parlzoo.Model):
    def __init__(self, observation_space: Space, action_space: Space, hidden_size: int = 128) -> None:
        super().__init__()
        self.encoder = layers.small(observation_space)
        # With join_input the head sees the frame's features beside the memory, and learns sooner.
        self.core = layers.GRU(self.encoder.output_size, hidden_size, join_input=True)
        self.head = layers.ActorCritic(self.core.output_size, action_space)
