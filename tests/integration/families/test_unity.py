"""Training through mlagents-envs' gRPC protocol, against the stand-in player."""

import contextlib
import json
import logging
import signal
import socket
import struct
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
import tiny_runs
import unity_player
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from processes import PATIENCE, Job, is_alive, linux_only, wait_until
from unity_player import build, picture

import parlzoo
from parlzoo.common import storage
from parlzoo.config import EnvConfig, read_file
from parlzoo.envs import EnvSpec
from parlzoo.errors import TrainingError, UserError
from parlzoo.families.unity import open_scene
from parlzoo.rollout.async_collector import collector_for
from parlzoo.runs import checkpoints
from parlzoo.training.calibration import RandomAgent

pytest.importorskip("mlagents_envs")
pytestmark = linux_only
TEAMS = ["--behaviors", "Red?team=0", "Red?team=1", "Blue?team=0", "--agents", 2]


@pytest.fixture(autouse=True)
def no_player_is_left():
    before = set(psutil.Process().children(recursive=True))
    yield
    assert not [child for child in set(psutil.Process().children(recursive=True)) - before if is_alive(child)]


def scene_of(name, timeouts=None, **kwargs):
    return contextlib.closing(open_scene(EnvConfig(name=name, kwargs=kwargs, **(timeouts or {})), seed=0))


def collect(name, steps=20, **config):
    with contextlib.closing(EnvSpec.of(EnvConfig(name=name, **config)).open([1, 2, 3])) as envs:
        return envs.spaces, *collector_for(envs, RandomAgent(envs.spaces.action), steps).collect()


def listening():
    return [each.laddr for each in psutil.Process().net_connections() if each.status == psutil.CONN_LISTEN]


