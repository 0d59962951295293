"""An LSTM scan with a backward pass of its own.

Only what depends on the next step stays in the backward loop. The gates' derivatives and the
recurrent weight's gradient are taken for all steps at once.
"""

from typing import Any

import paddle
from paddle import Tensor
from paddle.autograd import PyLayer
from paddle.nn.functional import sigmoid

from parlzoo.common.paddle_compat import cpu_tensor


def lstm_scan(gates: Tensor, first: Tensor, state: Any, weight: Tensor) -> tuple[Tensor, tuple[Tensor, Tensor]]:
    """Scan over the input's share of the gates, `[T, B, 4H]` in the order i, f, g, o. `weight` is `[4H, H]`."""
    starts, (h, c) = first.numpy(), state
    # Most steps start no episode, and need no masking.
    keeps = [cpu_tensor((~row[:, None]).astype("float32")) if row.any() else None for row in starts]
    if paddle.is_grad_enabled():
        outputs, h, c = _Scan.apply(gates, h, c, weight, {"keeps": keeps})
    else:
        outputs, h, c, _ = _forward(gates, h, c, weight, keeps)
    return outputs, (h, c)


def _forward(gates: Tensor, h: Tensor, c: Tensor, weight: Tensor, keeps: list[Tensor | None]) -> Any:
    outputs, trace = [], []
    for from_input, keep in zip(gates.unbind(), keeps, strict=True):
        if keep is not None:
            h, c = h * keep, c * keep
        i, f, g, o = (from_input + paddle.matmul(h, weight, transpose_y=True)).split(4, axis=1)
        i, f, g, o = sigmoid(i), sigmoid(f), g.tanh(), sigmoid(o)
        new_c = f * c + i * g
        squashed = new_c.tanh()
        trace.append((h, c, i, f, g, o, squashed))
        h, c = o * squashed, new_c
        outputs.append(h)
    return paddle.stack(outputs), h, c, trace


class _Scan(PyLayer):
    @staticmethod
    def forward(ctx: Any, gates: Tensor, h: Tensor, c: Tensor, weight: Tensor, constants: dict) -> Any:
        ctx.frozen = [tensor.stop_gradient for tensor in (gates, h, c, weight)]
        ctx.keeps, ctx.weight = constants["keeps"], weight.detach()
        outputs, h, c, ctx.trace = _forward(gates, h.detach(), c.detach(), weight, ctx.keeps)
        return outputs, h, c

    @staticmethod
    def backward(ctx: Any, d_outputs: Tensor, d_h: Tensor, d_c: Tensor) -> tuple[Tensor | None, ...]:
        with paddle.no_grad():
            old_h, old_c, i, f, g, o, squashed = (paddle.stack(part) for part in zip(*ctx.trace, strict=True))
            c_to_h = o * (1 - squashed * squashed)
            slopes = [g * i * (1 - i), old_c * f * (1 - f), i * (1 - g * g), squashed * o * (1 - o)]
            parts = (d_outputs, c_to_h, paddle.concat(slopes, axis=-1), f)
            steps = list(zip(*(part.unbind() for part in parts), ctx.keeps, strict=True))
            d_steps = []
            for d_output, through, slope, forget, keep in reversed(steps):
                d_h = d_h + d_output
                d_c = d_c + d_h * through
                d_steps.append(paddle.concat([d_c, d_c, d_c, d_h], axis=1) * slope)
                d_h, d_c = paddle.matmul(d_steps[-1], ctx.weight), d_c * forget
                if keep is not None:
                    d_h, d_c = d_h * keep, d_c * keep
            d_gates = paddle.stack(d_steps[::-1])
            d_weight = paddle.matmul(d_gates.flatten(0, 1), old_h.flatten(0, 1), transpose_x=True)
        grads = zip((d_gates, d_h, d_c, d_weight), ctx.frozen, strict=True)
        return tuple(None if frozen else grad for grad, frozen in grads)
