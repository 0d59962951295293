"""Runs under the protocol of ALE v5 beside published scores, as the rows of two tables."""

from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from parlzoo.common.markup import Row, natural
from parlzoo.config import EnvConfig
from parlzoo.errors import listed
from parlzoo.families.atari import names, scores
from parlzoo.families.atari.scores import PUBLISHED_AGENTS
from parlzoo.families.atari.vec_env import FRAME_SKIP, MAX_FRAMES, emulator_options

if TYPE_CHECKING:
    from parlzoo.reports.entries import Entry
    from parlzoo.reports.groups import Group


def game_rows(groups: list["Group"]) -> list[Row]:
    """A row for each game, agent and budget, with scores in the game's own units."""
    runs: dict[tuple[str, str, int], list[Entry]] = defaultdict(list)
    for label, entry in _sticky_runs(groups):
        if not departures(entry.config.env) and entry.last_tenth:
            # The last batch may overshoot `steps`, and a callback may stop short of it.
            runs[entry.env, label, FRAME_SKIP * min(entry.step, entry.config.steps)].append(entry)
    rows = [_pooled_row(*key, entries) for key, entries in runs.items()]
    return sorted(rows, key=lambda row: (row["env"], natural(row["agent"]), row["frames"]))


def game_row(game: str, label: str, frames: int, score: float, minutes: float | None) -> Row:
    """One training score, beside the published ones for its budget."""
    at = scores.published_frames_for(frames)
    theirs = {agent: scores.published(_rom(game), agent, at) for agent in PUBLISHED_AGENTS}
    return {
        "env": game,
        "agent": label,
        "frames": frames,
        "minutes": minutes,
        "human_normalized": scores.human_normalized(_rom(game), score),
        "score": score,
        **theirs,
        "published_frames": None if None in theirs.values() else at,
    }


def subset_rows(games: list[Row]) -> list[Row]:
    """The median human-normalised scores on each subset that an agent has played in full, at one budget."""
    played: dict[tuple[str, int], dict[str, Row]] = defaultdict(dict)
    for row in games:
        played[row["agent"], row["frames"]][row["env"]] = row
    return [
        _subset_row(subset, [rows[game] for game in members])
        for subset, members in _subsets()
        for rows in played.values()
        if rows.keys() >= set(members)
    ]


def published_normalized(game: Row, agent: str) -> float | None:
    """The human-normalised score of a published agent, from one of `game_rows`."""
    return None if game[agent] is None else scores.human_normalized(_rom(game["env"]), game[agent])


def is_unequal(row: Row) -> bool:
    """Whether a row's published scores are at another budget than its own."""
    return row["published_frames"] is not None and not scores.same_budget(row["frames"], row["published_frames"])


def millions(frames: int) -> str:
    return f"{frames / 1e6:.4g}M"


def flags(groups: list["Group"], games: list[Row]) -> Iterator[tuple[str, str]]:
    runs = [entry for _, entry in _sticky_runs(groups)]
    if others := [f"{entry.env} ({', '.join(keys)})" for entry in runs if (keys := departures(entry.config.env))]:
        yield "not compared", f"Not set beside published scores, as their protocol is not v5's: {listed(others, 8)}."
    runs = [entry for entry in runs if not departures(entry.config.env)]
    if unscored := [entry.name for entry in runs if not entry.last_tenth]:
        reason = "as they ended no game in their second half"
        yield "not compared", f"Not set beside published scores, {reason}: {listed(unscored, 8)}."
    tenths = [(entry.name, entry.last_tenth) for entry in runs if entry.last_tenth]
    if early := [f"{name} (the {tenth.number}th)" for name, tenth in tenths if tenth.number < 10]:
        yield "earlier tenth", f"No game ended in the last tenth, so an earlier one is scored: {listed(early, 8)}."
    if endless := [name for name, tenth in tenths if FRAME_SKIP * tenth.length > 0.9 * MAX_FRAMES]:
        reason = "The scored games averaged over 90% of the limit on frames, so watch whether the agent stalls"
        yield "frame limit", f"{reason}: {listed(endless, 8)}."
    if with_lives := [entry.env for entry in runs if entry.last_tenth and entry.config.env.life_loss_ends_return]:
        difference = "The published agents made no use of lives, but env.life_loss_ends_return is true"
        yield "use of lives", f"{difference} on {listed(with_lives, 8)}."
    budgets: dict[str, list[str]] = defaultdict(list)
    for row in filter(is_unequal, games):
        budgets[f"{millions(row['frames'])} frames against {millions(row['published_frames'])}"].append(row["env"])
    if budgets:
        cases = listed((f"{budget} on {listed(envs)}" for budget, envs in budgets.items()), separator="; ")
        equal = ", ".join(f"{frames // FRAME_SKIP:,}" for frames in scores.PUBLISHED_FRAMES)
        yield "unequal budgets", f"The published scores are at another budget: {cases}. Steps that match: {equal}."


