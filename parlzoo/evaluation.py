"""Plays whole games and reports their true scores."""

import contextlib
import warnings
from typing import NamedTuple

import numpy as np

from parlzoo import spaces
from parlzoo.envs import Blueprint, open_watched, seeds_for
from parlzoo.errors import UserError
from parlzoo.player import Player

MAX_EPISODES = 100_000
MAX_GAME_STEPS = 100_000  # an environment with no time limit may never end a game
_MAX_SLOTS = 16
_EVALUATION = 1  # keeps its seeds apart from training's


class Evaluation(NamedTuple):
    mean: float
    std: float
    returns: list[float]


def play_games(
    player: Player,
    blueprint: Blueprint,
    episodes: int,
    seed: int = 0,
    greedy: bool = False,
    wipe_memory: bool = False,
    in_worker: bool = True,
    trained_on: spaces.Spaces | None = None,
) -> Evaluation:
    """Each slot plays a fixed share of the games: taking the first to end would favour short ones."""
    if not 1 <= episodes <= MAX_EPISODES or seed < 0:
        raise UserError(f"Ask for 1 to {MAX_EPISODES:,} episodes, and a seed of 0 or more.")
    count = min(episodes, _MAX_SLOTS)
    shares = [len(share) for share in np.array_split(np.arange(episodes), count)]
    scores: list[list[float]] = [[] for _ in shares]
    if not blueprint.config.max_episode_steps and not blueprint.is_atari:
        blueprint = blueprint._replace(step_limit=MAX_GAME_STEPS)
    player.reset()
    player.rng = np.random.default_rng(seed)
    with contextlib.closing(open_watched(blueprint, seeds_for(count, _EVALUATION, seed), in_worker)) as envs:
        if trained_on is not None:
            trained_on.check_fits(envs.spaces)
        actions = spaces.blank_action(envs.spaces.action, (count,))
        while True:
            step = envs.receive()
            for episode in step.episodes:
                scores[episode.slot].append(episode.score)
                if episode.length == blueprint.step_limit:
                    warnings.warn(
                        f"A game was cut at {MAX_GAME_STEPS:,} steps. Set env.max_episode_steps.",
                        stacklevel=2,
                    )
            if all(len(played) >= share for played, share in zip(scores, shares, strict=True)):
                break
            if wipe_memory:
                step = step._replace(first=np.ones_like(step.first))
            decision = (player.predict if greedy else player.sample)(step.inputs(actions[step.slots]), step.slots)
            actions[step.slots] = decision.action
            envs.send(step.slots, decision.action)
    returns = [score for played, share in zip(scores, shares, strict=True) for score in played[:share]]
    return Evaluation(float(np.mean(returns)), float(np.std(returns)), returns)
