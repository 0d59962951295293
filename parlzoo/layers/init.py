"""Orthogonal initial weights (Saxe et al., 2014), which keep signals at one scale through depth and time."""

import math

import paddle
from paddle import nn

RELU_GAIN = math.sqrt(2)


def orthogonal(gain: float) -> paddle.ParamAttr:
    return paddle.ParamAttr(initializer=nn.initializer.Orthogonal(gain))


def zeros() -> paddle.ParamAttr:
    return paddle.ParamAttr(initializer=nn.initializer.Constant(0.0))


def linear(inputs: int, outputs: int, gain: float = RELU_GAIN) -> nn.Linear:
    return nn.Linear(inputs, outputs, weight_attr=orthogonal(gain))


def conv(inputs: int, outputs: int, kernel: int, stride: int, padding: int = 0, gain: float = RELU_GAIN) -> nn.Conv2D:
    return nn.Conv2D(inputs, outputs, kernel, stride, padding, weight_attr=orthogonal(gain))
