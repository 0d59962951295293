"""A model made ready to be examined, and inputs on which a fault would show."""

import copy
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import paddle
from gymnasium import Space

from parlzoo.common import Inputs, Output, Tree, nesting, tree
from parlzoo.common.spaces import Spaces
from parlzoo.core import Agent, Batch
from parlzoo.core.model import run_model
from parlzoo.core.tensors import to_arrays, to_tensors
from parlzoo.training import calibration

STEPS, ROWS = 6, 5  # with no common factor, so that a reshape that swaps them scrambles every row
TOLERANCE = 1e-4  # of the largest value; float32's rounding stays near 1e-6

# Where episodes start, as (step, row): at once, midway, twice running, at the very end, and in row 4 never.
_STARTS = [(0, 0), (2, 1), (3, 2), (4, 2), (5, 3)]
_OTHER_STARTS = [(1, 0), (4, 1), (1, 2), (3, 3), (0, 4)]


class Case(NamedTuple):
    """What one call of a model takes, as arrays."""

    inputs: Inputs  # [T, B, ...]
    state: Tree  # [B, ...]

    def rows(self, index: Any) -> "Case":
        return Case(tree.take(self.inputs, (slice(None), index)), tree.take(self.state, index))


class Probe:
    """Changes the agent's weights. `case` and `other` have the same shapes, and differ in all else."""

    def __init__(
        self, agent: Agent, spaces: Spaces, played: Inputs, collect: Callable[[], Batch] | None = None
    ) -> None:
        self.collect = collect  # gives a batch for the user's own algorithm, if there is one
        self.agent, self.model, self.spaces = agent, agent.algorithm.model, spaces
        self.parameters = {name: p for name, p in self.model.named_parameters() if not p.stop_gradient}
        self.rng = np.random.default_rng(0)
        self._played = tree.apply(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), played)
        # Many environments show one picture most of the time, and swapping like for like would reveal nothing.
        seen = zip(*tree.leaves(self._played.observation), strict=True)
        self._distinct = list({hash(b"".join(x.tobytes() for x in parts)): i for i, parts in enumerate(seen)}.values())
        calibration.fit(agent, calibration.measure(agent, calibration.normalizers(self.model), played))
        self.shake_weights()
        self.case = Case(self.draw(_STARTS), self._warm_state(since=0))
        self.other = Case(self.draw(_OTHER_STARTS), self._warm_state(since=2))

    def run(self, case: Case) -> tuple[Output, Tree]:
        with paddle.no_grad():
            return to_arrays(self.forward(*to_tensors(case)))

    def forward(self, inputs: Inputs, state: Tree) -> tuple[Output, Tree]:
        """The model on tensors. Masked logits become 0, as their size would drown every difference."""
        (policy, value), state = run_model(self.model, inputs, state)
        if inputs.action_mask is not None:
            policy = paddle.where(inputs.action_mask, policy, paddle.zeros_like(policy))
        return Output(policy, value), state

    def draw(self, starts: list[tuple[int, int]]) -> Inputs:
        """Real observations and actions in a random order, with episodes that start at these (step, row)."""
        shape = (STEPS, ROWS)
        first = np.zeros(shape, bool)
        for place in starts:
            first[place] = True
        inputs = tree.take(self._played, self.rng.choice(self._distinct, shape))
        action = self.rng.choice(self._played.previous_action, shape)
        reward = self.rng.uniform(-1, 1, shape).astype(np.float32)  # real ones are mostly 0
        action[first], reward[first] = 0, 0
        return inputs._replace(first=first, previous_action=action, previous_reward=reward)

    def invent(self) -> Case:
        """`case` with observations from all over their space, for what stood still in random play."""
        inputs, space = self.case.inputs, copy.deepcopy(self.spaces.observation)
        space.seed(0)
        observation = nesting.build(space, lambda path, part: _sample_like(nesting.at(inputs.observation, path), part))
        return Case(inputs._replace(observation=observation), self.case.state)

    def shake_weights(self) -> None:
        """Move the weights as training would. A tiny one hides a fault, and a zero blocks a sound gradient."""
        for parameter in self.parameters.values():
            shape, weights = parameter.shape, parameter.numpy()
            fan_in = math.prod(shape[1:]) if len(shape) > 2 else max(shape, default=1)
            size = 0.3 / math.sqrt(fan_in) if len(shape) > 1 else 0.1
            noise = size * self.rng.standard_normal(shape, np.float32)
            parameter.set_value(np.asarray(weights + noise, weights.dtype))

    def _warm_state(self, since: int) -> Tree:
        """A state that the model made itself: random numbers might be none that it could ever hold."""
        inputs = self.draw([(step, row) for step in {0, since} for row in range(ROWS)])
        return self.run(Case(inputs, self.agent.initial_state(ROWS)))[1]


def differ(a: Tree, b: Tree, where: Any = ...) -> bool:
    """Whether any array differs from its match by more than rounding, at the index `where`."""
    for x, y in zip(tree.leaves(a), tree.leaves(b), strict=True):
        if x.shape != y.shape:
            return True
        x, y = x.astype(np.float64), y.astype(np.float64)
        limit = TOLERANCE * np.abs(x[np.isfinite(x)]).max(initial=0.01)
        if not np.allclose(x[where], y[where], rtol=0, atol=limit, equal_nan=True):
            return True
    return False


def blend(keep: np.ndarray, ours: Tree, theirs: Tree) -> Tree:
    """`ours` where `keep`, which covers the leading axes, and `theirs` elsewhere."""
    return tree.apply(lambda a, b: np.where(keep.reshape(keep.shape + (1,) * (a.ndim - keep.ndim)), a, b), ours, theirs)


def _sample_like(entry: np.ndarray, space: Space) -> np.ndarray:
    samples = np.array([space.sample() for _ in range(STEPS * ROWS)])
    # Some spaces give float32's whole range as their bounds.
    samples = samples.clip(-1e3, 1e3) if samples.dtype.kind == "f" else samples
    return samples.astype(entry.dtype).reshape(entry.shape)
