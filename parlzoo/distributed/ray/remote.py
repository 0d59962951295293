"""The parent's side of a worker on a Ray node."""

import contextlib
import math
import pickle
import queue
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import parlzoo
from parlzoo.distributed import Phase, WorkerDiedError
from parlzoo.distributed.ray.connection import Cluster
from parlzoo.distributed.ray.relay import Death
from parlzoo.distributed.worker import pack_for, with_registrations
from parlzoo.errors import TrainingError, UserError


class RemoteWorker:
    """Like `Worker`, and `wait` serves both. It reserves `cpus` on whichever node has the least to do."""

    def __init__(
        self, name: str, timeouts: dict[Phase, float], inbox: queue.Queue, cluster: Cluster, cpus: float
    ) -> None:
        self.name, self.inbox, self._ray = name, inbox, cluster.ray
        options = cluster.relay.options(num_cpus=cpus, scheduling_strategy="SPREAD")
        self._relay = options.remote(name, timeouts, cluster.bundle)
        self._version: Future = self._relay.version.remote().future()
        self._patience, self._asked_at = timeouts.get(Phase.STARTING, math.inf), time.monotonic()

    def host(self, factory: Callable[..., Any], *arguments: Any) -> None:
        self._follow(self._relay.host.remote(pack_for(self.name, (with_registrations(factory), arguments))))

    def send(self, method: str, *arguments: Any) -> None:
        """An argument from `Cluster.broadcast` is not packed or sent again."""
        packed = [each if isinstance(each, self._ray.ObjectRef) else pack_for(self.name, each) for each in arguments]
        self._follow(self._relay.call.remote(method, *packed))

    def close(self, grace: float = 3.0) -> None:
        with contextlib.suppress(self._ray.exceptions.RayError):
            self._ray.get(self._relay.close.remote(), timeout=grace)
        self._ray.kill(self._relay)

    def watch(self) -> None:
        """The relay times the worker itself. What it can't report is that it never got a place."""
        if not self._version.done():
            if time.monotonic() - self._asked_at > self._patience:
                raise TrainingError(
                    f"{self.name} found no free CPU on the Ray cluster within {self._patience:g} s. "
                    "Lower actors.count, add nodes, or raise env.startup_timeout."
                )
        elif self._version.exception() is None and (version := self._version.result()) != parlzoo.__version__:
            raise UserError(f"{self.name}'s node has parlzoo {version}. Install {parlzoo.__version__} there too.")

    def _follow(self, reference: Any) -> None:
        reference.future().add_done_callback(self._deliver)

    def _deliver(self, future: Future) -> None:
        try:
            self.inbox.put((self, "result", self._unpack(future)))
        except Exception as error:  # unreported, it would leave `wait` waiting for good
            self.inbox.put((self, "error", error))

    def _unpack(self, future: Future) -> Any:
        errors = self._ray.exceptions
        try:
            answer = future.result()
        except errors.RayError as error:
            if isinstance(error, errors.RayTaskError) or getattr(error, "actor_init_failed", False):
                cause = str(error).strip().rpartition("\n")[2]
                fix = "Each node needs the same Python, parlzoo and Paddle as this machine."
                raise TrainingError(f"{self.name} can't run on its node: {cause}\n{fix}") from None
            cause = type(error).__name__
            raise WorkerDiedError(self, f"{self.name} was lost, or its Ray node was ({cause}).", True) from None
        if isinstance(answer, Death):
            raise WorkerDiedError(self, *answer)
        if isinstance(answer, Exception):
            raise answer
        return answer and pickle.loads(answer)
