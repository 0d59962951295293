"""The rows of a report, as plain values: the JSON holds them, and the Markdown and CSV are made from them."""

import math
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from parlzoo import bsuite_ids
from parlzoo.atari_scores import human_normalized
from parlzoo.common import statistics
from parlzoo.envs.atari import FRAME_SKIP, emulator_options
from parlzoo.errors import UserError
from parlzoo.reports.entries import Entry
from parlzoo.reports.flags import atari_cells
from parlzoo.reports.groups import Cell, Group, natural

Row = dict[str, Any]


def _in_order(groups: list[Group]) -> list[tuple[str, Cell]]:
    """By environment, so that rivals are neighbours."""
    return sorted(((each.label, cell) for each in groups for cell in each.cells), key=lambda pair: natural(pair[1].env))


def _normalized(entry: Entry, score: float | None) -> float | None:
    return human_normalized(entry.rom, score) if entry.rom and score is not None else None


def run_rows(groups: list[Group]) -> list[Row]:
    return [
        {
            "env": cell.env,
            "agent": label,
            "seed": entry.config.seed,
            "score": entry.score and entry.score.value,
            "human_normalized": _normalized(entry, entry.score and entry.score.value),
            "source": entry.score and entry.score.source,
            "games": entry.score and entry.score.games,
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
                "human_normalized": _normalized(cell.entries[0], mean),
            }
        )
    return rows


def protocol_rows(groups: list[Group]) -> list[Row]:
    rows = []
    for label, cell in _in_order(groups):
        first, scores = cell.entries[0], [entry.score for entry in cell.counted if entry.score]
        env = first.config.env
        sources = [
            f"{source} ({_span(score.games for score in scores if score.source == source)})"
            for source in sorted({score.source for score in scores})
        ]
        options = emulator_options(env) if first.rom else {}
        atari = {
            "frame_skip": FRAME_SKIP,
            "sticky_actions": env.sticky_actions,
            "image_size": env.image_size,
            "frame_stack": env.frame_stack,
            "flicker": env.flicker,
            "life_loss_ends_return": env.life_loss_ends_return,
            "noop_max": options.get("noop_max", 30),  # these three are ale-py's defaults
            "use_fire_reset": bool(options.get("use_fire_reset", True)),
            "full_action_space": bool(options.get("full_action_space", False)),
            "max_frames": options.get("max_num_frames_per_episode"),
        }
        # Episodes end a bsuite run, and its steps are only a cap.
        episodes = bsuite_ids.episodes(cell.env) if first.is_bsuite and cell.defaults else None
        own = [key for key in cell.settings if key.startswith(("env.kwargs.", "env.wrappers", "env.max_episode_steps"))]
        rows.append(
            {
                "env": cell.env,
                "agent": label,
                "score": " and ".join(sources) or None,
                "steps": None if episodes else first.config.steps,
                "episodes": episodes,
                **(atari if first.rom else dict.fromkeys(atari)),
                "env_settings": " ".join(f"{k}={cell.value(k)}" for k in own if cell.value(k) not in ("null", "[]"))
                or None,
            }
        )
    return rows


def _span(games: Iterable[int]) -> str:
    low, *more = sorted(set(games))
    return f"{low} to {more[-1]} games" if more else "1 game" if low == 1 else f"{low} games"


def atari_rows(groups: list[Group]) -> list[Row]:
    rows = []
    for group in groups:
        games = [
            [value for score in cell.scores if (value := _normalized(cell.entries[0], score)) is not None]
            for cell in atari_cells(group)
        ]
        if games:
            low, high = statistics.bootstrap_interval(games) or (None, None)
            means = [np.mean(scores) for scores in games]
            rows.append(
                {
                    "agent": group.label,
                    "games": len(games),
                    "runs": sum(map(len, games)),
                    "iqm": statistics.interquartile_mean(games),
                    "low": low,
                    "high": high,
                    "median": float(np.median(means)),
                    "mean": float(np.mean(means)),
                }
            )
    return rows


def bsuite_section(groups: list[Group], draw: bool) -> tuple[Row | None, dict[str, bytes]]:
    """bsuite's own scores, if there are such runs, and the files that come with them."""
    entries = {each.label: [e for cell in each.cells for e in cell.entries if e.is_bsuite] for each in groups}
    if not any(entries.values()):
        return None, {}
    # bsuite scores from its own log, so a run needs no score of ours.
    runs = {label: [e.run for e in each if e.status in ("finished", "no score")] for label, each in entries.items()}
    if not any(runs.values()):
        return {"scores": {}, "notes": ["No bsuite run has finished."], "radar": None}, {}
    from parlzoo.reports.bsuite_scores import score_runs

    # Written elsewhere first, so that nothing can land on a file of the user's.
    with tempfile.TemporaryDirectory() as scratch:
        try:
            scores, notes, radar = score_runs({k: v for k, v in runs.items() if v}, Path(scratch) if draw else None)
        except UserError as error:  # such as a missing extra: the rest of the report stands
            scores, notes, radar = {}, [str(error)], None
        written = sorted(path for path in Path(scratch).rglob("*") if path.is_file())
        files = {path.relative_to(scratch).as_posix(): path.read_bytes() for path in written}
    finite = {
        label: {experiment: float(score) if math.isfinite(score) else None for experiment, score in each.items()}
        for label, each in scores.items()
    }
    return {"scores": finite, "notes": list(notes), "radar": radar and radar.name}, files
