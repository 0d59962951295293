"""Acting, in NumPy alone: memory kept per slot, and the draw of an action from a policy."""

from abc import ABC, abstractmethod

import numpy as np
from gymnasium import Space

from parlzoo.common import Decision, Inputs, Output, Tree, tree
from parlzoo.common.actions import choose
from parlzoo.errors import TrainingError, UserError


class BaseAgent(ABC):
    """Anything that acts with memory: an `Agent`, or an export.

    Inputs are arrays `[B, ...]`. `slots` says whose memory each row uses, and defaults to `0..B-1`.
    """

    def __init__(self, action_space: Space, seed: int = 0) -> None:
        self.action_space = action_space
        self.rng = np.random.default_rng(seed)
        self.reset()

    @abstractmethod
    def initial_state(self, batch_size: int) -> Tree:
        """The memory of `batch_size` fresh episodes, as arrays."""

    @abstractmethod
    def step(self, inputs: Inputs, state: Tree) -> tuple[Output, Tree]:
        """One step of the model, with no side effect. Masked actions are ruled out in the result."""

    def reset(self) -> None:
        """Forget every slot's memory."""
        self._state: Tree = None
        self._num_slots = 0

    def state(self, slots: np.ndarray) -> Tree:
        """A copy of the memory with which these slots will take their next step."""
        needed = int(slots.max()) + 1
        if needed > self._num_slots:
            grown = tree.apply(np.array, self.initial_state(needed))
            if self._num_slots:
                tree.put(grown, slice(self._num_slots), self._state)
            self._state, self._num_slots = grown, needed
        return tree.take(self._state, slots)

    def set_state(self, slots: np.ndarray, state: Tree) -> None:
        """Replace the memory of these slots with arrays `[B, ...]`, nested like those of `state`."""
        shapes = [[leaf.shape for leaf in tree.leaves(each)] for each in (self.state(slots), state)]
        if shapes[0] != shapes[1]:
            raise UserError(f"The memory has the shapes {shapes[0]}, but got {shapes[1]}. Give one from this agent.")
        tree.put(self._state, slots, tree.fill(self._state, tree.leaves(state)))

    def sample(self, inputs: Inputs, slots: np.ndarray | None = None) -> Decision:
        """Draw an action for each row, and move its memory on.

        Args:
            inputs: Arrays `[B, ...]`, with no time axis.
            slots: `[B]`: whose memory each row uses. By default, `0..B-1`.

        Returns:
            The action `[B, ...]`, the policy `[B, P]` that it was drawn from, and the value `[B]`.
        """
        output = self._advance(inputs, slots)
        return Decision(choose(output.policy, self.action_space, self.rng), *output)

    def predict(self, inputs: Inputs, slots: np.ndarray | None = None) -> Decision:
        """As `sample`, but with the likeliest action."""
        output = self._advance(inputs, slots)
        return Decision(choose(output.policy, self.action_space, None), *output)

    def value(self, inputs: Inputs, slots: np.ndarray) -> np.ndarray:
        """The value of each row under its memory, which stays as it is."""
        return self.step(inputs, self.state(slots))[0].value

    def _advance(self, inputs: Inputs, slots: np.ndarray | None) -> Output:
        slots = np.arange(len(inputs.first)) if slots is None else np.asarray(slots)
        output, state = self.step(inputs, self.state(slots))
        if np.isnan(output.policy).any():
            raise TrainingError("The model's policy is NaN. Lower algorithm.learning_rate, or run `parlzoo check`.")
        tree.put(self._state, slots, state)
        return output
