"""Actions, masks, pictures and running statistics, against known answers."""

import numpy as np
import paddle
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Text, Tuple
from scipy import stats

from parlzoo import UserError, layers
from parlzoo.common import actions, masks, observations
from parlzoo.common.moments import Moments
from parlzoo.common.spaces import Spaces

MIXED = Dict([("size", Box(10, 30, (1,))), ("side", Discrete(3, start=5)), ("more", Tuple([MultiBinary(2)]))])


def test_a_row_holds_the_choices_and_then_the_amounts():
    assert (actions.branches(MIXED), actions.amounts(MIXED), actions.policy_size(MIXED)) == ([3, 2, 2], 1, 9)
    action = actions.to_env_action(MIXED, np.float32([2, 0, 1, 99]))
    assert (action["side"], action["more"][0].tolist(), action["size"].tolist()) == (7, [0, 1], [30])
    assert MIXED.contains(action)


def test_a_mixed_distribution_is_the_product_of_its_parts():
    policy = np.random.default_rng(0).normal(size=(1, 9)).astype(np.float32)
    parts = [np.exp(x) / np.exp(x).sum() for x in np.split(policy[0, :7], [3, 5])]
    normal = stats.norm(policy[0, 7], np.exp(policy[0, 8]))
    found = layers.distribution(paddle.to_tensor(policy), MIXED)
    log_prob = np.log(parts[0][2] * parts[1][0] * parts[2][1]) + normal.logpdf(0.5)
    assert found.log_prob(paddle.to_tensor([[2.0, 0, 1, 0.5]])).item() == pytest.approx(log_prob, 1e-5)
    assert found.entropy().item() == pytest.approx(sum(map(stats.entropy, parts)) + normal.entropy(), 1e-5)


@pytest.mark.parametrize(
    ("low", "high", "offset", "scale", "dtype"),
    [
        (-1, 1, 0, 1, "float32"),
        (10, 30, 20, 10, "float32"),
        (0, 2e-6, 1e-6, 1e-6, "float32"),
        (1e9, 1e9 + 1, 1e9 + 0.5, 0.5, "float64"),
        (-np.inf, np.inf, 0, 1, "float32"),
        (-3.4e38, 3.4e38, 0, 1, "float32"),
        (50, np.inf, 51, 1, "float32"),
        (-np.inf, -50, -51, 1, "float32"),
        (-1000, np.inf, 0, 1, "float32"),
        (-np.inf, 100, 0, 1, "float32"),
        (3, 3, 3, 1, "float32"),
    ],
)
def test_the_standard_range(low, high, offset, scale, dtype):
    space = Box(low, high, (1,), np.float64)
    np.testing.assert_allclose(np.ravel(actions.standard_range(space)), [offset, scale], 1e-12)
    mean, log_std = layers.ActorCritic(1, space)(paddle.zeros([1, 1])).policy.numpy()[0]
    std = (high - low) / 4 if 0 < high - low < 1e30 else 1
    assert (mean, np.exp(log_std), mean.dtype) == (pytest.approx(offset, 1e-6), pytest.approx(std, 1e-5), dtype)


@pytest.mark.parametrize(
    ("space", "mask", "flags"),
    [
        (MIXED, {"side": [0, 1, 1]}, "011 11 11 11"),
        (MIXED, {"side": None, "size": None, "more": (np.int8([0, 2]),)}, "111 10 11 11"),
        (MIXED, [1, 0, 0, 1, 1, 0, 1], "100 11 01 11"),
        (
            Tuple([Discrete(2), Box(0, 1), MultiDiscrete([2, 2])]),
            (np.int8([0, 1]), None, ([1, 1], [1, 0])),
            "01 11 10 11",
        ),
        (Tuple([Discrete(1), Discrete(1)]), [1, 1], "1 1"),
        (MultiBinary(3), np.int8([0, 1, 2]), "10 01 11"),  # Gymnasium's own form
        (MultiBinary(2), np.int8([0, 1]), "10 01"),
        (MultiBinary(2), [0, 1], "10 01"),
        (Discrete(2), np.int8([[1, 0], [0, 1]]), "01"),  # under a frame stack
        (MultiBinary(2), np.array([False, True]), "10 11"),
        (MultiBinary(2), [0, 1, 1, 1], "01 11"),
    ],
)
def test_the_forms_of_a_mask(space, mask, flags):
    assert "".join(map(str, masks.read_mask(space, None, {"action_mask": mask}).astype(int))) == flags.replace(" ", "")


