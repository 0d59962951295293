"""`python -m parlzoo.zoo`, on runs of a few steps."""

import csv
import json
import re
import shlex
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import tiny_runs
from paths import ROOT
from PIL import Image

import parlzoo
from parlzoo.common import storage
from parlzoo.common.spaces import Spaces
from parlzoo.config import layer_from_pairs, resolve
from parlzoo.core.schedules import factor
from parlzoo.runs import checkpoints
from parlzoo.training import initial_weights
from parlzoo.zoo import cards, pages, pictures, publisher, recipes, scores
from parlzoo.zoo.__main__ import main

NAME, STOP = "a2c-pong", 96
SMALL = {
    "env.num_envs": 1,
    "env.image_size": 16,
    "env.max_episode_steps": 40,
    "model.encoder": "mlp",
    "algorithm.minibatches": 1,
}
MARKED = "before\n<!-- zoo-agents -->\nold\n<!-- /zoo-agents -->\nafter\n"


class Stop(parlzoo.Callback):
    def on_update(self, trainer, metrics):
        if trainer.step == STOP:
            trainer.stop()


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """Stopped before its last step, as a run is once it plays well enough."""
    return tiny_runs.train(tmp_path_factory.mktemp("zoo"), SMALL, env="Pong", seed=7, steps=200, callbacks=[Stop()])


@pytest.fixture
def run(original, tmp_path):
    return parlzoo.Run(shutil.copytree(original.path, tmp_path / "run"))


@pytest.fixture
def publish(run, tmp_path, capfd):
    def call(*flags, source=run.path, name=NAME):
        status = main([str(word) for word in (source, "--name", name, "--root", tmp_path, *flags)])
        return status, capfd.readouterr().err

    return call


@pytest.fixture
def games(monkeypatch):
    """Stands in for the emulator. It lists the evaluations asked for, and each one's score tells its protocol."""
    asked = []

    def play(player, env, seeds, wipe_memory):
        asked.extend([(len(seeds), seeds[0], env.sticky_actions, wipe_memory)] if seeds else [])
        return [(seed, 14.6 - 40 * env.sticky_actions - 20 * wipe_memory) for seed in seeds]

    monkeypatch.setattr(scores, "play", play)
    monkeypatch.setattr(scores, "load", lambda source: SimpleNamespace(player=None))
    monkeypatch.setattr(storage.os, "fsync", lambda descriptor: None)  # for speed
    monkeypatch.setattr(pictures, "write_gif", lambda folder: None)
    monkeypatch.setattr(pictures, "write_curves", lambda *arguments: None)
    return asked


def rewrite(run, to, changes):
    """A copy of the run, whose last checkpoint tells of other settings."""
    copy = parlzoo.Run(shutil.copytree(run.path, to))
    record, parts = (
        storage.read_record(copy.checkpoint),
        {p: storage.read_arrays(copy.checkpoint, p) for p in checkpoints.PARTS},
    )
    for key, value in changes.items():
        *path, last = key.split(".")
        holder = record
        for part in path:
            holder = holder[part]
        holder[last] = value
    storage.write_checkpoint(copy.checkpoint, parts, record)
    return copy.path


