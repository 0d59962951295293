"""Subclasses with outputs, settings and state of their own."""

import copy
import json
import signal
from typing import NamedTuple

import numpy as np
import paddle
import pytest
from gymnasium.spaces import Box, Discrete
from kit import Noise, make_agent, make_collector, tiny
from paddle import nn
from processes import linux_only, python
from small_envs import QUICK, Bit, last, train

import parlzoo
from parlzoo import layers
from parlzoo.common import storage
from parlzoo.config import layer_from_pairs, resolve
from parlzoo.core.own_state import get_state, set_state
from parlzoo.reports import report

slow = pytest.mark.slow
BOTH = pytest.mark.parametrize("graph", ["dynamic", "static"])
PLAIN = {"algorithm.scale_values": False}


class Three(NamedTuple):
    policy: object
    value: object
    guess: object


class Heads(nn.Layer):
    def __init__(self, action_space, own_tuple):
        super().__init__()
        self.main, self.guess, self.own_tuple = layers.ActorCritic(4, action_space), nn.Linear(4, 1), own_tuple

    def forward(self, features):
        (policy, value), guess = self.main(features), self.guess(features)
        return Three(policy, value, guess) if self.own_tuple else parlzoo.Output(policy, value, guess=guess)


class Net(parlzoo.Model):
    def __init__(self, observation_space, action_space, own_tuple=False):
        super().__init__()
        self.encoder, self.head = nn.Linear(observation_space.shape[0], 4), Heads(action_space, own_tuple)


class Guessing(parlzoo.PPO):
    """An auxiliary head, a setting, a second network with Paddle's own optimizer, and a counter."""

    class Settings(parlzoo.PPO.Settings):
        beta: float = 0.5
        gamma: float = 0.7

    counters = ("updates",)

    def __init__(self, model, action_space, **settings):
        super().__init__(model, action_space, **settings)
        self.second, self.updates = nn.Linear(1, 1), 0
        self.adam = paddle.optimizer.Adam(0.01, parameters=self.second.parameters())

    def loss(self, output, minibatch):
        loss, metrics = super().loss(output, minibatch)
        seen = minibatch.inputs.observation[..., :1]
        error = (output.guess - seen).square().mean() + (self.second(seen) - 1).square().mean()
        return loss + self.config.beta * error, {**metrics, "error": error, "weighted": self.config.beta * error}

    def apply_gradients(self):
        self.adam.step()
        self.adam.clear_grad()
        self.updates += 1
        return super().apply_gradients()


def own_state(checkpoint):
    return storage.read_arrays(checkpoint, storage.OWN_STATE)


@pytest.mark.parametrize(("own_tuple", "graph"), [(False, "dynamic"), (True, "dynamic"), (False, "static")])
def test_an_extra_output_is_trained_and_acting_ignores_it(own_tuple, graph, tmp_path):
    more = {**PLAIN, "model.kwargs.own_tuple": own_tuple, "algorithm.learning_rate": 0.05}
    run = train(tmp_path, Bit, 3200, more, algo=Guessing, model=Net, graph=graph)
    assert last(run, "train/error") < run.metrics()[0]["train/error"] / 2
    assert parlzoo.load(run).act(np.ones(1), greedy=True) == 1


def test_check_counts_what_the_algorithm_trains(monkeypatch):
    from parlzoo.checks import suite

    monkeypatch.setattr(
        suite, "CHECKS", [each for each in suite.CHECKS if each.name not in ("static", "export", "onnx")]
    )
    (finding,) = parlzoo.check(Net, "CueRecall", set={"actors.count": 0}).findings
    assert "head.guess" in finding.detail and "--algo" in finding.detail
    assert parlzoo.check(Net, "CueRecall", set={"actors.count": 0}, algo=Guessing).ok


class Counting(Bit):
    def reset(self, **options):
        super().reset(**options)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.time += 1
        return np.float32([self.time]), self.time, self.time == 3, False, {"twice": 2 * self.time, "at": {"xy": [1, 2]}}


class Reading(parlzoo.A2C):
    reads_next_observation, info_shapes = True, {"twice": (), "at.xy": (2,)}

    def shape_rewards(self, batch):
        return 10 * batch.reward

    def loss(self, output, minibatch):
        time = minibatch.inputs.observation[..., 0] + 1
        errors = [
            minibatch.next_observation[..., 0] - time,
            minibatch.reward - 10 * time,
            minibatch.info["twice"] - 2 * time,
        ]
        errors += [minibatch.info["at.xy"][..., 1] - 2, minibatch.ended.astype("float32") - (time - 2).clip(min=0)]
        return super().loss(output, minibatch)[0], {"wrong": sum(error.abs().sum() for error in errors)}


