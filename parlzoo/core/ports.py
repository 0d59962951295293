"""One step of a model as a flat list of named arrays, which is all that an inference engine can take."""

import functools
import re
from typing import NamedTuple

import numpy as np
import paddle
from gymnasium import Space
from gymnasium.spaces import Box

from parlzoo.common import Inputs, Output, Tree, actions, nesting, tree
from parlzoo.common.spaces import Spaces
from parlzoo.core.model import Model, run_model
from parlzoo.core.tensors import device_of, on_device, to_arrays, to_tensors
from parlzoo.errors import ModelError


class Port(NamedTuple):
    name: str
    field: str  # of `Inputs`, or "state"
    path: nesting.Path  # to its entry in a Dict or Tuple observation
    shape: tuple[int, ...]  # without the batch axis
    dtype: str


def input_ports(model: Model, spaces: Spaces) -> list[Port]:
    """The inputs that the model can't do without, and then each leaf of its state."""
    inputs = random_inputs(spaces, 8, np.random.default_rng(0))
    # A state that is in use, and rows that start an episode beside rows that don't, so that `first` matters.
    state = eager_step(model, inputs, fresh_state(model, 8))[1]
    inputs = inputs._replace(first=np.arange(8) % 2 == 0)
    expected = tree.leaves(eager_step(model, inputs, state))
    again = tree.leaves(eager_step(model, inputs, state))
    if not all(np.allclose(a, b, atol=1e-5, equal_nan=True) for a, b in zip(expected, again, strict=True)):
        raise ModelError(
            f"{type(model).__name__} can't be exported: it gives two results for one input and state.\n"
            "Remove dropout and other noise, and keep all memory in the state, never in an attribute."
        )

    def matters(without: Inputs) -> bool:
        try:
            return not all(map(np.array_equal, expected, tree.leaves(eager_step(model, without, state))))
        except Exception:
            return True

    ports, names = [], _entry_names([path for path, _ in nesting.leaves(spaces.observation)])
    for path, name in names.items():
        others = nesting.build(spaces.observation, functools.partial(_unless, path, inputs.observation))
        if not path or matters(inputs._replace(observation=others)):
            ports.append(_port(name, "observation", nesting.at(inputs.observation, path), path))
    for field in Inputs._fields[1:]:
        array = getattr(inputs, field)
        if array is not None and (field == "action_mask" or matters(inputs._replace(**{field: None}))):
            ports.append(_port(field, field, array))
    return ports + [_port(f"state_{index}", "state", leaf) for index, leaf in enumerate(tree.leaves(state))]


def output_names(ports: list[Port]) -> list[str]:
    return ["policy", "value", *(f"next_{port.name}" for port in ports if port.field == "state")]


def fresh_state(model: Model, rows: int) -> Tree:
    with on_device(device_of(model)):
        return to_arrays(model.initial_state(rows))


def eager_step(model: Model, inputs: Inputs, state: Tree) -> tuple[Output, Tree]:
    """One step on arrays `[B, ...]`, in eager mode whatever graph the model trains in."""
    with on_device(device_of(model)), paddle.no_grad():
        output, state = to_arrays(run_model(model, *to_tensors((tree.take(inputs, None), state))))
    return tree.take(output, 0), state


def random_inputs(spaces: Spaces, rows: int, rng: np.random.Generator) -> Inputs:
    """Inputs that the environment could have given. About one row in ten starts an episode."""
    zeros, first = spaces.zeros_inputs(rows), rng.random(rows) < 0.1
    action = actions.choose(actions.random_policy(spaces.action, rows, None), spaces.action, rng)
    reward = rng.standard_normal(rows, np.float32)
    action[first], reward[first] = 0, 0
    if (mask := zeros.action_mask) is not None:
        logits = sum(actions.branches(spaces.action))
        mask[:, :logits] = rng.random((rows, logits)) < 0.7
    observation = nesting.build(
        spaces.observation, lambda path, part: _random_entry(part, nesting.at(zeros.observation, path), rng)
    )
    return Inputs(observation, first, action, reward, mask)


def _random_entry(space: Space, zeros: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    if isinstance(space, Box):
        # Many environments write "no bound" as a huge number, and never come near it.
        low, high = (bound.astype(float) for bound in (space.low, space.high))
        low = np.where(low < -1e4, np.minimum(high, 1) - 2, low)
        values = rng.uniform(low, np.where(high > 1e4, np.minimum(high, low + 2), high), zeros.shape)
        values = values if np.issubdtype(space.dtype, np.floating) else values.round()
    else:
        values = zeros + rng.integers(np.reshape(actions.branches(space), space.shape or ()), size=zeros.shape)
    return values.astype(zeros.dtype)


def _unless(left_out: nesting.Path, observation: Tree, path: nesting.Path, _: Space) -> np.ndarray | None:
    return None if path == left_out else nesting.at(observation, path)


def _entry_names(paths: list[nesting.Path]) -> dict[nesting.Path, str]:
    """Names that any engine takes: the keys themselves if they are all plain words, or else their places."""
    names = {path: "_".join(map(str, ("observation", *path))) for path in sorted(paths, key=nesting.dotted)}
    plain = all(re.fullmatch(r"\w+", name, re.ASCII) for name in names.values()) and len({*names.values()}) == len(
        paths
    )
    return names if plain else {path: f"observation_{index}" for index, path in enumerate(names)}


def _port(name: str, field: str, array: np.ndarray, path: nesting.Path = ()) -> Port:
    return Port(name, field, path, array.shape[1:], array.dtype.name)