def test_a_run_becomes_an_agent_whose_commands_give_its_scores_and_weights(run, publish, cli, tmp_path, monkeypatch):
    monkeypatch.setattr(scores, "GAMES", 1)
    monkeypatch.setattr(pictures, "GIF_STEPS", 20)
    status, said = publish()
    assert status == 0 and [line.split()[2] for line in said.splitlines()] == ["plain", "sticky", "wiped"]
    folder = tmp_path / "models" / NAME
    assert {path.name for path in folder.iterdir()} == publisher._FILES
    assert not [path for path in folder.iterdir() if str(tmp_path.parent).encode() in path.read_bytes()]
    assert (folder / cards.WEIGHTS).read_bytes() == (run.checkpoint / cards.WEIGHTS).read_bytes()
    with Image.open(folder / cards.GIF) as gif:
        assert gif.size == (320, 420) and gif.n_frames > 5
    curve = list(csv.DictReader((folder / cards.CURVE_CSV).read_text().splitlines()))
    assert [int(row["step"]) for row in curve] == [
        line["step"] for line in run.metrics() if "episode/return_mean" in line
    ]

    monkeypatch.setattr("parlzoo.runs.catalogue.home", lambda: tmp_path / "models")
    _, evaluate, train = (
        shlex.split(c) for c in re.findall("```bash\nparlzoo (.*)", (folder / cards.PAGE).read_text("utf-8"))
    )
    assert json.loads(cli(*evaluate, "--json").out) == cards.read_card(folder).agent.plain.model_dump()
    assert cli(*train, "--run-id", "again").status == 0
    again = tiny_runs.weights(parlzoo.Run(tmp_path / "runs/again").checkpoint)
    for name, array in tiny_runs.weights(folder).items():
        np.testing.assert_allclose(again[name], array, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("wipe_memory", [False, True])
def test_games_played_side_by_side_are_those_that_eval_plays(wipe_memory, original, monkeypatch):
    policy, seeds = parlzoo.load(original), [5, 6, 7]
    policy.env_config = policy.env_config.model_copy(update={"max_episode_steps": 15, "flicker": 0.5})
    monkeypatch.setattr(scores, "_AT_ONCE", 2)
    drawn, choose = {}, scores.choose

    def note(logits, space, rng):
        action = choose(logits, space, rng)
        if rng is not None:  # each game has its own
            drawn.setdefault(rng, []).append([*logits[0], action[0]])
        return action

    monkeypatch.setattr(scores, "choose", note)
    monkeypatch.setattr("parlzoo.common.base_agent.choose", note)
    together = dict(scores.play(policy.player, policy.env_config, seeds, wipe_memory))
    assert together == {seed: policy.evaluate(1, seed=seed, wipe_memory=wipe_memory).mean for seed in seeds}
    steps = list(drawn.values())
    for side_by_side, alone in zip(steps[:3], steps[3:], strict=True):
        np.testing.assert_allclose(side_by_side, alone, atol=1e-6)


def test_the_card_and_the_tables_show_each_protocol_and_no_game_is_played_twice(run, publish, games, tmp_path):
    for page in ("README.md", "README_cn.md"):
        (tmp_path / page).write_text(MARKED)
    baseline = rewrite(run, tmp_path / "baseline", {"config.model.core": "none", "config.run.log_interval": 99})
    assert publish("--baseline", baseline, "--hardware-note", "busy | <b>\n*")[0] == 0
    plain, sticky, wiped = (30, scores.SEED, 0, False), (30, scores.SEED, 0.25, False), (30, scores.SEED, 0, True)
    assert games == [plain, sticky, wiped, plain, sticky]
    with pytest.raises(parlzoo.ConfigError):  # so no run has evaluated itself on the card's games
        resolve([layer_from_pairs("test", {"seed": scores.SEED})])

    page = (tmp_path / "models" / NAME / cards.PAGE).read_text("utf-8")
    assert "| With memory wiped before every step | -5.4 ± 0.0 | 14.6 ± 0.0 |" in page
    assert r", busy \| \<b\> \* |" in page and "config.yaml --set model.core=none\n" in page
    english, chinese = ((tmp_path / page).read_text("utf-8") for page in ("README.md", "README_cn.md"))
    row = f"| [`{NAME}`](models/{NAME}/README.md) | 14.6 | 4.6 | -5.4 | 100% | 0.0M | 0 |"  # a human scores 14.6
    assert english.startswith("before\n") and english.endswith(f"{row}\n\n<!-- /zoo-agents -->\nafter\n")
    assert row in chinese and "得分" in chinese and "old" not in chinese

    assert publish()[0] == 2 and (tmp_path / "models" / NAME / cards.PAGE).read_text("utf-8") == page
    assert publish("--force")[0] == 0 and cards.read_card(tmp_path / "models" / NAME).baseline is None
    (tmp_path / "README.md").write_text(MARKED)
    assert list(pages.stale(tmp_path)) == [tmp_path / "README.md"]
    assert main(["--root", str(tmp_path)]) == 0 and (tmp_path / "README.md").read_text("utf-8") == english
    assert len(games) == 5


def test_half_precision_is_what_is_scored_and_shipped_and_it_acts_alike(run, publish, games, tmp_path, monkeypatch):
    scored = []
    monkeypatch.setattr(scores, "load", lambda source: scored.append(parlzoo.load(source)) or scored[-1])
    monkeypatch.setattr(publisher, "_LARGE", 1000)
    assert publish("--half")[0] == 0
    folder = tmp_path / "models" / NAME
    assert (folder / cards.WEIGHTS).stat().st_size < 0.6 * (run.checkpoint / cards.WEIGHTS).stat().st_size
    assert cards.read_card(folder).sha256 == storage.read_record(folder)["sha256"]["weights"]
    assert "half precision" in (folder / cards.PAGE).read_text("utf-8")
    more = tiny_runs.train(tmp_path, SMALL | {"algorithm.learning_rate": 0}, env="Pong", steps=1, init_from=folder)
    loaded = (
        scored[0].player.get_weights(),
        parlzoo.load(folder).player.get_weights(),
        tiny_runs.weights(more.checkpoint),
    )
    for name, exact in tiny_runs.weights(run.checkpoint).items():
        expected = exact.astype(np.float16) if exact.ndim == 2 and exact.size >= 1000 else exact
        for weights in loaded:
            np.testing.assert_array_equal(weights[name], expected.astype(np.float32), strict=True)


def test_the_manual_has_a_median_once_a_subset_is_played_and_a_figure(tmp_path):
    (tmp_path / "docs").mkdir()
    (manual := tmp_path / pages.MANUAL).write_text(
        "<!-- zoo-v5 --><!-- /zoo-v5 --><!-- zoo-medians --><!-- /zoo-medians -->"
    )
    real = cards.read_card(ROOT / "models/impala-pong-v5")

    def add(game, score, suffix="v5", **changes):
        config = real.config.model_copy(update={"env": real.config.env.model_copy(update={"name": game})})
        agent = real.agent.model_copy(update={"last_tenth": score})
        name = f"impala{re.sub('([A-Z])', lambda capital: '-' + capital[1], game).lower()}-{suffix}"
        (folder := tmp_path / "models" / name).mkdir(parents=True, exist_ok=True)
        cards.write_card(folder, real.model_copy(update={"name": name, "config": config, "agent": agent, **changes}))

    for game, score in {"BattleZone": 0, "DoubleDunk": -30, "NameThisGame": 1e5, "Phoenix": 1e5}.items():
        add(game, score)
    add("Qbert", 13455, history="It began with other weights.")  # the human's score, and the median
    assert tmp_path / pages.FIGURE in pages.refresh(tmp_path) and "no median" in manual.read_text()
    before = (tmp_path / pages.FIGURE).read_bytes()
    assert pages.refresh(tmp_path) == []
    add("Qbert", 13455)
    add("Qbert", 500, "v5-gru")  # a variant does not stand in for it
    pages.refresh(tmp_path)
    assert "| Atari-5 | IMPALA | 1.00 | 0.47 | 0.51 | 0.63 |" in manual.read_text()
    assert (tmp_path / pages.FIGURE).read_bytes() != before


@pytest.mark.parametrize(("marker", "rows"), [("zoo-v5", 2), ("zoo-v5-a2c", 1), ("zoo-v5-ppo", 0)])
def test_a_table_may_keep_to_one_algorithm(tmp_path, marker, rows):
    for name in ("a2c-pong-v5", "impala-pong-v5"):
        shutil.copytree(ROOT / "models" / name, tmp_path / "models" / name)
    (readme := tmp_path / "README.md").write_text(f"<!-- {marker} --><!-- /{marker} -->")
    listed = re.findall(r"\[`(.+?)`\]", pages.stale(tmp_path)[readme])
    assert listed == ["a2c-pong-v5", "impala-pong-v5"][:rows]


@pytest.mark.parametrize(
    ("step", "cell", "in_table"),
    [(STOP, "3.0", "3.0"), (STOP * 0.85, "3.0 (from the 9th tenth, as no game ended later)", "3.0†")],
)
def test_a_card_and_its_row_say_when_the_training_score_is_from_an_earlier_tenth(run, games, step, cell, in_table):
    lines = [{"step": step, "time": 60, "episode/count": 2, "episode/return": 3}]
    result = publisher._open(run.path, "")._replace(lines=lines).result()
    card = cards.read_card(ROOT / "models/impala-pong-v5").model_copy(update={"agent": result})
    assert f"| Training games in the last tenth of the run | {cell} |" in pages.card_page(card)
    assert pages.v5_row(card)[0] == in_table


def test_the_manual_tells_trained_examples_from_untried_ones(run, publish, games, tmp_path):
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs/zoo.md").write_text("<!-- zoo-examples --><!-- /zoo-examples -->")
    (configs := tmp_path / "examples/a2c/configs").mkdir(parents=True)
    text = (run.path / "config.yaml").read_text()
    (configs / "same.yaml").write_text(text.replace("seed: 7", "seed: 1"))
    (configs / "other.yaml").write_text(re.sub(r"gamma: \S+", "gamma: 0.5", text))
    assert publish("--note", "The *only* run.")[0] == 0
    assert r"| Note | The \*only\* run. |" in (tmp_path / "models" / NAME / cards.PAGE).read_text("utf-8")
    manual = (tmp_path / "docs/zoo.md").read_text()
    assert "[no agent](../examples/a2c/configs/other.yaml)" in manual
    assert f"[trained to 0.0M](../examples/a2c/configs/same.yaml): [`{NAME}`](../models/{NAME}/README.md)" in manual
    assert publish("--force", "--history", "It began with other weights.")[0] == 0
    assert "[no agent](../examples/a2c/configs/same.yaml)" in (tmp_path / "docs/zoo.md").read_text()


@pytest.mark.parametrize(
    ("changes", "as_baseline", "message"),
    [
        ({"finished": False}, False, "has not finished"),
        ({"config.steps": 400}, False, "was resumed with other settings"),
        ({"config.env.num_envs": 5}, False, "was resumed with other settings"),
        ({"init_from": "ppo-pong"}, False, "began with the weights of ppo-pong"),
        ({"config.agent.source": "mine.py:Agent"}, False, "code of your own"),
        ({"config.env.name": "CueRecall"}, False, "Atari agents only"),
        ({"config.env.name": "Boxing"}, False, "as a2c-boxing does"),
        ({"config.algorithm.name": "ppo"}, False, "as ppo-pong does"),
        ({}, True, "its baseline none"),
        ({"config.model.core": "none", "config.seed": 8}, True, "also differs in seed (7 and 8)"),
        ({"config.model.core": "none", "step": 64}, True, "Train it as long"),
    ],
)
def test_a_wrong_run_is_rejected_before_any_game(changes, as_baseline, message, run, publish, games, tmp_path):
    other = rewrite(run, tmp_path / "other", changes)
    status, error = publish("--baseline", other) if as_baseline else publish(source=other)
    assert status == 2 and message in error and not games and not (tmp_path / "models").exists()


def test_wrong_names_and_sizes_are_rejected_before_any_game(run, publish, games, tmp_path, monkeypatch):
    for name in ("a2c-pong-/../..", "a2c-pong-Two", "a2c-pong-" + "x" * 60):
        assert "must start with" in publish(name=name)[1]
    assert "no learning curve" in publish(source=checkpoints.all_in(run.path)[0])[1]
    size = (run.checkpoint / cards.WEIGHTS).stat().st_size
    monkeypatch.setattr(publisher, "MAX_ZOO_BYTES", size - 1)
    assert "the wheel has room for" in publish()[1]
    monkeypatch.setattr(publisher, "MAX_WEIGHT_BYTES", size)
    assert "must stay under" in publish()[1]
    (tmp_path / "models" / NAME).mkdir(parents=True)
    (tmp_path / "models" / NAME / "notes.txt").touch()
    assert "something other than a zoo agent" in publish("--force")[1] and not games


def test_a_checkpoint_and_a_history_are_taken_and_a_failure_keeps_the_old_agent(
    run, publish, games, tmp_path, monkeypatch
):
    assert publish(source=checkpoints.path_for(run.path, 64))[0] == 0
    folder = tmp_path / "models" / NAME
    assert cards.read_card(folder).agent.steps == 64
    resumed = rewrite(run, tmp_path / "resumed", {"config.steps": 400})
    assert publish("--force", "--history", "Raised at step 64.", source=resumed)[0] == 0
    assert "| History | Raised at step 64. |" in (folder / cards.PAGE).read_text("utf-8")
    before = tiny_runs.snapshot(tmp_path / "models")
    monkeypatch.setattr(pictures, "write_gif", lambda folder: (folder / "no/room").touch())
    assert publish("--force")[0] == 1 and tiny_runs.snapshot(tmp_path / "models") == before


@pytest.mark.parametrize("schedule", ["linear", "cosine", "constant", [[0, 1], [900, 0.5]]])
def test_a_config_that_is_cut_short_keeps_its_schedule(schedule):
    config = resolve([layer_from_pairs("test", {"steps": 10_000, "algorithm.entropy_schedule": schedule})])
    cut = recipes.cut_at(config, 6_000)
    for step in range(0, 6_000, 50):
        expected = factor(schedule, step, 10_000)
        assert factor(cut.algorithm.entropy_schedule, step, cut.steps) == pytest.approx(expected, abs=1e-3)


def test_a_busy_game_gets_a_shorter_gif(run, tmp_path, monkeypatch):
    noise = [Image.fromarray(np.random.default_rng(i).integers(256, size=(20, 20), dtype=np.uint8)) for i in range(20)]
    monkeypatch.setattr(pictures.recorder, "pictures", lambda policy, steps: noise)
    monkeypatch.setattr(pictures, "MAX_GIF_BYTES", 15_000)
    pictures.write_gif(run.path)
    with Image.open(run.path / cards.GIF) as gif:
        assert 1 < gif.n_frames < 20 and (run.path / cards.GIF).stat().st_size <= 15_000


@pytest.mark.parametrize(
    ("changes", "actions", "advice"),
    [
        ({"model.core": "gru", "env.image_size": 20}, 6, "add: --set model.core=lstm --set env.image_size=16"),
        ({"model.previous_reward": True, "env.name": "Qbert"}, 6, "add: --set model.previous_reward=false"),
        ({"env.name": "Breakout"}, 4, "add: --set env.name=Pong"),
        ({"model.source": "mine:Model"}, 6, "Leave out --model and model.source."),
    ],
)
def test_weights_that_do_not_fit_come_with_the_flags_that_mend_it(changes, actions, advice, original):
    record = storage.read_record(original.checkpoint)
    config = resolve([layer_from_pairs("run", record["config"]), layer_from_pairs("flags", changes)])
    spaces = Spaces.from_json({**record["spaces"], "action": {**record["spaces"]["action"], "n": actions}})
    assert initial_weights.how_to_fit(original.path, config, spaces).endswith(advice)
    assert initial_weights.how_to_fit(Path(__file__), config, spaces) == ""
