"""One step of a model as a flat list of named arrays, which is all that an inference engine can take."""

import re
from typing import Any, NamedTuple

import numpy as np
import paddle
from gymnasium import Space
from gymnasium.spaces import Box, Dict, Discrete

from parlzoo.common import Inputs, Output, Tree, tree
from parlzoo.common.spaces import Spaces, branches
from parlzoo.core.model import Model, run_model
from parlzoo.core.tensors import device_of, on_device, to_arrays, to_tensors
from parlzoo.errors import ModelError


class Port(NamedTuple):
    name: str
    field: str  # of `Inputs`, or "state"
    key: str | None  # the entry of a Dict observation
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

    ports = []
    if isinstance(inputs.observation, dict):
        for key, name in _entry_names(list(inputs.observation)).items():
            others = {other: entry for other, entry in inputs.observation.items() if other != key}
            if matters(inputs._replace(observation=others)):
                ports.append(_port(name, "observation", inputs.observation[key], key))
    else:
        ports.append(_port("observation", "observation", inputs.observation))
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
    blank, sizes = spaces.zeros_inputs(rows), branches(spaces.action)
    first, shape = rng.random(rows) < 0.1, blank.previous_action.shape
    action = (rng.integers(sizes, size=shape) if sizes else rng.normal(size=shape)).astype(blank.previous_action.dtype)
    reward = rng.standard_normal(rows, np.float32)
    action[first], reward[first] = 0, 0
    mask = rng.random((rows, sum(sizes))) < 0.7 if spaces.masked else None
    observation = _random_observation(spaces.observation, blank.observation, rng)
    return Inputs(observation, first, action, reward, mask)


def _random_observation(space: Space, blank: Tree, rng: np.random.Generator) -> Tree:
    if isinstance(space, Dict):
        return {key: _random_observation(entry, blank[key], rng) for key, entry in space.items()}
    if isinstance(space, Discrete):
        values = space.start + rng.integers(space.n, size=blank.shape)
    elif isinstance(space, Box):
        # Many environments write "no bound" as a huge number, and never come near it.
        low, high = (bound.astype(float) for bound in (space.low, space.high))
        low = np.where(low < -1e4, np.minimum(high, 1) - 2, low)
        values = rng.uniform(low, np.where(high > 1e4, np.minimum(high, low + 2), high), blank.shape)
        values = values if np.issubdtype(space.dtype, np.floating) else values.round()
    else:
        values = rng.integers(2, size=blank.shape)
    return values.astype(blank.dtype)


def _entry_names(keys: list[Any]) -> dict[Any, str]:
    """Names that any engine takes: the keys themselves if they are all plain words, or else their places."""
    plain = all(isinstance(key, str) and re.fullmatch(r"\w+", key, re.ASCII) for key in keys)
    return {key: f"observation_{key if plain else index}" for index, key in enumerate(sorted(keys))}


def _port(name: str, field: str, array: np.ndarray, key: str | None = None) -> Port:
    return Port(name, field, key, array.shape[1:], array.dtype.name)
