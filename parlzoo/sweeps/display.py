"""A sweep's progress: a line for each run that ends, and the steps of those that are under way."""

import contextlib
import json
import os
import time
from collections.abc import Collection

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from parlzoo.runs import Run, folder
from parlzoo.sweeps.runner import Outcome

_TAIL_BYTES = 16_384


class Display:
    def __init__(self, total: int, done: int) -> None:
        self._console = Console(stderr=True, highlight=False, markup=False, emoji=False, soft_wrap=True)
        columns = (
            BarColumn(20),
            MofNCompleteColumn(),
            TimeElapsedColumn(),
            TextColumn("{task.description}", markup=False),
        )
        self._bar = Progress(*columns, console=self._console, auto_refresh=False, transient=True)
        self._task = self._bar.add_task("starting", total=total, completed=done)
        self._total, self._done, self._shown_at = total, done, time.monotonic()

    def __enter__(self) -> "Display":
        if self._console.is_terminal:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._console.is_terminal:
            self._bar.stop()

    def say(self, text: str) -> None:
        self._console.print(text)

    def show(self, running: Collection[Run]) -> None:
        if time.monotonic() - self._shown_at < (1 if self._console.is_terminal else 60):
            return
        self._shown_at = time.monotonic()
        text = "; ".join(f"{run.path.name} at {_last_line(run).get('step', 0):,}" for run in list(running)[:8])
        if self._console.is_terminal:
            self._bar.update(self._task, completed=self._done, description=text, refresh=True)
        elif text:
            self.say(f"[{self._done}/{self._total}] {text}")

    def ended(self, run: Run, outcome: Outcome) -> None:
        self._done += 1
        for warning in outcome.warnings:
            self.say(f"{run.path.name}: {warning}")
        line = _last_line(run)
        score = line.get("eval/return", line.get("episode/return_mean"))
        result = f"done, {line.get('step', 0):,} steps" + ("" if score is None else f", score {score:.2f}")
        if outcome.error is not None:
            result = "FAILED. " + outcome.error.partition("\n")[0]
        self.say(f"[{self._done}/{self._total}] {run.path.name}: {result}")


def _last_line(run: Run) -> dict[str, float]:
    with contextlib.suppress(OSError, ValueError, IndexError), (run.path / folder.METRICS).open("rb") as file:
        file.seek(max(file.seek(0, os.SEEK_END) - _TAIL_BYTES, 0))
        return json.loads(file.read().split(b"\n")[-2])
    return {}
