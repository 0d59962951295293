"""Hooks into a run. They are called in the learner's process."""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from parlzoo.training.trainer import Trainer


class Callback:
    """Override what you need, and give it to `train(callbacks=...)` or name its class in `run.callbacks`.

    `trainer` has `agent`, `config`, `run` and `step`. `trainer.log(tag, value)` logs a number, and `trainer.stop()`
    ends the run.
    """

    def on_start(self, trainer: "Trainer") -> None:
        """Before the first update."""

    def on_update(self, trainer: "Trainer", metrics: dict[str, float]) -> None:
        """After each update. What you add to `metrics` is logged."""

    def on_log(self, trainer: "Trainer", line: dict[str, float]) -> None:
        """After each line of metrics.jsonl. Evaluations are among its tags."""

    def on_checkpoint(self, trainer: "Trainer", path: Path) -> None:
        """After each checkpoint is on disk."""

    def on_end(self, trainer: "Trainer") -> None:
        """When the run ends, for whatever reason."""
