"""The ways in which users make environments, and the checks of an environment alone."""

import contextlib
import functools
import itertools

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from processes import python
from small_envs import QUICK, Bit, last, train

import parlzoo
from parlzoo.config import EnvConfig
from parlzoo.envs import EnvSpec
from parlzoo.evaluation import evaluate_policy
from parlzoo.rollout.async_collector import collector_for
from parlzoo.training.calibration import RandomAgent

slow = pytest.mark.slow


@pytest.mark.parametrize("num_envs", [1, 4])
@pytest.mark.parametrize(
    "wrap", [lambda env: env, gymnasium.wrappers.RecordEpisodeStatistics, lambda env: SyncVectorEnv([lambda: env] * 4)]
)
def test_a_factory_that_returns_one_object_is_rejected(num_envs, wrap, tmp_path):
    env = Bit()
    with pytest.raises(parlzoo.UserError, match="the same environment twice"):
        train(tmp_path, lambda: wrap(env), more={**QUICK, "env.num_envs": num_envs})


class Licensed(Bit):
    def __init__(self, lock):
        super().__init__(length=3)
        self.lock = parlzoo.Run(lock).path
        self.lock.touch(exist_ok=False)

    def close(self):
        self.lock.unlink()


@pytest.mark.parametrize(("algo", "actors"), [("impala", 0), pytest.param("impala", 1, marks=slow)])
def test_one_environment_is_never_open_twice(algo, actors, tmp_path, short_calibration):
    more = {"env.num_envs": 1, "env.kwargs.lock": str(tmp_path / "lock"), "actors.count": actors}
    more |= {"run.eval_interval": 8, "run.eval_episodes": 3}
    run = train(tmp_path, f"{__file__}:Licensed", 16, more, algo=algo)
    assert sum("eval/return" in line for line in run.metrics()) == 2
    policy = parlzoo.load(run)
    result = evaluate_policy(policy.player, policy.env_spec(), 3, in_worker=actors > 0)
    assert len(result.returns) == parlzoo.play(run, tmp_path / "a.gif").steps == 3
    assert not (tmp_path / "lock").exists()


def test_a_second_instance_that_fails_names_the_setting_and_closes_the_first(tmp_path):
    with pytest.raises(parlzoo.TrainingError, match=r"set env\.num_envs to 1"):
        train(tmp_path, functools.partial(Licensed, tmp_path / "lock"), more=QUICK)
    assert not (tmp_path / "lock").exists()


class Clock(gymnasium.Env):
    """Shows its time and pays the next. The mask allows one action, and episodes of odd length are cut off."""

    observation_space, action_space = Box(0, 9, (1,)), Discrete(2)

    def __init__(self, length):
        self.length = length

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return self.observe()

    def step(self, action):
        assert action == self.time % 2
        self.time += 1
        over, (observation, info) = self.time == self.length, self.observe()
        return observation, self.time, over and self.length % 2 == 0, over and self.length % 2 == 1, info

    def observe(self):
        return np.float32([self.time]), {"action_mask": np.eye(2, dtype=np.int8)[self.time % 2]}


class TimeIsValue(RandomAgent):
    def step(self, inputs, state):
        return super().step(inputs, state)[0]._replace(value=inputs.observation[:, 0]), state


def clocks(mode, kind=SyncVectorEnv):
    return kind([functools.partial(Clock, length) for length in (1, 2, 5)], copy=False, autoreset_mode=mode)


@pytest.mark.parametrize("kind", [SyncVectorEnv, pytest.param(AsyncVectorEnv, marks=slow)])
@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_vector_env_gives_the_same_transitions_in_every_mode(mode, kind):
    spec = EnvSpec.of(EnvConfig(name="a:b"), functools.partial(clocks, mode, kind))
    with contextlib.closing(spec.open([0])) as envs:
        collector = collector_for(envs, TimeIsValue(envs.spaces.action), 6)
        batches, episodes = zip(*(collector.collect() for _ in range(4)), strict=True)
    for batch in batches:
        time, ended = batch.inputs.observation[..., 0], batch.terminated | batch.truncated
        assert (batch.reward == time[:-1] + 1).all() and (time[1:] == np.where(ended, 0, time[:-1] + 1)).all()
        assert (batch.inputs.first[1:] == ended).all() and (batch.terminated == (ended & (batch.reward == 2))).all()
        assert (batch.final_value == batch.reward * batch.truncated).all()
    assert {each[:3] for each in itertools.chain(*episodes)} == {(0, 1, 1), (1, 3, 2), (2, 15, 5)}


