"""Worker processes: fresh interpreters that each host one object, and are watched for hangs.

A worker talks over its standard input and output, so no port is opened, and it ends with its parent.
"""

import contextlib
import ctypes
import functools
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import IO, Any, Protocol

import gymnasium

from parlzoo.common import processes, sources
from parlzoo.common.console import escape_what_cannot_be_printed
from parlzoo.config import registry
from parlzoo.distributed.heartbeat import Heartbeat, Phase
from parlzoo.distributed.shared_memory import Block
from parlzoo.errors import TrainingError, UserError, summarize

# Ctrl-C reaches the whole process group, and so does Ctrl-Break on Windows, but they are the parent's to handle.
_BOOT = (
    "import signal, sys; signal.signal(signal.SIGINT, signal.SIG_IGN); "
    "signal.signal(getattr(signal, 'SIGBREAK', signal.SIGINT), signal.SIG_IGN); sys.path[:] = sys.argv[1:]; "
    "from parlzoo.distributed.worker import serve; serve()"
)
# Windows has no signals to die of. A killer chooses the status: 1 from taskkill and Task Manager, -1 from
# Stop-Process, and the signal's number from os.kill and psutil.
_KILLED_ON_WINDOWS = (1, 2**32 - 1, 9, 15)
_POLL_SECONDS = 0.1
_PATIENCE_SECONDS = 1800.0  # outside the environment, where a worker may import, compile and act
_PR_SET_PDEATHSIG = 1


class WorkerDiedError(TrainingError):
    """A worker's process ended without a word."""

    def __init__(self, worker: "AnyWorker", message: str, killed_from_outside: bool) -> None:
        super().__init__(message)
        self.worker, self.killed_from_outside = worker, killed_from_outside


class AnyWorker(Protocol):
    """What a worker on this machine and one on a Ray node both offer."""

    name: str
    inbox: queue.Queue

    def host(self, factory: Callable[..., Any], *arguments: Any) -> None: ...
    def send(self, method: str, *arguments: Any) -> None: ...
    def close(self, grace: float = ...) -> None: ...
    def watch(self) -> None: ...


