"""Atari's part of a report: each agent's human-normalised scores over all its games."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from parlzoo.common import markup, statistics
from parlzoo.common.statistics import RESAMPLES
from parlzoo.errors import listed
from parlzoo.families.atari.names import rom_of
from parlzoo.families.base import Section

if TYPE_CHECKING:
    from parlzoo.reports.groups import Group

Games = dict[str, list[float]]  # the human-normalised score of each seed, by game

_METHOD = f"""\
Human-normalised scores: 0 is random play and 1 is the human tester, both as listed in DeepMind's DQN Zoo (up to 30
no-ops, 108,000 frames, no sticky actions). The interquartile mean is over all runs, with each game weighing the same.
Its interval is a stratified bootstrap of {RESAMPLES:,} resamples (Agarwal et al., 2021), which needs two seeds on every
game and is too narrow with few seeds. The median and the mean are over the games' means."""


def section(groups: list["Group"]) -> Section:
    scored = {group.label: games for group in groups if (games := _games(group))}
    rows = [_row(label, list(games.values())) for label, games in scored.items()]
    return Section(
        data=rows,
        flags=list(_flags(groups, scored)),
        markdown=["## Atari", _METHOD, markup.table(map(markup.with_interval, rows))] if rows else [],
        tables={"atari": rows},
        summary=[
            f"Atari, {row['agent']}: human-normalised IQM {markup.estimate(row, 'iqm')}, games: {row['games']}"
            for row in rows
        ],
    )


def _games(group: "Group") -> Games:
    scores = {cell.env: [cell.human_normalized(score) for score in cell.scores] for cell in group.cells}
    return {game: known for game, each in scores.items() if (known := [x for x in each if x is not None])}


def _row(label: str, games: list[list[float]]) -> markup.Row:
    low, high = statistics.bootstrap_interval(games) or (None, None)
    means = [np.mean(scores) for scores in games]
    counts = {"agent": label, "games": len(games), "runs": sum(map(len, games))}
    iqm = {"iqm": statistics.interquartile_mean(games), "low": low, "high": high}
    return {**counts, **iqm, "median": float(np.median(means)), "mean": float(np.mean(means))}


def _flags(groups: list["Group"], scored: dict[str, Games]) -> Iterator[tuple[str, str]]:
    every = sorted({game for games in scored.values() for game in games})
    played = (cell.env for group in groups for cell in group.cells if cell.counted and rom_of(cell.env))
    if unknown := [game for game in played if game not in every]:
        yield "no reference", f"Left out of the interquartile mean, for want of a human score: {listed(unknown, 8)}."
    for label, games in scored.items():
        if missing := [game for game in every if game not in games]:
            problem = "so its interquartile mean can't be compared with one that has"
            yield "differing games", f"{label} has no finished run on {listed(missing, 8)}, {problem}."
        if len(counts := set(map(len, games.values()))) > 1:
            spread = f"{min(counts)} to {max(counts)} seeds a game"
            yield "unequal seeds", f"{label} has {spread}. In its interquartile mean, each game weighs the same."
