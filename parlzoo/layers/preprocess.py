"""Layers that bring an environment's own values to the scale that a network wants."""

import numpy as np
import paddle
from gymnasium import Space
from gymnasium.spaces import Discrete, MultiDiscrete
from paddle import Tensor, nn

from parlzoo.common import actions, observations
from parlzoo.layers.distributions import one_hot


class Scale(nn.Layer):
    """Multiplies by a constant, and keeps the shape.

    Args:
        factor: Such as `1 / 255` for pixels.
    """

    def __init__(self, factor: float) -> None:
        super().__init__()
        self.factor = factor

    def forward(self, x: Tensor) -> Tensor:
        return x * self.factor


class Normalize(nn.Layer):
    """Subtracts a mean, divides by a standard deviation, and clips.

    The trainer fits both from random play and keeps them up to date, and they travel with the weights. It leaves
    them alone if they came with the model, or if the layer after this one is frozen. An image gets one deviation
    for all its pixels, as most of them never change; a vector gets one for each entry.

    Args:
        observation_space: Its shape is that of one input.
        clip: The most standard deviations that a result may be from 0.
    """

    def __init__(self, observation_space: Space, clip: float = 10.0) -> None:
        super().__init__()
        self.shape = list(observation_space.shape or ())
        self.clip = clip
        self.register_buffer("mean", paddle.zeros(self.shape or [1]))
        self.register_buffer("std", paddle.ones([1] if observations.is_image(observation_space) else self.shape or [1]))

    @property
    def is_fitted(self) -> bool:
        return bool(self.mean.numpy().any() or (self.std.numpy() != 1).any())

    def fit(self, mean: np.ndarray, variance: np.ndarray) -> None:
        """Take the mean and the variance of each entry of the input, each shaped like one observation."""
        std = np.sqrt(variance.mean() if self.std.shape == [1] else variance)
        std = np.where(std < 1e-6, 1.0, std)  # what stood still in random play may move later
        self.mean.set_value(mean.reshape(self.mean.shape).astype(np.float32))
        self.std.set_value(std.reshape(self.std.shape).astype(np.float32))

    def forward(self, x: Tensor) -> Tensor:
        return paddle.clip((x - self.mean) / self.std, -self.clip, self.clip)


class OneHot(nn.Layer):
    """Turns choices `[N, ...]` into `[N, output_size]`, with one feature for each option.

    Args:
        observation_space: A Discrete or a MultiDiscrete.
    """

    def __init__(self, observation_space: Discrete | MultiDiscrete) -> None:
        super().__init__()
        self.sizes, self.starts = actions.branches(observation_space), np.ravel(observation_space.start)
        self.output_size, self._single = sum(self.sizes), isinstance(observation_space, Discrete)

    def forward(self, x: Tensor) -> Tensor:
        if self._single:
            return nn.functional.one_hot(x.astype("int64") - int(self.starts[0]), self.output_size)
        choices = x.reshape([-1, len(self.sizes)]) - paddle.assign(self.starts.astype(np.float32))
        return one_hot(choices.astype("int64"), self.sizes)


class ChannelsFirst(nn.Layer):
    """Turns pictures `[N, H, W]`, `[N, H, W, C]` or stacks of them into `[N, channels, H, W]`."""

    def __init__(self, layout: observations.Layout, observation_space: Space) -> None:
        super().__init__()
        self.layout, self.frame = layout, (observation_space.shape or ())[-3:]

    def forward(self, x: Tensor) -> Tensor:
        if self.layout.channels_last:
            x = x.reshape([-1, self.frame[0] * self.frame[1], self.frame[2]]).transpose([0, 2, 1])
        return x.reshape([-1, *self.layout.shape])


class Symbols(nn.Layer):
    """Gives each symbol of each channel its own vector, and adds a cell's up: `[N, C, H, W]` to `[N, size, H, W]`.

    In a grid, 7 is no more like 8 than like 2.
    """

    def __init__(self, shape: tuple[int, int, int], low: int, high: int, size: int) -> None:
        super().__init__()
        self.shape, self.low, self.high = shape, low, high
        spread = nn.initializer.Normal(std=shape[0] ** -0.5)
        self.table = nn.Embedding(shape[0] * (high - low + 1), size, weight_attr=paddle.ParamAttr(initializer=spread))

    def forward(self, x: Tensor) -> Tensor:
        channels, height, width = self.shape
        first_rows = paddle.assign(np.arange(channels, dtype=np.float32)[:, None] * (self.high - self.low + 1))
        rows = x.reshape([-1, channels, height * width]).clip(self.low, self.high) - self.low + first_rows
        cells = self.table(rows.astype("int64")).sum(1)
        return cells.transpose([0, 2, 1]).reshape([-1, self.table.weight.shape[1], height, width])
