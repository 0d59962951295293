"""Plays full episodes and reports their true scores."""

import contextlib
import itertools
import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from parlzoo.common import actions, spaces
from parlzoo.common.base_agent import BaseAgent
from parlzoo.envs import EnvSpec, Episode, Step, VecEnv, seeds_for
from parlzoo.errors import UserError

MAX_EPISODES = 100_000
MAX_EPISODE_STEPS = 100_000  # an environment with no time limit may never end an episode
_MAX_SLOTS = 16
EVALUATION_SEEDS = 1  # keeps its seeds apart from training's


class Evaluation(NamedTuple):
    mean: float
    std: float
    returns: list[float]


def evaluate_policy(
    agent: BaseAgent,
    env_spec: EnvSpec,
    episodes: int,
    seed: int = 0,
    greedy: bool = False,
    wipe_memory: bool = False,
    in_worker: bool = True,
    trained_on: spaces.Spaces | None = None,
) -> Evaluation:
    """Which episodes count is settled before they end: taking the first to end would favour short ones."""
    if not 1 <= episodes <= MAX_EPISODES or seed < 0:
        raise UserError(f"Ask for 1 to {MAX_EPISODES:,} episodes, and a seed of 0 or more.")
    count = 1 if env_spec.is_exclusive else min(episodes, _MAX_SLOTS)
    if not env_spec.config.max_episode_steps and not env_spec.family.has_time_limit:
        env_spec = env_spec._replace(step_limit=MAX_EPISODE_STEPS)
    agent.reset()
    agent.rng = np.random.default_rng(seed)
    with contextlib.closing(env_spec.open_watched(seeds_for(count, EVALUATION_SEEDS, seed), in_worker)) as envs:
        if trained_on is not None:
            trained_on.check_fits(envs.spaces)
        previous = actions.zeros(envs.spaces.action, (0,))

        def act(step: Step) -> None:
            nonlocal previous
            if (more := step.slots.max() + 1 - len(previous)) > 0:
                previous = np.concatenate([previous, actions.zeros(envs.spaces.action, (more,))])
            if wipe_memory:
                step = step._replace(first=np.ones_like(step.first))
            decision = (agent.predict if greedy else agent.sample)(step.inputs(previous[step.slots]), step.slots)
            previous[step.slots] = decision.action
            envs.send(step.slots, decision.action)

        play = _first_to_start if envs.asynchronous else _fixed_shares
        returns = play(envs, act, episodes, env_spec.step_limit)
    return Evaluation(float(np.mean(returns)), float(np.std(returns)), returns)


def _fixed_shares(envs: VecEnv, act: Callable[[Step], None], episodes: int, limit: int | None) -> list[float]:
    shares = [len(share) for share in np.array_split(np.arange(episodes), envs.num_envs)]
    scores: list[list[float]] = [[] for _ in shares]
    while True:
        step = envs.receive()
        for episode in step.episodes:
            scores[episode.slot].append(_score(episode, limit))
        if all(len(played) >= share for played, share in zip(scores, shares, strict=True)):
            return [score for played, share in zip(scores, shares, strict=True) for score in played[:share]]
        act(step)


def _first_to_start(envs: VecEnv, act: Callable[[Step], None], episodes: int, limit: int | None) -> list[float]:
    """For an asynchronous `VecEnv`, where no slot is sure of another episode."""
    scores: dict[int, float] = {}  # by the order in which the episodes started
    playing: dict[int, int] = {}  # for each slot, its episode's place in that order
    asked_at: dict[int, int] = {}
    order, clock = itertools.count(), 0
    while True:
        step, clock = envs.receive(), clock + 1
        for episode in step.episodes:
            if episode.slot in playing:
                scores[playing.pop(episode.slot)] = _score(episode, limit)
        if len(scores) == episodes:
            return [scores[place] for place in sorted(scores)]
        asked_at |= dict.fromkeys(step.slots.tolist(), clock)
        for slot in [slot for slot in playing if clock - asked_at[slot] > MAX_EPISODE_STEPS]:
            warnings.warn("An agent fell silent without ending its episode, so another episode counts.", stacklevel=3)
            del playing[slot]
        for slot in step.slots[step.first][: episodes - len(scores) - len(playing)].tolist():
            playing[slot] = next(order)
        act(step)


def _score(episode: Episode, limit: int | None) -> float:
    if episode.length == limit:
        warnings.warn(f"An episode was cut at {MAX_EPISODE_STEPS:,} steps. Set env.max_episode_steps.", stacklevel=4)
    return episode.score
