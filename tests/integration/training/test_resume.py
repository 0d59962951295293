"""Starting, replacing and resuming runs."""

import json
import pickle
import re
import shlex
import shutil

import faulty
import pytest
import tiny_runs
from paths import ROOT, SUPPORT
from processes import linux_only, python
from tiny_runs import BATCH, INTERVAL, assert_same, flags, saved_steps, snapshot, weights

import parlzoo
from parlzoo import Run
from parlzoo.common import storage
from parlzoo.runs import checkpoints

END = 2 * INTERVAL
OWN_MODEL = """
import paddle, parlzoo

class Own(parlzoo.Model):
    def __init__(self, observation_space, action_space):
        super().__init__()
        self.encoder = paddle.nn.Linear(3, 4)
        self.core = parlzoo.layers.GRU(4, 4)
        self.head = parlzoo.layers.ActorCritic(4, action_space)
"""


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return tiny_runs.train(tmp_path_factory.mktemp("original"), {"model.normalize": True})


@pytest.fixture
def run(original, tmp_path):
    return Run(shutil.copytree(original.path, tmp_path / "runs" / "run"))


def test_resuming_needs_only_the_id_and_keeps_all_that_was_learnt(cli, run):
    before = storage.read_record(run.checkpoint)
    result = cli("train", "--resume", "run", "--steps", 2 * END)
    assert result.status == 0
    assert f"Resuming from step {END}. Replaying its episodes." in result.err
    tiny_runs.assert_one_curve(run, 2 * END)
    after = storage.read_record(run.checkpoint)
    assert after["config"] == {**before["config"], "steps": 2 * END}
    assert after["progress"]["updates"] == 2 * END // BATCH
    assert after["progress"]["episodes"] > before["progress"]["episodes"]
    assert storage.read_arrays(run.checkpoint, "optimizer")["steps"][0] == 2 * (2 * END // BATCH)
    assert f"steps: {2 * END}" in (run.path / "config.yaml").read_text()


def test_a_resumed_run_starts_from_the_saved_weights_and_normaliser(run):
    saved, seen = weights(run.checkpoint), {}

    class Watcher(parlzoo.Callback):
        def on_start(self, trainer):
            seen.update(trainer.agent.get_weights())

    parlzoo.train(resume=True, runs_dir=run.path.parent, run_id="run", steps=END + 1, callbacks=[Watcher()])
    assert_same(seen, saved)


def test_resuming_a_finished_run_changes_nothing(cli, run):
    before = snapshot(run.path)
    result = cli("train", "--resume", "--run-id", "run")
    assert (result.status, snapshot(run.path)) == (0, before)
    assert "raise --steps" in result.err


@pytest.mark.parametrize(
    "change",
    [
        "model.hidden_size=8",
        "model.core=gru",
        "algorithm.name=ppo",
        "algorithm.optimizer=muon",
        "env.name=Pong",
        "seed=9",
    ],
)
def test_a_change_that_does_not_fit_is_rejected(cli, run, change):
    before = snapshot(run.path)
    result = cli("train", "--resume", "run", "--steps", 2 * END, "--set", change)
    assert (result.status, snapshot(run.path)) == (2, before)
    assert f"can't change {change.split('=')[0]} from" in result.err


def test_a_change_made_in_the_runs_own_file_is_rejected_too(cli, run):
    config = run.path / "config.yaml"
    config.write_text(config.read_text().replace("core: lstm", "core: gru"))
    assert "can't change model.core" in cli("train", "--resume", "run", "--steps", 2 * END).err


def test_a_change_that_fits_is_taken(cli, run):
    changes = ["--set=algorithm.learning_rate=0.5e-4", "--set=algorithm.learning_rate_schedule=constant"]
    assert cli("train", "--resume", "run", "--steps", END + 1, "--set=env.num_envs=4", *changes).status == 0
    assert run.metrics()[-1]["step"] == END + 2 * BATCH
    assert run.metrics()[-1]["train/learning_rate"] == 5e-5


def test_a_run_with_its_own_files_resumes_after_they_move(cli, tmp_path):
    first, second = tmp_path / "旧\u3000目录", tmp_path / "new place"
    first.mkdir()
    (first / "model.py").write_text(OWN_MODEL)
    shutil.copy(SUPPORT / "faulty.py", first)
    own = {"model.source": f"{first}/model.py:Own", "env.kwargs": {"fault": "no", "at": 1}}
    assert cli(*flags(own, env=f"{first}/faulty.py:Faulty", steps=BATCH)).status == 0
    result = cli("train", "--resume", "run", "--steps", 2 * BATCH)
    assert result.status == 0, result.err
    first.rename(second)
    assert "the run's copy is used" in cli("train", "--resume", "run").err
    moved = ["--model", f"{second}/model.py:Own", "--env", f"{second}/faulty.py:Faulty"]
    assert cli("train", "--resume", "run", "--steps", 3 * BATCH, *moved).status == 0


def flip_a_bit(path):
    data = path.read_bytes()
    path.write_bytes(data[:-1] + bytes([data[-1] ^ 1]))


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("weights.safetensors", flip_a_bit),
        ("optimizer.safetensors", lambda path: path.write_bytes(path.read_bytes()[:100])),
        ("optimizer.safetensors", lambda path: path.unlink()),
        ("checkpoint.json", lambda path: path.write_bytes(b"")),
        ("checkpoint.json", lambda path: path.write_text(path.read_text().replace(f'"step": {END}', '"step": 7'))),
    ],
)
def test_a_damaged_checkpoint_falls_back_on_the_one_before(cli, run, name, damage):
    newest = run.checkpoint
    damage(newest / name)
    result = cli("train", "--resume", "run")
    assert result.status == 0
    assert f"{newest} is damaged: {name}" in result.err
    assert f"Resuming from step {INTERVAL}." in result.err
    assert run.checkpoint == newest
    tiny_runs.assert_one_curve(run, END)


