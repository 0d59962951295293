"""Action spaces, and the flat arrays that stand for their values.

An action is made of choices (Discrete, MultiDiscrete, MultiBinary) and amounts (a Box), nested in any way. Inside
parlzoo it is one row: every choice, counted from 0, and then every amount. A policy is one row too: the logits of
each choice, then the amounts' means, then their log standard deviations.
"""

import itertools
import math
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete

from parlzoo.common import nesting
from parlzoo.errors import UserError

MASKED_LOGIT = -1e9  # its probability is exactly 0; minus infinity would make the entropy NaN
_NO_BOUND = 1e30  # many environments write infinity as float32's largest number
_FLOAT32_REACH = 1e3  # bounds further than this many half-widths from zero leave float32 too few digits


def check_supported(space: Space) -> None:
    parts = dict(nesting.leaves(space)) or {(): space}
    for path, part in parts.items():
        floats = isinstance(part, Box) and np.issubdtype(part.dtype, np.floating)
        if not floats and not isinstance(part, Discrete | MultiDiscrete | MultiBinary):
            name = "Box of integers" if isinstance(part, Box) else type(part).__name__
            raise UserError(
                f"The {nesting.describe('action space', path)} is a {name}; parlzoo takes Discrete, MultiDiscrete, "
                "MultiBinary, a Box of floats, or a Dict or Tuple of those. Put a gymnasium.ActionWrapper in "
                "env.wrappers that offers one of these, and converts each action."
            )


def branches(space: Space) -> list[int]:
    """The number of options in each choice."""
    if isinstance(space, Discrete):
        return [int(space.n)]
    if isinstance(space, MultiDiscrete):
        return space.nvec.ravel().tolist()
    if isinstance(space, MultiBinary):
        return [2] * math.prod(space.shape)
    return [size for part in (nesting.children(space) or {}).values() for size in branches(part)]


def amounts(space: Space) -> int:
    return sum(math.prod(box.shape) for box in _boxes(space))


def output_size(space: Space) -> int:
    """One for each logit and each amount."""
    return sum(branches(space)) + amounts(space)


def policy_size(space: Space) -> int:
    return sum(branches(space)) + 2 * amounts(space)


def bounds(space: Space) -> tuple[np.ndarray, np.ndarray]:
    """The lowest and the highest value of each amount, as float64."""
    boxes = _boxes(space)
    low, high = (np.concatenate([[], *(getattr(box, side).ravel() for box in boxes)]) for side in ("low", "high"))
    return low, high


def is_bounded(space: Space) -> np.ndarray:
    """For each amount, whether it lies between two different bounds."""
    low, high = bounds(space)
    return (low > -_NO_BOUND) & (high < _NO_BOUND) & (high > low)


def standard_range(space: Space) -> tuple[np.ndarray, np.ndarray]:
    """For each amount, the offset and the scale that take [-1, 1] to its bounds. Without both, it is near 0."""
    low, high = bounds(space)
    bounded = is_bounded(space)
    nearest_to_zero = np.where(low == high, low, np.maximum(low + 1, np.minimum(high - 1, 0)))
    low, high = np.where(bounded, low, -1), np.where(bounded, high, 1)
    return np.where(bounded, (low + high) / 2, nearest_to_zero), (high - low) / 2


def float_type(space: Space) -> str:
    """Of amounts and policies."""
    offset, scale = standard_range(space)
    return "float64" if (np.abs(offset) > _FLOAT32_REACH * scale).any() else "float32"


def zeros(space: Space, shape: tuple[int, ...]) -> np.ndarray:
    """Actions `[*shape, choices + amounts]`; for a Discrete, `[*shape]`."""
    if isinstance(space, Discrete):
        return np.zeros(shape, np.int64)
    return np.zeros((*shape, len(branches(space)) + amounts(space)), float_type(space) if amounts(space) else np.int64)


def random_policy(space: Space, rows: int, mask: np.ndarray | None) -> np.ndarray:
    """Every allowed option is equally likely, and amounts spread over their bounds."""
    offset, scale = standard_range(space)
    row = np.concatenate([np.zeros(sum(branches(space))), offset, np.log(scale)]).astype(float_type(space))
    return np.where(np.ones((rows, 1), bool) if mask is None else mask, row, row.dtype.type(MASKED_LOGIT))


def choose(policy: np.ndarray, space: Space, rng: np.random.Generator | None) -> np.ndarray:
    """Actions for a policy `[B, P]`: drawn with `rng`, or the likeliest without it."""
    edges, parts = list(itertools.accumulate(branches(space), initial=0)), []
    logits, gaussian = policy[:, : edges[-1]], policy[:, edges[-1] :]
    if logits.size:
        # The largest logit after Gumbel noise is a draw from the softmax, and never a masked choice.
        scores = logits if rng is None else logits + rng.gumbel(size=logits.shape)
        if isinstance(space, Discrete):
            return scores.argmax(-1)
        parts.append(np.stack([scores[:, start:end].argmax(-1) for start, end in itertools.pairwise(edges)], axis=-1))
    if gaussian.size:
        mean, log_std = np.split(gaussian, 2, axis=-1)
        parts.append(mean if rng is None else mean + np.exp(log_std) * rng.standard_normal(mean.shape, np.float32))
    return np.concatenate(parts, axis=-1).astype(parts[-1].dtype)


def to_env_action(space: Space, action: np.ndarray) -> Any:
    """One row as a value of the space. Amounts are clipped to their bounds."""
    if isinstance(space, Discrete):
        return int(action) + int(space.start)
    cursors = {False: 0, True: len(branches(space))}  # where the next choice is, and the next amount

    def take(_: nesting.Path, part: Any) -> Any:
        is_amount, size = isinstance(part, Box), math.prod(part.shape)
        values = action[cursors[is_amount] : cursors[is_amount] + size].reshape(part.shape)
        cursors[is_amount] += size
        if isinstance(part, Discrete):
            return to_env_action(part, values)
        values = np.clip(values, part.low, part.high) if is_amount else values.astype(int) + getattr(part, "start", 0)
        return np.asarray(values, part.dtype)

    return nesting.build(space, take)


def _boxes(space: Space) -> list[Box]:
    return [part for _, part in nesting.leaves(space) if isinstance(part, Box)]
