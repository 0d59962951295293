"""A space as JSON, for checkpoints and manifests."""

from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple


def to_json(space: Space) -> dict[str, Any]:
    if isinstance(space, Dict):
        keys = {} if all(isinstance(key, str) for key in space) else {"keys": list(space)}  # JSON's own are text
        return {"type": "Dict", "spaces": {str(key): to_json(entry) for key, entry in space.items()}, **keys}
    if isinstance(space, Tuple):
        return {"type": "Tuple", "spaces": list(map(to_json, space))}
    if isinstance(space, Discrete):
        return {"type": "Discrete", "n": int(space.n), "start": int(space.start)}
    if isinstance(space, MultiDiscrete):
        dtype = {} if space.dtype == np.int64 else {"dtype": str(space.dtype)}
        return {"type": "MultiDiscrete", "nvec": space.nvec.tolist(), "start": space.start.tolist(), **dtype}
    if isinstance(space, MultiBinary):
        return {"type": "MultiBinary", "n": np.asarray(space.n).tolist()}
    assert isinstance(space, Box)
    # Bounds are text because JSON has no infinity, and one value where they are all alike.
    low, high = ((b.flat[0] if (b == b.flat[0]).all() else b) for b in (space.low, space.high))
    bounds = {"low": np.asarray(low, float).astype(str).tolist(), "high": np.asarray(high, float).astype(str).tolist()}
    return {"type": "Box", "shape": list(space.shape), "dtype": str(space.dtype), **bounds}


def from_json(record: dict[str, Any]) -> Space:
    kind = record["type"]
    if kind == "Dict":
        entries = map(from_json, record["spaces"].values())
        return Dict(list(zip(record.get("keys", record["spaces"]), entries, strict=True)))
    if kind == "Tuple":
        return Tuple(map(from_json, record["spaces"]))
    if kind == "Discrete":
        return Discrete(record["n"], start=record["start"])
    if kind == "MultiDiscrete":
        return MultiDiscrete(record["nvec"], record.get("dtype", np.int64), start=record["start"])
    if kind == "MultiBinary":
        return MultiBinary(record["n"])
    low, high = (
        np.full(record["shape"], np.asarray(record[b], float)).astype(record["dtype"]) for b in ("low", "high")
    )
    return Box(low, high, dtype=record["dtype"])
