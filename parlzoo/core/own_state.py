"""What a subclass of `Algorithm` or `Agent` owns besides the model: layers, optimizers and counters."""

import logging
from collections.abc import Iterator
from typing import Any

import numpy as np
import paddle
from paddle import nn

from parlzoo.common import paddle_compat
from parlzoo.common.storage import Arrays
from parlzoo.core.optimizer import Optimizer
from parlzoo.errors import ModelError, UserError

_KEPT = (nn.Layer, Optimizer, paddle.optimizer.Optimizer)
_BASE = ("model", "optimizer", "_heads")


def own_layers(owner: Any) -> list[nn.Layer]:
    return [part for _, part in _parts(owner) if isinstance(part, nn.Layer)]


def get_state(owner: Any, prefix: str) -> Arrays:
    """Each array under `PREFIX.ATTRIBUTE/KEY`."""
    arrays = {}
    for name in owner.counters:
        arrays[f"{prefix}.{name}/"] = np.asarray(getattr(owner, name, None))
        if arrays[f"{prefix}.{name}/"].dtype.kind not in "biuf":
            raise UserError(
                f"{type(owner).__name__}.counters names {name!r}. Set it in __init__, to a number or an array."
            )
    for name, part in _parts(owner):
        if isinstance(part, nn.Layer):
            state = {key: tensor.numpy() for key, tensor in part.state_dict().items()}
        else:
            state = part.get_state() if isinstance(part, Optimizer) else paddle_compat.optimizer_state(part)
        arrays |= {f"{prefix}.{name}/{key}": array for key, array in state.items()}
    return arrays


def set_state(owner: Any, prefix: str, arrays: Arrays) -> None:
    def saved(name: str) -> Arrays:
        return {key.partition("/")[2]: array for key, array in arrays.items() if key.startswith(f"{prefix}.{name}/")}

    for name, part in (*_parts(owner), *((name, None) for name in owner.counters)):
        state = saved(name)
        if part is None and state:
            setattr(owner, name, state[""] if isinstance(getattr(owner, name, 0), np.ndarray) else state[""].item())
        elif isinstance(part, nn.Layer) and state:
            if {k: list(v.shape) for k, v in state.items()} != {k: list(v.shape) for k, v in part.state_dict().items()}:
                raise ModelError(f"The saved {prefix}.{name} has other weights. Build it as it was, or rename it.")
            part.set_state_dict(state)
        elif isinstance(part, Optimizer) and state:
            part.set_state(state)
        elif state:
            paddle_compat.set_optimizer_state(part, state)
        elif part is None or (isinstance(part, nn.Layer) and part.state_dict()):
            logging.getLogger("parlzoo").warning("The checkpoint has no %s.%s, so that starts afresh.", prefix, name)


def _parts(owner: Any) -> Iterator[tuple[str, Any]]:
    """Those in attributes, and in lists and dicts there."""
    for name, value in vars(owner).items():
        items = (
            value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list | tuple) else ()
        )
        candidates = [] if name in _BASE else [(name, value), *((f"{name}.{key}", item) for key, item in items)]
        yield from ((path, part) for path, part in candidates if isinstance(part, _KEPT))
