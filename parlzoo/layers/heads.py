"""The last layer of a model."""

import paddle
from gymnasium import Space
from paddle import Tensor, nn

from parlzoo.common import Output, spaces
from parlzoo.layers.init import linear, zeros


class ActorCritic(nn.Layer):
    """Maps features `[..., input_size]` to a policy and a value.

    `value_scale` is the usual size of a return, which the trainer fits from random play. The value is
    in reward units, while the weights behind it work near 1, whatever the environment pays.
    """

    def __init__(self, input_size: int, action_space: Space) -> None:
        super().__init__()
        self.input_size = input_size
        logits = sum(spaces.branches(action_space))
        # The small gain starts the policy near uniform.
        self.policy = linear(input_size, logits or spaces.width(action_space), gain=0.01)
        self.value = linear(input_size, 1, gain=1.0)
        self.log_std = None if logits else self.create_parameter([spaces.width(action_space)], zeros())
        self.register_buffer("value_scale", paddle.ones([1]))

    def forward(self, features: Tensor) -> Output:
        policy = self.policy(features)
        if self.log_std is not None:
            policy = paddle.concat([policy, paddle.zeros_like(policy) + self.log_std], axis=-1)
        return Output(policy, (self.value(features) * self.value_scale).squeeze(-1))
