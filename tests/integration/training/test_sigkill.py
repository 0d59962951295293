"""One run for each algorithm is killed and resumed, over and over."""

import random
import signal
import time

import pytest
import tiny_runs
from paths import SUPPORT
from processes import Job, linux_only
from tiny_runs import INTERVAL

from parlzoo.runs import checkpoints

pytestmark = linux_only

# The trainer kills itself in these places, at a seeded visit up to this one. The test kills it in the others.
INSIDE = {"checkpoint": 9, "append": 20, "prune": 2, "rewrite": 3}
TWENTY = ["checkpoint"] * 6 + ["append"] * 2 + ["prune"] * 2 + ["rewrite"] * 2 + ["startup"] * 2 + ["anywhere"] * 6


def kill(folder, place, rng):
    """Returns the step from which the trainer went on, or None if it did not get so far."""
    started = folder / "started"
    started.unlink(missing_ok=True)
    with Job(folder, SUPPORT / "killable_trainer.py", place, rng.randint(1, INSIDE.get(place, 1))) as job:
        if place not in INSIDE:
            before = reached(folder)
            job.wait_for(lambda: len(job.members()) > 1 if place == "startup" else reached(folder) != before)
            shared = job.shared_memory() if place == "anywhere" else {"(deleted)"}
            assert shared and all(name.endswith("(deleted)") for name in shared)
            time.sleep(rng.uniform(0, 0.4))
            job.process.kill()
        assert job.end() == -signal.SIGKILL, job.output
    return int(text) if started.exists() and (text := started.read_text()) else None


def reached(folder):
    return [int(line) for line in (folder / "reached").read_text().split()]


def kill_and_resume(cli, folder, algo, places):
    rng = random.Random(algo)
    run = tiny_runs.train(folder, {"run.keep_checkpoints": 2}, algo=algo)
    saved = 2 * INTERVAL
    (folder / "reached").write_text(f"{saved}\n")
    for place in rng.sample(places, len(places)):
        assert kill(folder, place, rng) in (saved, None)
        if place in ("checkpoint", "prune", "rewrite"):
            assert list(run.path.rglob("*.partial")), "the kill was not in the middle of a write"
        assert run.checkpoint == checkpoints.all_in(run.path)[-1], "the newest checkpoint is not whole"
        assert checkpoints.step_of(run.checkpoint) >= saved
        saved = checkpoints.step_of(run.checkpoint)
        assert reached(folder)[-1] - saved <= INTERVAL

    result = cli("train", "--resume", "run", "--steps", saved + INTERVAL, "--set", "actors.count=0")
    assert result.status == 0, result.err
    assert f"Resuming from step {saved}." in result.err
    tiny_runs.assert_one_curve(run, saved + INTERVAL)
    assert not list(run.path.rglob("*.partial"))


def test_a_run_survives_a_kill_in_the_middle_of_a_checkpoint(cli, tmp_path):
    kill_and_resume(cli, tmp_path, "impala", ["checkpoint"])


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["impala", "a2c", "ppo"])
def test_a_run_survives_twenty_kills(cli, tmp_path, algo):
    kill_and_resume(cli, tmp_path, algo, TWENTY)
