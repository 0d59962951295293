"""A built player's process: starts it, reads from its log why it failed, and sees that it ends with us."""

import contextlib
import errno
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from parlzoo.common import processes
from parlzoo.errors import UserError
from parlzoo.families.unity.options import UnityOptions

# A player that never connected does not notice that its trainer was killed. This process does, as its input closes.
_GUARD = """
import os, shutil, signal, sys
pid = sys.stdin.read()
try:
    if pid:
        os.killpg(int(pid), signal.SIGKILL) if os.name == "posix" else os.kill(int(pid), signal.SIGTERM)
finally:
    shutil.rmtree(sys.argv[1], ignore_errors=True)
"""
# After these, ML-Agents runs the scene on with no trainer.
_GAVE_UP = re.compile(
    r"exception when trying to initialize communication|Couldn't connect to trainer"
    r"|Communicator was unable to connect|Exception\b.*grpc",
    re.I,
)
_EXCEPTION = re.compile(r"Exception(:|$)")
_TAIL_BYTES, _LINE_LETTERS, _LAST_LINES = 256 * 1024, 600, 6
_GRACE_SECONDS = 2.0  # less than a worker has for closing


class PlayerProcess:
    def __init__(self, program: Path, port: int, options: UnityOptions) -> None:
        with contextlib.ExitStack() as stack:
            scratch = Path(tempfile.mkdtemp(prefix="parlzoo-unity-"))
            stack.callback(shutil.rmtree, scratch, ignore_errors=True)
            self._logs = [_log_file(options.log_dir, scratch), scratch / "output.log"]
            # Sessions of their own keep Ctrl-C from them: the trainer must save first.
            guard = subprocess.Popen(
                [sys.executable, "-I", "-S", "-c", _GUARD, scratch],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
            stack.enter_context(guard)
            stack.callback(guard.kill)
            self._process = self._launch(program, port, options)
            stack.callback(self._kill)
            assert guard.stdin is not None
            guard.stdin.write(str(self._process.pid).encode())
            guard.stdin.flush()
            self._undo = stack.pop_all()

    def exit(self) -> str | None:
        """How it ended, if it has."""
        status = self._process.poll()
        if status is None:
            return None
        with contextlib.suppress(ValueError):
            return f"was ended by {signal.Signals(-status).name}"
        return f"exited with status {status}"

    def trouble(self) -> tuple[str | None, bool]:
        """The log's line that best explains a failure, and whether it means that the player will never connect."""
        lines = self._lines()
        for pattern, order in ((_GAVE_UP, lines), (_EXCEPTION, lines[::-1])):
            if line := next(filter(pattern.search, order), None):
                return line, pattern is _GAVE_UP
        return None, False

    def excerpt(self) -> str:
        """What to add to an error."""
        line, _ = self.trouble()
        if line is None:
            last = self._lines()[-_LAST_LINES:]
            return "\n  ".join(["\nIts log ends:", *last]) if last else "\nIts log is empty."
        if "grpc_csharp_ext" in line:
            fix = "It can't load ML-Agents' gRPC library. On Apple Silicon, build the player for Intel 64-bit."
            return f"\nIts log says:\n  {line}\n{fix}"
        return f"\nIts log says:\n  {line}"

    def close(self, connected: bool) -> None:
        """A player that is connected has been asked to quit, and gets a moment to do so."""
        with self._undo, contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_GRACE_SECONDS if connected else 0)

    def _launch(self, program: Path, port: int, options: UnityOptions) -> subprocess.Popen:
        command = [str(program), *(["-nographics", "-batchmode"] if options.no_graphics else [])]
        command += ["--mlagents-port", str(port), "-logFile", str(self._logs[0]), *options.arguments]
        # Its gRPC would send even a call to localhost through a proxy.
        direct = ",".join(filter(None, [os.environ.get("no_proxy"), "localhost,127.0.0.1"]))
        try:
            with self._logs[1].open("wb") as output:
                return subprocess.Popen(
                    command,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    env={**os.environ, "no_proxy": direct, "no_grpc_proxy": direct},
                    start_new_session=True,
                )
        except OSError as error:
            cause = "the interpreter or loader that it names is missing" if error.errno == errno.ENOENT else None
            raise UserError(
                f"The Unity player {program} can't be run: {cause or error.strerror}. "
                "Check that it is a complete program, built for this system and processor."
            ) from None

    def _kill(self) -> None:
        """With whatever it started: it may be a script around the real player."""
        if os.name == "posix":
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)  # all at once, so that none starts another
            processes.kill(processes.group(self._process.pid))
        elif self._process.poll() is None:
            processes.kill(processes.descendants(self._process.pid))
        self._process.kill()
        self._process.wait()

    def _lines(self) -> list[str]:
        lines: list[str] = []
        for log in self._logs:
            with contextlib.suppress(OSError), log.open("rb") as file:
                file.seek(max(0, log.stat().st_size - _TAIL_BYTES))
                lines += file.read(_TAIL_BYTES).decode(errors="replace").splitlines()
        # The log is the player's text, and must not steer the terminal.
        return [re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", line.strip()[:_LINE_LETTERS]) for line in lines if line.strip()]


def _log_file(log_dir: str | None, scratch: Path) -> Path:
    if log_dir is None:
        return scratch / "Player.log"
    try:
        folder = Path(log_dir).expanduser().resolve()
        folder.mkdir(parents=True, exist_ok=True)
        descriptor, name = tempfile.mkstemp(".log", "Player-", folder)
    except (OSError, RuntimeError, ValueError) as error:
        raise UserError(f"Can't write the player's log to {log_dir} ({error}). Change env.kwargs.log_dir.") from None
    os.close(descriptor)
    return Path(name)