@pytest.mark.parametrize("actors", [0, pytest.param(2, marks=slow)])
def test_the_loss_sees_the_true_next_observation_shaped_rewards_and_info(actors, graph, tmp_path):
    run = train(tmp_path, Counting, 192, {**QUICK, "actors.count": actors}, algo=Reading, graph=graph)
    assert [line["train/wrong"] for line in run.metrics()] == [0, 0] and last(run, "episode/return") == 6


def test_an_entry_of_info_that_is_missing_is_named(tmp_path):
    with pytest.raises(parlzoo.TrainingError, match=r"reads info\['twice'\]"):
        train(tmp_path, Bit, 64, QUICK, algo=Reading)


def test_own_settings_have_defaults_types_and_hints(cli, tmp_path):
    (tmp_path / "a.yaml").write_text(f"env: {{name: CueRecall}}\nalgorithm:\n  source: {__file__}:Guessing\n  beta: 2")

    def dry_run(*flags):
        return cli("train", "a.yaml", "--dry-run", "--set=actors.count=0", *flags)

    settings = json.loads(dry_run().out)["algorithm"]
    assert [settings[key] for key in ("name", "beta", "gamma", "epochs")] == ["ppo", 2, 0.7, 4]
    assert "algorithm.betta is not a known key. Did you mean 'beta'?" in dry_run("--set=algorithm.betta=1").err
    assert "algorithm.beta is 'much', but should be a valid number" in dry_run("--set=algorithm.beta=much").err
    assert "Did you mean 'beta'" in dry_run("--set=algorithm.schedules.betta=linear").err
    with pytest.raises(parlzoo.ConfigError, match=r"algorithm\.beta is not a known key"):
        resolve([layer_from_pairs("test", {"algorithm.name": "ppo", "algorithm.beta": 1})])
    with pytest.raises(parlzoo.ConfigError, match="Did you mean 'beta'"):
        Guessing(tiny(), Discrete(3), betta=1)


class SetBeta(parlzoo.Callback):
    def __init__(self, at=None):
        self.at = at

    def on_update(self, trainer, metrics):
        trainer.log("mine/ratio", metrics["train/weighted"] / metrics["train/error"])
        if trainer.step == self.at:
            trainer.agent.algorithm.change_settings(beta=8)


@BOTH
def test_a_setting_follows_its_schedule_and_a_callback_and_a_resume_keeps_both(graph, tmp_path):
    more = {
        **PLAIN,
        "run.log_interval": 64,
        "algorithm.schedules": {"beta": [[0, 1], [256, 0]], "clip_range": "linear"},
    }
    more |= {"run.callbacks": [{"source": f"{__file__}:SetBeta", "kwargs": {"at": 64}}]}
    train(tmp_path, Bit, 128, more, algo=Guessing, model=Net, graph=graph, run_id="run")
    run = parlzoo.train(env=Bit, runs_dir=tmp_path, run_id="run", resume=True, steps=192, progress=False)
    for tag in ("mine/ratio", "train/beta"):
        assert [line[tag] for line in run.metrics()] == pytest.approx([0.5, 8 * 0.75, 8 * 0.5])
    assert run.metrics()[1]["train/clip_range"] == pytest.approx(0.1)
    if graph == "dynamic":
        flags = {"steps": 256, "set": {"algorithm.beta": 4}, "progress": False}
        assert last(parlzoo.train(env=Bit, runs_dir=tmp_path, run_id="run", resume=True, **flags), "train/beta") == 1


def test_what_shapes_a_batch_cannot_change():
    with pytest.raises(parlzoo.UserError, match="rollout_length can't change"):
        make_agent().algorithm.change_settings(rollout_length=3)


@pytest.mark.parametrize(("target", "steps"), [(None, 8), (1e-9, 2)])
def test_target_kl_ends_an_update_early(target, steps):
    agent = make_agent(epochs=8, target_kl=target, learning_rate=0.01)
    agent.learn(make_collector(agent).collect()[0])
    assert agent.algorithm.optimizer.steps == steps


def test_the_three_methods_make_up_learn():
    whole, by_hand = make_agent(epochs=2, minibatches=2), make_agent(epochs=2, minibatches=2)
    batch = make_collector(make_agent(), Noise).collect()[0]
    whole.learn(batch)
    for minibatch in by_hand.algorithm.minibatches(batch):
        by_hand.algorithm.compute_gradients(minibatch)
        by_hand.algorithm.apply_gradients()
    np.testing.assert_equal(whole.get_weights(), by_hand.get_weights())


