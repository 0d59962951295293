"""Arrays into CPU tensors, without a leak.

In Paddle 3.3 the `Tensor` constructor, and so `paddle.to_tensor`, keeps one or two Python objects for good:
some 40 MB over a million steps. A tensor that an op returns keeps none, so one of those is filled instead.
"""

import functools

import numpy as np
import paddle
from paddle import Tensor

_CPU = paddle.CPUPlace()


def cpu_tensor(array: np.ndarray) -> Tensor:
    """A copy of `array`, with its shape and type."""
    tensor = _blank().clone()
    tensor.get_tensor().set(array, _CPU)
    return tensor


@functools.cache
def _blank() -> Tensor:
    return paddle.to_tensor([0.0], place=_CPU)
