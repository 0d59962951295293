import json
import shutil

import exact_updates
import numpy as np
import pytest
import tiny_runs
from paths import FIXTURES, SUPPORT
from processes import python
from tiny_runs import BATCH, INTERVAL, assert_same, saved_steps, weights

import parlzoo
from parlzoo import Run, UserError
from parlzoo.common import storage
from parlzoo.runs import checkpoints

CASES = ["impala-dynamic-adam", "ppo-dynamic-muon", "ppo-static-adam", "a2c-static-muon"]
VERSION_1 = FIXTURES / "run-v1"


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    """For each case a checkpoint, and the weights one update later had nothing stopped."""
    folder, later = tmp_path_factory.mktemp("saved"), {}
    for case in CASES:
        agent = exact_updates.build(case, seed=1)
        for _ in range(2):
            exact_updates.act_and_learn(agent)
        agent.save(folder / case)
        exact_updates.act_and_learn(agent)
        later[case] = agent.get_weights()
        assert any((later[case][name] != saved).any() for name, saved in weights(folder / case).items())
    return folder, later


def test_a_fresh_process_goes_on_bit_for_bit(unbroken, tmp_path):
    folder, later = unbroken
    result = python(SUPPORT / "exact_updates.py", folder, tmp_path)
    assert result.returncode == 0, result.stderr.decode()
    for case in CASES:
        assert_same(weights(tmp_path / case), later[case])


@pytest.mark.parametrize("case", CASES)
def test_the_third_agent_in_a_process_goes_on_bit_for_bit(unbroken, case):
    folder, later = unbroken
    _others = [exact_updates.build(case, seed) for seed in (3, 4)]
    assert_same(exact_updates.restore_and_learn(folder / case).get_weights(), later[case])


def test_another_optimizer_is_rejected_not_reset(unbroken):
    with pytest.raises(UserError, match="optimizer"):
        exact_updates.build("ppo-dynamic-adam", seed=1).restore(unbroken[0] / "ppo-dynamic-muon")


def test_saving_replaces_a_checkpoint_but_no_other_folder(tmp_path):
    for value in (1.0, 2.0):
        storage.write_checkpoint(tmp_path / "saved", {"weights": {"w": np.array([value])}}, {})
    assert weights(tmp_path / "saved")["w"] == 2
    assert [path.name for path in tmp_path.iterdir()] == ["saved"]
    with pytest.raises(UserError, match="is not a checkpoint"):
        storage.write_checkpoint(tmp_path, {"weights": {"w": np.ones(1)}}, {})


def test_a_newer_format_is_rejected(tmp_path):
    (tmp_path / storage.RECORD).write_text(json.dumps({"format_version": storage.FORMAT_VERSION + 1}))
    with pytest.raises(UserError, match="Upgrade parlzoo"):
        parlzoo.load(tmp_path)


class Scores(parlzoo.Callback):
    """Makes the score peak at one step."""

    def __init__(self, peak):
        self.peak = peak

    def on_update(self, trainer, metrics):
        trainer._progress.recent_scores = [-abs(trainer.step - self.peak)]


def test_the_best_checkpoint_is_never_dropped_even_after_a_resume(tmp_path):
    keep, callbacks = {"run.keep_checkpoints": 2}, [Scores(peak=INTERVAL)]
    run = tiny_runs.train(tmp_path, keep, steps=4 * INTERVAL, callbacks=callbacks)
    assert saved_steps(run) == [INTERVAL, 3 * INTERVAL, 4 * INTERVAL]
    tiny_runs.train(tmp_path, keep, steps=6 * INTERVAL, callbacks=callbacks, resume=True)
    assert saved_steps(run) == [INTERVAL, 5 * INTERVAL, 6 * INTERVAL]
    assert run.best_checkpoint == checkpoints.path_for(run.path, INTERVAL)


def test_the_next_best_takes_over_from_a_best_that_is_gone(tmp_path):
    keep, callbacks = {"run.keep_checkpoints": 2}, [Scores(peak=INTERVAL)]
    run = tiny_runs.train(tmp_path, keep, steps=3 * INTERVAL, callbacks=callbacks)
    shutil.rmtree(run.best_checkpoint)
    tiny_runs.train(tmp_path, keep, steps=5 * INTERVAL, callbacks=callbacks, resume=True)
    assert saved_steps(run) == [2 * INTERVAL, 4 * INTERVAL, 5 * INTERVAL]


def test_no_gap_between_checkpoints_is_longer_than_the_interval(tmp_path):
    run = tiny_runs.train(tmp_path, {"run.checkpoint_interval": 3 * BATCH - 1}, steps=5 * BATCH)
    assert saved_steps(run) == [0, 2 * BATCH, 4 * BATCH, 5 * BATCH]


def test_format_version_1_still_loads():
    assert storage.read_record(Run(VERSION_1).checkpoint)["format_version"] == 1
    policy = parlzoo.load(VERSION_1)
    for cue in ([1, 0, 0], [0, 0, 1]):
        policy.act(np.array(cue, np.float32), greedy=True)
    np.testing.assert_allclose(policy.last_decision.value, -0.273244, rtol=1e-4)


def test_format_version_1_still_resumes(cli, tmp_path):
    run = Run(shutil.copytree(VERSION_1, tmp_path / "runs" / "old"))
    before = storage.read_arrays(run.checkpoint, "optimizer")["steps"][0]
    result = cli("train", "--resume", "old", "--steps", 4 * BATCH)
    assert result.status == 0, result.err
    assert storage.read_arrays(run.checkpoint, "optimizer")["steps"][0] == 2 * before
    tiny_runs.assert_one_curve(run, 4 * BATCH)
