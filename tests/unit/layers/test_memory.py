"""The promises of a recurrent model, for every kind of core."""

import numpy as np
import paddle
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kit import CORES, assert_close, gradients, make_agent, random_inputs, random_state, run, tiny
from paddle import nn

import parlzoo
from parlzoo import layers
from parlzoo.common import tree
from parlzoo.core.tensors import to_tensors

every_core = pytest.mark.parametrize("core", CORES)
RECURRENT = [core for core in CORES if core != "none"]
seeded_cases = settings(max_examples=8, deadline=None, derandomize=True, database=None)
sizes = given(steps=st.integers(1, 9), rows=st.integers(1, 4), seed=st.integers(0, 999))


@every_core
@seeded_cases
@sizes
def test_stepping_equals_unrolling(core, steps, rows, seed):
    model, rng = tiny(core), np.random.default_rng(seed)
    inputs, state = random_inputs(rng, steps, rows), random_state(rng, model, rows)
    whole, last_state = run(model, inputs, state)
    assert whole.policy.shape == (steps, rows, 3)
    assert whole.value.shape == (steps, rows)
    for t in range(steps):
        output, state = run(model, tree.take(inputs, slice(t, t + 1)), state)
        assert_close(output, tree.take(whole, slice(t, t + 1)))
    assert_close(state, last_state)


@every_core
@seeded_cases
@sizes
def test_each_episode_runs_as_if_alone(core, steps, rows, seed):
    """Whatever came before it, and whatever is in the other rows."""
    model, rng = tiny(core), np.random.default_rng(seed)
    inputs = random_inputs(rng, steps, rows)
    inputs.first[rng.integers(steps), 0] = True
    whole, _ = run(model, inputs, random_state(rng, model, rows))
    fresh = tree.apply(lambda leaf: leaf.numpy(), model.initial_state(1))
    for start, row in zip(*inputs.first.nonzero(), strict=True):
        part = (slice(start, None), slice(row, row + 1))
        alone = tree.apply(np.copy, tree.take(inputs, part))
        alone.previous_action[0], alone.previous_reward[0] = 0, 0
        assert_close(run(model, alone, fresh)[0], tree.take(whole, part))


@pytest.mark.parametrize("core", RECURRENT)
def test_gradients_cross_time_but_no_episode_start_and_no_row(core):
    model, inputs = tiny(core), random_inputs(np.random.default_rng(0), 6, 2)
    inputs.first[:] = False
    inputs.first[2, 0] = True
    inputs = to_tensors(inputs)
    inputs.observation.stop_gradient = False
    model(inputs, model.initial_state(2))[0].value[5, 0].backward()
    reached = np.abs(inputs.observation.grad.numpy()).sum(-1) > 0
    assert reached[:, 0].tolist() == [False, False, True, True, True, True]
    assert not reached[:, 1].any()


@pytest.mark.parametrize("plain", ["0", "1"])
@pytest.mark.parametrize("core", ["lstm", "gru"])
def test_cores_match_paddles_own_cells_in_value_and_gradient(core, plain, monkeypatch):
    monkeypatch.setenv("PARLZOO_PLAIN_OPS", plain)
    model, rng = tiny(core), np.random.default_rng(1)
    for bias in (model.core.cell.bias_ih, model.core.cell.bias_hh):
        bias.set_value(rng.normal(size=bias.shape).astype(np.float32))
    inputs, start = to_tensors(random_inputs(rng, 7, 3)), random_state(rng, model, 3)
    features = rng.normal(size=(7, 3, 8)).astype(np.float32)
    results = []
    for candidate in (model.core, layers.Cell(model.core.cell)):
        x, state = tree.apply(lambda array: paddle.to_tensor(array, stop_gradient=False), (features, start))
        outputs = candidate(x, inputs, state)
        sum((leaf * leaf).sum() for leaf in tree.leaves(outputs)).backward()
        tensors = (outputs, tree.apply(lambda leaf: leaf.grad, (x, state)))
        results.append((tree.apply(lambda leaf: leaf.numpy(), tensors), gradients(model)))
    assert len(results[0][1]) == 4
    assert_close(*results)


@pytest.mark.skipif(paddle.__version__ < "3", reason="Paddle 2.6 has no projection")
def test_a_projected_lstm_cell_is_a_core():
    model = tiny("none")
    model.core = nn.LSTMCell(8, 12, proj_size=8)
    _, state = model(to_tensors(random_inputs(np.random.default_rng(0), 3, 2)), model.initial_state(2))
    assert [list(leaf.shape) for leaf in state] == [[2, 8], [2, 12]]


@pytest.mark.parametrize("core", ["half", "gru", "nested"])
def test_an_episode_starts_from_the_initial_state(core):
    model, inputs = tiny(core), random_inputs(np.random.default_rng(0), 1, 2)
    fresh = tree.apply(lambda leaf: leaf.numpy(), model.initial_state(2))
    assert_close(*(run(model, inputs._replace(first=np.full((1, 2), first)), fresh) for first in (True, False)))


def test_the_previous_action_and_reward_each_reach_the_core():
    model, rng = tiny("everything"), np.random.default_rng(0)
    inputs, state = random_inputs(rng, 1, 1)._replace(first=np.array([[False]])), random_state(rng, model, 1)
    value = run(model, inputs, state)[0].value
    assert run(model, inputs._replace(previous_action=(inputs.previous_action + 1) % 3), state)[0].value != value
    assert run(model, inputs._replace(previous_reward=inputs.previous_reward + 1), state)[0].value != value


@pytest.mark.parametrize("graph", ["dynamic", "static"])
def test_an_agent_keeps_memory_by_slot_for_any_number_of_rows(graph):
    agent, inputs = make_agent(graph=graph), random_inputs(np.random.default_rng(0), 5, 8)
    inputs.first[0] = True
    together = [agent.predict(tree.take(inputs, t)).value for t in range(5)]
    agent.reset()
    for t in range(5):
        for slots in ([4], [7, 0, 2]):
            assert_close(agent.predict(tree.take(inputs, (t, slots)), slots).value, together[t][slots])


def test_an_agent_needs_only_an_observation_and_first():
    decision = make_agent().sample(parlzoo.Inputs(np.zeros((2, 3)), np.ones(2, bool)))
    assert decision.action.shape == (2,)
    with pytest.raises(parlzoo.ModelError, match="previous_action"):
        make_agent(core="everything").sample(parlzoo.Inputs(np.zeros((2, 3)), np.ones(2, bool)))
