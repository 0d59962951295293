"""The agents in models/, by their names, and the examples beside them."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
from paths import ROOT

import parlzoo
from parlzoo.common import storage
from parlzoo.config import ALGORITHMS, Config, Layer, read_file, resolve
from parlzoo.runs import catalogue, find_checkpoint
from parlzoo.training.launcher import Request
from parlzoo.zoo import cards, pages, recipes

AGENTS = sorted(path.name for path in ROOT.glob("models/[!.]*") if path.is_dir())
EXAMPLES = sorted(ROOT.glob("examples/*/configs/*.yaml"))
GAMES = ("pong", "breakout", "boxing", "freeway", "beam_rider", "qbert", "space_invaders", "seaquest")
TINY = "a2c-pong-tiny"


@pytest.fixture
def old_zoo(tmp_path, monkeypatch):
    """A copy of the zoo in format version 1, whose one agent has had a few steps of training."""
    zoo = shutil.copytree(ROOT / "tests/fixtures/zoo-v1", tmp_path / "zoo")
    monkeypatch.setattr(catalogue, "home", lambda: zoo)
    return zoo


def test_the_zoo_is_found_and_fits_in_the_wheel():
    assert list(catalogue.agents()) == AGENTS
    assert sum(path.stat().st_size for path in ROOT.glob("models/*/*.safetensors")) <= 90e6


@pytest.mark.parametrize("name", AGENTS)
def test_an_agent_matches_its_checksums_and_its_card(name):
    folder = ROOT / "models" / name
    card, record, weights = cards.read_card(folder), storage.read_record(folder), (folder / cards.WEIGHTS).read_bytes()
    assert record["sha256"] == {"weights": hashlib.sha256(weights).hexdigest()} == {"weights": card.sha256}
    assert len(weights) < 3e6 and (folder / cards.GIF).stat().st_size < 5e5
    assert (card.name, card.config, card.agent.steps) == (name, Config(**record["config"]), record["step"])
    assert resolve([read_file(folder / cards.CONFIG)]) == recipes.cut_at(card.config, card.agent.steps)
    for result in filter(None, [card.agent, card.baseline]):
        for score in (result.plain, result.sticky, result.wiped):
            assert (30, np.mean(score.returns), np.std(score.returns)) == pytest.approx(
                (len(score.returns), score.mean, score.std)
            )


@pytest.mark.parametrize("name", AGENTS)
def test_an_agent_loads_by_its_name_and_acts(name):
    policy = parlzoo.load(name)
    assert policy.spaces.action.contains(policy.act(policy.spaces.observation.sample()))


def test_the_pages_say_what_the_cards_do():
    assert not list(pages.stale(ROOT)), "Run `python -m parlzoo.zoo`."
    assert all(f"models/{name}/README.md" in (ROOT / "docs/zoo.md").read_text(encoding="utf-8") for name in AGENTS)


@pytest.mark.slow
@pytest.mark.parametrize("protocol", ["plain", "sticky", "wiped"])
@pytest.mark.parametrize("name", AGENTS)
def test_an_agent_replays_its_card(name, protocol):
    card = cards.read_card(ROOT / "models" / name)
    policy = parlzoo.load(name)
    if protocol == "sticky":
        policy.env_config = policy.env_config.model_copy(update={"sticky_actions": card.sticky_actions})
    before = getattr(card.agent, protocol).returns[:5]
    now = [policy.evaluate(1, seed=card.first_seed + i, wipe_memory=protocol == "wiped").mean for i in range(5)]
    # Other rounding changes a draw now and then, and with it the rest of that one game.
    assert np.equal(now, before).sum() >= 4, (now, before)


def test_the_list_needs_no_paddle(old_zoo):
    code = (
        "import pathlib, sys; sys.modules['paddle'] = None; from parlzoo import cli;"
        "from parlzoo.runs import catalogue;"
        "catalogue.home = lambda: pathlib.Path(sys.argv[1]); cli.main(['zoo', '--json'])"
    )
    (entry,) = json.loads(subprocess.run([sys.executable, "-c", code, old_zoo], capture_output=True, check=True).stdout)
    assert (entry["name"], entry["env"], entry["path"]) == (TINY, "Pong", str(old_zoo / TINY))
    assert entry["mean"] == json.loads((old_zoo / TINY / "card.json").read_bytes())["agent"]["plain"]["mean"]


@pytest.mark.parametrize("note", ["", "It stalls, and does not win."])
def test_the_list_leads_to_each_cards_note(old_zoo, cli, note):
    path = old_zoo / TINY / "card.json"
    path.write_text(json.dumps({**json.loads(path.read_bytes()), "note": note}))
    listed = cli("zoo").out
    assert ("its note" in listed) == bool(note)
    assert (f"These have a note: {TINY}." in listed) == bool(note)
    assert json.loads(cli("zoo", "--json").out)[0]["note"] == note


def test_a_zoo_of_format_version_1_still_serves_every_command(old_zoo, cli, tmp_path):
    card = cards.read_card(old_zoo / TINY)
    assert cli("zoo").out.splitlines()[1].split()[:2] == [TINY, f"{card.agent.plain.mean:.1f}"]
    replay = cli("eval", TINY, "--episodes", 1, "--seed", card.first_seed, "--json")
    assert json.loads(replay.out)["returns"] == card.agent.plain.returns[:1]
    assert cli("play", TINY, "--max-steps", 2).status == 0 and (tmp_path / f"{TINY}.gif").is_file()
    still = ["--set", "algorithm.learning_rate=0", "--steps", 1, "--run-id", "more"]
    assert cli("train", old_zoo / TINY / "config.yaml", "--init-from", TINY, *still).status == 0
    assert (find_checkpoint(tmp_path / "runs/more") / cards.WEIGHTS).read_bytes() == (
        old_zoo / TINY / cards.WEIGHTS
    ).read_bytes()


def test_a_model_that_does_not_fit_is_told_what_to_set(old_zoo, cli):
    command = ["train", "--algo", "ppo", "--init-from", TINY, "--dry-run"]
    refused = cli(*command)
    assert refused.status == 2 and "--set model.previous_action=false" in refused.err
    assert cli(*command, *refused.err.partition("add: ")[2].split()).status == 0


def test_weights_from_another_task_are_not_taken_in_silence(old_zoo, cli):
    command = ["train", old_zoo / TINY / "config.yaml", "--init-from", TINY, "--dry-run"]
    assert "unlike" not in cli(*command).err
    other = cli(*command, "--set", "env.name=Qbert", "--set", "env.flicker=0.5")  # as many actions, so the weights fit
    assert other.status == 0
    assert f"This run has env.name=Qbert, env.flicker=0.5, unlike {TINY}" in other.err
    assert "use --set env.name=Pong --set env.flicker=0.0" in other.err


def test_a_name_exports(old_zoo, cli, tmp_path):
    assert cli("export", TINY, "--out", "export").status == 0
    assert parlzoo.load(tmp_path / "export").env_config == cards.read_card(old_zoo / TINY).config.env


def test_a_path_wins_over_a_name_and_a_near_miss_is_suggested(old_zoo, cli, tmp_path):
    for miss in ("a2c_pong_tiny", "A2C-Pong-Tiny", f"models/{TINY}"):
        result = cli("eval", miss)
        assert result.status == 2 and f"Did you mean '{TINY}'? `parlzoo zoo` lists" in result.err
    assert find_checkpoint(Path(TINY)) == old_zoo / TINY
    shutil.copytree(old_zoo / TINY, tmp_path / TINY)
    assert find_checkpoint(Path(TINY)) == Path(TINY)


@pytest.mark.parametrize(
    ("file", "text", "command", "message"),
    [
        ("card.json", "{", ["zoo"], "card.json is damaged"),
        ("card.json", '{"format_version": 1}', ["zoo"], "card.json is damaged"),
        ("card.json", '{"format_version": 2}', ["zoo"], "from a newer parlzoo"),
        ("weights.safetensors", "", ["eval", TINY], "does not match its checksum"),
    ],
)
def test_a_damaged_agent_is_named(file, text, command, message, old_zoo, cli):
    (old_zoo / TINY / file).write_text(text)
    result = cli(*command)
    assert result.status == 2 and message in result.err


def test_an_agent_has_no_optimizer_to_restore(old_zoo):
    with pytest.raises(parlzoo.UserError, match="saved without its optimizer"):
        parlzoo.load(TINY).player.restore(old_zoo / TINY)


def test_there_is_an_example_for_each_algorithm_and_game():
    for algorithm in ALGORITHMS:
        for game in GAMES:
            config = resolve([read_file(ROOT / "examples" / algorithm / "configs" / f"{game}.yaml")])
            assert (config.algorithm.name, config.env.name) == (algorithm, game.title().replace("_", ""))
            assert config.steps <= 5e6 and (config.model.core, config.env.frame_stack) == ("lstm", 1)


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: f"{path.parts[-3]}/{path.stem}")
def test_an_example_holds_only_what_differs_from_the_defaults(path):
    layer = read_file(path)
    names = {section: {"name": layer.values[section]["name"]} for section in ("algorithm", "env")}
    given, usual = resolve([layer]).to_json(), resolve([Layer("names", names)]).to_json()
    assert given["algorithm"]["name"] == path.parts[-3]
    for key, value in layer.values.items():
        for inner in value.keys() - {"name"} if isinstance(value, dict) else [None]:
            pair = [config[key] if inner is None else config[key][inner] for config in (given, usual)]
            assert pair[0] != pair[1], f"{key} {inner or ''} is the default"
    assert path.stem != "pong" or layer.values == names


def test_an_example_that_no_agent_was_trained_from_says_what_it_inherits():
    manual = (ROOT / "docs/zoo.md").read_text(encoding="utf-8")
    untrained = [path for path in EXAMPLES if f"[no agent](../{path.relative_to(ROOT).as_posix()})" in manual]
    assert untrained and all(path.read_text(encoding="utf-8").startswith("# Inherits ") for path in untrained)


@pytest.mark.slow
@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: f"{path.parts[-3]}/{path.stem}")
def test_an_example_builds_and_its_weights_would_fit_in_the_zoo(path, tmp_path):
    _, _, agent = Request([read_file(path), Layer("test", {"device": "cpu"})], tmp_path).prepare()
    agent.save(tmp_path / "agent")
    assert ((tmp_path / "agent" / cards.WEIGHTS).stat().st_size < 3e6) == (path.stem != "gpu")


@pytest.mark.slow
def test_a_wheel_built_from_the_sdist_holds_the_zoo(tmp_path):
    """Needs a package index, for setuptools."""
    pytest.importorskip("build")
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(ROOT / "parlzoo", source / "parlzoo")
    for agent in [*ROOT.glob("models/[!.]*/"), ROOT / "tests/fixtures/zoo-v1" / TINY]:
        shutil.copytree(agent, source / "models" / agent.name)
    (source / "models" / TINY / cards.GIF).touch()
    for file in ("pyproject.toml", "setup.py", "MANIFEST.in", "README.md", "LICENSE"):
        shutil.copy(ROOT / file, source)
    subprocess.run([sys.executable, "-m", "build", "--outdir", tmp_path, source], check=True)
    (wheel,), (sdist,) = tmp_path.glob("*.whl"), tmp_path.glob("*.tar.gz")
    with zipfile.ZipFile(wheel) as zipped, tarfile.open(sdist) as tarred:
        zipped.extractall(site)
        assert not [name for name in (*zipped.namelist(), *tarred.getnames()) if name.endswith((".gif", ".png"))]
    assert wheel.stat().st_size < 95e6

    def installed(*arguments):
        command, variables = [sys.executable, "-m", "parlzoo", *arguments], {**os.environ, "PYTHONPATH": str(site)}
        return subprocess.run(command, cwd=tmp_path, env=variables, stdout=subprocess.PIPE, check=True).stdout

    paths = [Path(entry["path"]) for entry in json.loads(installed("zoo", "--json"))]
    assert paths == [site.resolve() / "parlzoo/_models" / name for name in sorted([*AGENTS, TINY])]
    installed("play", TINY, "--max-steps", "5")
    assert (tmp_path / f"{TINY}.gif").is_file()


def test_the_list_gives_a_v5_agent_its_training_score_and_the_published_ones(cli):
    agent = cards.read_card(ROOT / "models/a2c-pong-v5").agent
    v5, deterministic, *_ = cli("zoo").out.split("\n\n")
    (cells,) = (line.split() for line in v5.splitlines() if line.startswith("a2c-pong-v5 "))
    assert cells[1:6] == [f"{agent.last_tenth:.1f}", "6.3", "15.2", "15.2", f"{agent.plain.mean:.1f}"]
    assert "Training score" in v5 and "Sticky actions" in deterministic and "-v5" not in deterministic
    listed = {entry["name"]: entry for entry in json.loads(cli("zoo", "--json").out)}
    assert listed["a2c-pong-v5"]["training_score"] == agent.last_tenth
    assert [listed[name]["sticky_actions"] for name in ("a2c-pong-v5", "a2c-pong")] == [0.25, 0]
