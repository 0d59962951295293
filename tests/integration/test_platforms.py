"""What differs between systems. Every test here runs on all of them, and `.ci/windows` runs them under Wine."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import threading

import paddle
import psutil
import pytest
import tiny_runs
from paths import ROOT
from processes import PATIENCE, is_alive, wait_until
from tiny_runs import BATCH, INTERVAL, saved_steps

import parlzoo
from parlzoo.common import shell, storage
from parlzoo.core.static_graph import Compiled
from parlzoo.distributed.worker import describe_exit
from parlzoo.errors import ModelError, UserError
from parlzoo.runs import checkpoints

WINDOWS = sys.platform == "win32"
AWKWARD = "OneDrive - 飞桨, Inc"
WORDS = ["plain", "two words", "a,b", "R&D", "it's", "(x86)", "飞桨", "C:\\my runs\\", "--set=a=[1, 2]", ""]
MODEL = """
import paddle, parlzoo

class Net(parlzoo.Model):  # 模型
    def __init__(self, observation_space, action_space):
        super().__init__()
        self.encoder = Encoder(observation_space.shape[0], 4)
        self.head = parlzoo.layers.ActorCritic(4, action_space)

class Encoder(paddle.nn.Linear):
    def forward(self, x):
        return paddle.tanh(super().forward(x))
