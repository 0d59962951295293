"""Numbers that are large, small, far from zero or late, and the wrappers that keep statistics of them."""

import functools
import json

import gymnasium
import numpy as np
import paddle
import pytest
from gymnasium import wrappers
from gymnasium.spaces import Box
from paths import FIXTURES
from small_envs import QUICK, Bit, last, mean_score, train

import parlzoo
from parlzoo import layers
from parlzoo.common import storage

pytestmark = pytest.mark.usefixtures("short_calibration")
slow = pytest.mark.slow
NO_CORE = {"model.core": "none", "algorithm.epochs": 4}


@pytest.mark.parametrize(
    ("low", "high"), [(10, 30), (1e9, 1e9 + 1), pytest.param(0, 1e-6, marks=slow), pytest.param(-1e8, 1e8, marks=slow)]
)
def test_an_amount_is_learnt_whatever_its_bounds_and_an_export_gives_it(low, high, tmp_path, graph):
    def make():
        def pay(bit, action):
            return -abs((action[0] - low) / (high - low) - 0.25 - 0.5 * bit)

        return Bit(action_space=Box(low, high, (1,), np.float64), pay=pay)

    run = train(tmp_path, make, 3200, {**QUICK, **NO_CORE, "algorithm.learning_rate": 0.002}, graph=graph)
    for source in (run, parlzoo.export(run, tmp_path / "export")):
        assert parlzoo.load(source).evaluate(16, greedy=True, env=make()).mean > -0.08


def test_weights_without_an_action_range_keep_the_environments_units():
    class Net(parlzoo.Model):
        def __init__(self):
            super().__init__()
            self.head = layers.ActorCritic(1, Box(10, 30, (1,)))

    net = Net()
    net.set_weights({name: array for name, array in net.get_weights().items() if "action_range" not in name})
    assert net.head(paddle.zeros([1, 1])).policy.tolist() == [[0, pytest.approx(np.log(0.5))]]


def test_weights_from_other_bounds_take_those_of_the_new_environment(tmp_path):
    def amounts(low):
        return Bit(action_space=Box(low, low + 2, (1,)), pay=lambda *_: 0)

    first = train(tmp_path, lambda: amounts(-1), 64, QUICK)
    second = train(tmp_path, lambda: amounts(50), 64, QUICK, init_from=first)
    assert parlzoo.load(second).act(np.zeros(1), greedy=True) == pytest.approx(51, abs=0.9)


@pytest.mark.parametrize("shape", [(1,), pytest.param((1, 16, 16), marks=slow)])
def test_normalize_keeps_up_with_what_random_play_never_showed(shape, tmp_path, graph):
    def make():
        shown = iter(range(10**6))  # each slot shows zeros for as long as random play lasts
        return Bit(Box(-np.inf, np.inf, shape), lambda bit: np.full(shape, (next(shown) > 130) * (20 + 2 * bit), "f4"))

    run = train(
        tmp_path,
        make,
        4000,
        {**NO_CORE, "algorithm.learning_rate": 0.003, "algorithm.collect_ahead": False},
        graph=graph,
        run_id="run",
    )
    assert last(run, "episode/return_mean") > 0.9
    count = storage.read_statistics(run.checkpoint, storage.LAYER_STATISTICS)["encoder.0"].to_array().flat[0]
    run = parlzoo.train(env=make, steps=4096, runs_dir=tmp_path, run_id="run", resume=True, progress=False)
    assert (
        storage.read_statistics(run.checkpoint, storage.LAYER_STATISTICS)["encoder.0"].to_array().flat[0] == count + 64
    )


class Net(parlzoo.Model):
    def __init__(self, observation_space, action_space, mean=None, frozen=False):
        super().__init__()
        self.encoder = paddle.nn.Sequential(layers.Normalize(observation_space), paddle.nn.Linear(1, 4))
        self.head = layers.ActorCritic(4, action_space)
        self.encoder[1].weight.stop_gradient = frozen
        if mean is not None:
            self.encoder[0].fit(np.array([mean]), np.array([4.0]))
            self.head.value_scale.set_value(np.float32([7]))


def far(length=1):
    return Bit(show=lambda bit: np.float32([500 + bit]), length=length)


@pytest.mark.parametrize(
    ("options", "mean", "value_scale"), [({}, 500.5, 1), ({"mean": 3.0}, 3, 7), ({"frozen": True}, 0, 1)]
)
def test_statistics_that_came_with_the_model_or_are_frozen_stay(options, mean, value_scale, tmp_path):
    run = train(tmp_path, far, model=Net, more={"model.kwargs": options})
    weights = storage.read_arrays(run.checkpoint, "weights")
    assert (weights["encoder.0.mean"], weights["head.value_scale"]) == (pytest.approx(mean, abs=0.1), value_scale)


