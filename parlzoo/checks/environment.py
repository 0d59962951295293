"""Checks of an environment alone. They need no model, and no Paddle."""

import contextlib
import copy
import re
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.utils.env_checker import check_env, data_equivalence

from parlzoo.checks.report import Result
from parlzoo.common import actions, masks, nesting, observations
from parlzoo.distributed import Heartbeat, Phase
from parlzoo.envs import EnvSpec, running_statistics
from parlzoo.envs.gym_vec_env import GymVecEnv, blame, read_rewards
from parlzoo.envs.wrappers import Borrowed
from parlzoo.errors import UserError, summarize

STEPS, _REPEATED_STEPS = 1000, 100
SMALLEST_REWARD, LARGEST_REWARD = 1e-3, 1e4


class _Moment(NamedTuple):
    observation: Any  # the environment's own object
    copied: Any  # as it was at the time
    reward: float  # that learning would see
    ended: bool


class _Playable(Borrowed):
    """Keeps the heartbeat up, and takes an allowed action for a forbidden one: Gymnasium's checker reads no mask."""

    def __init__(self, env: gymnasium.Env, heartbeat: Heartbeat) -> None:
        super().__init__(env)
        self.heartbeat = heartbeat
        self._mask: np.ndarray | None = None

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> Any:
        return self._note(self.env.reset(seed=seed, options=options))

    def step(self, action: Any) -> Any:
        return self.play(None) if self._mask is not None else self._note(self.env.step(action))

    def play(self, rng: np.random.Generator | None) -> Any:
        policy = actions.random_policy(self.action_space, 1, None if self._mask is None else self._mask[None])
        action = actions.to_env_action(self.action_space, actions.choose(policy, self.action_space, rng)[0])
        return self._note(self.env.step(action))

    def _note(self, result: Any) -> Any:
        self.heartbeat.beat()
        with contextlib.suppress(UserError, TypeError, AttributeError):  # the checks name what is wrong with it
            self._mask = masks.read_mask(self.action_space, result[0], result[-1])
        return result


def run_checks(spec: EnvSpec, heartbeat: Heartbeat) -> list[Result]:
    with heartbeat.during(Phase.STARTING), blame("starting"):
        made = spec.make()
    with contextlib.closing(made), heartbeat.during(Phase.STEPPING):
        env = _Playable(made, heartbeat)
        with contextlib.suppress(Exception):  # the checks name what is wrong
            _play(env, _REPEATED_STEPS)
        running_statistics.install(made, {}, frozen=True)  # while they move, no episode can repeat
        return [_try(name, claim, check, env) for name, claim, check in _CHECKS]


def _try(name: str, claim: str, check: Callable[[_Playable], str | None], env: _Playable) -> Result:
    try:
        return Result(name, "ok", check(env) or claim)
    except UserError as error:
        return Result(name, "failed", str(error))
    except Exception as error:
        return Result(name, "failed", f"The environment failed in this check. {summarize(error)}")


def _play(env: _Playable, steps: int, seed: int = 0) -> list[_Moment]:
    rng, played, ended = np.random.default_rng(0), [], True
    for step in range(steps):
        if ended:
            observation = env.reset(seed=None if step else seed)[0]
            played.append(_Moment(observation, copy.deepcopy(observation), 0.0, False))
        observation, reward, terminated, truncated, info = env.play(rng)
        ended = bool(terminated or truncated)
        played.append(_Moment(observation, copy.deepcopy(observation), read_rewards(reward, info)[1], ended))
    return played


def _check_start(env: _Playable) -> str | None:
    """As training would: its messages name the fix."""
    envs = GymVecEnv(lambda: Borrowed(env.env), [0], Heartbeat())
    return " ".join(envs.notices) or None


def _check_api(env: _Playable) -> str | None:
    with warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always", UserWarning)
        try:
            check_env(env, skip_render_check=True, skip_close_check=True)
        except (AssertionError, gymnasium.error.Error) as error:
            raise UserError(f"Gymnasium's checker says: {error or summarize(error)}") from None
    said = dict.fromkeys(re.sub(r"\x1b\[\d+m|WARN: ", "", str(each.message)) for each in heard)
    # The rest is about our own wrapper, and about bounds, which parlzoo takes as they come.
    remarks = [text for text in said if not re.search(r"unwrapped|infinity|symmetric and normalized|spec", text)]
    return f"Gymnasium's checker passes, and remarks: {' '.join(remarks)}" if remarks else None


def _check_seeding(env: _Playable) -> str | None:
    first, second, other = ([each[1:] for each in _play(env, _REPEATED_STEPS, seed)] for seed in (0, 0, 1))
    if not data_equivalence(first, second, exact=True):
        raise UserError(
            "The same seed and the same actions gave other episodes, so no run can be repeated. In reset, call "
            "super().reset(seed=seed) and clear all state; draw random numbers only from self.np_random."
        )
    return "Every seed gives the same episodes." if data_equivalence(first, other, exact=True) else None


def _check_in_place(env: _Playable) -> None:
    if not all(data_equivalence(each.observation, each.copied, exact=True) for each in _play(env, _REPEATED_STEPS)):
        raise UserError(
            "An observation changed after it was returned. parlzoo copies each one, but a wrapper such as a frame "
            "stack would hold one picture many times. Return a copy: `self.state.copy()`."
        )


def _check_values(env: _Playable) -> None:
    space = observations.readable(env.observation_space)
    for moment in _play(env, STEPS):
        observations.read_observation(space, moment.copied)
        for path, entry in nesting.leaves(space):
            value = np.asarray(nesting.at(moment.copied, path))
            low, high = getattr(entry, "low", -np.inf), getattr(entry, "high", np.inf)
            low, high = (0, 1) if isinstance(entry, gymnasium.spaces.MultiBinary) else (low, high)
            value = value.astype(entry.dtype) if value.dtype.kind == "f" == np.dtype(entry.dtype).kind else value
            if (outside := value[(value < low) | (value > high)]).size:
                what = nesting.describe("observation", path)
                raise UserError(f"The {what} holds {outside[0]:g}, which is outside {entry}. Widen the space, or clip.")


def _check_rewards(env: _Playable) -> str | None:
    largest = max(abs(each.reward) for each in _play(env, STEPS))
    if not largest:
        return f"Random play found no reward in {STEPS:,} steps. If rewards are that rare, learning will be slow."
    if not SMALLEST_REWARD <= largest <= LARGEST_REWARD:
        effect = "the entropy bonus outweighs them" if largest < 1 else "one of them can swamp the value's error"
        raise UserError(
            f"The largest reward in random play is {largest:.3g} in size, so {effect}. Scale rewards to about 1, or "
            "add gymnasium.wrappers:NormalizeReward to env.wrappers, which leaves the logged scores as they are."
        )
    return f"Rewards are of a usable size: up to {largest:.3g}."


_CHECKS = (
    ("start", "It starts, and parlzoo can read its spaces.", _check_start),
    ("gymnasium", "Gymnasium's own checker passes.", _check_api),
    ("seeding", "A seed and the actions decide an episode.", _check_seeding),
    ("in place", "No observation changes after it is returned.", _check_in_place),
    ("values", "Every observation is inside its space.", _check_values),
    ("rewards", "", _check_rewards),
)
