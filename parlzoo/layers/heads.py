"""The last layer of a model."""

from typing import ClassVar

import numpy as np
import paddle
from gymnasium import Space
from paddle import Tensor, nn

from parlzoo.common import Output, actions
from parlzoo.layers.distributions import cast
from parlzoo.layers.init import linear


class ActionRange(nn.Layer):
    """The offset and the scale that take [-1, 1], where a network works well, to the bounds of each amount."""

    # Weights of checkpoint format 1 have none, and worked in the environment's units.
    if_missing: ClassVar[dict[str, float]] = {"offset": 0.0, "scale": 1.0}

    def __init__(self, action_space: Space) -> None:
        super().__init__()
        for name, values in zip(self.if_missing, actions.standard_range(action_space), strict=True):
            self.register_buffer(name, paddle.to_tensor(values.astype(actions.float_type(action_space))))

    @classmethod
    def of(cls, action_space: Space | None) -> "ActionRange | None":
        """None where there is nothing to map."""
        offset, scale = (0, 1) if action_space is None else actions.standard_range(action_space)
        return cls(action_space) if action_space is not None and (np.any(offset != 0) or np.any(scale != 1)) else None

    def to_bounds(self, mean: Tensor, log_std: Tensor) -> tuple[Tensor, Tensor]:
        dtype = self.scale.dtype
        return cast(mean, dtype) * self.scale + self.offset, cast(log_std, dtype) + self.scale.log()

    def to_standard(self, amount: Tensor) -> Tensor:
        return cast((amount - self.offset) / self.scale, "float32")


class Head(nn.Layer):
    """What the three heads share. Their outputs are in the environment's units, while their weights work near 1."""

    def __init__(self, input_size: int, action_space: Space | None, has_value: bool) -> None:
        super().__init__()
        self.input_size = input_size
        if action_space is not None:
            self._logits, amounts = sum(actions.branches(action_space)), actions.amounts(action_space)
            self.policy = linear(input_size, self._logits + amounts, gain=0.01)  # it starts near uniform
            self.log_std = self.create_parameter([amounts], _first_log_std(action_space)) if amounts else None
            self.action_range = ActionRange.of(action_space)
        if has_value:
            self.value = linear(input_size, 1, gain=1.0)
            self.register_buffer("value_scale", paddle.ones([1]))

    def _policy(self, features: Tensor) -> Tensor:
        policy = self.policy(features)
        if self.log_std is None:
            return policy
        *logits, mean = paddle.split(policy, [self._logits, self.log_std.shape[0]], -1) if self._logits else [policy]
        gaussian = (mean, paddle.zeros_like(mean) + self.log_std)
        gaussian = gaussian if self.action_range is None else self.action_range.to_bounds(*gaussian)
        return paddle.concat([*(cast(part, gaussian[0].dtype) for part in logits), *gaussian], axis=-1)

    def _value(self, features: Tensor) -> Tensor:
        return (self.value(features) * self.value_scale).squeeze(-1)


class ActorCritic(Head):
    """Maps features `[..., input_size]` to an `Output`: a policy `[..., P]` and a value `[...]`.

    Amounts are learnt in [-1, 1] and mapped to their bounds. The value is multiplied by `value_scale`, the usual
    size of a return, which the trainer fits from random play.

    Args:
        input_size: The number of features.
        action_space: The environment's.
    """

    def __init__(self, input_size: int, action_space: Space) -> None:
        super().__init__(input_size, action_space, has_value=True)

    def forward(self, features: Tensor) -> Output:
        return Output(self._policy(features), self._value(features))


class PolicyHead(Head):
    """The policy of `ActorCritic` alone: features `[..., input_size]` to `[..., P]`."""

    def __init__(self, input_size: int, action_space: Space) -> None:
        super().__init__(input_size, action_space, has_value=False)

    def forward(self, features: Tensor) -> Tensor:
        return self._policy(features)


class ValueHead(Head):
    """The value of `ActorCritic` alone, with its scale: features `[..., input_size]` to `[...]`."""

    def __init__(self, input_size: int) -> None:
        super().__init__(input_size, None, has_value=True)

    def forward(self, features: Tensor) -> Tensor:
        return self._value(features)


def value_heads(model: nn.Layer) -> list[Head]:
    return [layer for layer in model.sublayers() if isinstance(layer, ActorCritic | ValueHead)]


def _first_log_std(action_space: Space) -> paddle.ParamAttr:
    """A deviation of 0.5 between two bounds. With 1, a third of all draws is clipped, and the mean drifts outside."""
    bounded = actions.is_bounded(action_space)
    return paddle.ParamAttr(initializer=nn.initializer.Assign(np.log(np.where(bounded, 0.5, 1)).astype(np.float32)))
