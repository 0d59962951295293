"""Worker processes, on this machine or on the nodes of a Ray cluster."""

from parlzoo.distributed.heartbeat import Heartbeat, Phase
from parlzoo.distributed.worker import AnyWorker, Worker, WorkerDiedError, close_all, wait

__all__ = ["AnyWorker", "Heartbeat", "Phase", "Worker", "WorkerDiedError", "close_all", "wait"]