def test_a_restored_agent_learns_on_bit_for_bit_with_all_that_it_owns(tmp_path):
    def build():
        return parlzoo.Agent(Guessing(Net(Box(0, 1, (1,)), Discrete(2)), Discrete(2), rollout_length=4))

    first, second = build(), build()
    with parlzoo.Collector(Bit, first, 4) as collector:
        batch = collector.collect()
    first.learn(batch)
    first.save(tmp_path / "a")
    second.restore(tmp_path / "a")
    second.save(tmp_path / "b")  # before its first step, Paddle's optimizer has made no state
    np.testing.assert_equal(own_state(tmp_path / "a"), own_state(tmp_path / "b"))
    for agent, name in ((first, "c"), (second, "d")):
        agent.learn(batch)
        agent.save(tmp_path / name)
    assert own_state(tmp_path / "c")["algorithm.updates/"] == 16
    np.testing.assert_equal(own_state(tmp_path / "c"), own_state(tmp_path / "d"))
    np.testing.assert_equal(first.get_weights(), second.get_weights())


def test_a_target_network_is_kept_and_what_is_missing_is_named(caplog):
    algorithm = make_agent().algorithm
    algorithm.targets_by_name = {"slow": copy.deepcopy(algorithm.model)}
    saved = {key: array + 1 for key, array in get_state(algorithm, "a").items()}
    set_state(algorithm, "a", saved)
    np.testing.assert_equal(get_state(algorithm, "a"), saved)
    set_state(algorithm, "a", {})
    assert "has no a.targets_by_name.slow, so that starts afresh" in caplog.text


@slow
@linux_only
def test_a_killed_run_resumes_with_nothing_lost_and_a_sweep_is_grouped_by_the_setting(cli, tmp_path):
    (tmp_path / "die.py").write_text("""
import os, parlzoo
class Die(parlzoo.Callback):
    def on_update(self, trainer, metrics):
        if trainer.step == 192 and "DIE" in os.environ:
            os.kill(os.getpid(), 9)
""")
    flags = [f"--algo={__file__}:Guessing", f"--model={__file__}:Net", "--env=CueRecall", "--steps=256"]
    settings = {"actors.count": 0, "algorithm.rollout_length": 4, "run.checkpoint_interval": 128, **PLAIN}
    flags += [f"--set={key}={value}" for key, value in settings.items()]
    first = [*flags, "--set=algorithm.beta=3", "--set=run.callbacks=die.py:Die", "--run-id=a"]
    assert python("-m", "parlzoo", "train", *first, cwd=tmp_path, DIE="1").returncode == -signal.SIGKILL
    assert cli("train", "--resume=a").status == 0
    run = parlzoo.Run(tmp_path / "runs/a")
    state = own_state(run.checkpoint)
    assert state["algorithm.updates/"] == 4 * 8 and last(run, "train/weighted") == pytest.approx(
        3 * last(run, "train/error")
    )
    assert state["algorithm.adam/0_beta1_pow_acc_0"] == pytest.approx(0.9**33)

    assert cli("sweep", *flags, "--vary=algorithm.beta=0.1,2", "--seeds=1,2", "--runs-dir=sweep").status == 0
    rows = report(tmp_path / "sweep", None)["results"]
    assert [(row["agent"], row["seeds"]) for row in rows] == [(f"ppo algorithm.beta={x}", 2) for x in (0.1, 2.0)]


class Twice(parlzoo.PPO):
    def loss(self, output, minibatch):
        loss, metrics = super().loss(output, minibatch)
        again, _ = self.model(minibatch.inputs, minibatch.state)
        return loss + again.value.mean(), {**metrics, "gap": (again.value - output.value).abs().max()}


def test_a_loss_may_run_the_model_again_in_static_graph(tmp_path, monkeypatch):
    monkeypatch.setenv("PARLZOO_COMPILE_TIMEOUT", "300")
    assert last(train(tmp_path, "CueRecall", 64, QUICK, algo=Twice, graph="static"), "train/gap") == 0


@linux_only
def test_a_call_that_never_returns_from_c_is_ended_with_a_message():
    code = """import ctypes
from parlzoo.common.deadline import deadline
with deadline(60, "early"):
    pass
with deadline(0.2, "too long"):
    ctypes.PyDLL(None).sleep(200)
"""
    result = python("-c", code)
    assert (result.returncode, result.stderr) == (-signal.SIGKILL, b"too long\n")