class Worker:
    """`send` starts a call on the hosted object, and `wait` gives the result."""

    def __init__(
        self, name: str, timeouts: dict[Phase, float], inbox: queue.Queue | None = None, blocks: Sequence[Block] = ()
    ) -> None:
        self.name, self.inbox = name, inbox or queue.Queue()
        self._timeouts, self._block = timeouts, Block(Heartbeat.BYTES)
        self._heartbeat = Heartbeat(self._block)
        self._last_beat, self._silence, self._watched_at, self._closed = -1, 0.0, time.monotonic(), False
        self.process = subprocess.Popen(
            [sys.executable, "-c", _BOOT, *sys.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            pass_fds=[b.descriptor for b in (self._block, *blocks) if b.descriptor is not None],
        )
        threading.Thread(target=self._listen, daemon=True).start()

    def host(self, factory: Callable[..., Any], *arguments: Any) -> None:
        """Start building `factory(*arguments, heartbeat)` in the worker. `wait` says when it is there."""
        self._write((with_registrations(factory), arguments, self._block))

    def send(self, method: str, *arguments: Any) -> None:
        self._write((method, arguments))

    def call(self, method: str, *arguments: Any) -> Any:
        self.send(method, *arguments)
        return wait([self])[1]

    def close(self, grace: float = 3.0) -> None:
        """Let an idle worker close its environments, then end it and whatever it started."""
        if self._closed:
            return
        self._closed = True
        family = processes.descendants(self.process.pid) if self.process.poll() is None else []
        self.send("close")
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(grace)
        self.process.kill()
        processes.kill(family)
        self.process.wait()
        with contextlib.suppress(OSError):
            self.process.stdin.close()  # type: ignore[union-attr]
        self._block.close()

    def watch(self) -> None:
        """Raise if the worker has been silent for too long."""
        (beat, phase), now = self._heartbeat.read(), time.monotonic()
        limit = self._timeouts.get(phase, _PATIENCE_SECONDS)
        # One long gap never counts in full: the whole job may have been suspended, which is no worker's fault.
        seconds = min(now - self._watched_at, limit / 4)
        self._silence = self._silence + seconds if beat == self._last_beat and phase != Phase.IDLE else 0.0
        self._last_beat, self._watched_at = beat, now
        if self._silence > limit:
            self.close(grace=0)
            if phase == Phase.WORKING:
                raise TrainingError(f"{self.name} made no progress for {limit:g} s. Run `parlzoo check` on the model.")
            doing, key = ("start", "startup_timeout") if phase == Phase.STARTING else ("answer", "timeout")
            raise TrainingError(
                f"{self.name}: the environment did not {doing} within {limit:g} s. If it is only slow, raise "
                f"env.{key}. To debug it in one process, set actors.count to 0."
            )

    def _write(self, message: Any) -> None:
        assert self.process.stdin is not None
        data = pack_for(self.name, message)
        with contextlib.suppress(OSError):  # a dead worker is reported by its listener
            self.process.stdin.write(data)
            self.process.stdin.flush()

    def _listen(self) -> None:
        assert self.process.stdout is not None
        try:
            with self.process.stdout as pipe:
                _forward(pipe, lambda message: self.inbox.put((self, *message)))
        except Exception as error:  # unreported, it would leave `wait` waiting for good
            self.inbox.put((self, "failure", f"its answer can't be read. {summarize(error)}"))
        else:
            self.inbox.put((self, "error", self._death(self.process.wait())))

    def _death(self, status: int) -> WorkerDiedError:
        how, killed = describe_exit(status, has_booted=self._heartbeat.read()[0] > 0)
        hint = "If nobody killed it, memory may have run out." if killed else "Its own output, above, may say why."
        return WorkerDiedError(self, f"{self.name} {how}. {hint}", killed)


def describe_exit(status: int, has_booted: bool) -> tuple[str, bool]:
    """How a worker ended, and whether it was killed from outside."""
    if status < 0:
        name = signal.Signals(-status).name
        return f"was ended by {name}", name in ("SIGKILL", "SIGTERM")
    # Python exits with 1 when it can't import the worker. Once that is done, a worker answers with its errors.
    if sys.platform == "win32" and status in _KILLED_ON_WINDOWS and (has_booted or status != 1):
        return f"was ended with status {status}", True
    return f"exited with status {status:{'#x' if status > 255 else 'd'}}", False  # such as 0xc0000005, a crash


def with_registrations(factory: Callable[..., Any]) -> Callable[..., Any]:
    """`factory`, for a fresh interpreter, which has not run the script that added to our registry or Gymnasium's."""
    tables = [{k: sources.portable(v) if isinstance(v, str) else v for k, v in t.items()} for t in registry.TABLES]
    ids = []
    for spec in gymnasium.registry.values():
        with contextlib.suppress(Exception):  # an id that can't be sent need not be one that is used
            ids.append(sources.pack(sources.portable_spec(spec)))
    return functools.partial(_register_and_call, tables, ids, factory)


def _register_and_call(tables: list[dict], ids: list[bytes], factory: Callable[..., Any], *arguments: Any) -> Any:
    for table, entries in zip(registry.TABLES, tables, strict=True):
        table.update(entries)
    warnings.filterwarnings("ignore", ".*Overriding environment")  # a package registers its ids again on import
    for packed in ids:
        with contextlib.suppress(Exception):
            spec = pickle.loads(packed)
            gymnasium.registry[spec.id] = spec
    return factory(*arguments)


def pack_for(name: str, message: Any) -> bytes:
    try:
        return sources.pack(message)
    except (pickle.PicklingError, TypeError) as error:
        raise UserError(
            f"A model, an environment or a class can't be sent to {name}: {summarize(error)}\n"
            "Keep tensors, locks and open files out of its globals, or set actors.count to 0."
        ) from None


def close_all(workers: Sequence[AnyWorker]) -> None:
    """Side by side, so that hung workers share one period of grace."""
    with ThreadPoolExecutor(len(workers) or 1) as pool:
        list(pool.map(lambda worker: worker.close(), workers))


def wait(workers: Sequence[AnyWorker], meanwhile: Callable[[], None] = lambda: None) -> tuple[AnyWorker, Any]:
    """The next result from any of these workers, which share an inbox. Raises what went wrong in one."""
    while True:
        meanwhile()
        try:
            worker, kind, value = workers[0].inbox.get(timeout=_POLL_SECONDS)
        except queue.Empty:
            worker = None
        for each in workers:
            each.watch()
        if worker not in workers:
            continue
        if kind == "result":
            return worker, value
        if kind == "error":
            raise value
        raise (UserError if kind == "mistake" else TrainingError)(f"{worker.name}: {value}")


def serve() -> None:
    """A worker's main loop."""
    # What the user's code prints or reads must stay out of the conversation with the parent.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    escape_what_cannot_be_printed()
    if os.name == "posix":  # a process that the environment forks would hold the pipe open, and hide our death
        os.register_at_fork(after_in_child=lambda: os.dup2(0, replies.fileno(), inheritable=False))
    if sys.platform == "linux":  # this works even while an environment hangs inside C code
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    inbox: queue.Queue = queue.Queue()

    def reply(kind: str, value: Any) -> None:
        replies.write(sources.pack((kind, value)))
        replies.flush()

    def listen() -> None:
        _forward(requests, inbox.put)
        os._exit(1)  # the parent is gone

    try:
        factory, arguments, block = pickle.Unpickler(requests).load()
        signal.signal(signal.SIGTERM, signal.SIG_DFL)  # Paddle, if that imported it, would answer with a C++ stack
        threading.Thread(target=listen, daemon=True).start()
        heartbeat = Heartbeat(block)
        with heartbeat.during(Phase.WORKING):
            hosted = factory(*arguments, heartbeat)
        reply("result", None)
        while (request := inbox.get())[0] != "close":
            with heartbeat.during(Phase.WORKING):
                result = getattr(hosted, request[0])(*request[1])
            reply("result", result)
        hosted.close()
    except BaseException as error:
        with contextlib.suppress(OSError):
            if isinstance(error, UserError | TrainingError):
                reply("mistake" if isinstance(error, UserError) else "failure", str(error))
            else:
                reply("failure", f"{summarize(error)}\n{''.join(traceback.format_tb(error.__traceback__, -6))}")
    finally:
        sys.stdout.flush()
        os._exit(0)


def _forward(pipe: IO[bytes], deliver: Callable[[Any], None]) -> None:
    """Deliver messages until the pipe closes. Both its ends are processes of this run."""
    with contextlib.suppress(EOFError, OSError, pickle.UnpicklingError):
        while True:
            deliver(pickle.Unpickler(pipe).load())