def _sticky_runs(groups: list["Group"]) -> Iterator[tuple[str, "Entry"]]:
    for group in groups:
        for entry in (entry for cell in group.cells for entry in cell.counted):
            if names.rom_of(entry.env) and entry.config.env.sticky_actions:
                yield group.label, entry


def departures(env: EnvConfig) -> list[str]:
    """The keys that make this another task than the published agents had. A frame's size is the agent's own affair."""
    departs = {
        "sticky_actions": env.sticky_actions != names.STICKY_ACTIONS,
        "max_episode_steps": emulator_options(env)["max_num_frames_per_episode"] != MAX_FRAMES,
        "flicker": env.flicker,
        "wrappers": env.wrappers,  # which may change anything
        "kwargs.obs_type": env.kwargs.get("obs_type") == "ram",
        **{f"kwargs.{key}": env.kwargs.get(key) for key in ("full_action_space", "mode", "difficulty")},
    }
    return [f"env.{key}" for key, differs in departs.items() if differs]


def _rom(game: str) -> str:
    return names.rom_of(game) or ""


def _pooled_row(game: str, label: str, frames: int, entries: list["Entry"]) -> Row:
    ours = [entry.last_tenth for entry in entries if entry.last_tenth]
    seconds = [entry.seconds for entry in entries if entry.seconds is not None]
    minutes = float(np.mean(seconds)) / 60 if seconds else None
    counts = {"env": game, "agent": label, "seeds": len(ours), "games": sum(each.episodes for each in ours)}
    score, tenth = float(np.mean([each.value for each in ours])), min(each.number for each in ours)
    return counts | game_row(game, label, frames, score, minutes) | {"tenth": tenth}


def _subsets() -> Iterator[tuple[str, tuple[str, ...]]]:
    """Medians compare only over the same games, so a subset with unpublished games also comes without them."""
    for subset, games in names.SUBSETS.items():
        yield subset, games
        lacking = [game for game in games if scores.published(_rom(game), "dqn", scores.PUBLISHED_FRAMES[0]) is None]
        if lacking:
            yield f"{subset} without {' and '.join(lacking)}", tuple(game for game in games if game not in lacking)


def _subset_row(subset: str, games: list[Row]) -> Row:
    theirs = {agent: _median([published_normalized(game, agent) for game in games]) for agent in PUBLISHED_AGENTS}
    return {
        "subset": subset,
        "agent": games[0]["agent"],
        "games": len(games),
        "frames": games[0]["frames"],
        "median": _median([game["human_normalized"] for game in games]),
        **theirs,
        "published_frames": None if None in theirs.values() else games[0]["published_frames"],
    }


def _median(values: list[float | None]) -> float | None:
    """None unless every value is known."""
    known = [value for value in values if value is not None]
    return float(np.median(known)) if len(known) == len(values) else None
