"""Checks of what an output depends on. Each changes what must not matter, and raises `ModelError` if it did."""

import numpy as np
from paddle import Tensor, nn

from parlzoo.checks.probe import ROWS, STEPS, Case, Probe, blend, differ
from parlzoo.common import paddle_compat, tree
from parlzoo.errors import ModelError, listed


def check_finite(probe: Probe) -> None:
    for name, values in probe.run(probe.case)[0]._asdict().items():
        if not np.isfinite(values).all():
            raise ModelError(
                f"The {name} holds NaN or infinity on real observations. Look for a log, a root or a division "
                "that can meet 0 or less, and put parlzoo.layers.Normalize first in the encoder."
            )


def check_repeatable(probe: Probe) -> None:
    once, before = probe.run(probe.case), _attributes(probe.model)
    probe.run(probe.other)  # whatever the model keeps to itself is now different
    changed = [name for name, value in _attributes(probe.model).items() if before.get(name) != value]
    if not differ(once, probe.run(probe.case)):
        return
    problem = "The same inputs and state gave two different outputs"
    if dropouts := _layers_named(probe.model, "Dropout"):
        raise ModelError(
            f"{problem}: {dropouts} draws at random. Remove the dropout. parlzoo never calls eval(), "
            "because the learner must compute just what the actor did."
        )
    if changed:
        raise ModelError(
            f"{problem}, and a call changes the attribute {listed(changed)}. Memory kept there is shared by all "
            "environments and never reaches the learner. Create it in initial_state, and return it as the state."
        )
    raise ModelError(
        f"{problem}. Remove random draws, such as dropout or noise, from forward, and keep all memory in the state."
    )


def check_rows(probe: Probe) -> None:
    if _rows_mix(probe, STEPS):
        problem = "One row's output changed with the other rows of the batch"
        if norms := _layers_named(probe.model, "BatchNorm"):
            raise ModelError(f"{problem}: {norms} averages over them. Use paddle.nn.LayerNorm or GroupNorm.")
        if not _rows_mix(probe, 1):
            raise ModelError(
                f"{problem}, though not in a single step. Time and batch are probably swapped in a reshape: tensors "
                "are [T, B, ...]. Fold them with parlzoo.layers.over_time, and swap axes only with transpose."
            )
        raise ModelError(
            f"{problem}. Each row is another environment: take means, softmaxes and attention over the features, "
            "never over the batch, and clear each row by its own flag in inputs.first."
        )
    row = slice(1, 2)
    if differ(tree.take(probe.run(probe.case)[0], (slice(None), row)), probe.run(probe.case.rows(row))[0]):
        raise ModelError(
            "A row gives another output, or another shape, when it is alone in the batch. Give squeeze an axis, "
            "and let nothing depend on the batch's size or on a row's place in it."
        )


def check_future(probe: Probe) -> None:
    (inputs, state), past = probe.case, np.arange(STEPS) < STEPS // 2
    changed = Case(blend(past, inputs, probe.other.inputs), state)
    if differ(probe.run(probe.case)[0], probe.run(changed)[0], past):
        raise ModelError(
            "An output changed with the inputs of later steps, which an actor never has. Axis 0 is time: "
            "take no mean over it, run nothing backwards along it, and give attention a causal mask."
        )


def check_episodes(probe: Probe) -> None:
    (inputs, state), other = probe.case, probe.other
    expected, _ = probe.run(probe.case)
    new = inputs.first.cumsum(0) > 0  # the steps of episodes that start inside the sequence
    earlier = blend(new, inputs, other.inputs)
    changes = {
        "state": Case(inputs, other.state),
        "observations": Case(inputs._replace(observation=earlier.observation, action_mask=earlier.action_mask), state),
        "actions": Case(inputs._replace(previous_action=earlier.previous_action), state),
        "rewards": Case(inputs._replace(previous_reward=earlier.previous_reward), state),
    }
    if leaks := [name for name, case in changes.items() if differ(expected, probe.run(case)[0], new)]:
        raise ModelError(
            f"An episode's outputs depend on the episode before it, through its {listed(leaks)}. Before every step t, "
            "clear all of the state: state = parlzoo.layers.reset_state(state, inputs.first[t])."
        )


def check_stepping(probe: Probe) -> None:
    inputs, state = probe.case
    unrolled, final_state = probe.run(probe.case)
    for t in range(STEPS):
        step = slice(t, t + 1)
        output, state = probe.run(Case(tree.take(inputs, step), state))
        if output.policy.shape != unrolled.policy[step].shape or output.value.shape != (1, ROWS):
            raise ModelError("With T = 1, as in acting, the output loses its shape [T, B, ...]. Give squeeze an axis.")
        if differ(unrolled, blend(np.arange(STEPS) != t, unrolled, output)):
            break
    else:
        if not differ(final_state, state):
            return
    raise ModelError(
        "One step at a time, as the actor runs, gives other results than the whole sequence, as the learner runs. "
        "Start from the state that forward is given, return the state after the last step, and keep in it all "
        "that a step needs from earlier ones."
    )


def _rows_mix(probe: Probe, steps: int) -> bool:
    case, other = (Case(tree.take(each.inputs, slice(steps)), each.state) for each in (probe.case, probe.other))
    expected, expected_state = probe.run(case)
    for keep in (np.arange(ROWS) % 2 == 0, np.arange(ROWS) % 2 == 1):
        inputs = blend(keep[None], case.inputs, other.inputs)
        output, state = probe.run(Case(inputs, blend(keep, case.state, other.state)))
        if differ(expected, output, (slice(None), keep)) or differ(expected_state, state, keep):
            return True
    return False


def _layers_named(model: nn.Layer, word: str) -> str:
    layers = [(name, type(layer).__name__) for name, layer in model.named_sublayers() if layer.training]
    return listed([f"{name} ({kind})" for name, kind in layers if word in kind])


def _attributes(model: nn.Layer) -> dict[str, list[bytes]]:
    """The numbers that each layer holds outside its parameters."""
    held = ((path, paddle_compat.attributes(layer)) for path, layer in model.named_sublayers(include_self=True))
    return {f"{path or 'self'}.{name}": _numbers(value) for path, each in held for name, value in each.items()}


def _numbers(value: object) -> list[bytes]:
    if isinstance(value, dict | list | tuple):
        return [x for part in (value.values() if isinstance(value, dict) else value) for x in _numbers(part)]
    return [np.asarray(value).tobytes()] if isinstance(value, Tensor | np.ndarray | int | float) else []
