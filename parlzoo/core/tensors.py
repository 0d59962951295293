"""Devices, and the way between arrays and tensors."""

import contextlib
from collections.abc import Iterator

import numpy as np
import paddle
from paddle import nn

from parlzoo.common import Tree, tree
from parlzoo.common.paddle_compat import cpu_tensor
from parlzoo.errors import UserError


def choose_device(asked: str) -> str:
    """`auto`, `cpu`, `gpu` or `gpu:N` as the name of a device that is there."""
    if asked == "cpu":
        return asked
    count = paddle.device.cuda.device_count() if paddle.is_compiled_with_cuda() else 0
    if asked == "auto":
        return "gpu:0" if count else "cpu"
    index = int(asked.partition(":")[2] or 0)
    if not paddle.is_compiled_with_cuda():
        raise UserError(
            f"The device is {asked}, but this Paddle is built for the CPU. Use --device cpu, or uninstall "
            "paddlepaddle and install paddlepaddle-gpu."
        )
    if index >= count:
        raise UserError(f"The device is {asked}, but Paddle sees {count} GPUs. Check the driver, or use --device cpu.")
    return f"gpu:{index}"


def device_of(model: nn.Layer) -> str:
    places = [parameter.place for parameter in model.parameters()]
    return f"gpu:{places[0].gpu_device_id()}" if places and places[0].is_gpu_place() else "cpu"


@contextlib.contextmanager
def on_device(device: str) -> Iterator[None]:
    """Paddle makes new tensors on one process-wide device. Set it for a while, then put it back."""
    before = paddle.get_device()
    if before != device:
        paddle.set_device(device)
    try:
        yield
    finally:
        if before != device:
            paddle.set_device(before)


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Paddle's initialisers draw from one process-wide generator. Seed it for a while, then put it back."""
    before = {}
    for device in {"cpu", paddle.get_device()}:
        with on_device(device):  # Paddle 2.6 fails on the `device` argument of these calls
            before[device] = paddle.get_rng_state()
    paddle.seed(seed)
    try:
        yield
    finally:
        for device, state in before.items():
            with on_device(device):
                paddle.set_rng_state(state)


def to_tensors(arrays: Tree) -> Tree:
    on_cpu = paddle.get_device() == "cpu"
    return tree.apply(lambda x: cpu_tensor(x) if on_cpu and isinstance(x, np.ndarray) else paddle.to_tensor(x), arrays)


def to_arrays(tensors: Tree) -> Tree:
    return tree.apply(lambda tensor: tensor.numpy(), tensors)