"""


def test_a_printed_command_survives_the_systems_shell(tmp_path):
    (tmp_path / "echo.py").write_text("import json, sys; print(json.dumps(sys.argv[1:]))")
    command = shell.join([sys.executable, "-S", "echo.py", *WORDS])
    assert json.loads(subprocess.run(command, shell=True, cwd=tmp_path, capture_output=True).stdout) == WORDS


def test_on_windows_quotes_are_double(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    words = ["--run-id=飞桨", "a,b", "R&D", "C:\\runs", "C:\\my runs\\", 'say "hi"', ""]
    assert shell.join(words) == r'--run-id=飞桨 "a,b" "R&D" "C:\runs" "C:\my runs\\" "say \"hi\"" ""'


@pytest.mark.parametrize(
    ("system", "status", "has_booted", "how", "killed"),
    [
        ("win32", 1, True, "was ended with status 1", True),
        ("win32", 15, False, "was ended with status 15", True),
        ("win32", 2**32 - 1, True, "was ended with status 4294967295", True),
        ("win32", 1, False, "exited with status 1", False),
        ("win32", 0xC0000005, True, "exited with status 0xc0000005", False),
        ("win32", 7, True, "exited with status 7", False),
        ("linux", 1, True, "exited with status 1", False),
        ("linux", -15, True, "was ended by SIGTERM", True),
        ("linux", -11, True, "was ended by SIGSEGV", False),
    ],
)
def test_a_kill_is_told_from_a_crash(monkeypatch, system, status, has_booted, how, killed):
    monkeypatch.setattr(sys, "platform", system)
    assert describe_exit(status, has_booted) == (how, killed)


def test_a_file_is_replaced_while_a_reader_has_it_open(tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "_PAUSES", (0,))
    storage.write_file(tmp_path / "log", b"the old one")
    with (tmp_path / "log").open("rb"):
        storage.write_file(tmp_path / "log", b"new")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"new"]


def test_a_rename_outlasts_a_brief_reader(tmp_path):
    storage.write_checkpoint(tmp_path / "saved", {}, {"step": 1})
    reader = threading.Timer(0.1, (tmp_path / "saved" / storage.RECORD).open("rb").close)
    reader.start()
    storage.write_checkpoint(tmp_path / "saved", {}, {"step": 2})
    reader.join()
    assert storage.read_record(tmp_path / "saved")["step"] == 2


def test_what_windows_refuses_is_tried_again_or_put_off(tmp_path, monkeypatch):
    """Its refusals are imitated, so that every system runs this."""
    for step in (1, 2):
        storage.write_checkpoint(checkpoints.path_for(tmp_path, step), {}, {})
    replace, refusals = type(tmp_path).replace, []

    def refusing(old, new):
        if refusals:
            raise refusals.pop()
        return replace(old, new)

    monkeypatch.setattr(type(tmp_path), "replace", refusing)
    monkeypatch.setattr(storage, "_PAUSES", (0, 0))
    monkeypatch.setattr(sys, "platform", "win32")
    refusals += [PermissionError] * 3
    storage.write_file(tmp_path / "log", b"written in place")
    assert (tmp_path / "log").read_bytes() == b"written in place"
    for count, left in [(3, 2), (2, 1)]:
        refusals += [PermissionError] * count
        checkpoints.prune(tmp_path, keep=1, best_step=None)
        assert len(checkpoints.all_in(tmp_path)) == left


@pytest.mark.parametrize("name", ["SIGINT", "SIGBREAK"] if WINDOWS else ["SIGINT"])
def test_ctrl_c_saves_the_update_that_is_under_way(tmp_path, name):
    class Interrupted(parlzoo.A2C):
        def learn(self, batch):
            if self.steps == BATCH:
                signal.raise_signal(getattr(signal, name))
            return super().learn(batch)

    with pytest.raises(KeyboardInterrupt):
        tiny_runs.train(tmp_path, algo=Interrupted)
    assert saved_steps(parlzoo.Run(tmp_path / "runs/run")) == [0, 2 * BATCH]


def test_a_model_exports_from_and_to_folders_with_commas_and_chinese(tmp_path, monkeypatch):
    folder = tmp_path / AWKWARD
    folder.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))  # as for a user with a Chinese name
    (folder / "net.py").write_text(MODEL, encoding="utf-8")
    run = tiny_runs.train(folder, {"model.source": f"{folder / 'net.py'}:Net"}, steps=BATCH)
    policies = [parlzoo.load(each) for each in (run, parlzoo.export(run, folder / "导出"))]
    inputs = policies[0].player.spaces.zeros_inputs(1)
    inputs.observation[:] = 1
    trained, exported = (policy.player.predict(inputs).value for policy in policies)
    assert trained == pytest.approx(exported, abs=1e-5)
    assert [path.name for path in tmp_path.iterdir()] == [AWKWARD]  # and no garbled twin


def test_a_fault_of_paddles_is_not_put_down_to_the_model(tmp_path, monkeypatch):
    def broken(*_, **__):
        raise ValueError("invalid literal for int()")

    run = tiny_runs.train(tmp_path, steps=BATCH)
    monkeypatch.setattr(paddle.jit, "to_static", lambda *_, **__: broken)
    monkeypatch.setattr(paddle.jit, "save", broken)
    for attempt in (
        lambda: parlzoo.export(run, tmp_path / "out"),
        lambda: parlzoo.load(run).player.save_inference_model(tmp_path / "model"),
        lambda: Compiled(lambda x: x)(paddle.ones([1])),
    ):
        with pytest.raises(UserError, match=r"is not the cause\. ValueError: invalid literal") as caught:
            attempt()
        assert not isinstance(caught.value, ModelError)
        assert "paddle.where" not in str(caught.value)


@pytest.mark.slow
def test_the_impala_example_outlives_its_actor_and_resumes_after_a_kill(tmp_path):
    """With the installed parlzoo, in an awkward folder, and with output in GBK, which has no emoji."""
    run, log = parlzoo.Run(tmp_path / AWKWARD / "pong🏓"), tmp_path / "log"
    script = [sys.executable, str(ROOT / "examples/impala/train.py"), f"--runs-dir={run.path.parent}"]
    script += [f"--run-id={run.path.name}"]
    small = {"env.num_envs": 2, "algorithm.rollout_length": 16, "actors.count": 1}
    small |= {"run.eval_episodes": 0, "run.log_interval": 1}
    small |= {"run.checkpoint_interval": INTERVAL, "model.normalize": False, "algorithm.scale_values": False}
    options = {"env": os.environ | {"PYTHONIOENCODING": "gbk"}, "cwd": tmp_path, "stdin": subprocess.DEVNULL}

    def start(*flags):
        with log.open("wb") as file:
            group = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP} if WINDOWS else {}
            return subprocess.Popen([*script, *flags], stdout=file, stderr=file, **options, **group)

    def output():
        return log.read_text("gbk", "replace")

    def trains_on():
        target = len(run.metrics()) + 4
        wait_until(lambda: trainer.poll() is not None or len(run.metrics()) >= target)
        assert trainer.poll() is None, output()

    def actors():
        return [child for child in psutil.Process(trainer.pid).children(recursive=True) if is_alive(child)]

    trainer = start(*(f"--set={key}={value}" for key, value in small.items()))
    try:
        trains_on()
        with pytest.raises(UserError, match="Another trainer"):
            parlzoo.train(runs_dir=run.path.parent, run_id=run.path.name, resume=True)
        actors()[-1].kill()  # not `taskkill`, which under Wine leaves the status 0, where Windows leaves 1
        trains_on()
        assert "Restarting it (1 of 5)" in output()
        assert AWKWARD in output()
        orphans = actors()
    finally:
        trainer.kill()
    assert orphans
    wait_until(lambda: not any(map(is_alive, orphans)))
    saved = saved_steps(run)[-1]
    assert start("--resume", f"--steps={saved + 2 * INTERVAL}").wait(PATIENCE) == 0, output()
    assert f"Resuming from step {saved}" in output()
    assert [line["step"] for line in run.metrics()] == list(range(32, saved + 2 * INTERVAL + 1, 32))