@pytest.mark.parametrize("damage", [shutil.rmtree, lambda path: flip_a_bit(path / "weights.safetensors")])
def test_a_run_with_no_whole_checkpoint_is_not_silently_begun_again(cli, run, damage):
    for checkpoint in checkpoints.all_in(run.path):
        damage(checkpoint)
    before = snapshot(run.path)
    result = cli("train", "--resume", "run")
    assert (result.status, snapshot(run.path)) == (2, before)
    assert "--force" in result.err


def test_a_run_that_died_before_its_first_checkpoint_starts_again_and_says_so(cli, run):
    shutil.rmtree(run.path / "checkpoints")
    for log in ("metrics.jsonl", "vdlrecords.parlzoo.log"):
        (run.path / log).unlink()
    assert "starts from step 0" in cli("train", "--resume", "run").err
    tiny_runs.assert_one_curve(run, END)


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (flags(), "Add --resume to continue it, or --force"),
        (["train", "--resume"], "Say which run"),
        (["train", "--resume", "other"], "There is no run to resume"),
        (["train", "--resume", "run", "--force"], "one or the other"),
        ([*flags({"algorithm.gamma": 2}), "--force"], "algorithm.gamma"),
        ([*flags(), "--force", "--init-from", "nowhere"], "There is nothing at nowhere"),
    ],
)
def test_a_mistake_leaves_the_run_as_it_is(cli, run, arguments, said):
    before = snapshot(run.path.parent)
    result = cli(*arguments)
    assert (result.status, snapshot(run.path.parent)) == (2, before)
    assert said in result.err


def test_force_replaces_only_the_runs_own_files(cli, run):
    kept = [run.path / "notes.txt", run.path / "checkpoints" / "mine.txt", run.path.parent / "metrics.jsonl"]
    for path in kept:
        path.write_text("mine")
    assert cli(*flags(steps=BATCH), "--force").status == 0
    assert [path.read_text() for path in kept] == ["mine"] * 3
    assert saved_steps(run) == [0, BATCH]
    tiny_runs.assert_one_curve(run, BATCH)


def test_force_rejects_a_folder_that_is_no_run(cli, tmp_path):
    theirs = tmp_path / "runs" / "run" / "config.yaml"
    theirs.parent.mkdir(parents=True)
    theirs.write_text("port: 80")
    assert cli(*flags(), "--force").status == 2
    assert theirs.read_text() == "port: 80"


@pytest.mark.parametrize("run_id", ["..", ".", "", "../other", "a/b", "a\\b", "C:other", "x" * 300])
def test_a_run_id_cannot_leave_the_runs_folder(cli, tmp_path, run_id):
    result = cli(*flags(run_id=run_id), "--force")
    assert (result.status, list(tmp_path.iterdir())) == (2, [])
    assert "--runs-dir" in result.err


@linux_only
def test_a_link_cannot_lead_out_of_the_runs_folder(cli, tmp_path, run):
    (tmp_path / "links").mkdir()
    (tmp_path / "links" / "run").symlink_to(run.path)
    assert "is a link" in cli(*flags(), "--force", "--runs-dir", "links").err


