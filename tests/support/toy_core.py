"""A core in one file."""

from paddle import nn

from parlzoo import layers


class Elman(layers.Core):
    def __init__(self, input_size, hidden_size, **options):
        super().__init__(input_size, hidden_size, **options)
        self.elman = layers.Cell(nn.SimpleRNNCell(self.scan_size, hidden_size))

    def initial_state(self, batch_size):
        return self.elman.initial_state(batch_size)

    def scan(self, x, first, state):
        return self.elman.scan(x, first, state)
