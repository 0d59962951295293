"""Atari's subsets, the remark on deterministic games, and training on every game of the usual suite."""

import json
import math

import numpy as np
import pytest
import tiny_runs
from report_runs import write_run

import parlzoo
from parlzoo import Callback
from parlzoo.config import EnvConfig, Layer, layer_from_pairs, read_file, registry, resolve
from parlzoo.families.atari import Atari, names
from parlzoo.families.atari.vec_env import AtariVecEnv
from parlzoo.sweeps import Grid


@pytest.mark.parametrize(("name", "count"), [("atari-5", 5), ("Atari-10", 10), ("ATARI-57", 57)])
def test_a_subset_stands_for_v5_ids(name, count):
    ids = registry.claimant(name).expand(name)
    assert len(set(ids)) == count and "ALE/NameThisGame-v5" in ids
    assert [f"ALE/{registry.parse_env(each).name}-v5" for each in ids] == ids


def test_a_sweep_takes_a_subset_beside_other_names():
    configs = [point.config.env for point in Grid([], envs=["atari-5", "Pong"]).points()]
    sticky = [(game, 0.25) for game in ("BattleZone", "DoubleDunk", "NameThisGame", "Phoenix", "Qbert")]
    assert [(env.name, env.sticky_actions) for env in configs] == [*sticky, ("Pong", 0)]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["train", "--env", "atari-10"], "`parlzoo sweep --envs atari-10`"),
        (["train", "--env", "atari-7"], "atari-5, atari-10, atari-57"),
        (["sweep", "--envs", "atari-7"], "atari-5, atari-10, atari-57"),
    ],
)
def test_a_misused_subset_is_explained(cli, tmp_path, arguments, words):
    result = cli(*arguments)
    assert result.status == 2 and words in " ".join(result.err.split())
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize(
    ("settings", "remarks"),
    [
        ({"env.name": "ms_pacman"}, 1),
        ({"env.name": "MsPacmanNoFrameskip-v4"}, 1),
        ({"env.name": "ALE/MsPacman-v5"}, 0),
        ({"env.name": "MsPacman", "env.sticky_actions": 0.1}, 0),
        ({"env.name": "CartPole-v1"}, 0),
        ({"env.name": "Blackjack-v1"}, 0),  # Gymnasium's, though Atari has one too
    ],
)
def test_only_a_deterministic_game_gets_the_remark(settings, remarks):
    layers = [layer_from_pairs("test", settings)]
    said = list(Atari().remarks(layers, resolve(layers)))
    assert len(said) == remarks and all("ALE/MsPacman-v5" in line and "\n" not in line for line in said)


def test_a_stored_config_gets_no_remark(tmp_path):
    run = write_run(tmp_path / "run", "Pong")
    layers = [read_file(run.path / "config.yaml"), layer_from_pairs("the flags", {"env.name": "Pong"})]
    assert list(Atari().remarks(layers, resolve(layers))) == []


@pytest.mark.slow
def test_training_makes_the_remark_once_and_a_resume_does_not(cli):
    first = cli(*tiny_runs.flags(env="Pong", steps=tiny_runs.BATCH))
    assert first.status == 0 and first.err.count("Pong is deterministic") == 1
    again = cli("train", "--resume", "run", "--env", "Pong", "--dry-run")
    assert json.loads(again.out)["env"]["name"] == "Pong" and "deterministic" not in again.err


@pytest.mark.slow
@pytest.mark.parametrize("env", ["Pong", "ALE/Pong-v5"])
def test_training_names_the_protocol_that_it_plays(cli, env):
    assert f" on {env} (cpu) in " in cli(*tiny_runs.flags(env=env, steps=tiny_runs.BATCH)).err


class Losses(Callback):
    """The log leaves out what is not finite, so each update is watched instead."""

    def __init__(self):
        self.updates = []

    def on_update(self, trainer, metrics):
        self.updates.append({tag: value for tag, value in metrics.items() if tag.endswith("loss")})


@pytest.mark.slow
@pytest.mark.parametrize("game", names.SUBSETS["atari-57"])
def test_the_default_recipe_trains_with_finite_losses(tmp_path, game):
    losses, settings = Losses(), {"run.eval_episodes": 0}  # an untrained agent's game can last 27,000 steps
    run = parlzoo.train(
        env=names.v5_id(game), steps=20_000, set=settings, runs_dir=tmp_path, callbacks=[losses], progress=False
    )
    assert run.finished and run.metrics()[-1]["step"] >= 20_000
    assert losses.updates and all(update and all(map(math.isfinite, update.values())) for update in losses.updates)


@pytest.mark.parametrize("algorithm", ["impala", "a2c", "ppo"])
def test_a_v5_id_gets_the_published_protocol_and_a_plain_name_keeps_its_own(algorithm):
    def protocol(name, **env):
        config = resolve([Layer("test", {"env": {"name": name, **env}, "algorithm": {"name": algorithm}})])
        return config.steps == 2_500_000, config.env.sticky_actions, config.env.life_loss_ends_return

    assert protocol("ALE/Qbert-v5") == (True, 0.25, False)
    assert protocol("ALE/Qbert-v5", life_loss_ends_return=True) == (True, 0.25, True)
    assert protocol("Qbert") == (False, 0, True)
    assert protocol("Qbert", sticky_actions=0.25) == protocol("QbertNoFrameskip-v0") == (False, 0.25, True)


@pytest.mark.parametrize("limit", [1, 7, 40])
def test_every_game_lasts_as_many_steps_as_its_limit_whatever_its_no_ops(limit):
    envs = AtariVecEnv(EnvConfig(name="Pong", max_episode_steps=limit), [0, 1, 2])
    step, lengths = envs.receive(), []
    for _ in range(3 * limit):
        envs.send(step.slots, np.zeros(3, int))
        step = envs.receive()
        lengths += [episode.length for episode in step.episodes]
    assert lengths == [limit] * 9


def test_a_game_that_the_frame_limit_cuts_gives_its_true_last_frame():
    """The emulator's own limit leaves a stale one, so the reference is the same game with no limit."""
    cut, whole = (
        AtariVecEnv(EnvConfig(name="Pong", sticky_actions=0.25, max_episode_steps=limit), [5, 6])
        for limit in (40, None)
    )
    slots, (step, reference) = np.arange(2), (cut.receive(), whole.receive())
    while not step.truncated.any():
        before = reference.observation
        for envs in (cut, whole):
            envs.send(slots, np.array([2, 3]))
        step, reference = cut.receive(), whole.receive()
    rows = step.truncated
    assert (step.final_observation[rows] == reference.observation[rows]).all()
    assert (reference.observation[rows] != before[rows]).any() and (step.observation != reference.observation).any()
    assert step.first[rows].all() and not step.terminated.any()
