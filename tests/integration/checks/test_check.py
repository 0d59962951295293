import re
import subprocess
import sys

import check_models as models
import pytest
from paths import ROOT

from parlzoo import UserError
from parlzoo.checks import check, suite

IN_PROCESS = {"actors.count": 0}


@pytest.fixture
def no_onnx(monkeypatch):
    """Converting to ONNX starts a process, and takes longer than all the other checks together."""
    monkeypatch.setattr(suite, "onnx_available", lambda: False)


@pytest.fixture
def no_export(monkeypatch):
    monkeypatch.setattr(suite, "CHECKS", [each for each in suite.CHECKS if each.name not in ("export", "onnx")])


def assert_passes(report):
    assert report.ok, str(report)
    assert {result.name for result in report.results if result.status != "ok"} <= {"onnx"}


BUGS = [
    (models.StateInAttribute, "repeatable", "attribute self.kept.*initial_state"),
    (models.DropoutOn, "repeatable", r"encoder.1 \(Dropout\).*Remove"),
    (models.MixesBatch, "rows", "never over the batch"),
    (models.MixesOnlyThePolicy, "rows", "never over the batch"),
    (models.BatchNormalized, "rows", r"encoder.1 \(BatchNorm1D\).*LayerNorm"),
    (models.SwapsTimeAndBatch, "rows", "swapped in a reshape"),
    (models.SqueezesAll, "rows", "Give squeeze an axis"),
    (models.SeesTheFuture, "future", "later steps"),
    (models.IgnoresFirst, "episodes", "state, observations.*reset_state"),
    (models.ClearsHalf, "episodes", "clear all of the state"),
    (models.KeepsOldReward, "episodes", "rewards"),
    (models.ReturnsOldState, "stepping", "return the state after the last step"),
    (models.DetachedState, "memory", "from one step back.*detach"),
    (models.HalfDetachedState, "memory", "tensor 1 of the state"),
    (models.UnusedLayer, "parameters", "reaches forgotten.weight, forgotten.bias,"),
    (models.BranchesOnTensor, "static", "paddle.where"),
    (models.LogOfNegative, "finite", "NaN"),
    (models.WrongWidth, "shapes", "core .*Set its input_size to 8"),
]


@pytest.mark.parametrize(("model", "name", "words"), BUGS, ids=[bug[0].__name__ for bug in BUGS])
def test_a_planted_bug_gets_its_own_finding_and_no_other(model, name, words, no_export):
    report = check(model, "CueRecall", set=IN_PROCESS)
    assert [finding.name for finding in report.findings] == [name], str(report)
    assert re.search(words, report.findings[0].detail, re.DOTALL), str(report)
    assert "Traceback" not in str(report)


def test_a_state_that_is_always_cleared_is_found(no_export):
    memory, parameters = check(models.AlwaysClears, "CueRecall", set=IN_PROCESS).findings
    assert "remembers nothing" in memory.detail
    assert "core.weight_hh" in parameters.detail


def test_a_model_that_trains_but_does_not_export_is_found():
    report = check(models.FixedBatchSize, "CueRecall", set=IN_PROCESS)
    assert [finding.name for finding in report.findings] == ["export"], str(report)
    assert report.results[-1] == ("onnx", "skipped", "Fix `export` first.")


@pytest.mark.parametrize(
    "model",
    [
        models.Frozen,
        models.ZeroHead,
        models.DetachesOnEntry,
        models.DropoutOff,
        models.ReadsPreviousReward,
    ],
)
def test_a_sound_model_passes(model, no_export):
    assert_passes(check(model, "CueRecall", set=IN_PROCESS))


@pytest.mark.parametrize("model", [models.ByHand, models.OwnCell])
def test_an_own_loop_or_cell_passes_and_exports(model, no_onnx):
    assert_passes(check(model, "CueRecall", set=IN_PROCESS))


PREVIOUS = {"previous_action": True, "previous_reward": True}


@pytest.mark.parametrize(
    ("env", "model"),
    [
        ("FrozenLake-v1", {"core": "none"}),
        ("Pendulum-v1", {"core": "gru", **PREVIOUS}),
        (models.Mixed, {"num_layers": 2, **PREVIOUS}),
        ("Pong", {}),
        pytest.param("Breakout", {"encoder": "nature", "normalize": False}, marks=pytest.mark.slow),
        pytest.param("Pong", {"encoder": "resnet"}, marks=pytest.mark.slow),
    ],
)
def test_the_built_in_model_passes(env, model, no_onnx):
    assert_passes(check(env=env, config={"model": model}, set=IN_PROCESS))


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/*/model.py")), ids=lambda path: path.parent.name)
def test_the_examples_pass(path):
    config = path.with_name("config.yaml")
    if config.is_file():
        report = check(config=config)
    else:
        name = re.search(r"class (\w+)\(parlzoo.Model\)", path.read_text())[1]
        report = check(f"{path}:{name}", "Pong")
    assert_passes(report)
    assert report.results[-1].status == ("ok" if suite.onnx_available() else "skipped")


def test_the_command_prints_shapes_and_leaves_no_file(cli, tmp_path, no_onnx):
    (tmp_path / "config.yaml").write_text("model: {core: gru}")
    result = cli("check", "config.yaml", "--env", "CueRecall", "--set", "model.hidden_size=24")
    assert result.status == 0
    assert re.search(r"core +GRU +\[T, B, 64\] +\[T, B, 88\] \[B, 24\]", result.out)
    assert "No findings" in result.out
    assert [path.name for path in tmp_path.iterdir()] == ["config.yaml"]


def test_the_command_exits_2_on_a_finding(cli):
    result = cli("check", "--model", f"{models.__file__}:DropoutOn", "--env", "CueRecall")
    assert result.status == 2
    assert re.search(r"FAILED +repeatable", result.out)
    assert re.search(r"skipped +stepping +Fix `repeatable` first", result.out)


def test_a_model_that_is_not_there_is_an_error_and_not_a_finding():
    with pytest.raises(UserError, match="Did you mean 'DropoutOn'"):
        check(f"{models.__file__}:DropoutOnn", "CueRecall")


def test_the_command_and_the_weights_reader_import_without_paddle():
    code = "import sys, parlzoo.cli.check, parlzoo.parl_weights; sys.exit('paddle' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
