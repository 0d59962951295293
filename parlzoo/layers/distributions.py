"""Log-probabilities and entropies of policies. Paddle's own Categorical gets `log_prob` wrong for logits."""

import math

import paddle
from gymnasium import Space
from paddle import Tensor
from paddle.nn import functional

from parlzoo.common import spaces

MASKED_LOGIT = -1e9  # its probability is exactly 0; minus infinity would make the entropy NaN


class Categorical:
    """One choice, or several independent ones, from logits `[..., sum(sizes)]`."""

    def __init__(self, logits: Tensor, sizes: list[int]) -> None:
        self.sizes = sizes
        self.log_probs = _join([functional.log_softmax(part) for part in _split(logits, sizes)])

    def log_prob(self, action: Tensor) -> Tensor:
        if action.ndim < self.log_probs.ndim:
            action = action.unsqueeze(-1)
        return (self.log_probs * one_hot(action, self.sizes)).sum(-1)

    def entropy(self) -> Tensor:
        return -(self.log_probs.exp() * self.log_probs).sum(-1)


class Gaussian:
    """Independent normal variables, from their means and then their log standard deviations."""

    def __init__(self, policy: Tensor) -> None:
        self.mean, self.log_std = paddle.split(policy, 2, axis=-1)

    def log_prob(self, action: Tensor) -> Tensor:
        distance = (action - self.mean) * (-self.log_std).exp()
        return -(0.5 * distance.square() + self.log_std + 0.5 * math.log(2 * math.pi)).sum(-1)

    def entropy(self) -> Tensor:
        return (self.log_std + 0.5 * math.log(2 * math.pi * math.e)).sum(-1)


def distribution(policy: Tensor, action_space: Space) -> Categorical | Gaussian:
    sizes = spaces.branches(action_space)
    return Categorical(policy, sizes) if sizes else Gaussian(policy)


def one_hot(action: Tensor, sizes: list[int]) -> Tensor:
    """Choices `[..., len(sizes)]` as floats `[..., sum(sizes)]`."""
    choices = zip(_split(action, [1] * len(sizes)), sizes, strict=True)
    return _join([functional.one_hot(choice.squeeze(-1), size) for choice, size in choices])


def _split(x: Tensor, sizes: list[int]) -> list[Tensor]:
    return [x] if len(sizes) == 1 else paddle.split(x, sizes, axis=-1)


def _join(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else paddle.concat(parts, axis=-1)
