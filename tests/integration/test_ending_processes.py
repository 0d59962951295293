"""Closing a player or a worker returns only when what it started has ended, however slowly a signal takes effect."""

import contextlib
import os
import subprocess
import sys
import threading

import faulty
import psutil
import pytest
from processes import is_alive, linux_only, wait_until
from unity_player import build

from parlzoo.common import processes
from parlzoo.distributed import Worker, wait
from parlzoo.families.unity.options import UnityOptions
from parlzoo.families.unity.process import PlayerProcess

pytestmark = linux_only


@pytest.fixture
def slow_to_die(monkeypatch):
    """Finds the process whose id a script writes to a file. Signals to it, and to groups, then arrive late."""
    kill, killpg, timers = os.kill, os.killpg, []

    def deliver(send, target, number):
        with contextlib.suppress(ProcessLookupError):
            send(target, number)

    def late(*arguments):
        timers.append(threading.Timer(0.3, deliver, arguments))
        timers[-1].start()

    def find(file):
        pid = int(wait_until(lambda: file.exists() and file.read_text()))
        monkeypatch.setattr(os, "killpg", lambda group, number: late(killpg, group, number))
        monkeypatch.setattr(os, "kill", lambda to, number: late(kill, to, number) if to == pid else kill(to, number))
        return psutil.Process(pid)

    yield find
    for timer in timers:
        timer.join()


@pytest.mark.parametrize("then", ["wait", "exit"])
def test_what_a_players_script_started(tmp_path, slow_to_die, then):
    build(tmp_path, name="Game", script=f"sleep 600 & echo $! > '{tmp_path}/child'; {then}")
    player = PlayerProcess(tmp_path / "Game", 1, UnityOptions())
    child = slow_to_die(tmp_path / "child")
    assert is_alive(child)
    player.close(connected=then == "exit")
    assert not is_alive(child)


def test_what_a_workers_environment_started(tmp_path, slow_to_die):
    worker = Worker("The worker", {})
    worker.host(faulty.Simulator, tmp_path / "child")
    wait([worker])
    child = slow_to_die(tmp_path / "child")
    assert is_alive(child)
    worker.close()
    assert not is_alive(child)


def test_threads_that_outlive_the_first(tmp_path, slow_to_die):
    code = "import ctypes, threading; threading.Timer(600, id).start(); ctypes.CDLL(None).pthread_exit(None)"
    with subprocess.Popen([sys.executable, "-c", code]) as process:
        (tmp_path / "child").write_text(str(process.pid))
        child = slow_to_die(tmp_path / "child")
        wait_until(lambda: child.status() == psutil.STATUS_ZOMBIE)
        assert child.num_threads() == 2
        processes.kill([child])
        assert child.num_threads() == 1


def test_a_zombie_has_ended(monkeypatch):
    monkeypatch.setattr(processes, "_PATIENCE_SECONDS", 3600)
    with subprocess.Popen(["sleep", "600"]) as child:
        processes.kill([psutil.Process(child.pid)])
        assert psutil.Process(child.pid).status() == psutil.STATUS_ZOMBIE


def test_one_that_cannot_be_killed_is_given_up(monkeypatch):
    monkeypatch.setattr(processes, "_PATIENCE_SECONDS", 0.05)
    monkeypatch.setattr(psutil.Process, "kill", lambda _: None)
    with subprocess.Popen(["sleep", "600"]) as child:
        processes.kill([psutil.Process(child.pid)])
        assert child.poll() is None
        child.kill()
