"""Layers that bring an environment's own values to the scale that a network wants."""

import numpy as np
import paddle
from gymnasium import Space
from gymnasium.spaces import Discrete
from paddle import Tensor, nn

from parlzoo.common import spaces


class Scale(nn.Layer):
    """Multiplies by a constant: `Scale(1 / 255)` for pixels."""

    def __init__(self, factor: float) -> None:
        super().__init__()
        self.factor = factor

    def forward(self, x: Tensor) -> Tensor:
        return x * self.factor


class Normalize(nn.Layer):
    """Subtracts a mean, divides by a standard deviation, and clips.

    The trainer fits both once, from random play, and they travel with the weights. An image gets
    one deviation for all its pixels, as most of them never change; a vector gets one for each entry.
    """

    def __init__(self, observation_space: Space, clip: float = 10.0) -> None:
        super().__init__()
        self.shape = list(observation_space.shape or ())
        self.clip = clip
        self.register_buffer("mean", paddle.zeros(self.shape or [1]))
        self.register_buffer("std", paddle.ones([1] if spaces.is_image(observation_space) else self.shape or [1]))

    def fit(self, mean: np.ndarray, variance: np.ndarray) -> None:
        """Take the mean and the variance of each entry of the input."""
        std = np.sqrt(variance.mean() if self.std.shape == [1] else variance)
        std = np.where(std < 1e-6, 1.0, std)  # what stood still in random play may move later
        self.mean.set_value(mean.reshape(self.mean.shape).astype(np.float32))
        self.std.set_value(std.reshape(self.std.shape).astype(np.float32))

    def forward(self, x: Tensor) -> Tensor:
        return paddle.clip((x - self.mean) / self.std, -self.clip, self.clip)


class OneHot(nn.Layer):
    """Turns a Discrete observation `[N]` into `[N, n]`."""

    def __init__(self, observation_space: Discrete) -> None:
        super().__init__()
        self.start, self.output_size = int(observation_space.start), int(observation_space.n)

    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.one_hot(x.astype("int64") - self.start, self.output_size)