def test_a_second_trainer_is_rejected(tmp_path):
    results = []

    class Second(parlzoo.Callback):
        def on_start(self, trainer):
            results.append(python("-m", "parlzoo", *flags(), "--force", cwd=tmp_path))

    tiny_runs.assert_one_curve(tiny_runs.train(tmp_path, callbacks=[Second()]), END)
    assert results[0].returncode == 2
    assert b"Another trainer is using" in results[0].stderr


def test_runs_with_no_id_never_share_a_folder(tmp_path, monkeypatch):
    monkeypatch.setattr("time.strftime", lambda *_: "noon")
    names = [tiny_runs.train(tmp_path, run_id=None, steps=1).path.name for _ in range(2)]
    assert names == ["a2c-CueRecall-noon", "a2c-CueRecall-noon-2"]


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("runs/run", "run"),
        ("runs/run/checkpoints/step-0000000128", "run@step-0000000128"),
        ("runs/run/checkpoints/step-0000000128/weights.safetensors", "run@step-0000000128"),
        ("parl.ckpt", "parl.ckpt"),
    ],
)
def test_init_from_takes_the_weights_and_nothing_else(cli, run, tmp_path, source, name):
    (tmp_path / "parl.ckpt").write_bytes(pickle.dumps(weights(run.checkpoint), protocol=4))
    result = cli(*flags({"model.normalize": True}, algo="ppo", run_id="new", steps=1), "--init-from", source)
    assert result.status == 0, result.err
    first = checkpoints.path_for(tmp_path / "runs" / "new", 0)
    assert_same(weights(first), weights(run.checkpoint))
    assert storage.read_arrays(first, "optimizer")["steps"][0] == 0
    assert storage.read_record(first)["init_from"] == name


@pytest.mark.parametrize(
    ("change", "said"), [({"model.hidden_size": 8}, "model's is"), ({"model.core": "none"}, "not in")]
)
def test_init_from_is_strict(cli, run, change, said):
    result = cli(*flags({"model.normalize": True, **change}, run_id="new"), "--init-from", run.path)
    assert result.status == 2
    assert said in result.err
    assert not (run.path.parent / "new").exists()


def test_a_runs_config_is_accepted_as_it_is(cli, run):
    result = cli("train", run.path / "config.yaml", "--dry-run")
    assert json.loads(result.out) == storage.read_record(run.checkpoint)["config"]
    assert [path.name for path in run.path.parent.iterdir()] == ["run"]


def test_spaces_and_chinese_in_paths_and_output_that_is_no_terminal(cli, tmp_path):
    (tmp_path / "我的 配置.yaml").write_text("env:\n  kwargs: {fault: raise, at: 20}\n", encoding="utf-8")
    arguments = flags(env=faulty.NAME, run_id="第一次 试验", steps=4 * BATCH)
    failed = cli(*arguments, "我的 配置.yaml", "--runs-dir", "训练 结果")
    advice = re.search(r"To resume from it: parlzoo (.*)", failed.err)[1]
    result = cli(*shlex.split(advice))
    run = Run(tmp_path / "训练 结果" / "第一次 试验")
    assert (result.status, result.out) == (0, f"Run: {run.path}\n")
    assert f"step {4 * BATCH}/{4 * BATCH}" in result.err
    assert not re.search("[\x1b\r]", result.err)
    tiny_runs.assert_one_curve(run, 4 * BATCH)
    parlzoo.load(run.path)


def test_a_pipe_that_has_no_chinese_gets_escapes_not_a_crash(tmp_path):
    result = python("-m", "parlzoo", "train", "--resume", "试验", cwd=tmp_path, PYTHONIOENCODING="ascii")
    assert result.returncode == 2
    assert rb"\u8bd5\u9a8c" in result.stderr


def test_the_first_and_last_updates_are_logged_and_no_gap_is_too_long(tmp_path):
    more = {"run.log_interval": 3 * BATCH + 1, "run.checkpoint_interval": 10**6, "run.eval_episodes": 2}
    lines = tiny_runs.train(tmp_path, more, algo="impala", steps=8 * BATCH).metrics()
    assert [line["step"] // BATCH for line in lines] == [1, 4, 7, 8]
    documented = (ROOT / "docs" / "runs.md").read_text(encoding="utf-8")
    assert [tag for tag in lines[-1] if f"`{re.sub(r'[0-9]+$', 'N', tag)}`" not in documented] == []
    assert {"eval/return", "train/policy_lag", "speed/steps_per_second"} <= set(lines[-1])
