"""What a sweep's worker hosts: it trains one run after another."""

import gc
import logging
import logging.handlers
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from parlzoo.common import sources
from parlzoo.distributed import Heartbeat
from parlzoo.errors import TrainingError, UserError, summarize
from parlzoo.runs import Run, folder
from parlzoo.training.callbacks import Callback
from parlzoo.training.launcher import Request

if TYPE_CHECKING:
    from parlzoo.training.trainer import Trainer

SECONDS_TO_SAVE = 120


class Outcome(NamedTuple):
    error: str | None
    warnings: list[str]


class Runner(Callback):
    """It works while the file `permit` exists. Unlike a signal, that reaches any node, and can't arrive twice."""

    def __init__(self, permit: Path, threads: int, heartbeat: Heartbeat) -> None:
        if not permit.exists():
            raise UserError(f"its node can't see {permit.parent}. Put --runs-dir on storage that all the nodes share.")
        self._permit = permit
        os.environ.setdefault("PARLZOO_NUM_THREADS", str(threads))  # its actors inherit this
        # Warnings go to the parent, which knows their run and owns the terminal.
        self._heard = logging.handlers.BufferingHandler(capacity=1000)
        log = logging.getLogger("parlzoo")
        log.addHandler(self._heard)
        log.setLevel(logging.WARNING)
        log.propagate = False

    def train(self, request: Request, taken_over: Run | None) -> Outcome:
        self._heard.flush()
        problem = None
        try:
            if taken_over:  # a worker on a lost node may live on, until it sees that its permit is gone
                folder.wait_until_free(taken_over, SECONDS_TO_SAVE)
            with sources.forgetting_imports():
                request.start([self])
        except (UserError, TrainingError) as error:
            problem = str(error)
        except BaseException as error:  # the user's code may even call sys.exit
            problem = summarize(error)
        gc.collect()  # a model is a cycle of references, and its tensors are too few objects to set the collector off
        if compat := sys.modules.get("parlzoo.common.paddle_compat"):  # not imported if the run failed early
            compat.free_programs()
        return Outcome(problem, [record.getMessage() for record in self._heard.buffer])

    def on_update(self, trainer: "Trainer", metrics: dict[str, float]) -> None:
        if not self._permit.exists():
            raise TrainingError("The sweep was stopped.")

    def close(self) -> None:
        pass
