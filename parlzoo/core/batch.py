"""Experience, time-major. A column is one slot's stream, in which episodes follow each other unpadded."""

from typing import Any, NamedTuple

import numpy as np

from parlzoo.common import Inputs, Tree


class Batch(NamedTuple):
    """One rollout of T steps from B slots, as arrays."""

    inputs: Inputs  # [T + 1, B, ...]: the last row is where the next rollout starts
    state: Tree  # [K, B, ...]: the memory from before every (T / K)-th step
    action: np.ndarray  # [T, B, ...]
    policy: np.ndarray  # [T, B, P]: what the action was drawn from
    value: np.ndarray  # [T + 1, B]: as the actor saw it
    reward: np.ndarray  # [T, B]: as learning sees it
    terminated: np.ndarray  # [T, B]: the return ends with this step
    truncated: np.ndarray  # [T, B]: a time limit cut the episode after this step
    final_value: np.ndarray  # [T, B]: where truncated, the value of the episode's true last observation
    next_observation: Tree = None  # [T, B, ...]: what each action led to, even at an episode's end; if asked for
    info: dict[str, np.ndarray] | None = None  # [T, B, ...]: the entries of `info` that were asked for

    def rewards_and_discounts(self, gamma: float) -> tuple[np.ndarray, np.ndarray]:
        """What a return is made of. No trace crosses an end, so a cut episode is paid its remaining value."""
        cut = self.truncated & ~self.terminated
        reward = self.reward + np.where(cut, gamma * self.final_value, 0)
        return reward.astype(np.float32), (gamma * ~(self.terminated | self.truncated)).astype(np.float32)


class Minibatch(NamedTuple):
    """N whole sequences of L steps, as tensors."""

    inputs: Inputs  # [L + lookahead, N, ...]
    state: Tree  # [N, ...]: the memory from before each sequence
    action: Any  # [L, N, ...]
    policy: Any  # [L, N, P]: the actor's
    targets: dict[str, Any]  # [L, N] each: what `Algorithm.targets` returned
    entropy_weight: Any  # a scalar, on its schedule
    reward: Any = None  # [L, N]: as learning sees it
    ended: Any = None  # [L, N]: bool; terminated or truncated
    next_observation: Tree = None  # [L, N, ...], float32: if `Algorithm.reads_next_observation`
    info: dict[str, Any] | None = None  # [L, N, ...] for each of `Algorithm.info_shapes`
