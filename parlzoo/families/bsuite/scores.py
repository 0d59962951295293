"""bsuite's scores for runs on its environments."""

import importlib
import re
from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from parlzoo.common import storage
from parlzoo.errors import UserError, listed
from parlzoo.families.bsuite import csv_log, ids
from parlzoo.runs import Run, checkpoints

if TYPE_CHECKING:
    from pandas import DataFrame

CSV_FOLDER, RADAR = "bsuite-csv", "bsuite-radar.png"
_CAPABILITIES = ("basic", "noise", "scale", "exploration", "credit_assignment", "memory", "generalization")
_DEEP_SEAS = {"deep_sea": (0.9, 1), "deep_sea_stochastic": (0.8, 100)}  # the threshold, and the first row it holds for
_MAX_NAMED = 5


class BsuiteScores(NamedTuple):
    scores: dict[str, dict[str, float]]  # by label and then by experiment, from 0 to 1
    notes: list[str]  # what was left out, and which scores are partial
    radar: Path | None


class _Result(NamedTuple):
    file: Path
    rows: "DataFrame"


_Results = dict[int, dict[str, _Result]]  # by seed and then by id


def score_runs(groups: dict[str, list[Run]], out: Path | None) -> BsuiteScores:
    """Score each label's finished runs, a seed at a time, and average the seeds. Other environments are passed over.

    `out` gets the radar plot, and a folder of CSV files for each label and seed.
    """
    ids.require_bsuite()
    notes: list[str] = []
    results = {label: _read(label, runs, notes) for label, runs in groups.items()}
    scores = {label: _score(label, found, notes) for label, found in results.items() if found}
    if out is None:
        return BsuiteScores(scores, notes, None)
    storage.make_room(out / RADAR)
    _gather_files(results, out / CSV_FOLDER)
    if not scores:
        return BsuiteScores(scores, notes, None)
    _draw_radar(scores, out / RADAR)
    return BsuiteScores(scores, notes, out / RADAR)


def _read(label: str, runs: list[Run], notes: list[str]) -> _Results:
    results: _Results = defaultdict(dict)
    left_out: dict[str, list[str]] = defaultdict(list)
    for run in runs:
        try:
            config = storage.read_record(checkpoints.find_checkpoint(run.path))["config"]
        except UserError:
            left_out["without an intact checkpoint"].append(run.path.name)
            continue
        name, seed = config["env"]["name"], config["seed"]
        if not ids.is_id(name):
            continue
        file = csv_log.path_for(run.path, name)
        rows = _read_rows(file, name)
        if rows is None and file.exists():
            left_out["with a damaged CSV file"].append(run.path.name)
        elif rows is None or rows.episode.max() < ids.episodes(name):
            played = 0 if rows is None else rows.episode.max()
            left_out["unfinished"].append(f"{run.path.name} ({played:,} of {ids.episodes(name):,} episodes)")
        elif name in results[seed]:
            left_out["with the id and seed of another"].append(run.path.name)
        else:
            results[seed][name] = _Result(file, rows)
    for reason, names in left_out.items():
        notes.append(f"{label}: runs {reason} are not scored: {listed(names, _MAX_NAMED)}.")
    return results


def _read_rows(file: Path, name: str) -> "DataFrame | None":
    import pandas as pd

    try:
        rows = pd.read_csv(file).apply(pd.to_numeric)
    except (OSError, ValueError):
        return None
    if rows.empty or "episode" not in rows or not np.isfinite(rows.to_numpy(float)).all():
        return None
    return rows.assign(bsuite_id=name.removeprefix(ids.PREFIX))


def _score(label: str, results: _Results, notes: list[str]) -> dict[str, float]:
    import pandas as pd
    from bsuite.logging.logging_utils import join_metadata

    scores: dict[str, list[float]] = defaultdict(list)
    for seed, found in sorted(results.items()):
        for experiment, facts in ids.EXPERIMENTS.items():
            parts = [result.rows for name, result in found.items() if ids.split(name)[0] == experiment]
            if not parts:
                continue
            try:
                scores[experiment].append(_score_experiment(experiment, join_metadata(pd.concat(parts))))
            except (AttributeError, KeyError):  # how pandas tells of a missing column
                notes.append(f"{label}: {experiment} with seed {seed} is not scored, as a CSV file lacks a column.")
                continue
            if len(parts) < len(facts.lengths):
                notes.append(
                    f"{label}: {experiment} with seed {seed} is scored on {len(parts)} of its {len(facts.lengths)} "
                    "ids, so it can't be compared with a full score."
                )
    return {experiment: float(np.mean(each)) for experiment, each in sorted(scores.items()) if each}