def test_statistics_from_init_from_stay(tmp_path):
    first = train(tmp_path, far, model=Net)
    before, after = (
        storage.read_arrays(run.checkpoint, "weights")
        for run in (first, train(tmp_path, Bit, model=Net, init_from=first))
    )
    assert all(before[name] == after[name] for name in ("encoder.0.mean", "encoder.0.std"))


@pytest.mark.parametrize("size", [1, 2])
def test_a_minibatch_too_small_to_standardise_still_learns(size, tmp_path, graph):
    sizes = {"env.num_envs": 4, "algorithm.rollout_length": 1, "algorithm.minibatches": 4 // size}
    run = train(tmp_path, lambda: Bit(pay=lambda _, action: action), 120, {**QUICK, **NO_CORE, **sizes}, graph=graph)
    assert last(run, "episode/return_mean") > 0.9


def as_in_cleanrl():
    env = wrappers.NormalizeObservation(far(length=2))
    env = wrappers.TransformObservation(env, lambda seen: seen.clip(-10, 10), env.observation_space)
    return wrappers.TransformReward(wrappers.NormalizeReward(env), lambda reward: np.clip(reward, -10, 10))


def vectorised():
    env = gymnasium.vector.SyncVectorEnv([functools.partial(far, 2)] * 16)
    return wrappers.vector.NormalizeReward(wrappers.vector.NormalizeObservation(env))


def wrapped_slots():
    return gymnasium.vector.SyncVectorEnv([as_in_cleanrl] * 16, autoreset_mode="SameStep")


LISTED = {"env.wrappers": [f"gymnasium.wrappers:Normalize{what}" for what in ("Observation", "Reward")]}


@pytest.mark.parametrize(
    ("factory", "more"),
    [
        ("far", {**LISTED, "env.kwargs.length": 2}),
        ("as_in_cleanrl", {}),
        ("vectorised", {}),
        pytest.param("wrapped_slots", {}, marks=slow),
        pytest.param("as_in_cleanrl", {"actors.count": 2}, marks=slow),
    ],
)
def test_a_wrappers_statistics_are_shared_and_travel_and_scores_stay_true(factory, more, tmp_path, graph):
    run = train(
        tmp_path,
        f"{__file__}:{factory}",
        1920,
        {**QUICK, **NO_CORE, "algorithm.learning_rate": 0.004, "run.eval_episodes": 8, **more},
        graph=graph,
    )
    assert 1.8 < last(run, "episode/return_mean") <= 2 and 1.7 < last(run, "eval/return") <= 2
    saved = storage.read_statistics(run.checkpoint, storage.ENV_STATISTICS)
    assert saved["obs_rms"].mean == pytest.approx(500.5, abs=0.1) and saved["obs_rms"].count > 1920 + 400
    for source in (run, parlzoo.export(run, tmp_path / "export")):
        policy = parlzoo.load(source)
        assert policy.env_config.statistics == saved
        assert 1.8 < mean_score(policy, functools.partial(parlzoo.make_env, policy.env_config)) <= 2
        assert policy.env_config.statistics == saved


def test_statistics_continue_after_a_resume_and_an_environment_without_the_wrapper_is_rejected(tmp_path):
    def count(run):
        return storage.read_statistics(run.checkpoint, storage.ENV_STATISTICS)["return_rms"].count

    before = count(train(tmp_path, as_in_cleanrl, 64, QUICK, run_id="run"))
    run = train(tmp_path, as_in_cleanrl, 128, QUICK, run_id="run", resume=True)
    assert count(run) == pytest.approx(before + 64)
    with pytest.raises(parlzoo.UserError, match="trained under a wrapper that normalises"):
        parlzoo.load(run).evaluate(env=far())


def test_a_clipped_reward_under_a_frame_skip_is_scored_in_full(tmp_path):
    def make():
        return wrappers.MaxAndSkipObservation(wrappers.ClipReward(Bit(pay=lambda *_: 50, length=8), -1, 1), 4)

    run = train(tmp_path, make, 64, QUICK)
    assert (last(run, "episode/return"), last(run, "episode/length")) == (400, 2)


@pytest.mark.parametrize("name", ["run-v2", "export-v2-paddle"])
def test_format_version_2_keeps_acting(name):
    if name != "run-v2" and paddle.__version__.startswith("2."):
        pytest.skip("exported with Paddle 3")
    expected = json.loads((FIXTURES / "v2-actions.json").read_text())
    policy = parlzoo.load(FIXTURES / name)
    env = parlzoo.make_env(policy.env_config)
    observation, _ = env.reset(seed=0)
    for action in expected:
        np.testing.assert_allclose(policy.act(observation, greedy=True), action, atol=1e-4)
        observation = env.step(np.float32(action))[0]
