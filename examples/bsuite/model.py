"""The built-in model for bsuite, with an LSTM whose gates start out holding what it reads."""

import numpy as np

import parlzoo
from parlzoo import layers


class LongMemory(parlzoo.Model):
    def __init__(self, observation_space, action_space, span=100, hidden_size=64):
        super().__init__()
        self.encoder = layers.mlp(observation_space, normalize=False)
        self.core = layers.LSTM(self.encoder.output_size, hidden_size, join_input=True)
        self.head = layers.ActorCritic(self.core.output_size, action_space)

        # With no bias, a forget gate halves its cell at each step, and no gradient reaches a distant cue.
        # A bias of log(t) keeps it for about t steps: chrono initialisation (Tallec and Ollivier, 2018).
        forget = np.log(np.linspace(1, span, hidden_size, dtype=np.float32))
        zeros, cell = np.zeros_like(forget), self.core.cell
        # The gates are i, f, g and o. Slow cells take in less, so that they don't fill up.
        cell.bias_hh.set_value(np.concatenate([-0.5 * forget, forget, zeros, zeros]))
        cell.weight_ih.set_value(2 * cell.weight_ih.numpy())  # so that a brief cue leaves more of a trace
