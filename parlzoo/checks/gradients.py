"""Checks of the backward pass, and of the static graph against the dynamic one. Each raises `ModelError`."""

import itertools
from collections.abc import Callable

import numpy as np
import paddle
from paddle import Tensor

from parlzoo.checks.probe import Case, Probe, differ
from parlzoo.common import Inputs, Output, Tree, tree
from parlzoo.core.static_graph import Compiled
from parlzoo.core.tensors import to_arrays, to_tensors
from parlzoo.errors import ModelError, listed

Gradients = dict[str, np.ndarray]
_CUTS = "detach(), stop_gradient, no_grad or numpy()"


def check_parameters(probe: Probe) -> None:
    if not probe.parameters:
        raise ModelError("Every parameter is frozen, so nothing can learn. Set stop_gradient = False on some.")
    gradients = _backward(probe, probe.forward(*to_tensors(probe.case))[0])
    if broken := [name for name, gradient in gradients.items() if not np.isfinite(gradient).all()]:
        raise ModelError(
            f"The gradient of {listed(broken)} is NaN or infinite. Add a small number inside any root, norm or log."
        )
    missed = [name for name, gradient in gradients.items() if not gradient.any()]
    if missed:
        gradients = _backward(probe, probe.forward(*to_tensors(probe.invent()))[0])
        missed = [name for name in missed if not gradients[name].any()]
    if missed and probe.collect:
        algorithm = probe.agent.algorithm
        for minibatch in itertools.islice(algorithm.minibatches(probe.collect()), algorithm.config.minibatches):
            algorithm.objective(minibatch)[0].backward()
        gradients = _take_gradients(probe)
        missed = [name for name in missed if not gradients[name].any()]
    if missed:
        fix = "" if probe.collect else " If a loss of your own trains it, name that algorithm with --algo."
        raise ModelError(
            f"No gradient reaches {listed(missed)}, so training never changes that. Use the layer in forward, with no "
            f"{_CUTS} after it; or delete it; or, to freeze it, set stop_gradient = True on its parameters.{fix}"
        )


def check_memory(probe: Probe) -> str | None:
    """Returns a remark where there is nothing to check."""
    if not tree.leaves(probe.case.state):
        return "The model has no memory."
    case = Case(probe.draw([]), probe.case.state)
    read = _parts_read(probe, case)
    if not read and differ(case.state, probe.other.state):
        raise ModelError(
            "The state has no effect on the outputs, so the model remembers nothing. Give the head the core's "
            "output, and clear the state only where inputs.first is true."
        )
    # A part that no weight shapes, such as the last observation, has no gradient to carry.
    parts = read & _parts_learnt(probe, case)
    if not parts:
        return "The memory depends on no weight that is trained."
    fix = f"so the model can't learn what to remember. Remove {_CUTS} from the state between steps."
    if not _crosses_time(probe, case):
        raise ModelError(f"Gradients don't flow from one step back to the step before, {fix}")
    if cut := _parts_cut(probe, case, parts):
        raise ModelError(f"Gradients don't flow back through tensor {listed(cut)} of the state (from 0), {fix}")
    return None


def check_static(probe: Probe) -> None:
    static = Compiled(probe.forward)
    # The second case runs the program that was traced on the first.
    for case in (probe.case, probe.other):
        (expected, wanted), (result, gradients) = (_both_passes(probe, f, case) for f in (probe.forward, static))
        if differ(expected, result):
            raise ModelError(
                "The static graph gives other outputs than the dynamic one. Python runs only once there, so an `if` "
                "on a tensor is fixed for good. Use paddle.where, and change no tensor in place."
            )
        # Loose, because rounding may tip a ReLU or a max-pool the other way.
        if wrong := _unequal(wanted, gradients, 0.05):
            raise ModelError(
                f"The static graph gives {listed(wrong)} another gradient than the dynamic one. Use Paddle's own ops, "
                "with no PyLayer, gradient hook or change in place; or train with --graph dynamic."
            )


def _both_passes(probe: Probe, forward: Callable[[Inputs, Tree], Tree], case: Case) -> tuple[Tree, Gradients]:
    result = forward(*to_tensors(case))
    return to_arrays(result), _backward(probe, result[0])


def _backward(probe: Probe, output: Output) -> Gradients:
    """Each parameter's gradient of a fixed, uneven sum of the output. A plain sum would cancel after a softmax."""
    rng = np.random.default_rng(0)
    policy, value = ((part * paddle.to_tensor(rng.standard_normal(part.shape), part.dtype)).sum() for part in output)
    if not (loss := policy.astype(value.dtype) + value).stop_gradient:
        loss.backward()
    return _take_gradients(probe)


def _take_gradients(probe: Probe) -> Gradients:
    gradients = {name: _gradient(parameter) for name, parameter in probe.parameters.items()}
    for parameter in probe.parameters.values():
        parameter.clear_gradient(False)
    return gradients


def _gradient(tensor: Tensor) -> np.ndarray:
    return np.zeros(tensor.shape, np.float32) if tensor.grad is None else tensor.grad.numpy()


def _unequal(a: Gradients, b: Gradients, tolerance: float) -> list[str]:
    # A gradient that is 0 in theory is all rounding, so it is measured against the largest.
    floor = 1e-5 * max((np.linalg.norm(gradient) for gradient in a.values()), default=0)
    return [name for name in a if not np.linalg.norm(a[name] - b[name]) <= tolerance * np.linalg.norm(a[name]) + floor]


def _crosses_time(probe: Probe, case: Case) -> bool:
    """Whether the last step's gradient changes when the steps before it are cut off."""
    _, state = probe.run(Case(tree.take(case.inputs, slice(-1)), case.state))
    last = Case(tree.take(case.inputs, slice(-1, None)), state)
    whole, cut = (_backward(probe, tree.take(probe.forward(*to_tensors(each))[0], -1)) for each in (case, last))
    return bool(_unequal(whole, cut, 1e-3))


def _parts_read(probe: Probe, case: Case) -> set[int]:
    expected, _ = probe.run(case)
    ours, theirs, read = tree.leaves(case.state), tree.leaves(probe.other.state), set()
    for index, part in enumerate(theirs):
        state = tree.fill(case.state, [*ours[:index], part, *ours[index + 1 :]])
        if differ(expected, probe.run(Case(case.inputs, state))[0]):
            read.add(index)
    return read


def _parts_learnt(probe: Probe, case: Case) -> set[int]:
    weights, before = probe.model.get_weights(), tree.leaves(probe.run(case)[1])
    probe.shake_weights()
    after = tree.leaves(probe.run(case)[1])
    probe.model.set_weights(weights)
    return {index for index, part in enumerate(before) if part.dtype.kind == "f" and differ(part, after[index])}


def _parts_cut(probe: Probe, case: Case, parts: set[int]) -> list[str]:
    """The parts that are detached while others are not. To detach all, once, on the way in or out, does no harm."""
    inputs, state = to_tensors(case)
    given = tree.leaves(state)
    for index in parts:
        given[index].stop_gradient = False
    output, state = probe.forward(inputs, state)
    going_out = {index for index in parts if tree.leaves(state)[index].stop_gradient}
    _backward(probe, output)
    coming_in = {index for index in parts if not _gradient(given[index]).any()}
    return sorted({str(index) for cut in (coming_in, going_out) if cut != parts for index in cut})
