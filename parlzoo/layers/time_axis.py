"""Runs a layer that knows nothing of time over time-major tensors."""

from paddle import nn

from parlzoo.common import Tree, tree
from parlzoo.layers.kernels import run_layers


def over_time(layer: nn.Layer, x: Tree) -> Tree:
    """Apply a layer that knows nothing of time to a sequence, through the tuned kernels where they fit.

    Args:
        layer: It takes `[N, ...]`.
        x: Tensors `[T, B, ...]`, nested in any way.

    Returns:
        The layer's result, as `[T, B, ...]`.
    """
    steps = tree.leaves(x)[0].shape[0]
    y = run_layers(layer, tree.apply(lambda leaf: leaf.reshape([-1, *leaf.shape[2:]]), x))
    return tree.apply(lambda leaf: leaf.reshape([steps, -1, *leaf.shape[1:]]), y)
