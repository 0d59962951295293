"""The rows of a report, as plain values: the JSON holds them, and the Markdown and CSV are made from them."""

from collections.abc import Iterable

import numpy as np

from parlzoo.common import statistics
from parlzoo.common.markup import Row, natural
from parlzoo.config import registry
from parlzoo.reports.groups import Cell, Group


def _in_order(groups: list[Group]) -> list[tuple[str, Cell]]:
    """By environment, so that rivals are neighbours."""
    return sorted(((each.label, cell) for each in groups for cell in each.cells), key=lambda pair: natural(pair[1].env))


def run_rows(groups: list[Group]) -> list[Row]:
    return [
        {
            "env": cell.env,
            "agent": label,
            "seed": entry.config.seed,
            "score": entry.score and entry.score.value,
            "human_normalized": cell.human_normalized(entry.score and entry.score.value),
            "source": entry.score and entry.score.source,
            "games": entry.score and entry.score.episodes,
            "steps": entry.step,
            "status": entry.status,
            "run": entry.name,
        }
        for label, cell in _in_order(groups)
        for entry in cell.entries
    ]


def result_rows(groups: list[Group]) -> list[Row]:
    rows = []
    for label, cell in _in_order(groups):
        scores = np.array(cell.scores)
        mean = float(scores.mean()) if scores.size else None
        several = scores.size > 1
        rows.append(
            {
                "env": cell.env,
                "agent": label,
                "seeds": scores.size,
                "mean": mean,
                "std": float(scores.std(ddof=1)) if several else None,
                "low": float(scores.mean() - statistics.margin(scores)) if several else None,
                "high": float(scores.mean() + statistics.margin(scores)) if several else None,
                "human_normalized": cell.human_normalized(mean),
            }
        )
    return rows


def protocol_rows(groups: list[Group]) -> list[Row]:
    rows, columns = [], [key for family in registry.families() for key in family.protocol_keys]
    for label, cell in _in_order(groups):
        first, scores = cell.entries[0], [entry.score for entry in cell.counted if entry.score]
        sources = [
            f"{source} ({_span(score.episodes for score in scores if score.source == source)})"
            for source in sorted({score.source for score in scores})
        ]
        known, episodes = first.family.protocol_values(first.config.env), first.episode_budget
        own = [key for key in cell.settings if key.startswith(("env.kwargs.", "env.wrappers", "env.max_episode_steps"))]
        rows.append(
            {
                "env": cell.env,
                "agent": label,
                "score": " and ".join(sources) or None,
                "steps": None if episodes else first.config.steps,  # which are then only a cap
                "episodes": episodes,
                **{key: known.get(key) for key in columns},
                "env_settings": " ".join(f"{k}={cell.value(k)}" for k in own if cell.value(k) not in ("null", "[]"))
                or None,
            }
        )
    return rows


def _span(episodes: Iterable[int]) -> str:
    low, *more = sorted(set(episodes))
    return f"{low} to {more[-1]} episodes" if more else "1 episode" if low == 1 else f"{low} episodes"
