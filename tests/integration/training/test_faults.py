"""Whatever goes wrong, the run ends with the cause named, and a good checkpoint is kept."""

import errno
import os
import signal

import faulty
import numpy as np
import pytest
import tiny_runs
from processes import linux_only, workers_of_this_process
from tiny_runs import BATCH, INTERVAL, flags, saved_steps

import parlzoo
from parlzoo import Run, TrainingError
from parlzoo.rollout import pool

slow = pytest.mark.slow
AT = 44  # of each environment's steps, so five updates come first
LAST_GOOD = 5 * BATCH


def train_with(cli, fault, at=AT, more=None, **arguments):
    return cli(*flags({"env.kwargs": {"fault": fault, "at": at}, **(more or {})}, env=faulty.NAME, **arguments))


def assert_kept(result, run, step):
    assert "Traceback" not in result.err
    assert saved_steps(run)[-1] == step
    assert f"The checkpoint {run.checkpoint} is intact" in result.err
    assert "parlzoo train --resume" in result.err
    assert not workers_of_this_process()


@pytest.fixture
def run(tmp_path):
    return Run(tmp_path / "runs" / "run")


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("raise", "ConnectionError: the simulator went away"),
        ("nan", "The observation holds NaN"),
        ("nan reward", "The reward is nan"),
        ("shape", "has shape (4,)"),
        ("old gym", "step() must return (observation, reward, terminated, truncated, info)"),
    ],
)
def test_a_bad_environment_ends_the_run(cli, run, fault, cause):
    result = train_with(cli, fault)
    assert result.status == 1
    assert cause in result.err
    assert_kept(result, run, LAST_GOOD)


@pytest.mark.parametrize(
    ("fault", "algo", "cause"),
    [
        ("hang", "impala", "Actor 0: the environment did not answer within 2 s. If it is only slow, raise env.timeout"),
        pytest.param("hang", "a2c", "raise env.timeout", marks=slow),
        pytest.param("hang", "ppo", "raise env.timeout", marks=slow),
        ("exit", "a2c", "Actor 0 exited with status 7"),
        pytest.param("raise", "ppo", "Actor 0: the environment failed while running. ConnectionError", marks=slow),
        pytest.param("nan", "impala", "Actor 0: the environment gave a bad value", marks=slow),
    ],
)
def test_the_worker_and_the_cause_are_named(cli, run, fault, algo, cause):
    result = train_with(cli, fault, more={"actors.count": 1, "env.timeout": 2 if fault == "hang" else 60}, algo=algo)
    assert result.status == 1
    assert cause in result.err
    assert_kept(result, run, LAST_GOOD)


@pytest.mark.parametrize(
    ("fault", "limit", "causes"),
    [
        ("raise", 120, ["worker", "the simulator went away", "faulty.py, line"]),
        ("hang", 1, ["worker", "did not start within 1 s", "env.startup_timeout"]),
    ],
)
def test_an_environment_that_cannot_start_leaves_no_run(cli, run, fault, limit, causes):
    result = train_with(cli, fault, at=0, more={"actors.count": 1, "env.startup_timeout": limit})
    assert result.status == 1
    assert [cause for cause in causes if cause not in result.err] == []
    assert not run.path.exists()
    assert not workers_of_this_process()


@linux_only
def test_a_killed_actor_is_restarted(tmp_path, caplog):
    class Killer(parlzoo.Callback):
        def on_update(self, trainer, metrics):
            if trainer.step == 2 * BATCH:
                (worker,) = workers_of_this_process()
                os.kill(worker.pid, signal.SIGKILL)

    run = tiny_runs.train(tmp_path, {"actors.count": 1}, algo="impala", callbacks=[Killer()])
    assert "Actor 0 was ended by SIGKILL" in caplog.text
    assert "Restarting it (1 of 5)" in caplog.text
    tiny_runs.assert_one_curve(run, 2 * INTERVAL)
    assert not workers_of_this_process()


@slow
@linux_only
def test_restarts_are_bounded(cli, run, monkeypatch):
    monkeypatch.setattr(pool, "MAX_RESTARTS", 1)
    result = train_with(cli, "killed", more={"actors.count": 1}, steps=10 * INTERVAL)
    assert result.status == 1
    assert "restarted 1 times, which is the limit" in result.err
    assert "Restarting it (1 of 1), where it stood" in result.err  # and so it meets the same fault
    assert_kept(result, run, LAST_GOOD)


def test_a_loss_that_is_not_finite_reaches_no_checkpoint(tmp_path, run):
    class Diverging(parlzoo.A2C):
        calls = 0

        def loss(self, output, minibatch):
            loss, metrics = super().loss(output, minibatch)
            self.calls += 1  # the first minibatch of the sixth update has changed the weights by then
            return loss * (float("nan") if self.calls == 12 else 1.0), metrics

    with pytest.raises(TrainingError, match=r"(?s)loss is not finite.*is intact"):
        tiny_runs.train(tmp_path, algo=Diverging)
    assert saved_steps(run) == [0, INTERVAL]


def test_weights_that_are_not_finite_reach_no_checkpoint(tmp_path, run):
    class Spoiler(parlzoo.Callback):
        def on_update(self, trainer, metrics):
            if trainer.step == 2 * INTERVAL:
                trainer.agent.set_weights({k: v * np.nan for k, v in trainer.agent.get_weights().items()})

    with pytest.raises(TrainingError, match="is not finite, so it was not saved"):
        tiny_runs.train(tmp_path, callbacks=[Spoiler()])
    assert saved_steps(run) == [0, INTERVAL]


def fill_the_disk(patch, when):
    def fsync(descriptor, real=os.fsync):
        if when():
            raise OSError(errno.ENOSPC, "No space left on device")
        real(descriptor)

    patch.setattr(os, "fsync", fsync)


def test_a_full_disk_falls_back_on_the_checkpoint_before(cli, run):
    with pytest.MonkeyPatch.context() as patch:
        fill_the_disk(patch, lambda: len(run.metrics()) > 5)
        for arguments in (flags(), ["train", "--resume", "run"]):  # it is still full at the first resume
            result = cli(*arguments)
            assert result.status == 1
            assert "No space left on device. Free some space" in result.err
            assert_kept(result, run, INTERVAL)
            assert not list(run.path.rglob("*.partial"))
    assert cli("train", "--resume", "run").status == 0
    tiny_runs.assert_one_curve(run, 2 * INTERVAL)


def test_a_callback_that_fails_keeps_its_own_error_and_the_run_is_saved(tmp_path, run):
    class Careless(parlzoo.Callback):
        def on_log(self, trainer, line):
            (tmp_path / "nowhere").read_text()

    with pytest.raises(FileNotFoundError):
        tiny_runs.train(tmp_path, callbacks=[Careless()])
    assert saved_steps(run) == [0, BATCH]