def _score_experiment(experiment: str, rows: "DataFrame") -> float:
    if experiment in _DEEP_SEAS:
        return _score_deep_sea(rows, *_DEEP_SEAS[experiment])
    return float(_analysis(experiment).score(rows))


def _score_deep_sea(rows: "DataFrame", threshold: float, first_episode: int) -> float:
    """The share of sizes solved sooner than by dithering. This is bsuite's rule, whose code needs pandas 1."""
    solved = (rows["episode"] >= first_episode) & (rows["total_bad_episodes"] / rows["episode"] < threshold)
    in_time = rows["episode"] < 2.0 ** rows["size"] + 100
    return float((solved & in_time).groupby(rows["size"]).any().mean())


def _analysis(experiment: str) -> Any:
    import matplotlib

    with matplotlib.rc_context():  # bsuite restyles every plot in the process when it is imported
        return importlib.import_module(f"bsuite.experiments.{experiment}.analysis")


def _gather_files(results: dict[str, _Results], home: Path) -> None:
    """bsuite reads a folder as one agent with one file for each id, so each seed gets a folder."""
    for stale in home.glob(f"*-seed-*/{csv_log.PATTERN}"):
        stale.unlink()
        if not any(stale.parent.iterdir()):
            stale.parent.rmdir()
    taken: set[str] = set()
    for label, found in results.items():
        name = re.sub(r"\W+", "-", label).strip("-")[:50] or "agent"
        while name.lower() in taken:
            name += "_"
        taken.add(name.lower())
        for seed, by_id in found.items():
            for result in by_id.values():
                copy = home / f"{name}-seed-{seed}" / result.file.name
                storage.make_room(copy)
                storage.write_file(copy, result.file.read_bytes())


def _by_capability(scores: dict[str, float]) -> list[float]:
    """As in bsuite, the mean over the experiments with each tag. NaN where none was run."""
    tags = {name: importlib.import_module(f"bsuite.experiments.{name}.sweep").TAGS for name in scores}
    groups = [[score for name, score in scores.items() if tag in tags[name]] for tag in _CAPABILITIES]
    return [float(np.mean(group)) if group else np.nan for group in groups]


def _draw_radar(scores: dict[str, dict[str, float]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6.4, 6.0 + 0.22 * len(scores)), layout="constrained")
    axes: Any = figure.add_subplot(projection="polar", theta_offset=np.pi / 2, theta_direction=-1)
    angles = np.linspace(0, 2 * np.pi, len(_CAPABILITIES) + 1)
    radii = np.array([_by_capability(each) for each in scores.values()])
    lines = []
    for row in radii:
        closed = np.append(row, row[0])
        lines += axes.plot(angles, closed, marker="o", clip_on=False)
        axes.fill(angles, np.nan_to_num(closed), color=lines[-1].get_color(), alpha=0.12)
    unmeasured = np.isnan(radii).all(axis=0)
    names = [
        tag.replace("_", "\n") + "\n(not run)" * int(no) for tag, no in zip(_CAPABILITIES, unmeasured, strict=True)
    ]
    axes.set_xticks(angles[:-1], names)
    axes.set(ylim=(0, 1), yticks=[0.25, 0.5, 0.75, 1])
    axes.tick_params(axis="x", pad=18)
    # The labels are set afterwards, as matplotlib drops any that starts with an underscore.
    legend = figure.legend(lines, ["agent"] * len(lines), loc="outside lower center", frameon=False)
    for text, label in zip(legend.get_texts(), scores, strict=True):
        text.set(text=" ".join(label.split())[:70], parse_math=False)
    figure.savefig(path, dpi=100)
