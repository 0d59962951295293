"""Starts real trainers, and finds what they leave behind."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from paths import ROOT, SUPPORT

PATIENCE = 300  # seconds; only a test that is failing waits this long
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="uses POSIX signals and /proc")


def environment(**more):
    return {**os.environ, "PYTHONPATH": os.pathsep.join([str(ROOT), str(SUPPORT)]), **more}


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return result


def is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def workers_of_this_process():
    return [child for child in psutil.Process().children() if is_alive(child) and "serve()" in str(child.cmdline())]


def python(*arguments, cwd=None, **variables):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, env=environment(**variables), capture_output=True, timeout=PATIENCE)


class Job:
    """A Python process in a session of its own, by which its orphans can still be found."""

    def __init__(self, folder, *arguments):
        self._log = folder / "job.log"
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                [sys.executable, *map(str, arguments)],
                cwd=folder,
                env=environment(),
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.members():
            self.signal_all(signal.SIGKILL)
        self.process.wait()

    @property
    def output(self):
        return self._log.read_text(errors="replace")

    def members(self):
        found = []
        for pid in psutil.pids():
            with contextlib.suppress(OSError, psutil.Error):
                if os.getsid(pid) == self.process.pid and is_alive(member := psutil.Process(pid)):
                    found.append(member)
        return found

    def signal_all(self, number):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)

    def wait_for(self, condition):
        wait_until(lambda: self.process.poll() is not None or condition())
        assert self.process.poll() is None, self.output

    def shared_memory(self):
        """What the job maps for sharing. Memory that has a name would outlive it."""
        names = set()
        for member in self.members():
            for line in Path(f"/proc/{member.pid}/maps").read_text().splitlines():
                fields = line.split(maxsplit=5)
                if fields[1] == "rw-s":
                    names.add(fields[5])
        return names

    def end(self):
        """The exit status, once no process of the job is left."""
        status = self.process.wait(PATIENCE)
        wait_until(lambda: not self.members())
        return status
