"""The Ray actor. It runs an ordinary worker on its node, so time-outs and crashes are handled as at home.

What passes through stays packed: the relay imports neither Paddle nor the user's code.
"""

import os
import pickle
import shutil
import signal
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import parlzoo
from parlzoo.common import sources
from parlzoo.distributed import Heartbeat, Phase, Worker, WorkerDiedError, wait
from parlzoo.distributed.ray.files import Bundle
from parlzoo.errors import TrainingError, UserError


class Death(NamedTuple):
    message: str
    killed_from_outside: bool


Answer = bytes | Death | Exception | None


class Relay:
    def __init__(self, name: str, timeouts: dict[Phase, float], bundle: Bundle) -> None:
        self._mirror = Path(tempfile.mkdtemp(prefix="parlzoo-files-"))
        bundle.unpack(self._mirror)
        os.environ["OMP_NUM_THREADS"] = "1"  # Ray sets it to our CPUs, and Paddle warns of that
        self._worker = Worker(name, timeouts)

    def version(self) -> str:
        return parlzoo.__version__

    def host(self, packed: bytes) -> Answer:
        return self._ask(self._worker.host, _Unpacker, packed)

    def call(self, method: str, *packed: bytes) -> Answer:
        return self._ask(self._worker.send, "call", method, *packed)

    def close(self) -> None:
        self._worker.close()
        shutil.rmtree(self._mirror, ignore_errors=True)

    def _ask(self, send: Callable[..., None], *message: Any) -> Answer:
        try:
            send(*message)
            return wait([self._worker])[1]
        except WorkerDiedError as death:
            return Death(str(death), death.killed_from_outside)
        except (UserError, TrainingError) as error:
            return error


class _Unpacker:
    """Hosts the real object, in the worker."""

    def __init__(self, packed: bytes, heartbeat: Heartbeat) -> None:
        factory, arguments = pickle.loads(packed)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)  # Paddle, if that imported it, would answer with a C++ stack
        self._hosted = factory(*arguments, heartbeat)

    def call(self, method: str, *packed: bytes) -> bytes:
        return sources.pack(getattr(self._hosted, method)(*map(pickle.loads, packed)))

    def close(self) -> None:
        self._hosted.close()
