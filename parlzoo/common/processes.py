"""Ends what a worker or a player started. Those are not our children, so they can't be waited for as children are."""

import contextlib
import os
import time
from collections.abc import Sequence

import psutil

_PATIENCE_SECONDS = 5.0  # one that is stuck in a driver may never end


def descendants(pid: int) -> list[psutil.Process]:
    with contextlib.suppress(psutil.Error):
        return psutil.Process(pid).children(recursive=True)
    return []


def group(leader: int) -> list[psutil.Process]:
    """The members of a POSIX process group, those whose parent has ended too."""
    members = []
    for pid in psutil.pids():
        with contextlib.suppress(OSError, psutil.Error):
            if pid and os.getpgid(pid) == leader:
                members.append(psutil.Process(pid))
    return members


def kill(processes: Sequence[psutil.Process]) -> None:
    """Return once they have ended: a process holds its ports and files for a moment after the signal is sent."""
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.kill()
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while any(map(_runs, processes)) and time.monotonic() < deadline:
        time.sleep(0.005)


def _runs(process: psutil.Process) -> bool:
    """`psutil.wait_procs` would also wait for zombies, which a container with no init never clears."""
    with contextlib.suppress(psutil.Error):
        # Linux calls a process a zombie once its first thread has ended, while the others still hold its ports.
        return process.is_running() and (process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1)
    return False
