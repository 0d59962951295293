"""Start a process tree, weigh it and end it."""

import contextlib
import signal
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import psutil

ROOT = Path(__file__).resolve().parent.parent


class Memory(NamedTuple):
    """Megabytes (10^6 bytes) summed over a tree. RSS counts a shared page in every process, PSS once."""

    rss: float
    pss: float


def tree(pid: int) -> list[psutil.Process]:
    try:
        root = psutil.Process(pid)
        return [root, *root.children(recursive=True)]
    except psutil.NoSuchProcess:
        return []


def weigh(pid: int) -> Memory:
    """Return the memory of a process and its descendants. RSS stands in where the system gives no PSS."""
    rss = pss = 0
    for process in tree(pid):
        with contextlib.suppress(psutil.NoSuchProcess):
            info = process.memory_info()
            if psutil.LINUX:  # elsewhere the full query is slow and has no PSS
                with contextlib.suppress(psutil.AccessDenied):
                    info = process.memory_full_info()
            rss += info.rss
            pss += getattr(info, "pss", info.rss)
    return Memory(rss / 1e6, pss / 1e6)


@contextlib.contextmanager
def running(command: list[str], log: Path) -> Iterator[subprocess.Popen[bytes]]:
    """Run a command for the length of the block, and leave nothing behind to slow the next one."""
    previous = signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # so that `finally` runs
    with log.open("wb") as output:
        process = subprocess.Popen(command, cwd=ROOT, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
    try:
        yield process
    finally:
        if process.poll() is None:
            _end(process)
        signal.signal(signal.SIGTERM, previous)


def _end(process: subprocess.Popen[bytes]) -> None:
    members = tree(process.pid)  # listed first: orphans can't be traced to their parent
    process.terminate()
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(20)
    for member in members:
        with contextlib.suppress(psutil.NoSuchProcess):
            # These two free the others' shared memory and then exit. Killing them would leak it.
            line = " ".join(member.cmdline())
            if "torch_shm_manager" not in line and "resource_tracker" not in line:
                member.kill()
    process.wait()
    psutil.wait_procs(members, timeout=1)


def failure(reason: str, process: subprocess.Popen[bytes], log: Path) -> SystemExit:
    tail = "\n".join(log.read_text(encoding="utf-8", errors="replace").splitlines()[-30:])
    return SystemExit(f"{tail}\n\n{reason}: {process.args}")
