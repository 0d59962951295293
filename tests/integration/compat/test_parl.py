"""Against the real PARL, which `.ci/parl` installs. Importing it opens no connection, and nothing here runs xparl."""

import importlib
import os
import re

import numpy as np
import paddle
import parl_models
import pytest
from gymnasium.spaces import Box, Discrete
from paths import ROOT

import parlzoo
from parlzoo.common.spaces import Spaces
from parlzoo.compat.parl_model import ParlModel
from parlzoo.core.tensors import seeded
from parlzoo.layers import distribution

parl = (importlib.import_module if os.environ.get("PARLZOO_REQUIRE_PARL") else pytest.importorskip)("parl")

Shared, Gaussian = (parl_models.on(parl.Model, model) for model in (parl_models.Shared, parl_models.Gaussian))
T, B, GAMMA, ENTROPY, VALUE = 12, 5, 0.9, 0.03, 0.7
SEEN, CHOICES, FORCES = Box(-9, 9, (3,)), Discrete(4), Box(-1, 1, (2,))


class Comparison:
    """One model and one off-policy batch, with episodes that end inside it."""

    def __init__(self, action_space):
        rng, spaces = np.random.default_rng(0), Spaces(SEEN, action_space)
        with seeded(0):
            self.model = Shared(3, 4) if action_space is CHOICES else Gaussian(SEEN, FORCES)
        self.spaces = spaces

        def normal(*shape):
            return rng.standard_normal(shape, np.float32)

        ended = rng.random((T, B)) < 0.15
        self.batch = parlzoo.Batch(
            inputs=spaces.zeros_inputs(T + 1, B)._replace(observation=normal(T + 1, B, 3)),
            state=(),
            action=rng.integers(4, size=(T, B)) if action_space is CHOICES else normal(T, B, 2),
            policy=0.3 * normal(T, B, 4),
            value=normal(T + 1, B),
            reward=normal(T, B),
            terminated=ended,
            truncated=np.zeros_like(ended),
            final_value=np.zeros((T, B), np.float32),
        )

    def ours(self, algorithm, **settings):
        # PARL halves the squared error before it applies its weight.
        settings |= {"gamma": GAMMA, "entropy_weight": ENTROPY, "value_weight": VALUE / 2, "rollout_length": T}
        learner = algorithm(ParlModel(self.model, self.spaces), self.spaces.action, minibatches=1, **settings)
        loss, metrics = learner.objective(next(learner.minibatches(self.batch)))
        loss.backward()
        terms = [float(metrics["policy_loss"]), float(metrics["value_loss"]) / 2, float(metrics["entropy"])]
        return np.array([float(loss), *terms]), self.take_gradient()

    def theirs(self, algorithm, *arrays, **options):
        gradients = []
        algorithm.optimizer.step = lambda: gradients.append(self.take_gradient())
        return algorithm.learn(*map(flat, arrays), **options), gradients[0]

    def take_gradient(self):
        gradient = np.concatenate([p.grad.numpy().ravel() for p in self.model.parameters()])
        self.model.clear_gradients()
        return gradient

    def advantages_and_returns(self, trace_lambda):
        """By PARL's own function, which takes one episode at a time."""
        batch, advantages = self.batch, np.zeros((T, B), np.float32)
        for slot in range(B):
            for steps in np.split(np.arange(T), np.flatnonzero(batch.terminated[:-1, slot]) + 1):
                last = 0 if batch.terminated[steps[-1], slot] else batch.value[T, slot]
                rewards, values = batch.reward[steps, slot], batch.value[steps, slot]
                advantages[steps, slot] = parl.utils.calc_gae(rewards, values, last, GAMMA, trace_lambda)
        return advantages, advantages + batch.value[:-1]


def flat(array):
    """PARL's batches are one sequence after another."""
    return paddle.to_tensor(array.swapaxes(0, 1).reshape(-1, *array.shape[2:]))


def assert_same(ours, terms, gradient, count=1):
    terms, gradient = np.array([float(term) for term in terms]) / count, gradient / count
    print(
        f"Largest difference: loss {np.abs(ours[0] - terms).max():.1e}, gradient {np.abs(ours[1] - gradient).max():.1e}"
    )
    np.testing.assert_allclose(ours[0], terms, rtol=1e-5, atol=1e-6)
    np.testing.assert_allclose(ours[1], gradient, rtol=1e-4, atol=1e-5)


