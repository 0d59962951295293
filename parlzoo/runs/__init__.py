"""A run on disk: its folder, checkpoints and metrics."""

from parlzoo.runs.checkpoints import find_checkpoint
from parlzoo.runs.folder import Run

__all__ = ["Run", "find_checkpoint"]
