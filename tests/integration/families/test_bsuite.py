"""bsuite's ids, its environments and its protocol, against bsuite itself. MNIST downloads data, so it is left out."""

import importlib.util
import urllib.error

import numpy as np
import pytest
from tiny_runs import snapshot

import parlzoo
from parlzoo.config import Config, EnvConfig
from parlzoo.envs import EnvSpec
from parlzoo.families.bsuite import csv_log, ids, vec_env
from parlzoo.families.bsuite.protocol import BsuiteProtocol
from parlzoo.runs import checkpoints

bsuite = pytest.importorskip("bsuite")
pd = pytest.importorskip("pandas")

OFFLINE = [name for name in ids.EXPERIMENTS if not name.startswith("mnist")]
# memory_len/1 has 3 steps to an episode, so 130 envs x 24 steps end 1,040 episodes, and the tenth batch runs over.
SMALL = {"env.num_envs": 130, "algorithm.rollout_length": 24, "model.hidden_size": 4, "run.eval_episodes": 0}
BATCH = 130 * 24


def train(folder, more=None, **arguments):
    usual = {"algo": "a2c", "env": "bsuite/memory_len/1", "run_id": "run", "progress": False}
    return parlzoo.train(runs_dir=folder, set={**SMALL, **(more or {})}, **{**usual, **arguments})


def rows_of(run):
    (file,) = run.path.glob("*.csv")
    return pd.read_csv(file)


def play(name, seeds, steps, choose=None):
    """Random play, or `choose`'s. Returns each step."""
    envs, rng = EnvSpec.of(EnvConfig(name=name)).open(seeds), np.random.default_rng(0)
    played = [envs.receive()]
    for index in range(steps):
        actions = np.full(len(seeds), choose(index)) if choose else rng.integers(envs.spaces.action.n, size=len(seeds))
        envs.send(played[0].slots, actions)
        played.append(envs.receive())
    return played


class Watcher(parlzoo.Callback):
    def __init__(self):
        self.rates, self.last_steps = [], []

    def on_update(self, trainer, metrics):
        self.rates.append(metrics["train/learning_rate"] / trainer.config.algorithm.learning_rate)
        self.last_steps.append(trainer.last_step)


def test_the_ids_and_their_episodes_are_bsuites():
    from bsuite import sweep

    names = ids.expand("bsuite/SWEEP")
    assert names == [f"bsuite/{each}" for each in sweep.SWEEP] and len(names) == 468
    assert [ids.episodes(name) for name in names] == [sweep.EPISODES[each] for each in sweep.SWEEP]


@pytest.mark.parametrize("experiment", OFFLINE)
def test_the_listed_lengths_are_those_of_the_episodes(experiment):
    names = ids.expand(f"bsuite/{experiment}")
    for name in names if len(set(ids.EXPERIMENTS[experiment].lengths)) > 1 else names[-1:]:
        longest = ids.longest_episode(name)
        steps = play(name, [0], longest, choose=lambda _: 1)
        length = next(episode.length for step in steps for episode in step.episodes)
        falls = experiment.startswith("cartpole") and experiment != "cartpole_swingup"
        assert length < longest if falls else length == longest


def test_names_expand():
    assert ids.expand("bsuite/memory_size") == [f"bsuite/memory_size/{n}" for n in range(17)]
    assert ids.expand("memory_len") == ids.expand("bsuite/Memory_Len/")
    assert ids.expand("bsuite/catch/3") == ["bsuite/catch/3"]
    for other in ("Pong", "cartpole", "bsuite/env.py:make"):
        assert ids.expand(other) == [other]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--env=bsuite/memory_len"], "parlzoo sweep --envs bsuite/memory_len"),
        (["--env=bsuite/SWEEP"], "468 ids"),
        (["--env=bsuite/memory_lem/3"], "Did you mean 'bsuite/memory_len/3'?"),
        (["--env=bsuite/"], "It has bandit,"),
        (["--env=bsuite/memory_len/23"], "to bsuite/memory_len/22"),
        (["--env=bsuite/memory_len/-1"], "has no id '-1'"),
        (["--env=bsuite/catch/0", "--set=env.max_episode_steps=3"], "env.max_episode_steps would change"),
        (["--env=bsuite/catch/0", "--set=env.kwargs.rows=3"], "env.kwargs would change"),
        (["--env=bsuite/catch/0", "--set=model.normalize=true"], "set model.normalize to false"),
        (["--env=bsuite/catch/0", "--set=algorithm.scale_values=true"], "set algorithm.scale_values to false"),
    ],
)
def test_mistakes_are_named_before_anything_is_written(cli, tmp_path, arguments, message):
    result = cli("train", "--dry-run", *arguments)
    assert not list(tmp_path.iterdir())
    assert result.status == 2 and message in " ".join(result.err.split()) and "Traceback" not in result.err


