"""The examples use public names only, are short, and run."""

import ast
import contextlib
import runpy
import sys

import pytest
from paths import ROOT

import parlzoo

slow = pytest.mark.slow
FOLDER = ROOT / "examples/extending"
SCRIPTS = sorted([*FOLDER.glob("*.py"), *ROOT.glob("examples/*/train.py")])
SHORT = ["--steps=128", "--set=actors.count=0", "--set=algorithm.rollout_length=4", "--set=run.eval_episodes=2"]


@pytest.fixture
def run_script(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)

    def run(path, *arguments):
        monkeypatch.setattr(sys, "argv", [str(path), *map(str, arguments)])
        with contextlib.suppress(SystemExit):
            runpy.run_path(str(path), run_name="__main__")
        out, err = capfd.readouterr()
        assert "error" not in err, err
        return out

    return run


@pytest.mark.parametrize("path", SCRIPTS, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_an_example_is_short_listed_and_uses_public_names(path):
    text = path.read_text()
    assert (
        text.count("\n") < 80
        and path.relative_to(FOLDER.parent).as_posix() in (FOLDER.parent / "README.md").read_text()
    )
    public = {"parlzoo": parlzoo.__all__, "parlzoo.cli": ["main"], "parlzoo.algorithms": parlzoo.algorithms.__all__}
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("parlzoo"):
            assert {alias.name for alias in node.names} <= set(public[node.module])
        if isinstance(node, ast.Attribute):
            owner = {"parlzoo": parlzoo, "layers": parlzoo.layers}.get(getattr(node.value, "id", None))
            assert node.attr == "__init__" or not node.attr.startswith("_")
            assert owner is None or node.attr in owner.__all__


@pytest.mark.parametrize("name", ["auxiliary_loss", "curiosity", "privileged_critic", "pqn"])
def test_an_example_trains_and_resumes(name, graph, run_script, short_calibration):
    flags = [*SHORT, f"--graph={graph}", "--run-id=a"]
    assert "Evaluation" in run_script(FOLDER / f"{name}.py", *flags)
    run_script(FOLDER / f"{name}.py", *flags, "--resume", "--steps=256")
    assert parlzoo.Run("runs/a").metrics()[-1]["step"] == 256 and parlzoo.load("runs/a")


@pytest.mark.parametrize("algo", ["impala", "a2c", "ppo"])
def test_a_training_script_puts_together_what_the_command_does(algo, graph, run_script, cli, short_calibration):
    flags = [*SHORT, f"--graph={graph}", "--env=CueRecall", "--set=model.core=gru"]
    run_script(ROOT / f"examples/{algo}/train.py", *flags, "--run-id=script")
    cli("train", f"--algo={algo}", *flags, "--run-id=command")
    weights = [
        (parlzoo.Run(f"runs/{name}").checkpoint / "weights.safetensors").read_bytes() for name in ("script", "command")
    ]
    assert weights[0] == weights[1]


def test_the_quick_start_goes_on_from_its_own_weights(tmp_path, run_script, short_calibration):
    short = ["--steps=8", "--set=env.num_envs=2", "--set=algorithm.rollout_length=4", "--set=actors.count=0"]
    short += ["--set=run.eval_episodes=0"]
    run_script(ROOT / "examples/impala/train.py", *short, "--run-id=first")
    run_script(ROOT / "examples/impala/train.py", *short, "--run-id=second", "--init-from=runs/first")
    assert parlzoo.Run("runs/second").finished
    assert "previous_action: true" in (tmp_path / "runs/second/config.yaml").read_text(encoding="utf-8")


def test_the_own_loop_runs(graph, run_script, short_calibration):
    assert "Mean score" in run_script(FOLDER / "own_loop.py", graph, 512)


def test_the_search_runs(graph, run_script, short_calibration):
    pytest.importorskip("optuna")
    assert "Best: {'learning_rate'" in run_script(FOLDER / "optuna_search.py", graph, 512, 1)


@slow
def test_the_own_loop_solves_cue_recall(run_script):
    assert float(run_script(FOLDER / "own_loop.py").split()[-1]) > 0.9


@slow
def test_pqn_solves_cue_recall_over_a_resume_and_exports(run_script, tmp_path):
    run_script(FOLDER / "pqn.py", "--steps=10000", "--run-id=a", "--set=algorithm.learning_rate_schedule=constant")
    run_script(FOLDER / "pqn.py", "--steps=60000", "--run-id=a", "--resume")
    for source in ("runs/a", parlzoo.export("runs/a", tmp_path / "export")):
        assert parlzoo.load(source).evaluate(200).mean > 0.9
