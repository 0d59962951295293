import json
import re

import pytest
from paths import FIXTURES, ROOT
from processes import linux_only, python

from parlzoo import ConfigError
from parlzoo.config import Config, layer_from_pairs, loader, read_assignment, read_file, resolve, to_yaml
from parlzoo.config.schema import SECTIONS

SAMPLE = (FIXTURES / "sample.yaml").read_text()


@pytest.fixture
def load(tmp_path):
    def resolved(text, *assignments, encoding="utf-8"):
        path = tmp_path / "mine.yaml"
        path.write_bytes(text.encode(encoding))
        return resolve([read_file(path), *map(read_assignment, assignments)])

    return resolved


@pytest.fixture
def refusal(cli, tmp_path, monkeypatch):
    def refused(text, *arguments):
        monkeypatch.setattr("subprocess.Popen", lambda *_, **__: pytest.fail("a worker was started"))
        (tmp_path / "mine.yaml").write_text(text, encoding="utf-8")
        result = cli("train", "mine.yaml", *arguments)
        assert (result.status, result.out) == (2, "")
        assert not (tmp_path / "runs").exists()
        return result.err

    return refused


def edited(old, new):
    assert old in SAMPLE
    return SAMPLE.replace(old, new)


def test_the_sample_is_read_as_written(load):
    config = load(SAMPLE)
    assert (config.steps, config.env.name, config.env.timeout, config.model.core) == (
        250_000,
        "MsPacman",
        1500.5,
        "gru",
    )
    assert config.algorithm.learning_rate_schedule == [[0, 1], [200_000, 0.1]]
    assert config.env.kwargs == {"full_action_space": True, "noop_max": 10}


@pytest.mark.parametrize(
    ("old", "new"),
    [
        *[
            ("250000", n)
            for n in ("2.5e5", "25E+4", "250_000", "250,000", "250 000", "'250000'", "250000.0", "２５００００")
        ],
        *[("0.0007", n) for n in ("7e-4", "7.0E-04", ".0007", '"7e-4"', "7e−4")],
        *[("MsPacman", name) for name in ("ms_pacman", "Ms. Pac-Man", "MsPacmanNoFrameskip-v4", "' MsPacman '")],
        *[("false", word) for word in ("False", "no", "off")],
        ("a2c", "A2C"),
        ("num_envs: 12", "num_envs: 012"),
        ("\n", "\r\n"),
        ("\n", "  # note\n\n"),
        ("  ", "\u00a0\u00a0"),
        (": ", ":\u3000"),
        ("steps", "---\nsteps"),
        ("run:", "actors:\nrun:"),
        ("  num_envs", "  wrappers:\n  num_envs"),
        ("run:", "overrides:\n  Breakout: {steps: 5}\nrun:"),
        ("  core: gru", "  <<: {core: gru}"),
    ],
)
def test_another_spelling_gives_the_same_config(load, old, new):
    assert load(edited(old, new)) == load(SAMPLE)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "gbk"])
@pytest.mark.parametrize("word", ["迷宫", "第一关 简单", "训练数据/地图一.txt"])
def test_chinese_is_read_right_in_any_usual_encoding(load, encoding, word):
    text = f"# ======== 配置 ========\nenv:\n  name: CueRecall\n  kwargs:\n    level: {word}\n"
    assert load(text, encoding=encoding).env.kwargs == {"level": word}


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("gamma", "gama", ["line 15", "algorithm.gama", "Did you mean 'gamma'?"]),
        ("seed: 3", "burn_in: 3", ["line 2", "burn_in", "belongs under `algorithm`"]),
        ("  core: gru", "  seed: 4", ["model.seed", "at the top level"]),
        ("seed: 3", "algorithm.gamma: 0.9", ["put `gamma` under `algorithm`"]),
        ("run:", "seed: 4\nrun:", ["line 18", "seed is also set on line 2"]),
        ("  gamma: 0.97", "  rollout_length: 8\n  sequence_length: 12", ["sequence_length", "rollout_length (8)"]),
        ("MsPacman", "MsPacmen", ["line 4", "Did you mean 'MsPacman'?"]),
        ("MsPacman", "warlords", ["Warlords needs two players"]),
        ("MsPacman", "MsPacman-v4", ["Use MsPacmanNoFrameskip-v4"]),
        ("  num_envs", "\tnum_envs", ["line 5", "tab"]),
        ("seed: 3", "seed：3", ["line 2", "full-width"]),
        ("steps", "```yaml\nsteps", ["line 1", "code fence"]),
        ("250000", "250.000", ["steps", "could mean two things"]),
        ("250000", "2.5", ["steps", "whole number"]),
        ("250000", "true", ["steps", "should be a number"]),
        ("0.0007", "0,0007", ["learning_rate", "comma"]),
        ("0.0007", ".nan", ["learning_rate", "finite"]),
        ("0.0007", "", ["learning_rate has no value"]),
        ("space: true", "space: no", ["line 9", "Write true, false or null"]),
        ("run:\n  checkpoint_interval: 50000", "run: {checkpoint_interval: 50,000}", ["a comma ends a value"]),
        ("gru", "grus", ["model.core", "Did you mean 'gru'?"]),
        ("model:\n  core: gru", "model: gru", ["model is a section"]),
        ("  core: gru", "  core: gru\n  source: own:Model", ["model.core is for the built-in model"]),
        ("  core: gru", "  source: gone.py:Model", ["line 12", "There is no file gone.py"]),
        ("run:", "actors: {count: 5}\nrun:", ["actors.count must divide env.num_envs (12)"]),
        ("run:", "overrides:\n  Breakout: {stepz: 5}\nrun:", ["overrides.Breakout.stepz", "'steps'"]),
        ("run:", "overrides:\n  Brekout: {steps: 5}\nrun:", ["Did you mean 'Breakout'?"]),
        ("seed: 3", "seed: !!python/name:os.getcwd", ["line 2"]),
        ("num_envs: 12", "num_envs: 1e9", ["GB of memory", "Lower env.num_envs"]),
    ],
)
def test_a_wrong_file_is_rejected_with_its_name_the_key_and_the_mend(refusal, old, new, said):
    message = refusal(edited(old, new))
    assert [part for part in ["mine.yaml", *said] if part not in message] == [], message


