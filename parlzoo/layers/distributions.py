"""Log-probabilities and entropies of policies. Paddle's own Categorical gets `log_prob` wrong for logits."""

import math
from typing import Any

import paddle
from gymnasium import Space
from paddle import Tensor
from paddle.nn import functional

from parlzoo.common import actions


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
        self.mean, log_std = paddle.split(policy, 2, axis=-1)
        self.log_std = cast(log_std, "float32")

    def log_prob(self, action: Tensor) -> Tensor:
        # Amounts far from zero are float64, but their difference need not be.
        distance = cast(cast(action, self.mean.dtype) - self.mean, "float32") * (-self.log_std).exp()
        return -(0.5 * distance.square() + self.log_std + 0.5 * math.log(2 * math.pi)).sum(-1)

    def entropy(self) -> Tensor:
        return (self.log_std + 0.5 * math.log(2 * math.pi * math.e)).sum(-1)


class Mixed:
    """Choices and amounts, all independent."""

    def __init__(self, policy: Tensor, sizes: list[int]) -> None:
        logits, gaussian = paddle.split(policy, [sum(sizes), -1], axis=-1)
        self.choices, self.amounts = Categorical(cast(logits, "float32"), sizes), Gaussian(gaussian)

    def log_prob(self, action: Tensor) -> Tensor:
        choices, amounts = paddle.split(action, [len(self.choices.sizes), -1], axis=-1)
        return self.choices.log_prob(choices.astype("int64")) + self.amounts.log_prob(amounts)

    def entropy(self) -> Tensor:
        return self.choices.entropy() + self.amounts.entropy()


def distribution(policy: Tensor, action_space: Space) -> Categorical | Gaussian | Mixed:
    """The distribution of actions under a policy.

    Args:
        policy: `[..., P]`, as in `Output.policy`.
        action_space: The environment's.

    Returns:
        An object with `log_prob(action)` and `entropy()`, each `[...]`. `action` is laid out as in a `Minibatch`.
    """
    sizes = actions.branches(action_space)
    if sizes and actions.amounts(action_space):
        return Mixed(policy, sizes)
    return Categorical(policy, sizes) if sizes else Gaussian(policy)


def cast(x: Tensor, dtype: Any) -> Tensor:
    """Spares the op between float32 and float64 where there is nothing to do."""
    return x if ("64" in str(x.dtype)) == ("64" in str(dtype)) else x.astype(dtype)


def one_hot(action: Tensor, sizes: list[int]) -> Tensor:
    """Choices `[..., len(sizes)]` as floats `[..., sum(sizes)]`."""
    choices = zip(_split(action, [1] * len(sizes)), sizes, strict=True)
    return _join([functional.one_hot(choice.squeeze(-1), size) for choice, size in choices])


def _split(x: Tensor, sizes: list[int]) -> list[Tensor]:
    return [x] if len(sizes) == 1 else paddle.split(x, sizes, axis=-1)


def _join(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else paddle.concat(parts, axis=-1)
