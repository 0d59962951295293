"""The way from arrays to tensors."""

import gc
import sys

import numpy as np
import paddle
import pytest

from parlzoo.core.tensors import to_tensors

GRID = np.arange(24).reshape(2, 3, 4)
LAYOUTS = {"plain": GRID, "transposed": GRID.T, "strided": GRID[:, ::-2], "scalar": np.array(1), "empty": GRID[:0]}


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int32", "int64", "float32", "float64"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_tensor_is_what_paddle_would_make(layout, dtype):
    array = LAYOUTS[layout].astype(dtype, copy=False)
    ours, plain = to_tensors(array), paddle.to_tensor(array)
    assert (ours.dtype, ours.shape, ours.stop_gradient) == (plain.dtype, plain.shape, True)
    np.testing.assert_array_equal(ours.numpy(), array, strict=True)


def test_a_tensor_shares_no_memory():
    array = np.ones(1, "float32")
    first = to_tensors(array)
    array[0] = 2
    second = to_tensors(array)
    array[0] = 3
    assert (first.item(), second.item()) == (1, 2)


def test_making_tensors_leaves_nothing_behind():
    def blocks_after(count):
        for _ in range(count):
            to_tensors(GRID)
        gc.collect()
        return sys.getallocatedblocks()

    before = blocks_after(100)
    assert blocks_after(2000) - before < 500  # paddle.to_tensor leaves 4,000 in Paddle 3.3