def test_all_errors_come_at_once(refusal):
    text = edited("gamma", "gama").replace("MsPacman", "Nope").replace("seed: 3", "seed: -1\nsteps: 5")
    assert len(refusal(text, "--set", "run.keep_checkpoints=0", "--graph", "eager").splitlines()) == 6


@pytest.mark.parametrize(
    ("assignment", "said"),
    [
        ("algorithm.gama=0.9", "Did you mean 'gamma'?"),
        ("gamma=0.9", "belongs under `algorithm`"),
        ("steps=250.000", "could mean two things"),
        ("env.kwargs.use_fire_reset=off", "could mean two things"),
        ("steps=", "the value is missing"),
        ("steps", "KEY=VALUE"),
        ("steps=" + "[" * 50, "nested at most"),
    ],
)
def test_set_follows_the_same_rules(refusal, assignment, said):
    message = refusal(SAMPLE, "--set", assignment)
    assert "--set" in message
    assert said in message


def test_the_order_is_defaults_file_overrides_flags(load):
    text = SAMPLE + "overrides:\n  ms_pacman: {seed: 4, steps: 7}\n  Pong: {seed: 5}\n"
    assert load("").seed == Config().seed
    assert (load(text).seed, load(text).algorithm.gamma) == (4, 0.97)
    assert (load(text, "seed=6e0").seed, load(text, "seed=6").steps) == (6, 7)
    assert load(text, "env.name=Pong").seed == 5


def test_a_resolved_config_reads_back_as_itself(load):
    kwargs = {
        "a": "no",
        "b": "None",
        "c": "1e3",
        "d": [1.5, 1e-7, float("inf"), None],
        "e": "甲\u3000乙",
        "f": "2024-01-02",
    }
    config = resolve([layer_from_pairs("test", {"env": {"name": "CueRecall", "kwargs": kwargs}})])
    assert load(to_yaml(load(to_yaml(config.to_json())).to_json())) == config


def test_dry_run_prints_only_the_config_and_writes_nothing(cli, tmp_path):
    result = cli("train", "--env", "space_invaders", "--algo", "PPO", "--steps", "2e5", "--dry-run")
    config = json.loads(result.out)
    assert (config["env"]["name"], config["algorithm"]["name"], config["steps"]) == ("SpaceInvaders", "ppo", 200_000)
    assert not list(tmp_path.iterdir())


def aliases(first, levels):
    lines = [f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, levels + 1)]
    return "\n".join([f"a0: &a0 {first}", *lines])


OVERSIZED = {
    "size": ("#" * (loader.MAX_BYTES + 1), "at most 64 KB"),
    "nesting": ("steps: " + "[" * 30_000, "nested at most 16 deep"),
    "aliases": (aliases("[1]", 10), "at most 10,000 values"),
    "aliases of a long text": (aliases("x" * 50_000, 3), "at most 10,000 values"),
    "a cycle": ("env: &a {kwargs: *a}", "holds itself"),
    "envs": ("env: {name: CartPole-v1, num_envs: 1e9}", "GB of memory"),
    "batch": ("algorithm: {rollout_length: 1e7}", "GB of memory"),
}


@pytest.mark.parametrize("kind", OVERSIZED)
def test_oversized_input_is_rejected(refusal, kind):
    text, said = OVERSIZED[kind]
    assert said in refusal(text)


@linux_only
def test_a_batch_is_weighed_against_the_processs_own_limit_without_importing_paddle(tmp_path):
    script = (
        "import resource, sys; resource.setrlimit(resource.RLIMIT_AS, (2**31, 2**31)); sys.modules['paddle'] = None;"
        "from parlzoo.cli import main; main(['train', '--set=algorithm.rollout_length=10000', '--set=env.num_envs=32'])"
    )
    result = python("-c", script, cwd=tmp_path, OPENBLAS_NUM_THREADS="1")
    assert result.returncode == 2, result.stderr
    assert b"but there are 2.0 GB" in result.stderr


def test_an_empty_file_gives_the_defaults_and_says_so(load, caplog):
    assert load("") == resolve([])
    assert "mine.yaml holds no settings" in caplog.text


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(ConfigError, match=r"gone\.yaml: can't read"):
        read_file(tmp_path / "gone.yaml")


def test_the_docs_list_every_key_and_limit():
    page = (ROOT / "docs" / "config.md").read_text(encoding="utf-8")
    keys = [key for key in Config.model_fields if key not in SECTIONS]
    keys += [f"{name}.{key}" for name, section in SECTIONS.items() for key in section.model_fields]
    assert sorted(re.findall(r"^\| `([\w.]+)` \|", page.partition("## Keys")[2], re.MULTILINE)) == sorted(keys)
    for limit in (f"{loader.MAX_BYTES // 1024} KB", f"{loader.MAX_DEPTH} levels", f"{loader.MAX_VALUES:,} values"):
        assert limit in page
