"""Experience, time-major. A column is one slot's stream, in which episodes follow each other unpadded."""

from typing import Any, NamedTuple

import numpy as np

from parlzoo.common import Inputs, Tree


class Batch(NamedTuple):
    """One rollout of T steps from B slots, as arrays.

    Attributes:
        inputs: `[T + 1, B, ...]`. The last row is where the next rollout starts.
        state: `[K, B, ...]`: the memory from before every (T / K)-th step.
        action: `[T, B, ...]`.
        policy: `[T, B, P]`: what the action was drawn from.
        value: `[T + 1, B]`, as the actor saw it.
        reward: `[T, B]`, as learning sees it.
        terminated: `[T, B]`: the return ends with this step.
        truncated: `[T, B]`: a time limit cut the episode after this step.
        final_value: `[T, B]`: where truncated, the value of the episode's true last observation.
        next_observation: `[T, B, ...]`: what each action led to, even at an episode's end. None unless asked for.
        info: `[T, B, ...]` for each entry of the environment's `info` that the algorithm asks for.
    """

    inputs: Inputs
    state: Tree
    action: np.ndarray
    policy: np.ndarray
    value: np.ndarray
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    final_value: np.ndarray
    next_observation: Tree = None
    info: dict[str, np.ndarray] | None = None

    def rewards_and_discounts(self, gamma: float) -> tuple[np.ndarray, np.ndarray]:
        """What a return is made of. No trace crosses an end, so a cut episode is paid its remaining value.

        Args:
            gamma: The discount.

        Returns:
            The rewards and the discounts, both `[T, B]`, for `gae` or `vtrace`.
        """
        cut = self.truncated & ~self.terminated
        reward = self.reward + np.where(cut, gamma * self.final_value, 0)
        return reward.astype(np.float32), (gamma * ~(self.terminated | self.truncated)).astype(np.float32)


class Minibatch(NamedTuple):
    """N whole sequences of L steps, as tensors.

    Attributes:
        inputs: `[L + lookahead, N, ...]`.
        state: `[N, ...]`: the memory from before each sequence.
        action: `[L, N, ...]`.
        policy: `[L, N, P]`: the actor's.
        targets: `[L, N, ...]` each: what `Algorithm.targets` returned.
        entropy_weight: A scalar, on its schedule.
        reward: `[L, N]`: what `Algorithm.shape_rewards` returned.
        ended: Bool `[L, N]`: terminated or truncated.
        next_observation: Float32 `[L, N, ...]`, if `Algorithm.reads_next_observation`.
        info: `[L, N, ...]` for each of `Algorithm.info_shapes`.
    """

    inputs: Inputs
    state: Tree
    action: Any
    policy: Any
    targets: dict[str, Any]
    entropy_weight: Any
    reward: Any = None
    ended: Any = None
    next_observation: Tree = None
    info: dict[str, Any] | None = None
