"""A recurrent model for PARL's IMPALA frames, to copy and change.

python examples/impala/train.py --model examples/impala/model.py:AtariModel
"""

from gymnasium import Space
from paddle import nn

import parlzoo


class AtariModel(parlzoo.Model):
    """For 42x42 frames, stacked or not. There is no time axis to invent, and no state to keep."""

    def __init__(self, observation_space: Space, action_space: Space) -> None:
        super().__init__()
        self.encoder = nn.Sequential(
            parlzoo.layers.Normalize(observation_space),
            nn.Conv2D(observation_space.shape[0], 16, kernel_size=4, stride=2, padding=1),
            nn.ReLU(),
            nn.Conv2D(16, 32, kernel_size=4, stride=2, padding=2),
            nn.ReLU(),
            nn.Conv2D(32, 256, kernel_size=11),
            nn.ReLU(),
            nn.Flatten(),
        )
        self.core = parlzoo.layers.LSTM(256, 256)
        self.head = parlzoo.layers.ActorCritic(256, action_space)
