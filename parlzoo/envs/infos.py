"""The entries of an environment's `info` that an algorithm learns from, or that are logged."""

import functools
import logging
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from parlzoo.errors import UserError, suggest


def for_learning(infos: Sequence[dict], shapes: Mapping[str, tuple[int, ...]]) -> dict[str, np.ndarray]:
    """Float32 `[B, *shape]` for each key."""
    found = {}
    for key, shape in shapes.items():
        values = [_number(info, key) for info in infos]
        if any(value is None or value.shape != tuple(shape) for value in values):
            hint = "" if key in (infos[0] or {}) else suggest(key, map(str, infos[0] or {}))
            raise UserError(
                f"The algorithm reads info[{key!r}]. Give finite numbers of shape {shape} at every step.{hint}"
            )
        found[key] = np.array(values, np.float32)
    return found


class LastValues:
    """For each slot, the last value that each key had in its episode."""

    def __init__(self) -> None:
        self._by_slot: dict[int, dict[str, float]] = {}
        self._seen: set[str] = set()

    def note(self, slot: int, info: dict, keys: Sequence[str]) -> None:
        values = {key: value.item() for key in keys if (value := _number(info, key)) is not None and value.size == 1}
        self._by_slot.setdefault(slot, {}).update(values)
        self._seen.update(values)

    def take(self, slot: int, last_info: dict, keys: Sequence[str]) -> dict[str, float]:
        for key in set(keys) - self._seen:
            _warn(key, suggest(key, map(str, last_info or {})))
        return self._by_slot.pop(slot, {})


@functools.cache
def _warn(key: str, hint: str) -> None:
    logging.getLogger("parlzoo").warning(
        "env.log_info: an episode ended, and no info has had a number %r.%s", key, hint
    )


def _number(info: Any, key: str) -> np.ndarray | None:
    """A dotted key leads into nested dicts."""
    for part in [key] if key in (info or {}) else key.split("."):
        info = info.get(part) if isinstance(info, dict) else None
    value = np.asarray(info)
    return value.astype(float) if value.dtype.kind in "biuf" and np.isfinite(value).all() else None
