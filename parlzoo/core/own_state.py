"""What a subclass of `Algorithm` or `Agent` owns besides the model: layers, parameters, optimizers and counters."""

import logging
from collections.abc import Iterator
from typing import Any

import numpy as np
import paddle
from paddle import Tensor, nn

from parlzoo.common import paddle_compat
from parlzoo.common.storage import Arrays
from parlzoo.core.optimizer import Optimizer
from parlzoo.errors import ModelError, UserError, listed

_DEEPEST = 3  # of lists and dicts within each other
_log = logging.getLogger("parlzoo")


def counters(owner: Any) -> dict[str, Any]:
    """The attributes that the class names. An instance may use the word `counters` for anything."""
    names = type(owner).counters
    names = (names,) if isinstance(names, str) else names if isinstance(names, tuple | list) else ()
    return {name: value for name in names if not isinstance(value := getattr(owner, name, None), Tensor)}


def own_layers(owner: Any) -> list[nn.Layer]:
    return [part for _, part in _parts(owner) if isinstance(part, nn.Layer)]


def get_state(owner: Any, prefix: str) -> Arrays:
    """Each array under `PREFIX.ATTRIBUTE/KEY`."""
    arrays = {}
    for name, value in counters(owner).items():
        arrays[f"{prefix}.{name}/"] = np.asarray(value)
        if arrays[f"{prefix}.{name}/"].dtype.kind not in "biuf":
            fix = "Set it in __init__, to a number or an array."
            raise UserError(f"{type(owner).__name__}.counters names {name!r}. {fix}")
    for name, part in _parts(owner):
        if isinstance(part, nn.Layer | Tensor):
            state = {key: tensor.numpy() for key, tensor in _tensors(part).items()}
        else:
            state = part.get_state() if isinstance(part, Optimizer) else paddle_compat.optimizer_state(part)
        arrays |= {f"{prefix}.{name}/{key}": array for key, array in state.items()}
    return arrays


def set_state(owner: Any, prefix: str, arrays: Arrays) -> None:
    saved: dict[str, Arrays] = {}
    for key, array in arrays.items():
        if key.startswith(f"{prefix}."):
            name, _, inner = key.removeprefix(f"{prefix}.").partition("/")
            saved.setdefault(name, {})[inner] = array
    for name, part in (*_parts(owner), *counters(owner).items()):
        if state := saved.pop(name, None):
            _set_part(owner, name, part, state)
        elif not isinstance(part, paddle.optimizer.Optimizer) and (not isinstance(part, nn.Layer) or _tensors(part)):
            _log.warning("The checkpoint has no %s.%s, so that starts afresh.", prefix, name)
    if saved:
        _log.warning("The checkpoint's %s has %s, which this one lacks, so that is dropped.", prefix, listed(saved))


def _set_part(owner: Any, name: str, part: Any, state: Arrays) -> None:
    if isinstance(part, nn.Layer | Tensor):
        if {k: list(v.shape) for k, v in state.items()} != {k: list(v.shape) for k, v in _tensors(part).items()}:
            raise ModelError(f"The saved {name} has other weights. Build it as it was, or rename it.")
        for key, tensor in _tensors(part).items():
            tensor.set_value(state[key])
    elif isinstance(part, Optimizer):
        part.set_state(state)
    elif isinstance(part, paddle.optimizer.Optimizer):
        paddle_compat.set_optimizer_state(part, state)
    else:
        setattr(owner, name, state[""] if isinstance(part, np.ndarray) else state[""].tolist())


def _tensors(part: Any) -> dict[str, Tensor]:
    return part.state_dict() if isinstance(part, nn.Layer) else {"": part}


def _parts(owner: Any) -> Iterator[tuple[str, Any]]:
    algorithm = getattr(owner, "algorithm", owner)
    elsewhere = {id(each) for each in (*algorithm.model.sublayers(include_self=True), algorithm.optimizer)}
    named = type(owner).counters
    for name, value in vars(owner).items():
        # A tensor that is no parameter may be left over from a step, so it counts only if it is named.
        is_kept = isinstance(value, Tensor) and (value.persistable or name in named)
        found = [(name, value)] if is_kept else _within(name, value, _DEEPEST)
        yield from ((path, part) for path, part in found if id(part) not in elsewhere)


def _within(path: str, value: Any, depth: int) -> Iterator[tuple[str, Any]]:
    if isinstance(value, nn.Layer | Optimizer | paddle.optimizer.Optimizer):
        yield path, value
    elif depth and isinstance(value, dict | list | tuple):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _within(f"{path}.{key}", item, depth - 1)