def test_a_missing_extra_gives_the_command(monkeypatch):
    find = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None if name == "bsuite" else find(name))
    with pytest.raises(parlzoo.UserError, match=r"pip install .parlzoo\[bsuite\]"):
        parlzoo.make_env("bsuite/catch/0")


def test_a_failed_download_is_explained(monkeypatch):
    def load(*arguments):
        raise urllib.error.URLError("no route")

    monkeypatch.setattr(bsuite, "load", load)
    with pytest.raises(parlzoo.TrainingError, match=r"no route.*check the network"):
        parlzoo.make_env("bsuite/catch/0")


@pytest.mark.parametrize(
    "name", ["memory_size/9", "umbrella_distract/5", "deep_sea_stochastic/0", "bandit_noise/0", "catch_scale/0"]
)
def test_a_seed_chooses_the_stream(name):
    steps = play(f"bsuite/{name}", [1, 1, 2], 60, choose=lambda _: 0)
    streams = np.concatenate([np.column_stack([step.observation, step.reward]) for step in steps], axis=1)
    assert (streams[0] == streams[1]).all() and (streams[0] != streams[2]).any()


@pytest.mark.parametrize("name", ["bandit/7", "deep_sea/1", "discounting_chain/3"])
def test_every_slot_and_make_env_have_the_task_of_the_id(name):
    theirs, ours = bsuite.load_from_id(name), parlzoo.make_env(f"bsuite/{name}")
    actions = np.random.default_rng(0).integers(ours.action_space.n, size=200)
    theirs.reset(), ours.reset(seed=5)
    for action, step in zip(actions, play(f"bsuite/{name}", [1, 2], 200, actions.__getitem__)[1:], strict=True):
        expected = theirs.step(action)
        observation, *rest, _ = ours.step(action)
        assert rest == [expected.reward, expected.last(), False]
        assert (observation == expected.observation.ravel()).all()
        assert (step.reward == np.float32(expected.reward)).all() and (step.terminated == expected.last()).all()
        assert ((step.final_observation if expected.last() else step.observation) == observation).all()
        if expected.last():
            assert (ours.reset()[0] == theirs.reset().observation.ravel()).all()


def test_the_logging_schedule_is_bsuites():
    from bsuite.utils.wrappers import _logarithmic_logging

    episodes = range(1, 10_001)
    assert [n for n in episodes if csv_log.is_logged(n)] == [n for n in episodes if _logarithmic_logging(n)]


@pytest.mark.parametrize(("name", "steps"), [("cartpole_noise/9", 900), ("memory_size/2", 150), ("deep_sea/0", 200)])
def test_the_csv_is_what_bsuites_logger_writes_for_the_same_episodes(name, steps, tmp_path):
    """Three slots play side by side. One of bsuite's own environments then replays their episodes in turn."""
    from bsuite.logging import csv_logging

    envs = EnvSpec.of(EnvConfig(name=f"bsuite/{name}")).open([1, 2, 3])
    twins = [parlzoo.make_env(f"bsuite/{name}")._env for _ in range(3)]
    for seed, twin in enumerate(twins, 1):
        vec_env._seed(twin, seed)
    single = bsuite.load_from_id(name)
    logged = csv_logging.wrap_environment(single, name, str(tmp_path / "theirs"))
    protocol = BsuiteProtocol(Config(env={"name": f"bsuite/{name}"}), parlzoo.Run(tmp_path), {})
    pending, rng = [[], [], []], np.random.default_rng(0)
    slots = envs.receive().slots
    for actions in rng.integers(envs.spaces.action.n, size=(steps, 3)):
        envs.send(slots, actions)
        for slot in slots:
            pending[slot].append(actions[slot])
        episodes = envs.receive().episodes
        protocol.record(episodes)
        for slot, *_ in episodes:
            single._rng = twins[slot]._rng  # the slot's random numbers, and the one environment's own totals
            getattr(single, "raw_env", single)._rng = getattr(twins[slot], "raw_env", twins[slot])._rng
            logged.reset()
            assert [logged.step(action).last() for action in pending[slot]][-1]
            pending[slot] = []
    ours = csv_log.path_for(tmp_path, f"bsuite/{name}")
    assert protocol.state["bsuite_totals"]["episode"] > 20
    pd.testing.assert_frame_equal(pd.read_csv(ours), pd.read_csv(tmp_path / "theirs" / ours.name))