@pytest.mark.parametrize("actors", [0, pytest.param(2, marks=slow)])
def test_a_native_vector_env_trains_evaluates_and_plays(actors, tmp_path, graph, short_calibration):
    def make():
        return gymnasium.make_vec("CartPole-v1", 6)

    more = {"env.num_envs": ..., "algorithm.rollout_length": 32, "run.eval_episodes": 8, "actors.count": actors}
    run = train(tmp_path, make, 384, more, graph=graph)
    assert run.metrics()[0]["step"] == 6 * 32 * (actors or 1)
    assert last(run, "episode/return") == last(run, "episode/length") and last(run, "eval/return") > 8
    recording = parlzoo.play(run, tmp_path / "a.gif", env=make)
    assert recording.finished and recording.score == recording.steps
    with pytest.raises(parlzoo.ConfigError, match="one VectorEnv of 6"):
        train(tmp_path, make)


def test_an_id_that_the_script_registered_is_known_in_a_worker(tmp_path):
    (tmp_path / "script.py").write_text("""
import gymnasium
from parlzoo.config import EnvConfig
from parlzoo.envs import EnvSpec
from parlzoo.envs.tasks import CueRecall

class Mine(CueRecall): ...
gymnasium.register("ByClass-v0", Mine, kwargs={"cues": 5})
gymnasium.register("ByName-v0", "__main__:Mine", kwargs={"cues": 6})
gymnasium.register("Unsendable-v0", Mine, kwargs={"cues": open(__file__, "a")})
make = lambda: gymnasium.make("ByClass-v0", cues=gymnasium.make("ByName-v0").action_space.n + 1)
print(EnvSpec.of(EnvConfig(name="a:b"), make).read_spaces().action.n)
print(EnvSpec.of(EnvConfig(name="ByName-v0")).read_spaces().action.n)
""")
    result = python(tmp_path / "script.py")
    assert result.stdout.split() == [b"7", b"6"], result.stderr


class OldReset(Bit):
    def reset(self):
        return np.zeros(1)


class OldStep(Bit):
    def step(self, action):
        return np.zeros(1), 0.0, True, {}


@pytest.mark.parametrize("old", [type("Env", (), {"__module__": "gym.core"}), OldReset, OldStep])
def test_an_environment_for_the_old_gym_is_shown_the_way_over(old, tmp_path):
    with pytest.raises((parlzoo.UserError, parlzoo.TrainingError), match=r"old `gym`.*shimmy\.GymV21CompatibilityV0"):
        train(tmp_path, lambda: old(), more=QUICK)


class Unseeded(Bit):
    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bit = int(np.random.default_rng().integers(2))
        return self.show(self.bit), {}


def in_place():
    state = np.zeros(1, np.float32)
    return Bit(show=lambda bit: state.fill(bit) or state)


def rarely_outside():
    count = itertools.count()
    return Bit(Box(0, 1, (1,)), lambda bit: np.float32([bit + 5 * (next(count) % 2000 == 1999)]))


@pytest.mark.parametrize(
    ("env", "failed"),
    [
        (Bit, []),
        ("Taxi-v4" if "Taxi-v4" in gymnasium.registry else "Taxi-v3", []),
        (functools.partial(Clock, 4), ["gymnasium"]),  # it never seeds its generator
        (Unseeded, ["seeding"]),
        (in_place, ["in place"]),
        (rarely_outside, ["values"]),
        (lambda: Bit(pay=lambda *_: 1e6), ["rewards"]),
        (lambda: Bit(pay=lambda *_: 1e-6), ["rewards"]),
        (lambda: gymnasium.wrappers.NormalizeReward(Bit(pay=lambda bit, _: 1e6 * (bit - 0.5))), []),
    ],
)
def test_an_environment_is_checked_alone(env, failed):
    report = parlzoo.check(env=env, set={"actors.count": 0})
    names = [finding.name for finding in report.findings]
    assert names in (failed, ["gymnasium", *failed][: len(failed) * 2]), report
    assert not report.shapes and str(report).startswith("The environment ")


def test_the_command_checks_an_environment_in_a_worker(cli):
    result = cli("check", "--env", f"{__file__}:in_place")
    assert result.status == 2 and "Return a copy" in result.out and "stepping" not in result.out
