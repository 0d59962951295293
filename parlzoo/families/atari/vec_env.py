"""Atari on ale-py's C++ vector environment."""

from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from ale_py import ALEInterface, LoggerMode
from ale_py.vector_env import AtariVectorEnv

from parlzoo.common.actions import policy_size
from parlzoo.common.runtime import thread_count
from parlzoo.common.spaces import Spaces
from parlzoo.config import EnvConfig
from parlzoo.envs.vec_env import Scorekeeper, Step, VecEnv, first_step
from parlzoo.errors import UserError
from parlzoo.families.atari import names

FRAME_SKIP = 4
MAX_FRAMES = 108_000  # half an hour, the usual limit
_DEFAULTS = {"grayscale": True, "maxpool": True, "noop_max": 30, "use_fire_reset": True}  # ale-py's own, spelt out


def emulator_options(config: EnvConfig) -> dict[str, Any]:
    """The arguments of `AtariVectorEnv` that decide how a game plays and looks."""
    return {
        "game": names.rom_of(config.name),
        "img_height": config.image_size,
        "img_width": config.image_size,
        "stack_num": config.frame_stack,
        "frameskip": FRAME_SKIP,
        "repeat_action_probability": config.sticky_actions,
        "max_num_frames_per_episode": min(FRAME_SKIP * (config.max_episode_steps or 0) or MAX_FRAMES, 2**31 - 1),
        # The default mode inserts a step whose action is ignored.
        "autoreset_mode": "SameStep",
        # Scores must be true. The emulator's own life handling restarts the whole game, so it stays off too.
        "reward_clipping": False,
        **_DEFAULTS,
        **config.kwargs,
    }


class AtariVecEnv(VecEnv):
    """The games run on the emulator's own threads from `send` until `receive`."""

    def __init__(self, config: EnvConfig, seeds: Sequence[int]) -> None:
        ALEInterface.setLoggerMode(LoggerMode.Error)
        self.num_envs, self._slots = len(seeds), np.arange(len(seeds))
        self._config, self._scorekeeper = config, Scorekeeper(len(seeds))
        threads = min(thread_count(), len(seeds))
        self._emulator = AtariVectorEnv(num_envs=len(seeds), num_threads=threads, **emulator_options(config))
        self.spaces = Spaces(self._emulator.single_observation_space, self._emulator.single_action_space)
        self._rng, self._seen = np.random.default_rng(seeds), np.ones((len(seeds), config.frame_stack), bool)
        observation, info = self._emulator.reset(seed=np.asarray(seeds))
        self._lives, self._running = info["lives"].copy(), False
        self._opening: np.ndarray | None = self._show(observation, np.ones(len(seeds), bool))

    def send(self, slots: np.ndarray, actions: np.ndarray) -> None:
        count = policy_size(self.spaces.action)
        # The emulator hangs for good on an action that is out of range.
        if actions.shape != self._slots.shape or actions.min() < 0 or actions.max() >= count:
            raise UserError(f"An action must be a whole number below {count}, but got {actions}.")
        self._emulator.send(actions.astype(np.int32))
        self._running = True

    def receive(self) -> Step:
        if self._opening is not None:
            opening, self._opening = self._opening, None
            return first_step(self._slots, opening)
        self._running = False
        observation, reward, terminated, truncated, info = self._emulator.recv()
        ended, final = terminated | truncated, None
        if ended.any():  # the other rows of final_obs are garbage
            final = self._dim(np.where(ended[:, None, None, None], info["final_obs"], observation), self._next_seen())
        lost_life = (info["lives"] < self._lives) & ~ended & self._config.life_loss_ends_return
        self._lives, reward = info["lives"].copy(), reward.astype(np.float32)
        return Step(
            slots=self._slots,
            observation=self._show(observation, ended),
            first=ended,
            action_mask=None,
            reward=reward,
            learning_reward=np.sign(reward),
            terminated=terminated | lost_life,
            truncated=truncated & ~terminated,
            final_observation=final,
            episodes=self._scorekeeper.count(self._slots, reward, ended),
        )

    def close(self) -> None:
        if self._running:  # no emulator thread may still be running when its game is freed
            self.receive()

    def _next_seen(self) -> np.ndarray:
        """Which frames of each stack show after one more step. A blank frame stays blank as it ages."""
        return np.column_stack([self._seen[:, 1:], self._rng.random(self.num_envs) >= self._config.flicker])

    def _dim(self, frames: np.ndarray, seen: np.ndarray) -> np.ndarray:
        return frames * seen[:, :, None, None] if self._config.flicker else frames

    def _show(self, frames: np.ndarray, first: np.ndarray) -> np.ndarray:
        if self._config.flicker:
            self._seen = self._next_seen()
            self._seen[first] = self._seen[first, -1:]  # a new game's stack holds its one frame
        return self._dim(frames, self._seen)


class AtariEnv(gymnasium.Env):
    """One game as a Gymnasium environment: the frames that training sees, full games, true rewards."""

    def __init__(self, config: EnvConfig) -> None:
        self._config, self._envs = config, AtariVecEnv(config, [0])
        self.observation_space, self.action_space, _ = self._envs.spaces
        self._next_game: np.ndarray | None = None  # the emulator starts it as soon as one ends
        self._playing = False

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=None if seed is None else int(seed))
        observation, self._next_game = self._next_game, None
        if observation is None or seed is not None:
            self._envs.close()
            self._envs = AtariVecEnv(
                self._config, [int(self.np_random.integers(2**31) if seed is None else seed % 2**31)]
            )
            observation = self._envs.receive().observation[0]
        self._playing = True
        return observation, {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        if not self._playing:
            raise gymnasium.error.ResetNeeded("Call reset() before step(), and again when a game ends.")
        self._envs.send(np.zeros(1, int), np.array([action]))
        step = self._envs.receive()
        if not step.first[0]:
            return step.observation[0], float(step.reward[0]), False, False, {}
        self._next_game, self._playing = step.observation[0], False
        return (step.final_observation[0], float(step.reward[0]), not step.truncated[0], bool(step.truncated[0]), {})

    def close(self) -> None:
        self._envs.close()
