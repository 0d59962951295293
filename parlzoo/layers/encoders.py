"""The built-in encoders. Each maps float32 `[N, *observation]` to `[N, output_size]`."""

from typing import Any

import paddle
from gymnasium import Space
from gymnasium.spaces import Discrete
from paddle import Tensor, nn

from parlzoo.common import spaces
from parlzoo.errors import ModelError
from parlzoo.layers.init import conv, linear
from parlzoo.layers.kernels import run_layers
from parlzoo.layers.preprocess import Normalize, OneHot, Scale


def small(observation_space: Space, normalize: bool = True) -> nn.Sequential:
    """Two convolutions and 128 features: enough for many games at 42x42, and quick on a CPU."""
    layers, size = _convolutions("small", observation_space, [(16, 4, 2), (32, 4, 2)])
    return _encoder(observation_space, normalize, [*layers, linear(size, 128), nn.LayerNorm(128), nn.ReLU()], 128)


def nature(observation_space: Space, normalize: bool = True) -> nn.Sequential:
    """Three convolutions and 512 features (Mnih et al., 2015)."""
    layers, size = _convolutions("nature", observation_space, [(32, 8, 4), (64, 4, 2), (64, 3, 1)])
    return _encoder(observation_space, normalize, [*layers, linear(size, 512), nn.ReLU()], 512)


def resnet(observation_space: Space, normalize: bool = True) -> nn.Sequential:
    """Fifteen convolutions and 256 features (Espeholt et al., 2018, figure 3). Meant for a GPU."""
    channels, height, width = _image_shape("resnet", observation_space)
    layers = []
    for outputs in (16, 32, 32):
        layers += [conv(channels, outputs, 3, 1, 1, gain=1.0), nn.MaxPool2D(3, 2, 1)]
        layers += [_Residual(outputs), _Residual(outputs)]
        channels, height, width = outputs, (height + 1) // 2, (width + 1) // 2
    layers += [nn.ReLU(), nn.Flatten(), linear(channels * height * width, 256), nn.ReLU()]
    return _encoder(observation_space, normalize, layers, 256)


def mlp(observation_space: Space, normalize: bool = True) -> nn.Sequential:
    """Two layers of 64 features, for vectors and Discrete observations."""
    if isinstance(observation_space, Discrete):
        layers, size = [], int(observation_space.n)
    else:
        layers, size = [_Flat(spaces.width(observation_space))], spaces.width(observation_space)
    layers += [linear(size, 64), nn.ReLU(), linear(64, 64), nn.ReLU()]
    return _encoder(observation_space, normalize, layers, 64)


class DictEncoder(nn.Layer):
    """Gives each named entry of a Dict observation to its own encoder, and joins their features."""

    def __init__(self, encoders: dict[str, nn.Layer]) -> None:
        super().__init__()
        self.entries = sorted(encoders)
        self.encoders = nn.LayerList([encoders[key] for key in self.entries])

    @property
    def output_size(self) -> int:
        return sum(encoder.output_size for encoder in self.encoders)

    def forward(self, observation: dict[str, Tensor]) -> Tensor:
        pairs = zip(self.entries, self.encoders, strict=True)
        return paddle.concat([run_layers(encoder, observation[key]) for key, encoder in pairs], axis=-1)


class _Flat(nn.Layer):
    """Unlike `nn.Flatten`, this also takes observations that are a single number."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size

    def forward(self, x: Tensor) -> Tensor:
        return x.reshape([-1, self.size])


class _Residual(nn.Layer):
    def __init__(self, channels: int) -> None:
        super().__init__()
        # The small last gain starts each block near the identity, so that six of them don't blow up.
        first, second = (conv(channels, channels, 3, 1, 1, gain) for gain in (1.4, 0.4))
        self.block = nn.Sequential(nn.ReLU(), first, nn.ReLU(), second)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.block(x)


def _encoder(space: Space, normalize: bool, layers: list[nn.Layer], output_size: int) -> nn.Sequential:
    if isinstance(space, Discrete):
        front = OneHot(space)
    else:
        front = Normalize(space) if normalize else Scale(1 / 255 if space.dtype == "uint8" else 1.0)
    encoder = nn.Sequential(front, *layers)
    encoder.output_size = output_size
    return encoder


def _image_shape(name: str, space: Space) -> Any:
    if len(space.shape or ()) != 3:
        raise ModelError(
            f"The {name} encoder takes images [channels, height, width], but the observation has shape "
            f"{list(space.shape or ())}. Set model.encoder to mlp."
        )
    return space.shape


def _convolutions(name: str, space: Space, plan: list[tuple[int, int, int]]) -> tuple[list[nn.Layer], int]:
    channels, height, width = _image_shape(name, space)
    layers = []
    for outputs, kernel, stride in plan:
        if min(height, width) < kernel:
            raise ModelError(
                f"Images of shape {space.shape} are too small for the {name} encoder. "
                "Raise env.image_size, or choose another model.encoder."
            )
        layers += [conv(channels, outputs, kernel, stride), nn.ReLU()]
        channels, height, width = outputs, (height - kernel) // stride + 1, (width - kernel) // stride + 1
    return [*layers, nn.Flatten()], channels * height * width