@contextlib.contextmanager
def editor(*flags):
    """Presses Play each time that it is asked to. Gives the port, and the Editors that were started."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    presses, log = [], logging.getLogger("parlzoo")

    class User(logging.Handler):
        def emit(self, record):
            if "Press Play" in record.getMessage():
                presses.append(subprocess.Popen(unity_player.command("--mlagents-port", port, *flags)))

    log.addHandler(user := User())
    try:
        yield port, presses
        assert [press.wait(PATIENCE) for press in presses] == [0] * len(presses)  # each was told to quit
    finally:
        log.removeHandler(user)
        for press in presses:
            press.kill()
            press.wait()


def test_a_built_player_gives_images_vectors_masks_and_cut_episodes(tmp_path):
    flags = ["--camera", "chw", "--actions", "branches", "--max-step", 4, "--record", tmp_path / "told.json"]
    kwargs = {"time_scale": 7, "no_graphics": True, "arguments": ["-level", 2], "parameters": {"size": 2.5}}
    spaces, batch, episodes = collect(build(tmp_path, *flags), kwargs={**kwargs, "log_dir": str(tmp_path / "logs")})
    assert dict(spaces.observation) == {
        "sensor_0": Box(0, 255, (3, 16, 20), np.uint8),
        "vector": Box(-np.inf, np.inf, (3,)),
    }
    assert spaces.action == MultiDiscrete([3, 2]) and spaces.masked
    vector, image = (batch.inputs.observation[key] for key in ("vector", "sensor_0"))
    lights = np.where(vector.any(-1), vector.argmax(-1), 3)
    np.testing.assert_array_equal(image, np.array([picture(light).transpose(2, 0, 1) for light in range(4)])[lights])
    np.testing.assert_array_equal(batch.inputs.first, lights < 2)
    assert (batch.inputs.action_mask[lights == 2] == [True, True, False, True, True]).all()
    assert batch.truncated.any() and batch.terminated.any() and max(game.length for game in episodes) == 4
    assert (np.abs(batch.reward) == (lights[:-1] == 2)).all()

    told = json.loads((tmp_path / "told.json").read_text())
    (log,) = (tmp_path / "logs").iterdir()
    assert {"-nographics", "-batchmode"} < set(told["argv"]) and told["argv"][-3:] == [str(log), "-level", "2"]
    assert struct.pack("<if", 2, 7).hex() in told["side_channel"]
    assert (b"size" + struct.pack("<if", 0, 2.5)).hex() in told["side_channel"]


def test_the_editor_is_played_once_for_a_whole_run(tmp_path, monkeypatch):
    monkeypatch.setattr("parlzoo.training.calibration._TOTAL_STEPS", 400)
    addresses = []

    class Watch(parlzoo.Callback):
        def on_update(self, trainer, metrics):
            addresses.extend(listening())

    with editor("--record", tmp_path / "told.json") as (port, presses):
        more = {"env.kwargs.port": port, "actors.count": 1, "model.normalize": True}
        more |= {"run.eval_interval": 32, "run.eval_episodes": 3}
        run = tiny_runs.train(tmp_path, more, env="unity/editor", algo="ppo", steps=64, callbacks=[Watch()])
    assert len(presses) == 1 and [line["step"] for line in run.metrics() if "eval/return" in line] == [32, 64]
    # The look at the scene, random play, and twice training and evaluation.
    assert json.loads((tmp_path / "told.json").read_text())["resets"] == 6
    assert {ip.removeprefix("::ffff:") for ip, its_port in addresses if its_port == port} == {"127.0.0.1"}
    assert port not in [address.port for address in listening()]


@pytest.mark.slow
def test_ml_agents_own_client_reads_the_stand_in_as_we_do(tmp_path):
    if np.__version__ < "2":
        pytest.skip("mlagents-envs uses np.bool")
    import grpc
    from mlagents_envs import rpc_communicator as rpc
    from mlagents_envs.base_env import ActionTuple
    from mlagents_envs.environment import UnityEnvironment

    class Loopback(rpc.RpcCommunicator):
        def create_server(self):
            self.server, self.unity_to_external = (
                grpc.server(ThreadPoolExecutor(1)),
                rpc.UnityToExternalServicerImplementation(),
            )
            rpc.add_UnityToExternalProtoServicer_to_server(self.unity_to_external, self.server)
            self.port, self.is_open = self.server.add_insecure_port("127.0.0.1:0"), True
            self.server.start()

    class Theirs(UnityEnvironment):
        def _get_communicator(self, *_):
            communicator = Loopback(timeout_wait=PATIENCE)
            self._port = communicator.port
            return communicator

    name, behavior = build(tmp_path, "--camera", "hwc", "--max-step", 4), "Recall?team=0"
    with scene_of(name, behavior=behavior) as scene, contextlib.closing(Theirs(name[6:], seed=0)) as theirs:
        reports, _ = scene.reset(None), theirs.reset()
        for _ in range(40):
            expected = []
            while True:
                asking, ended = theirs.get_steps(behavior)
                expected += [ended[agent] for agent in ended] + [asking[agent] for agent in asking]
                if len(asking):
                    break
                theirs.step()
            for ours, step in zip(reports, expected, strict=True):
                assert (ours.agent[1], ours.reward) == (step.agent_id, step.reward)
                assert ours.interrupted == getattr(step, "interrupted", False)
                assert ours.done or (ours.mask == ~step.action_mask[0]).all()
                np.testing.assert_allclose(ours.observation["sensor_0"], 255 * step.obs[0].transpose(2, 0, 1), 1e-6)
                np.testing.assert_array_equal(ours.observation["vector"], np.concatenate(step.obs[1:]))
            actions = {report.agent: report.mask.argmax() for report in reports if not report.done}
            theirs.set_actions(behavior, ActionTuple(discrete=np.array(list(actions.values()))[:, None]))
            reports, _ = scene.step(actions), theirs.step()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("behavior", "played"),
    [("Red", {"Red?team=0", "Red?team=1"}), ("Red?team=1", {"Red?team=1"}), ("Blue", {"Blue?team=0"})],
)
def test_a_behaviour_is_chosen_with_or_without_its_team(tmp_path, behavior, played):
    with scene_of(build(tmp_path, *TEAMS), behavior=behavior) as scene:
        reports, seen = scene.reset(None), set()
        for _ in range(20):
            seen |= {report.agent[0] for report in reports}
            reports = scene.step({report.agent: report.mask.argmax() for report in reports if not report.done})
    assert seen == played


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "kwargs", "said"),
    [
        (TEAMS, {}, r"several behaviours: Blue\?team=0, Red\?team=0, Red\?team=1. Choose one"),
        (TEAMS, {"behavior": "Bleu"}, r"only those of Blue\?team=0, .* Did you mean 'Blue'"),
        (["--actions", "hybrid"], {}, "both continuous and discrete actions"),
        (["--protocol", "0.15.0"], {}, "speaks version '0.15.0'"),
    ],
)
def test_a_scene_that_cant_be_trained_is_rejected(tmp_path, flags, kwargs, said):
    with pytest.raises(UserError, match=said), scene_of(build(tmp_path, *flags), **kwargs):
        pass


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "timeouts", "said"),
    [
        ("silent", {"startup_timeout": 8}, "connected, but no agent asked for an action within 8 s"),
        ("stall", {"timeout": 1}, "asked for no action of Recall within 1 s. If it is only slow, raise env.timeout"),
        ("crash", {"timeout": 3600}, "exited with status 3.\nIts log says:\n  IndexOutOfRangeException"),
        ("stop", {"timeout": 3600}, "quit"),
        ("nan", {}, r"bad value. Sensor 0 \(Vector\) of Recall\?team=0 holds NaN"),
    ],
)
def test_a_player_that_fails_later_says_how(tmp_path, fault, timeouts, said):
    with pytest.raises(TrainingError, match=said):
        collect(build(tmp_path, "--fault", fault), steps=200, **timeouts)


@pytest.mark.slow
def test_a_harmless_exception_does_not_stop_a_player_that_connects(tmp_path):
    real = build(tmp_path, "--actions", "continuous", name="Real")[6:]
    name = build(tmp_path, script=f'echo "NullReferenceException: in a menu" > "$LOG"; exec {real} "$@"')
    spaces, batch, _ = collect(name, startup_timeout=3600)
    assert spaces.action == Box(-1, 1, (2,)) and not spaces.masked
    assert np.abs(batch.action).max() > 1  # the stand-in would have refused it unclipped


@pytest.mark.slow
@pytest.mark.parametrize("is_new", [True, False])
def test_a_new_run_scales_continuous_actions_and_an_earlier_one_does_not(tmp_path, monkeypatch, is_new):
    name = build(tmp_path, "--actions", "continuous")
    run = tiny_runs.train(tmp_path, {} if is_new else {"env.kwargs.scale_actions": False}, env=name, steps=16)
    if not is_new:  # as an earlier release wrote it
        for checkpoint in checkpoints.all_in(run.path):
            record = storage.read_record(checkpoint)
            del record["config"]["env"]["kwargs"]["scale_actions"]
            storage.write_record(checkpoint, record)
        config = run.path / "config.yaml"
        config.write_text(config.read_text().replace("    scale_actions: false\n", ""))
    policy = parlzoo.load(tiny_runs.train(tmp_path, env=name, steps=32, resume=True))
    assert policy.spaces.action == (Box(-np.inf, np.inf, (2,)) if is_new else Box(-1, 1, (2,)))

    from parlzoo.families.unity import messages

    sent, real = [], messages.AgentActionProto
    monkeypatch.setattr(messages, "AgentActionProto", lambda **k: sent.append(k["continuous_actions"]) or real(**k))
    with parlzoo.make_env(policy.env_config) as env:
        env.reset()
        env.step(np.array([0.75, -6.0]))
    assert ([0.25, -1] if is_new else [0.75, -1]) in sent


@pytest.mark.slow
def test_a_trainer_file_trains_on_two_players_and_the_run_is_like_any_other(cli, tmp_path):
    (tmp_path / "project").mkdir()
    build(tmp_path / "project", *TEAMS)
    (tmp_path / "project/trainer.yaml").write_text(
        "env_settings: {env_path: Recall, num_envs: 2}\n"
        "behaviors:\n"
        "  Green: {trainer_type: sac}\n"
        "  Blue:\n"
        "    hyperparameters: {batch_size: 16, buffer_size: 32}\n"
        "    network_settings: {hidden_units: 9, memory: {sequence_length: 4, memory_size: 8}}\n"
        "    time_horizon: 8\n"
        "    max_steps: 64\n"
    )
    result = cli("train", "project/trainer.yaml", "--run-id=run", "--set=algorithm.scale_values=false")
    assert result.status == 0, result.err
    assert "Training Blue. The agents of Red?team=0, Red?team=1 get idle actions" in result.err
    saved = read_file(tmp_path / "runs/run/config.yaml").values
    assert "behaviors" not in saved and (
        saved["actors"]["count"],
        saved["model"]["hidden_size"],
        saved["model"]["mlp_sizes"],
    ) == (2, 4, [9, 9])
    assert (saved["env"]["name"], saved["env"]["kwargs"]) == (f"unity/{tmp_path}/project/Recall", {"behavior": "Blue"})

    assert cli("train", "project/trainer.yaml", "--resume", "--run-id=run", "--steps=96").status == 0
    assert parlzoo.Run(tmp_path / "runs/run").metrics()[-1]["step"] == 96
    assert len(json.loads(cli("eval", "runs/run", "--episodes=5", "--json").out)["returns"]) == 5
    assert cli("play", "runs/run", "--out=game.gif").status == 0
    policy = parlzoo.load(tmp_path / "runs/run")
    with parlzoo.make_env(policy.env_config) as env:
        (observation, info), lights, over = env.reset(seed=3), [], False
        while not over:
            lights.append(observation.tolist())
            observation, reward, over, _, info = env.step(policy.act(observation, info=info))
        assert env.action_space == Discrete(3) and abs(reward) == 1
    assert sum(lights[0][:2]) == 1 and not np.any(lights[1:-1]) and lights[-1] == [0, 0, 1]


@pytest.mark.slow
def test_the_built_in_model_trains_on_a_camera_beside_vectors_and_exports_without_a_player(tmp_path):
    name = build(tmp_path, "--camera", "hwc", "--actions", "branches")
    run = tiny_runs.train(tmp_path, algo="impala", env=name, steps=64)
    first, last = (tiny_runs.weights(path) for path in checkpoints.all_in(run.path))
    (kernel,) = (key for key in first if first[key].shape == (16, 3, 4, 4))
    assert (first[kernel] != last[kernel]).any()
    (tmp_path / "Recall.x86_64").write_text(f"#!/bin/sh\ntouch {tmp_path}/started\n")
    parlzoo.export(run.path, tmp_path / "export")
    assert parlzoo.load(tmp_path / "export").spaces.action == MultiDiscrete([3, 2])
    assert not (tmp_path / "started").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("connects", "actors", "number"),
    [(False, 0, signal.SIGKILL), (False, 0, signal.SIGINT), (True, 1, signal.SIGKILL), (True, 1, signal.SIGTERM)],
)
def test_no_player_outlives_the_run(tmp_path, connects, actors, number):
    real = build(tmp_path, name="Real")[6:]
    # It stays when the trainer goes, as a player that never connected does.
    name = build(tmp_path, script=f'echo "$$ $LOG" >> started; {real if connects else ":"} "$@"; sleep 3600')
    flags = tiny_runs.flags({"actors.count": actors}, env=name, steps=10**9)
    ready = tmp_path / ("runs/run/metrics.jsonl" if connects else "started")
    with Job(tmp_path, "-m", "parlzoo", *flags) as job:
        job.wait_for(lambda: ready.exists() and ready.stat().st_size)
        family = psutil.Process(job.process.pid).children(recursive=True)
        pid, log = (tmp_path / "started").read_text().splitlines()[-1].split()
        assert int(pid) in [member.pid for member in family]
        job.signal_all(number)
        job.end()
        wait_until(lambda: not any(map(is_alive, family)))
    assert connects or not (tmp_path / log).parent.exists()


@pytest.mark.slow
@pytest.mark.parametrize("core", ["lstm", "none"])
def test_ppo_learns_a_memory_task_from_the_stand_in(tmp_path, core):
    settings = {"model.core": core, "run.eval_episodes": 500, "actors.count": 0}
    run = parlzoo.train(algo="ppo", env=build(tmp_path), steps=20_000, set=settings, runs_dir=tmp_path, progress=False)
    print(f"{core}:", score := run.metrics()[-1]["eval/return"])
    assert score > 0.9 if core == "lstm" else abs(score) < 0.2
