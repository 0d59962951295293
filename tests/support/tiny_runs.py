"""The smallest runs that use every part of the trainer, and what must hold of their files."""

import json

import numpy as np

import parlzoo
from parlzoo.common import storage
from parlzoo.runs import checkpoints

BATCH = 16
INTERVAL = 4 * BATCH
TINY = {
    "env.num_envs": 2,
    "model.hidden_size": 4,
    "model.normalize": False,  # with scale_values, this spares the random play
    "algorithm.scale_values": False,
    "algorithm.rollout_length": 8,
    "algorithm.epochs": 1,
    "algorithm.minibatches": 2,
    "actors.count": 0,
    "run.checkpoint_interval": INTERVAL,
    "run.log_interval": BATCH,
    "run.eval_episodes": 0,
}


def settings(more=None):
    merged = {**TINY, **(more or {})}
    return {k: v for k, v in merged.items() if "model.source" not in merged or k in more or not k.startswith("model.")}


def flags(more=None, *, algo="a2c", env="CueRecall", steps=2 * INTERVAL, run_id="run"):
    assignments = [f"--set={key}={json.dumps(value, ensure_ascii=False)}" for key, value in settings(more).items()]
    return ["train", "--algo", algo, "--env", env, "--steps", steps, "--run-id", run_id, *assignments]


def train(folder, more=None, **arguments):
    usual = {"algo": "a2c", "env": "CueRecall", "steps": 2 * INTERVAL, "run_id": "run", "progress": False}
    return parlzoo.train(runs_dir=folder / "runs", set=settings(more), **{**usual, **arguments})


def saved_steps(run):
    return [checkpoints.step_of(path) for path in checkpoints.all_in(run.path)]


def weights(checkpoint):
    return storage.read_arrays(checkpoint, "weights")


def assert_same(first, second):
    assert first.keys() == second.keys()
    for name in first:
        assert first[name].tobytes() == second[name].tobytes(), name


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}


def assert_one_curve(run, last_step):
    """Every update is there once and in order, in metrics.jsonl and as VisualDL's own reader sees it."""
    from visualdl import LogReader

    expected = list(range(BATCH, last_step + 1, BATCH))
    lines = [json.loads(line) for line in (run.path / "metrics.jsonl").read_text().splitlines()]
    assert [line["step"] for line in lines] == expected
    assert (np.diff([line["time"] for line in lines]) >= 0).all()
    (log,) = run.path.glob("*vdlrecords*")
    reader = LogReader(file_path=str(log))
    tags = reader.get_tags()
    assert set(tags["scalar"]) == {tag for line in lines for tag in line} - {"step", "time"}
    points = reader.get_data("scalar", "train/entropy")
    assert [point.id for point in points] == expected
    np.testing.assert_allclose([point.value for point in points], [line["train/entropy"] for line in lines], 1e-6)
    drawn = [point.id for point in reader.get_data("histogram", tags["histogram"][0])]
    assert drawn == sorted(set(drawn))
