"""V-trace and GAE against the papers' sums, written out term by term."""

import json
import os
from pathlib import Path

import numpy as np
import paddle
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from parlzoo.algorithms import gae, vtrace

cases = settings(max_examples=25, deadline=None, derandomize=True, database=None)


def rollout(seed, steps):
    rng = np.random.default_rng(seed)
    discounts = 0.9 * (rng.random((steps, 2)) > 0.25)
    return rng.normal(size=(steps, 2)), rng.normal(size=(steps, 2)), discounts, rng.normal(size=(steps + 1, 2))


def run_vtrace(*arrays, **options):
    return [result.numpy() for result in vtrace(*(paddle.to_tensor(np.float32(a)) for a in arrays), **options)]


def test_gae_by_hand():
    advantages = gae(np.array([1.0, 2.0]), np.array([0.5, 0.5]), np.array([4.0, 2.0, 6.0]), 0.5)
    assert advantages.tolist() == [-2 + 0.25 * 3, 3]


@cases
@given(st.integers(0, 999), st.integers(1, 8), st.floats(0, 1))
def test_gae_is_the_weighted_mean_of_n_step_returns(seed, steps, trace_lambda):
    _, rewards, discounts, values = rollout(seed, steps)

    def n_step(t, n):
        return values[t] if n == 0 else rewards[t] + discounts[t] * n_step(t + 1, n - 1)

    for t, advantage in enumerate(gae(rewards, discounts, values, trace_lambda)):
        longest = steps - t
        expected = sum((1 - trace_lambda) * trace_lambda ** (n - 1) * n_step(t, n) for n in range(1, longest))
        expected += trace_lambda ** (longest - 1) * n_step(t, longest)
        np.testing.assert_allclose(advantage, expected - values[t], atol=1e-9)


@cases
@given(st.integers(0, 999), st.integers(1, 8), st.sampled_from([1.0, 0.7]), st.sampled_from([1.0, 3.0]))
def test_vtrace_is_equation_1(seed, steps, trace_lambda, clip_rho):
    log_ratios, rewards, discounts, values = arrays = rollout(seed, steps)
    ratios, expected = np.exp(log_ratios), values.copy()
    for s in range(steps):
        for t in range(s, steps):
            weight = np.prod(discounts[s:t] * trace_lambda * np.minimum(1, ratios[s:t]), axis=0)
            error = rewards[t] + discounts[t] * values[t + 1] - values[t]
            expected[s] += weight * np.minimum(clip_rho, ratios[t]) * error
    targets, advantages = run_vtrace(*arrays, trace_lambda=trace_lambda, clip_rho=clip_rho, clip_pg_rho=2.0)
    np.testing.assert_allclose(targets, expected[:-1], atol=1e-4)
    following = trace_lambda * expected[1:] + (1 - trace_lambda) * values[1:]
    np.testing.assert_allclose(
        advantages, np.minimum(2, ratios) * (rewards + discounts * following - values[:-1]), atol=1e-4
    )


def test_vtrace_on_policy_is_gae():
    log_ratios, *rest = rollout(0, 8)
    np.testing.assert_allclose(run_vtrace(0 * log_ratios, *rest, trace_lambda=0.8)[1], gae(*rest, 0.8), atol=1e-5)


@pytest.mark.skipif("RETURNS_REFERENCE" not in os.environ, reason="set it to a JSON file of PARL's and rlax's outputs")
def test_against_outside_figures():
    reference = json.loads(Path(os.environ["RETURNS_REFERENCE"]).read_text())
    for case in reference["vtrace"]:
        log_ratios = np.subtract(case["target_log_probs"], case["behaviour_log_probs"])
        values = [*case["values"], case["bootstrap_value"]]
        clips = {key: case[key] or np.inf for key in ("clip_rho", "clip_pg_rho")}
        results = run_vtrace(log_ratios, case["rewards"], case["discounts"], values, **clips)
        np.testing.assert_allclose(results, [case["vs"], case["pg_advantages"]], rtol=1e-5, atol=1e-5)
    case = reference["gae"]
    arrays = [np.array(case[key], float) for key in ("rewards", "discounts", "values_with_bootstrap")]
    for trace_lambda, expected in case["advantages_by_lambda"].items():
        np.testing.assert_allclose(gae(*arrays, float(trace_lambda)), expected, atol=1e-3)
