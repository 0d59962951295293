"""An encoder, a core and a head in a row."""

from paddle import nn

from parlzoo.common import Inputs, Tree
from parlzoo.layers import cores
from parlzoo.layers.time_axis import over_time


class Tower(nn.Layer):
    """One half of a model whose actor and critic share nothing: set `self.actor` and `self.critic` to one each.

    Args:
        encoder: Float32 `[N, *observation]` to `[N, features]`.
        core: A core or a cell, or None for no memory.
        head: `PolicyHead` or `ValueHead`, or a Sequential that ends in one.
    """

    def __init__(self, encoder: nn.Layer, core: nn.Layer | None, head: nn.Layer) -> None:
        super().__init__()
        self.encoder, self.core, self.head = encoder, core, head

    def initial_state(self, batch_size: int) -> Tree:
        return state_of(self, batch_size)

    def forward(self, inputs: Inputs, state: Tree) -> tuple[Tree, Tree]:
        return run_parts(self, inputs, state)


def state_of(parts: nn.Layer, batch_size: int) -> Tree:
    core = getattr(parts, "core", None)
    return () if core is None else cores.initial_state(core, batch_size)


def run_parts(parts: nn.Layer, inputs: Inputs, state: Tree) -> tuple[Tree, Tree]:
    """The `encoder`, `core` and `head` of a layer, over time-major inputs."""
    features = over_time(parts.encoder, inputs.observation)
    if getattr(parts, "core", None) is not None:
        features, state = cores.unroll(parts.core, features, inputs, state)
    return over_time(parts.head, features), state
