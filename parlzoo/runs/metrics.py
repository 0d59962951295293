"""metrics.jsonl and the VisualDL log, which hold the same tags and never the same step twice.

VisualDL's own writer can only append, from a thread that hides a full disk. So this module writes its
records, and cuts both files back to the checkpoint from which a run resumes.
"""

import importlib.util
import json
import math
import struct
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError
from visualdl.component import base_component as records
from visualdl.proto.record_pb2 import Record

from parlzoo.common import storage
from parlzoo.config import Config
from parlzoo.config.loader import MAX_DEPTH
from parlzoo.errors import UserError
from parlzoo.runs.folder import METRICS, TENSORBOARD, VISUALDL, Run

_LENGTH = struct.Struct("<Q")


class MetricsLog:
    def __init__(self, run: Run, config: Config | None, step: int, tensorboard: bool = False) -> None:
        """Keep what was logged up to `step`, and append from there."""
        self._jsonl, self._visualdl = run.path / METRICS, run.path / VISUALDL
        lines = [line for line in run.metrics() if line["step"] <= step]
        storage.write_file(self._jsonl, b"".join(map(_json_line, lines)))
        kept = [r for r in _read(self._visualdl) if not r.values[0].HasField("hparam") and r.values[0].id <= step]
        storage.write_file(self._visualdl, _encode([*([_settings(run, config)] if config else []), *kept]))
        self._board = _open_tensorboard(run, step) if tensorboard else None

    def close(self) -> None:
        if self._board:
            self._board.close()

    def amend(self, step: int, seconds: float, values: dict[str, float]) -> None:
        """Add values to the line of this step, which may have been written already."""
        lines = Run(self._jsonl.parent).metrics()
        line = (lines.pop() if lines and lines[-1]["step"] == step else {}) | self.write(step, seconds, values)
        storage.write_file(self._jsonl, b"".join(map(_json_line, [*lines, line])))

    def write(self, step: int, seconds: float, values: dict[str, float]) -> dict[str, float]:
        """Append one line, and return it. NaN would break both JSON and VisualDL's charts, so it is left out."""
        finite = {tag: float(value) for tag, value in values.items() if math.isfinite(value)}
        line = {"step": step, "time": round(seconds, 3), **finite}
        _append(self._jsonl, _json_line(line))
        _append(self._visualdl, _encode(records.scalar(tag, value, step, _now()) for tag, value in finite.items()))
        if self._board:
            for tag, value in finite.items():
                self._board.add_scalar(tag, value, step)
        return line

    def write_histograms(self, step: int, weights: dict[str, np.ndarray]) -> None:
        usable = {
            name: array.astype(float) for name, array in weights.items() if array.size and np.isfinite(array).all()
        }
        drawn = (records.histogram(f"weights/{n}", *np.histogram(a, 30), step, _now()) for n, a in usable.items())
        _append(self._visualdl, _encode(drawn))


class Logger:
    """Writes metrics.jsonl and a VisualDL log, as a run does, for a loop of your own. Close it, or use `with`.

    Args:
        folder: It is made if it is missing.
        resume_from: The step of the checkpoint that the loop continues from. What was logged after it is dropped.
        tensorboard: Write a TensorBoard log too. It needs the extra `tensorboard`.
    """

    def __init__(self, folder: str | Path, resume_from: int | None = None, tensorboard: bool = False) -> None:
        run = Run(Path(folder).expanduser())
        if resume_from is None and run.metrics():
            raise UserError(f"{run.path} already holds a log. Choose another folder, or give resume_from=STEP.")
        run.path.mkdir(parents=True, exist_ok=True)
        self._log = MetricsLog(run, None, -1 if resume_from is None else resume_from, tensorboard)
        self._last = (run.metrics() or [{"step": -1, "time": 0.0}])[-1]
        self._started = time.monotonic() - self._last["time"]

    def log(self, step: int, values: dict[str, float]) -> None:
        """Log numbers by their tags, such as `{"episode/return": 1.0}`. Steps may repeat, but not go back."""
        if step < self._last["step"]:
            raise UserError(f"Step {step} is before the last that was logged, {self._last['step']}. Log in order.")
        write = self._log.amend if step == self._last["step"] else self._log.write
        write(int(step), time.monotonic() - self._started, values)
        self._last = {"step": step}

    def close(self) -> None:
        self._log.close()

    def __enter__(self) -> "Logger":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def require_tensorboard() -> None:
    if importlib.util.find_spec("tensorboardX") is None:
        raise UserError('A TensorBoard log needs tensorboardX. In a clone, run `pip install -e ".[tensorboard]"`.')


def _open_tensorboard(run: Run, step: int) -> Any:
    require_tensorboard()
    from tensorboardX import SummaryWriter

    return SummaryWriter(str(run.path / TENSORBOARD), purge_step=step + 1)


def _settings(run: Run, config: Config) -> Record:
    tags = ["episode/return_mean", *(["eval/return"] if config.run.eval_episodes else [])]
    given = {key: value for key, value in config.flat(MAX_DEPTH).items() if value is not None}
    values = {key: float(value) if type(value) in (int, float) else str(value) for key, value in given.items()}
    return records.hparam(run.path.name, values, tags, _now())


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
