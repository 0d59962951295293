"""What test_ray.py runs inside its sandbox: `python ray_scenarios.py NAME`, in a scratch folder."""

import contextlib
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import faulty
import psutil
import pytest
import ray_sandbox
import tiny_runs
from processes import Job, is_alive, python, wait_until

import parlzoo

RAY = {"actors.backend": "ray", "actors.count": 2}
OWN_FILES = {
    "world.py": """
        from pathlib import Path
        from rules import delay
        from parlzoo.envs.tasks import CueRecall

        def make():
            return CueRecall(int((Path(__file__).parent / "cues.txt").read_text()), delay)
    """,
    "rules.py": "delay = 10",
    "cues.txt": "2",
    "brain.py": """
        import parlzoo
        from parts import encoder

        class Brain(parlzoo.Model):
            def __init__(self, observation_space, action_space):
                super().__init__()
                self.encoder = encoder(observation_space)
                self.core = parlzoo.layers.LSTM(self.encoder.output_size, 64)
                self.head = parlzoo.layers.ActorCritic(64, action_space)
    """,
    "parts/__init__.py": "from parlzoo.layers import mlp as encoder",
}
OWN = ["--env", "own/world.py:make", "--model", "own/brain.py:Brain", "--set", "actors.files=[own/cues.txt]"]


def ray_processes():
    return [p for p in psutil.process_iter() if is_alive(p) and p.pid != os.getpid()]


def embedded_learning():
    class Listening(parlzoo.Callback):
        def on_log(self, trainer, line):
            self.addresses = {c.laddr.ip for c in psutil.net_connections() if c.status == psutil.CONN_LISTEN}
            if line.get("episode/return", 0) > 0.99:
                trainer.stop()

    watcher, variables = Listening(), dict(os.environ)
    run = parlzoo.train(algo="impala", env="CueRecall", set=RAY, callbacks=[watcher], progress=False)
    mean = parlzoo.load(run).evaluate(1000).mean
    print(f"Embedded: {mean} after {run.metrics()[-1]['step']} steps")
    assert mean > 0.95
    assert watcher.addresses and watcher.addresses <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}, watcher.addresses
    assert os.environ["HOME"] == variables["HOME"] and "RAY_AUTH_TOKEN" not in os.environ
    wait_until(lambda: not ray_processes())


def embedded_matches_local_and_reports_faults():
    here = Path.cwd()
    local = tiny_runs.train(here / "local", {"actors.count": 2})
    remote = tiny_runs.train(here / "ray", RAY)
    tiny_runs.assert_same(tiny_runs.weights(local.checkpoint), tiny_runs.weights(remote.checkpoint))
    hanging = {**RAY, "actors.count": 1, "env.kwargs": {"fault": "hang", "at": 12}, "env.timeout": 1}
    with pytest.raises(parlzoo.TrainingError, match="Actor 0: the environment did not answer within 1 s"):
        tiny_runs.train(here / "hang", hanging, env=faulty.NAME)
    wait_until(lambda: not ray_processes())


def embedded_saves_on_sigterm():
    run = parlzoo.Run(Path("runs/run"))
    with Job(Path.cwd(), "-m", "parlzoo", *tiny_runs.flags({**RAY, "actors.count": 1}, steps=10**9)) as job:
        job.wait_for(lambda: len(run.metrics()) > 5)
        job.process.terminate()
        assert job.end() == 143, job.output
    assert tiny_runs.saved_steps(run)[-1] == run.metrics()[-1]["step"]
    wait_until(lambda: not ray_processes())


@contextlib.contextmanager
def two_nodes():
    for name, text in OWN_FILES.items():
        (file := Path("own", name)).parent.mkdir(exist_ok=True)
        file.write_text(text.replace("\n        ", "\n").rstrip())
    (home := Path("nodes").resolve()).mkdir()
    os.environ.update(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN="a-token-for-this-test")
    command = ["unshare", "--mount", sys.executable, ray_sandbox.__file__, home, Path("own").resolve()]
    nodes = subprocess.Popen(command, cwd=home)
    try:
        wait_until(lambda: (home / "cluster.json").exists() or nodes.poll() is not None)
        cluster = json.loads((home / "cluster.json").read_text())
        yield ["--set=actors.backend=ray", f"--set=actors.address={cluster['address']}"], cluster["second_raylet"]
    finally:
        nodes.kill()


def cluster_learning_outlives_a_node():
    run = parlzoo.Run(Path("runs/run"))
    with two_nodes() as (flags, second_raylet):
        train = ["-m", "parlzoo", "train", *OWN, *flags, "--set=actors.count=2", "--run-id=run", "--steps=150000"]
        refused = python(*train, RAY_AUTH_TOKEN="another-token")
        assert refused.returncode == 2 and b"don't agree on a token" in refused.stderr, refused.stderr
        with Job(Path.cwd(), *train, "--set=run.eval_episodes=500") as job:
            job.wait_for(lambda: run.metrics() and run.metrics()[-1]["step"] > 10_000)
            assert any("serve()" in str(p.cmdline()) for p in psutil.Process(second_raylet).children(recursive=True))
            os.kill(second_raylet, signal.SIGKILL)
            assert job.end() == 0 and "Restarting it (1 of 5)" in job.output, job.output
    print(f"Two nodes: {run.metrics()[-1]['eval/return']}\n{job.output}")
    assert run.finished and run.metrics()[-1]["eval/return"] > 0.95
    assert max(line["train/policy_lag"] for line in run.metrics()) <= 8


def cluster_sweep_outlives_a_node():
    runs = [parlzoo.Run(Path(f"runs/a2c-world.make-seed{seed}")) for seed in (1, 2, 3)]
    with two_nodes() as (flags, second_raylet):
        sweep = ["-m", "parlzoo", "sweep", *OWN, *flags, "--algo=a2c", "--seeds=1-3", "--set=actors.count=0"]
        hidden = python(*sweep, "--runs-dir=own/runs")
        assert hidden.returncode == 2 and b"storage that all the nodes share" in hidden.stderr, hidden.stderr
        with Job(Path.cwd(), *sweep, "--steps=12000") as job:
            job.wait_for(lambda: runs[0].metrics() and runs[1].metrics())
            node = psutil.Process(second_raylet)
            for process in [node, *node.children(recursive=True)]:  # else its worker could still finish so short a run
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
            assert job.end() == 0 and "Another worker takes it up" in job.output, job.output
    assert all(run.finished for run in runs)
    # A run names the user's own files, not a node's copies.
    assert f"{Path('own/brain.py').resolve()}:Brain" in (runs[2].path / "config.yaml").read_text()
    assert len(parlzoo.load(runs[2]).evaluate(2).returns) == 2


if __name__ == "__main__":
    ray_sandbox.raise_loopback()
    globals()[sys.argv[1]]()
    assert ray_sandbox.attempts_to_leave() == 0