def test_impala_has_parls_loss():
    both = Comparison(CHOICES)
    batch = both.batch
    ours = both.ours(parlzoo.IMPALA, trace_lambda=1.0, clip_rho=1.5, clip_pg_rho=1.2)
    # PARL takes a last step only for its value.
    rest = [np.concatenate([x, x[-1:]]) for x in (batch.action, batch.policy, batch.reward, batch.terminated)]
    algorithm = parl.algorithms.IMPALA(both.model, T + 1, GAMMA, VALUE, 1.5, 1.2)
    options = {"learning_rate": 0.0, "entropy_coeff": -ENTROPY}
    (loss, _), gradient = both.theirs(algorithm, batch.inputs.observation, *rest, **options)
    assert_same(ours, [loss.total_loss, loss.pi_loss, loss.vf_loss, loss.entropy], gradient, T * B)


def test_a2c_has_parls_loss():
    both = Comparison(CHOICES)
    ours = both.ours(parlzoo.A2C, trace_lambda=0.8)
    arrays = (both.batch.inputs.observation[:-1], both.batch.action, *both.advantages_and_returns(0.8))
    algorithm = parl.algorithms.A2C(both.model, VALUE)
    assert_same(ours, *both.theirs(algorithm, *arrays, learning_rate=0.0, entropy_coeff=-ENTROPY), T * B)


@pytest.mark.parametrize("action_space", [CHOICES, FORCES], ids=["discrete", "continuous"])
def test_ppo_has_parls_loss(action_space):
    both = Comparison(action_space)
    batch = both.batch
    ours = both.ours(parlzoo.PPO, trace_lambda=0.8, clip_range=0.2, normalize_advantages=False)
    advantages, returns = both.advantages_and_returns(0.8)
    log_prob = distribution(paddle.to_tensor(batch.policy), action_space).log_prob(paddle.to_tensor(batch.action))
    plain = {"use_clipped_value_loss": False, "norm_adv": False, "continuous_action": action_space is FORCES}
    algorithm = parl.algorithms.PPO(both.model, 0.2, VALUE, ENTROPY, **plain)
    arrays = (batch.inputs.observation[:-1], batch.action, batch.value[:-1], returns, log_prob.numpy(), advantages)
    (value, policy, entropy), gradient = both.theirs(algorithm, *arrays)
    assert_same(ours, [policy + VALUE * value - ENTROPY * entropy, policy, value, entropy], gradient)


@pytest.mark.parametrize(("graph", "actors"), [("dynamic", 1), ("static", 0)])
def test_a_real_model_learns(graph, actors, tmp_path):
    settings = {"actors.count": actors, "algorithm.learning_rate": 0.01, "run.eval_episodes": 0}
    options = {"graph": graph, "steps": 15_000, "set": settings, "runs_dir": tmp_path, "progress": False}
    run = parlzoo.train(algo="ppo", env="CartPole-v1", model=Shared, **options)
    score = parlzoo.load(run, model=Shared).evaluate(5).mean
    print(f"Score: {score}")
    assert score > 45  # random play scores about 22


def test_the_model_in_the_docs_starts_from_weights_that_parl_saved(cli, tmp_path):
    page = (ROOT / "docs" / "parl.md").read_text(encoding="utf-8")
    (tmp_path / "atari_model.py").write_text(re.search(r"```python\n(import parl\n.*?)```", page, re.DOTALL)[1])
    original = parlzoo.sources.load("atari_model.py:AtariModel")(6)
    assert isinstance(original, parl.Model)
    parl.Agent(parl.algorithms.IMPALA(original, T, GAMMA, VALUE, 1.0, 1.0)).save("model.ckpt")

    settings = ["env.frame_stack=4", "env.num_envs=2", "actors.count=0", "run.eval_episodes=0"]
    flags = ["--model", "atari_model.py:AtariModel", "--init-from", "model.ckpt", "--steps", 32, "--run-id", "a"]
    result = cli("train", *flags, *(f"--set={setting}" for setting in [*settings, "algorithm.learning_rate=0"]))
    assert result.status == 0, result.err
    weights = parlzoo.load(tmp_path / "runs" / "a").player.get_weights()
    np.testing.assert_equal(weights, dict(original.get_weights()))
    original.set_weights(weights)  # and they go back
