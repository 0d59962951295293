"""A model for the T-maze, with a recurrent cell of its own.

parlzoo check examples/custom/config.yaml
parlzoo train examples/custom/config.yaml
"""

import paddle
from gymnasium import spaces
from paddle import Tensor, nn

import parlzoo
from parlzoo import layers


class GatedCell(nn.Layer):
    """One step of memory. parlzoo unrolls it, and clears its state when an episode starts."""

    def __init__(self, input_size: int, hidden_size: int) -> None:
        super().__init__()
        self.hidden_size = hidden_size
        self.mix = nn.Linear(input_size + hidden_size, 2 * hidden_size)

    def initial_state(self, batch_size: int) -> Tensor:
        return paddle.zeros([batch_size, self.hidden_size])

    def forward(self, x: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        gate, new = self.mix(paddle.concat([x, state], axis=-1)).split(2, axis=-1)
        state = state + nn.functional.sigmoid(gate - 1) * (new.tanh() - state)
        return state, state


class MazeModel(parlzoo.Model):
    def __init__(self, observation_space: spaces.Dict, action_space: spaces.Space) -> None:
        super().__init__()
        self.encoder = layers.DictEncoder(
            {
                "sign": layers.OneHot(observation_space["sign"]),
                "position": layers.Normalize(observation_space["position"]),
            }
        )
        self.core = GatedCell(3 + 1, 32)
        self.head = layers.ActorCritic(32, action_space)
