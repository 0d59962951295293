"""Advantages and value targets, as pure functions. A discount of 0 ends the trace at that step."""

import numpy as np
import paddle
from paddle import Tensor


def gae(rewards: np.ndarray, discounts: np.ndarray, values: np.ndarray, trace_lambda: float) -> np.ndarray:
    """Generalised advantage estimates (Schulman et al., 2016, equation 16).

    Args:
        rewards: `[T, ...]`.
        discounts: `[T, ...]`: gamma, or 0 where the episode ends.
        values: `[T + 1, ...]`.
        trace_lambda: From 0, for one step, to 1, for the whole return.

    Returns:
        The advantages `[T, ...]`.
    """
    advantages = rewards + discounts * values[1:] - values[:-1]
    for t in reversed(range(len(rewards) - 1)):
        advantages[t] += trace_lambda * discounts[t] * advantages[t + 1]
    return advantages


def vtrace(
    log_ratios: Tensor,
    rewards: Tensor,
    discounts: Tensor,
    values: Tensor,
    trace_lambda: float = 1.0,
    clip_rho: float = 1.0,
    clip_pg_rho: float = 1.0,
) -> tuple[Tensor, Tensor]:
    """V-trace (Espeholt et al., 2018, equation 1 and remark 2).

    Args:
        log_ratios: `[T, B]`: the learner's log-probability of each action, less the actor's.
        rewards: `[T, B]`.
        discounts: `[T, B]`: gamma, or 0 where the episode ends.
        values: `[T + 1, B]`.
        trace_lambda: As in `gae`.
        clip_rho: The cap on importance weights in the value targets.
        clip_pg_rho: The cap on importance weights in the advantages.

    Returns:
        The value targets and the policy's advantages, both `[T, B]` and with no gradient.
    """
    ratios, values = log_ratios.detach().exp(), values.detach()
    errors = rewards + discounts * values[1:] - values[:-1]
    deltas = (ratios.clip(max=clip_rho) * errors).unbind()
    decays = (trace_lambda * discounts * ratios.clip(max=1.0)).unbind()
    backwards = [paddle.zeros_like(deltas[0])]
    for delta, decay in zip(deltas[::-1], decays[::-1], strict=True):
        backwards.append(delta + decay * backwards[-1])
    corrections = paddle.stack(backwards[::-1])  # v_s - V(x_s), for s from 0 to T
    # With lambda here too, the advantage equals GAE's whenever the two policies agree.
    advantages = ratios.clip(max=clip_pg_rho) * (errors + trace_lambda * discounts * corrections[1:])
    return values[:-1] + corrections[:-1], advantages
