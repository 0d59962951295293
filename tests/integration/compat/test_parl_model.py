"""Models written for PARL, on a stand-in for its base class. test_parl.py uses the real one."""

import re

import numpy as np
import paddle
import parl_models
import pytest
from gymnasium.spaces import Box, Discrete
from paddle import nn
from parl_models import Gaussian, Pixels, Shared
from paths import ROOT

import parlzoo
from parlzoo.checks import check, suite
from parlzoo.common.spaces import Spaces
from parlzoo.config import Config
from parlzoo.core.shapes import trace_shapes
from parlzoo.factory import AgentSpec

VECTORS = Spaces(Box(-1, 1, (3,)), Discrete(2))
CONTINUOUS = Spaces(Box(-1, 1, (3,)), Box(-1, 1, (2,)))
QUICK = {"actors.count": 0, "env.num_envs": 4, "algorithm.rollout_length": 4, "run.eval_episodes": 0}


def build(model, spaces=VECTORS, **kwargs):
    return AgentSpec(Config.model_validate({"model": {"kwargs": kwargs}}), spaces, model).build_model()


def test_arguments_are_filled_in_by_name_and_kwargs_win():
    assert build(Shared, width=5).get_weights()["body.weight"].shape == (3, 5)
    assert build(Shared, act_dim=7).get_weights()["logits.weight"].shape == (16, 7)
    assert build(Pixels).get_weights()["logits.weight"].shape == (98, 2)
    assert build(lambda act_dim: Shared(3, act_dim)).get_weights()["logits.weight"].shape == (16, 2)


def test_arguments_with_other_names_get_the_two_spaces():
    class Terse(Gaussian):
        def __init__(self, seen, done):
            super().__init__(seen, done)

    assert build(Terse, CONTINUOUS).get_weights()["mean.weight"].shape == (3, 2)


def test_an_argument_that_can_not_be_guessed_is_asked_for():
    class Needy(Shared):
        def __init__(self, act_dim, depth):
            super().__init__(3, act_dim)

    with pytest.raises(parlzoo.ModelError, match=r"'depth'.*model\.kwargs"):
        build(Needy)
    build(Needy, depth=1)


def test_weights_keep_their_names():
    assert list(build(Gaussian, CONTINUOUS).get_weights()) == list(Gaussian(*CONTINUOUS[:2]).state_dict())


def test_the_encoder_runs_once_where_there_is_policy_and_value():
    model, calls = build(Shared), []
    model.body.register_forward_pre_hook(lambda *_: calls.append(1))
    trace_shapes(model, VECTORS)
    assert calls == [1]


def test_sublayers_called_policy_and_value_are_not_mistaken_for_the_methods():
    class Plain(nn.Layer):
        def __init__(self, observation_space, action_space):
            super().__init__()
            self.policy, self.value = nn.Linear(3, 2), nn.Linear(3, 1)

    with pytest.raises(parlzoo.ModelError, match=r"Plain lacks policy\(obs\) and value\(obs\).*parlzoo.Model"):
        build(Plain)


def test_logits_for_continuous_actions_are_rejected():
    with pytest.raises(parlzoo.ModelError, match=r"Shared.policy must return \(mean, std\)"):
        trace_shapes(build(Shared, CONTINUOUS), CONTINUOUS)


@pytest.mark.parametrize(("model", "env"), [(Shared, "CartPole-v1"), (Gaussian, "Pendulum-v1")])
def test_both_graphs_train_it_alike(model, env, tmp_path):
    def train(graph):
        options = {"graph": graph, "steps": 32, "set": QUICK, "runs_dir": tmp_path, "progress": False}
        return parlzoo.load(parlzoo.train(algo="a2c", env=env, model=model, **options))

    dynamic, static = train("dynamic"), train("static")
    first = build(model, dynamic.spaces).get_weights()
    for name, weights in dynamic.player.get_weights().items():
        assert not np.array_equal(weights, first[name])
        np.testing.assert_allclose(static.player.get_weights()[name], weights, atol=1e-4)


def test_the_command_line_starts_from_saved_weights(cli, tmp_path):
    original = Pixels(6)
    paddle.save(original.state_dict(), str(tmp_path / "model.ckpt"))  # all that PARL's agent.save does
    settings = {**QUICK, "env.frame_stack": 4, "algorithm.learning_rate": 0}
    flags = ["--model", f"{parl_models.__file__}:Pixels", "--init-from", "model.ckpt", "--steps", 16, "--run-id", "a"]
    result = cli("train", *flags, *(f"--set={key}={value}" for key, value in settings.items()))
    assert result.status == 0, result.err
    frames = np.random.default_rng(0).integers(0, 256, (4, 42, 42), np.uint8)
    policy = parlzoo.load(tmp_path / "runs" / "a")
    policy.act(frames)
    expected = original.policy(paddle.to_tensor(frames[None].astype("float32"))).numpy()[0]
    np.testing.assert_allclose(policy.last_decision.policy, expected, atol=1e-5)


def test_it_passes_check(monkeypatch):
    monkeypatch.setattr(suite, "onnx_available", lambda: False)
    report = check(Gaussian, "Pendulum-v1", set={"actors.count": 0})
    assert report.ok, str(report)


@pytest.mark.parametrize(("index", "frames"), [pytest.param(0, 4, marks=pytest.mark.slow), (1, 1)])
def test_the_models_in_the_docs_pass_check(index, frames, tmp_path, monkeypatch):
    monkeypatch.setattr(suite, "CHECKS", [each for each in suite.CHECKS if each.name not in ("export", "onnx")])
    page = (ROOT / "docs" / "parl.md").read_text(encoding="utf-8")
    code = re.findall(r"```python\n(.*?)```", page, re.DOTALL)[index]
    path = tmp_path / "atari_model.py"
    path.write_text(code.replace("import parl\n", "").replace("parl.Model", "nn.Layer"))
    report = check(f"{path}:AtariModel", "Pong", set={"env.frame_stack": frames})
    assert report.ok, str(report)
