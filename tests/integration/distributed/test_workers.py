import contextlib
import time

import faulty
import numpy as np
import pytest
import tiny_runs
from processes import Job, linux_only, python, workers_of_this_process

from parlzoo import TrainingError, UserError
from parlzoo.config import EnvConfig
from parlzoo.distributed import Worker, wait
from parlzoo.envs import EnvSpec

slow = pytest.mark.slow


def env_spec(fault, at, **more):
    return EnvSpec.of(EnvConfig(name=faulty.NAME, kwargs={"fault": fault, "at": at}, **more))


def test_what_an_environment_prints_goes_to_stderr(capfd):
    assert env_spec("print", 0).read_spaces().action.n == 2
    out, err = capfd.readouterr()
    assert (out, err) == ("", "a line from the environment\n")
    assert not workers_of_this_process()


@linux_only
def test_a_death_is_seen_though_a_forked_child_lives_on(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    try:
        with pytest.raises(TrainingError, match="exited with status 7"):
            env_spec("fork and exit", 0, startup_timeout=60).read_spaces()
    finally:
        (tmp_path / "release").touch()


def test_a_space_whose_class_only_the_worker_has_comes_back(tmp_path):
    file = tmp_path / "own_space.py"
    file.write_text(
        "import gymnasium\n"
        "class Moves(gymnasium.spaces.Discrete): pass\n"
        "def make():\n"
        "    env = gymnasium.make('CartPole-v1')\n"
        "    env.action_space = Moves(2)\n"
        "    return env\n"
    )
    assert EnvSpec.of(EnvConfig(name=f"{file}:make")).read_spaces().action.n == 2


def test_a_hang_is_timed_while_the_learner_is_busy_too(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    hanging = env_spec("hang", 1, timeout=0.4)
    with contextlib.ExitStack() as stack:
        worker = Worker("Actor 3", hanging.timeouts)
        stack.callback(worker.close, 0)
        worker.host(hanging.open, [0])
        wait([worker])
        worker.call("send", np.zeros(1, int), np.zeros(1, int))
        worker.call("receive")
        worker.send("receive")
        with pytest.raises(TrainingError, match=r"Actor 3: .* env\.timeout"):
            for _ in range(1000):
                time.sleep(0.1)
                worker.watch()


def test_what_cannot_be_sent_is_explained():
    with open(__file__) as file, pytest.raises(UserError, match=r"actors\.count to 0"):  # noqa: PTH123
        EnvSpec.of(EnvConfig(name="__main__:make"), lambda raw=file.buffer.raw: raw).open_watched([0])
    assert not workers_of_this_process()


HANGS_IN_C = """
import ctypes, pathlib
from parlzoo.distributed import Worker, wait

def hang(heartbeat):
    pathlib.Path("hanging").touch()
    ctypes.PyDLL(None).sleep(3600)  # holds the interpreter's lock, so no thread of the worker can run

worker = Worker("Actor 0", {})
worker.host(hang)
wait([worker])
"""


@linux_only
def test_a_worker_and_its_memory_end_with_a_killed_parent(tmp_path):
    with Job(tmp_path, "-c", HANGS_IN_C) as job:
        job.wait_for((tmp_path / "hanging").exists)
        assert len(job.members()) == 2
        assert job.shared_memory() == {"/memfd:parlzoo (deleted)"}
        job.process.kill()
        job.end()


@pytest.mark.parametrize("algo", ["impala", pytest.param("a2c", marks=slow), pytest.param("ppo", marks=slow)])
def test_one_worker_gives_the_same_weights_as_none(tmp_path, algo):
    runs = [tiny_runs.train(tmp_path, {"actors.count": count}, algo=algo, run_id=str(count)) for count in (0, 1)]
    tiny_runs.assert_same(*(tiny_runs.weights(run.checkpoint) for run in runs))


UNGUARDED = """
import gymnasium, numpy as np, paddle, parlzoo

print("the script runs")

class Coin(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Box(0, 1, (2,)), gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return np.zeros(2, np.float32), {}

    def step(self, action):
        return np.ones(2, np.float32), float(action), True, False, {}

class Small(parlzoo.Model):
    def __init__(self, observation_space, action_space):
        super().__init__()
        self.encoder = paddle.nn.Sequential(paddle.nn.Linear(2, 4))
        self.core = parlzoo.layers.LSTM(4, 4)
        self.head = parlzoo.layers.ActorCritic(4, action_space)

small = {"env.num_envs": 2, "algorithm.scale_values": False, "run.eval_episodes": 1}
run = parlzoo.train(algo="impala", env=Coin, model=Small, steps=128, set=small)

policy = parlzoo.load(run.path)
observation, _ = parlzoo.make_env(policy.env_config).reset()
print("action", policy.act(observation) in (0, 1), "in", run.path.parent.parent.name)
"""


def test_a_script_with_no_main_guard_trains_with_workers_and_loads(tmp_path):
    folder = tmp_path / "我的 实验"
    folder.mkdir()
    (folder / "训练 脚本.py").write_text(UNGUARDED)
    result = python("训练 脚本.py", cwd=folder, PYTHONIOENCODING="utf-8")
    assert result.returncode == 0, result.stderr.decode()
    assert result.stdout.decode().splitlines() == ["the script runs", "action True in 我的 实验"]
    assert b"the script runs" not in result.stderr
    assert b"\x1b" not in result.stderr
