import signal

import faulty
import pytest
import tiny_runs
from processes import Job, linux_only
from tiny_runs import BATCH, flags, saved_steps

import parlzoo
from parlzoo import Run

pytestmark = linux_only
slow = pytest.mark.slow


@pytest.mark.parametrize(("number", "ending"), [(signal.SIGINT, KeyboardInterrupt), (signal.SIGTERM, SystemExit)])
def test_a_signal_lets_the_update_finish_and_saves_it(tmp_path, number, ending):
    class Interrupted(parlzoo.A2C):
        def learn(self, batch):
            if self.steps == 2 * BATCH:
                signal.raise_signal(number)
            return super().learn(batch)

    before = signal.getsignal(number)
    with pytest.raises(ending):
        tiny_runs.train(tmp_path, algo=Interrupted)
    assert signal.getsignal(number) == before
    run = Run(tmp_path / "runs" / "run")
    assert saved_steps(run) == [0, 3 * BATCH]
    tiny_runs.assert_one_curve(run, 3 * BATCH)


@pytest.mark.parametrize(("number", "status"), [pytest.param(signal.SIGINT, 130, marks=slow), (signal.SIGTERM, 143)])
def test_a_signal_to_the_whole_group_saves_and_exits(tmp_path, number, status):
    run = Run(tmp_path / "runs" / "run")
    arguments = flags({"actors.count": 1, "run.checkpoint_interval": 10**9}, algo="impala", steps=10**9)
    with Job(tmp_path, "-m", "parlzoo", *arguments) as job:
        job.wait_for(lambda: len(run.metrics()) > 2)
        job.signal_all(number)
        assert job.end() == status
    assert "Traceback" not in job.output
    assert "parlzoo train --resume" in job.output
    assert saved_steps(run) == [0, run.metrics()[-1]["step"]]


@slow
@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_a_hung_environment_does_not_outlive_the_trainer(tmp_path, number, status):
    more = {"actors.count": 1, "env.kwargs": {"fault": "hang", "at": 20}, "env.timeout": 3600}
    with Job(tmp_path, "-m", "parlzoo", *flags(more, env=faulty.NAME)) as job:
        job.wait_for((tmp_path / "hanging").exists)
        job.process.send_signal(number)
        assert job.end() == status


STUCK_IN_A_SAVE = """
import pathlib, time
from parlzoo.training.interrupts import Interrupts

with Interrupts() as interrupts, interrupts.held():
    pathlib.Path("saving").touch()
    while True:
        time.sleep(0.01)
        if interrupts.received:
            pathlib.Path("heard").touch()
"""


def test_a_second_signal_exits_at_once(tmp_path):
    with Job(tmp_path, "-c", STUCK_IN_A_SAVE) as job:
        for mark in ("saving", "heard"):
            job.wait_for((tmp_path / mark).exists)
            job.process.send_signal(signal.SIGINT)
        assert job.end() == 130
    assert "Traceback" not in job.output
