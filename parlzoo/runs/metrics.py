"""metrics.jsonl and the VisualDL log, which hold the same tags and never the same step twice.

VisualDL's own writer can only append, from a thread that hides a full disk. So this module writes its
records, and cuts both files back to the checkpoint from which a run resumes.
"""

import json
import math
import struct
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from google.protobuf.message import DecodeError
from visualdl.component import base_component as records
from visualdl.proto.record_pb2 import Record

from parlzoo.common import storage
from parlzoo.config import Config
from parlzoo.config.loader import MAX_DEPTH
from parlzoo.runs.folder import METRICS, VISUALDL, Run

_LENGTH = struct.Struct("<Q")


class MetricsLog:
    def __init__(self, run: Run, config: Config, step: int) -> None:
        """Keep what was logged up to `step`, and append from there."""
        self._jsonl, self._visualdl = run.path / METRICS, run.path / VISUALDL
        lines = [line for line in run.metrics() if line["step"] <= step]
        storage.write_file(self._jsonl, b"".join(map(_json_line, lines)))
        kept = [r for r in _read(self._visualdl) if not r.values[0].HasField("hparam") and r.values[0].id <= step]
        tags = ["episode/return_mean", *(["eval/return"] if config.run.eval_episodes else [])]
        given = {key: value for key, value in config.flat(MAX_DEPTH).items() if value is not None}
        values = {key: float(value) if type(value) in (int, float) else str(value) for key, value in given.items()}
        settings = records.hparam(run.path.name, values, tags, _now())
        storage.write_file(self._visualdl, _encode([settings, *kept]))

    def write(self, step: int, seconds: float, values: dict[str, float]) -> dict[str, float]:
        """Append one line, and return it. NaN would break both JSON and VisualDL's charts, so it is left out."""
        finite = {tag: float(value) for tag, value in values.items() if math.isfinite(value)}
        line = {"step": step, "time": round(seconds, 3), **finite}
        _append(self._jsonl, _json_line(line))
        _append(self._visualdl, _encode(records.scalar(tag, value, step, _now()) for tag, value in finite.items()))
        return line

    def write_histograms(self, step: int, weights: dict[str, np.ndarray]) -> None:
        usable = {
            name: array.astype(float) for name, array in weights.items() if array.size and np.isfinite(array).all()
        }
        drawn = (records.histogram(f"weights/{n}", *np.histogram(a, 30), step, _now()) for n, a in usable.items())
        _append(self._visualdl, _encode(drawn))


def _now() -> int:
    return round(time.time() * 1000)


def _json_line(line: dict[str, float]) -> bytes:
    return json.dumps(line).encode() + b"\n"


def _append(path: Path, data: bytes) -> None:
    with path.open("ab") as file:
        file.write(data)


def _encode(items: Iterable[Record]) -> bytes:
    return b"".join(_LENGTH.pack(len(data)) + data for data in (item.SerializeToString() for item in items))


def _read(path: Path) -> Iterator[Record]:
    """The records up to the first that a crash cut short."""
    data, start = path.read_bytes() if path.exists() else b"", 0
    while start + _LENGTH.size < len(data):
        end = start + _LENGTH.size + _LENGTH.unpack_from(data, start)[0]
        try:
            record = Record.FromString(data[start + _LENGTH.size : end])
        except DecodeError:
            return
        if end > len(data) or not record.values:
            return
        yield record
        start = end