def test_a_mask_is_found_deep_in_an_observation_and_says_which_switches_may_be_on():
    observation = (np.zeros(1), {"inner": {"action_mask": np.int8([0, 1])}})
    assert masks.read_mask(MultiBinary(2), observation, {}).tolist() == [True, False, True, True]


@pytest.mark.parametrize(
    ("mask", "problem"), [({"sied": [1, 1, 1]}, "key 'sied'"), ({"side": [0, 0, 0]}, "no action"), ([1, 1], "2 flags")]
)
def test_a_wrong_mask_is_named(mask, problem):
    with pytest.raises(UserError, match=problem):
        masks.read_mask(MIXED, None, {"action_mask": mask})


@pytest.mark.parametrize(
    ("shape", "dtype", "kind", "turned"),
    [
        ((4, 32, 40, 3), "uint8", "image", (12, 32, 40)),
        ((4, 3, 32, 40), "uint8", "image", (12, 32, 40)),
        ((32, 40, 12), "uint8", "image", (12, 32, 40)),
        ((84, 84, 24), "float32", "image", (24, 84, 84)),
        ((16, 42, 42), "uint8", "image", (16, 42, 42)),
        ((64, 42, 42), "uint8", "image", (64, 42, 42)),
        ((20, 30), "uint8", "image", (1, 20, 30)),
        ((7, 7, 3), "uint8", "grid", (3, 7, 7)),
        ((3, 7, 7), "int64", "grid", (3, 7, 7)),
        ((7, 7, 20), "uint8", "grid", (20, 7, 7)),
        ((6, 7, 2), "int8", "grid", (2, 6, 7)),
        ((6, 7), "int8", "grid", (1, 6, 7)),
        ((4, 7, 7, 3), "uint8", "grid", (12, 7, 7)),
        ((4, 8), "float32", None, None),
        ((4, 1, 8), "float32", None, None),
        ((128,), "uint8", None, None),
    ],
)
def test_pictures(shape, dtype, kind, turned):
    space = Box(0, 9, shape, dtype)
    layout = observations.layout(space)
    assert (observations.picture_kind(space), layout and layout.shape) == (kind, turned)
    if kind:
        encoder = (layers.small if kind == "image" else layers.grid)(space)
        assert encoder(paddle.ones([2, *shape])).shape == [2, encoder.output_size]


def test_each_colour_of_each_frame_becomes_one_channel():
    frames = np.random.default_rng(0).random((2, 4, 16, 18, 3), np.float32)
    turned = layers.small(Box(0, 1, frames.shape[1:]))[0](paddle.to_tensor(frames)).numpy()
    np.testing.assert_array_equal(turned, np.moveaxis(frames, -1, 2).reshape(2, 12, 16, 18))


def test_a_symbol_has_a_vector_of_its_own_in_each_channel():
    symbols = layers.grid(Box(-1, 3, (2, 3, 3), np.int8))[0]
    board = np.random.default_rng(0).integers(-1, 4, (1, 2, 3, 3))
    table = symbols.table.weight.numpy()
    expected = np.moveaxis(table[board[0, 0] + 1] + table[board[0, 1] + 6], -1, 0)
    np.testing.assert_allclose(symbols(paddle.to_tensor(board, "float32")).numpy()[0], expected, 1e-6)


def test_text_is_left_out_and_the_rest_keeps_its_place():
    space = observations.readable(Dict(mission=Text(9), pair=Tuple([Text(9), Discrete(2)])))
    assert observations.read_observation(space, {"mission": "go", "pair": ("a", 1)}) == {"pair": ((), 1)}
    with pytest.raises(UserError, match="holds no numbers"):
        observations.readable(Dict(mission=Text(9)))


def test_spaces_survive_json():
    spaces = Spaces(Dict({3: Tuple([MultiDiscrete([2, 3], np.uint8, start=[1, 4])]), 1: MultiBinary([2, 2])}), MIXED)
    restored = Spaces.from_json(spaces.to_json())
    assert restored == spaces and list(restored.action) == ["size", "side", "more"]


def test_moments_that_are_gathered_apart_add_up():
    x = np.random.default_rng(0).normal(1e6, 3, (50, 2))
    total = Moments() + Moments.of(x[:1]) + Moments() + Moments.of(x[1:])
    np.testing.assert_allclose(Moments.from_array(total.to_array()).to_array(), [[50, 50], x.mean(0), x.var(0)], 1e-9)