class ForParl(nn.Layer):
    def __init__(self):
        super().__init__()
        self.body, self.logits, self.critic = nn.Linear(1, 2), nn.Linear(2, 2), nn.Linear(2, 1)

    def policy(self, obs):
        return self.logits(self.body(obs))

    def value(self, obs):
        return self.critic(self.body(obs)).tanh()


@pytest.mark.parametrize(
    ("model", "algo", "hidden"), [(ForParl, "ppo", "body.weight"), (Net, Guessing, "encoder.weight")]
)
def test_muon_steps_hidden_matrices_only(model, algo, hidden, graph, tmp_path):
    for steps in (64, 128):
        more = {**PLAIN, "algorithm.optimizer": "muon"}
        run = train(tmp_path, Bit, steps, more, model=model, algo=algo, graph=graph, run_id="a", resume=steps > 64)
        assert [key for key in storage.read_arrays(run.checkpoint, "optimizer") if "momentum" in key] == [
            f"momentum/{hidden}"
        ]


def test_a_run_in_which_muon_stepped_an_output_layer_still_resumes():
    optimizer = parlzoo.Optimizer(ForParl(), 1.0, muon=True)
    state = {"steps": np.array([3]), "momentum/logits.weight": np.ones((2, 2), np.float32)}
    optimizer.set_state(state)
    optimizer.find_output_layers(lambda: pytest.fail("it has chosen already"))
    np.testing.assert_equal(optimizer.get_state(), state)


def test_a_parl_model_with_only_forward_is_told_what_it_needs(tmp_path):
    class CartpoleModel(nn.Layer):
        def __init__(self, obs_dim, act_dim):
            super().__init__()
            self.fc = nn.Linear(obs_dim, act_dim)

    with pytest.raises(parlzoo.ModelError, match=r"CartpoleModel lacks policy\(obs\) and value\(obs\)\..*no softmax"):
        train(tmp_path, Bit, model=CartpoleModel)


class Penalised(parlzoo.PPO):
    """A name, a counter that the loss reads, a target network, a bare parameter, and words that the base uses too."""

    name, counters = "penalised", ("coefficient", "history")

    def __init__(self, model, action_space, **settings):
        super().__init__(model, action_space, **settings)
        self.coefficient, self.history, self.learning_rate, self.rewards = 1.0, [0, 0], 1e-3, []
        self.target, self.alpha = copy.deepcopy(model), paddle.create_parameter([1], "float32")
        rate = paddle.optimizer.lr.LinearWarmup(paddle.optimizer.lr.CosineAnnealingDecay(0.1, 9), 2, 0, 0.1)
        self.deep = {"a": [paddle.optimizer.Adam(rate, parameters=[self.alpha])]}

    def on_first_weights(self):
        self.model.sync_weights_to(self.target)

    def loss(self, output, minibatch):
        loss, metrics = super().loss(output, minibatch)
        return loss, {**metrics, "coefficient": self.coefficient, "clip": self.config.clip_range}

    def learn(self, batch):
        for minibatch in self.minibatches(batch):
            metrics = self.compute_gradients(minibatch) | self.apply_gradients()
        self.coefficient, self.history[1] = 2 * self.coefficient, self.history[1] + 1
        self.alpha.set_value(self.alpha + 1)
        return metrics


@BOTH
def test_counters_parameters_and_schedules_hold_under_a_learn_of_ones_own(graph, tmp_path, short_calibration):
    more = {"run.log_interval": 64, "model.core": "none", "algorithm.schedules.clip_range": [[0, 1], [256, 0]]}
    for steps in (128, 192):
        run = train(tmp_path, "CartPole-v1", steps, more, algo=Penalised, graph=graph, run_id="a", resume=steps > 128)
    assert [line["train/coefficient"] for line in run.metrics()] == [1, 2, 4]
    assert [line["train/clip"] for line in run.metrics()] == pytest.approx([0.2, 0.15, 0.1])
    first, state = own_state(run.path / "checkpoints/step-0000000000"), own_state(run.checkpoint)
    assert state["algorithm.alpha/"] == pytest.approx(first["algorithm.alpha/"] + 3)
    assert state["algorithm.history/"].tolist() == [0, 3] and "algorithm.deep.a.0/LR_Scheduler" in state
    assert first["algorithm.target/head.value_scale"] > 1
    assert storage.read_record(run.checkpoint)["config"]["algorithm"]["normalize_advantages"]  # PPO's default
