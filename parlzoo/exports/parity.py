"""Holds an export against the eager model that it came from."""

import numpy as np

from parlzoo.common import tree
from parlzoo.common.actions import standard_range
from parlzoo.core.model import Model
from parlzoo.core.ports import eager_step, fresh_state, random_inputs
from parlzoo.errors import ModelError, summarize
from parlzoo.exports.exported_agent import ExportedAgent
from parlzoo.exports.manifest import Parity

STEPS = 32
BATCH_SIZES = [1, 7]
TOLERANCE = 1e-4


def check_parity(model: Model, exported: ExportedAgent) -> Parity:
    """Raises `ModelError` unless the two agree at each step of random episodes."""
    rng = np.random.default_rng(0)
    largest = {port.name: 0.0 for port in exported.manifest.outputs}
    # Values and amounts are in the environment's units, and so is their rounding.
    scales = [x.item() for name, x in model.get_weights().items() if name.endswith("value_scale")]
    units = {"value": max([1.0, *scales]), "policy": standard_range(exported.action_space)[1].max(initial=1)}
    for rows in BATCH_SIZES:
        state = fresh_state(model, rows)
        for _ in range(STEPS):
            inputs = random_inputs(exported.spaces, rows, rng)
            try:
                # Both start each step from one state: a chaotic memory would blow mere rounding up.
                actual = tree.leaves(exported.step(inputs, tree.leaves(state)))
            except Exception as error:
                raise ModelError(
                    f"The export fails on a batch of {rows}. {summarize(error)}\n"
                    "In the model, write the size of the batch as -1, or take it from paddle.shape(x)."
                ) from None
            output, state = eager_step(model, inputs, state)
            for name, got, expected in zip(largest, actual, tree.leaves((output, state)), strict=True):
                largest[name] = max(largest[name], _compare(name, got, expected, units.get(name, 1.0)))
    return Parity(steps=STEPS, batch_sizes=BATCH_SIZES, tolerance=TOLERANCE, differences=largest)


def _compare(name: str, got: np.ndarray, expected: np.ndarray, unit: float) -> float:
    """The largest difference: absolute for numbers up to `unit`, and relative above."""
    if not np.isfinite(expected).all():
        raise ModelError(f"The model's {name} is NaN or infinite on random inputs. Run `parlzoo check`.")
    if got.shape != expected.shape:
        raise ModelError(
            f"The export's {name} has shape {list(got.shape)}, but the model's has {list(expected.shape)}. "
            "In the model, write the size of the batch as -1, or take it from paddle.shape(x)."
        )
    wanted = expected.astype(float)
    difference = float((np.abs(got - wanted) / np.maximum(np.abs(wanted), unit)).max(initial=0))
    if not difference <= TOLERANCE:
        raise ModelError(
            f"The export's {name} differs from the model's by {difference:.2g}, and {TOLERANCE:g} is allowed.\n"
            "Look for dropout or other noise, state kept in an attribute, or Python that depends on the batch."
        )
    return difference