@pytest.mark.parametrize(
    ("algo", "actors"),
    [("a2c", 0), *(pytest.param(*case, marks=pytest.mark.slow) for case in [("impala", 0), ("impala", 2), ("ppo", 2)])],
)
def test_a_run_has_exactly_bsuites_episodes(algo, actors, tmp_path):
    from bsuite.logging import csv_load

    watcher = Watcher()
    run = train(tmp_path, {"actors.count": actors}, algo=algo, callbacks=[watcher])
    last = csv_load.load_bsuite(str(run.path))[0].iloc[-1]
    assert (last.bsuite_id, last.episode, last.steps) == ("memory_len/1", 10_000, 30_000)
    assert last.total_return == 2 * last.total_perfect - 10_000
    assert run.finished and run.metrics()[-1]["episode/count"] == 10_000
    # The schedule follows the episodes, and the batch that runs past the last one teaches nothing.
    assert watcher.rates == pytest.approx([1 - 0.104 * update for update in range(9)])
    assert set(watcher.last_steps) == {30_000}


def test_a_run_is_capped_resumed_finished_and_replaced(tmp_path, caplog):
    run = train(tmp_path, {"run.checkpoint_interval": 2 * BATCH}, steps=4 * BATCH)
    assert "4160 of bsuite's 10000 episodes" in caplog.text
    capped = rows_of(run)
    assert capped.episode.iloc[-1] == 4000

    (checkpoints.all_in(run.path)[-1] / "weights.safetensors").write_bytes(b"")
    train(tmp_path, steps=2 * BATCH + 1, resume=True)  # from the checkpoint before, for one batch
    assert rows_of(run).episode.iloc[-1] == 3000
    pd.testing.assert_frame_equal(rows_of(run).query("episode <= 2080"), capped.query("episode <= 2080"))

    train(tmp_path, steps=10**6, resume=True)
    rows = rows_of(run)
    assert list(rows.episode) == [n for n in range(1, 10_001) if csv_log.is_logged(n)]
    assert (rows.steps == 3 * rows.episode).all() and (rows.total_return == rows.episode - rows.total_regret).all()

    before = snapshot(run.path)
    train(tmp_path, steps=10**7, resume=True)
    assert snapshot(run.path) == before and "not trained further" in caplog.text

    with pytest.raises(parlzoo.ConfigError, match="random play"):
        train(tmp_path, {"model.normalize": True}, force=True)
    assert snapshot(run.path) == before

    train(tmp_path, env="bsuite/bandit/0", steps=1, force=True)
    assert [file.name for file in run.path.glob("*.csv")] == ["bsuite_id_-_bandit-0.csv"]


def test_a_run_can_be_evaluated_and_loaded(cli, tmp_path):
    run = train(tmp_path, steps=1)
    before = snapshot(run.path)
    policy = parlzoo.load(run)
    assert set(policy.evaluate(40).returns) == {-1.0, 1.0}
    env = parlzoo.make_env(policy.env_config)
    assert env.step(policy.act(env.reset(seed=0)[0]))[1:4] == (0.0, False, False)
    assert cli("eval", run.path, "--episodes=2").status == 0 and snapshot(run.path) == before


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["impala", "a2c", "ppo"])
def test_the_defaults_remember_for_ten_steps(algo, tmp_path):
    run = parlzoo.train(algo=algo, env="bsuite/memory_len/9", runs_dir=tmp_path, progress=False)
    policy = parlzoo.load(run)
    assert policy.evaluate(200).mean >= 0.8 and policy.evaluate(200, wipe_memory=True).mean < 0.3


@pytest.mark.slow
def test_one_process_trains_every_experiment(tmp_path):
    for experiment in OFFLINE:
        run = parlzoo.train(algo="ppo", env=f"bsuite/{experiment}/0", steps=2000, runs_dir=tmp_path, progress=False)
        assert np.isfinite(run.metrics()[-1]["eval/return"])


@pytest.mark.slow
def test_one_sweep_trains_every_experiment(cli, tmp_path):
    names = ",".join(f"bsuite/{experiment}/0" for experiment in OFFLINE)
    result = cli("sweep", "--algo=ppo", f"--envs={names}", "--steps=2000", "--runs-dir=runs")
    runs = [parlzoo.Run(file.parent) for file in (tmp_path / "runs").rglob("metrics.jsonl")]
    assert result.status == 0 and len(runs) == 20 and all(run.metrics()[-1]["step"] >= 2000 for run in runs)
