"""What the three training scripts run, given few flags or none."""

import runpy
import sys

import pytest
from paths import ROOT

import parlzoo
from parlzoo.config import layer_from_pairs, resolve
from parlzoo.training.launcher import Request

MODEL = f"{ROOT / 'examples/impala/model.py'}:AtariModel"


@pytest.fixture
def config_of(tmp_path, monkeypatch):
    """The config that a script would train with."""
    found = []
    monkeypatch.setattr(Request, "start", lambda self, _: found.append(resolve(self._layers())) or parlzoo.Run("."))
    monkeypatch.chdir(tmp_path)

    def run(algorithm, *arguments):
        monkeypatch.setattr(sys, "argv", ["train.py", *arguments])
        with pytest.raises(SystemExit) as ending:
            runpy.run_path(str(ROOT / "examples" / algorithm / "train.py"))
        assert ending.value.code == 0
        return found.pop()

    return run


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["--steps", "9"], ("Pong", 0.25)),
        (["--env", "Boxing"], ("Boxing", 0)),
        (["--set", "env.sticky_actions=0.1"], ("Pong", 0.1)),
        (["--resume", "old"], ("Pong", 0)),
    ],
)
def test_an_example_plays_sticky_pong_unless_told_otherwise(tmp_path, config_of, arguments, expected):
    (tmp_path / "runs/old").mkdir(parents=True)
    (tmp_path / "runs/old/config.yaml").write_text("env: {name: Pong, sticky_actions: 0}")
    envs = [config_of(algorithm, *arguments).env for algorithm in ("impala", "a2c", "ppo")]
    assert [(env.name, env.sticky_actions) for env in envs] == [expected] * 3


def test_flags_win_over_the_quick_start_and_leave_the_rest_of_it(config_of):
    config = config_of("impala", "--seed", "5", "--set", "algorithm.epochs=3")
    assert (config.seed, config.algorithm.epochs) == (5, 3)
    assert (config.algorithm.gamma, config.env.num_envs, config.model.previous_action) == (0.99, 16, True)


@pytest.mark.parametrize(
    ("arguments", "settings"),
    [
        (["--algo", "ppo"], {"algorithm.name": "ppo"}),
        (["--model", MODEL], {"model.source": MODEL}),
        (["--init-from", "impala-pong"], {}),
        (["--init-from", "impala-pong-v5", "--init-layers", "encoder"], {}),
        (["--set", "actors.count=32"], {"actors.count": 32}),
        (["--set", "algorithm.minibatches=32"], {"algorithm.minibatches": 32}),
    ],
)
def test_another_agent_gets_the_quick_start_s_task_without_its_tuning(config_of, arguments, settings):
    task = {"steps": 2_000_000, "env.name": "ALE/Pong-v5", "algorithm.name": "impala"}
    assert config_of("impala", *arguments) == resolve([layer_from_pairs("test", task | settings)])


@pytest.mark.parametrize(
    ("arguments", "settings"),
    [
        (["--env", "ALE/Pong-v5"], {"env.name": "ALE/Pong-v5"}),
        (["--set", "env.sticky_actions=0.25"], {"env.sticky_actions": 0.25}),
        (["mine.yaml"], {"seed": 3}),
    ],
)
def test_a_chosen_environment_or_a_config_file_gets_none_of_the_quick_start(tmp_path, config_of, arguments, settings):
    (tmp_path / "mine.yaml").write_text("seed: 3")
    assert config_of("impala", *arguments) == resolve(
        [layer_from_pairs("test", settings | {"algorithm.name": "impala"})]
    )


@pytest.mark.parametrize(
    ("algorithm", "arguments", "remarks"),
    [("impala", ["--algo", "ppo"], 1), ("impala", ["--seed", "2"], 0), ("a2c", ["--algo", "ppo"], 0)],
)
def test_a_script_says_when_it_sets_its_tuning_aside(config_of, capsys, algorithm, arguments, remarks):
    config_of(algorithm, *arguments)
    assert capsys.readouterr().err.count("does not suit these flags") == remarks


def test_a_baseline_with_no_core_keeps_the_tuning_that_needs_none(config_of):
    """Or it would be warned of a key that the user never set."""
    config = config_of("impala", "--set", "model.core=none")
    assert (config.algorithm.gamma, config.env.num_envs, config.model.previous_action) == (0.99, 16, False)
