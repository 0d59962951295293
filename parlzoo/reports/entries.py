"""Finds the runs in some folders, and reads what a report needs of each."""

import functools
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from pydantic import ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from parlzoo.config import Config, read_file, registry
from parlzoo.config.loader import MAX_BYTES
from parlzoo.errors import UserError
from parlzoo.families import Family
from parlzoo.runs import Run, checkpoints, folder
from parlzoo.training.stats import RECENT_EPISODES

MAX_DEPTH = 4
EVALUATION, TRAINING = "final evaluation", "last training games"  # as the JSON has always said
_CURVE, _RETURN, _COUNT, _LENGTH = "episode/return_mean", "episode/return", "episode/count", "episode/length"
_LARGEST = 1e100  # so that no sum or square overflows


class Score(NamedTuple):
    value: float
    source: str
    episodes: int


class Tenth(NamedTuple):
    """The training episodes that ended in one tenth of a run's steps."""

    number: int  # the last is 10
    value: float  # their mean return
    length: float  # their mean length in steps
    episodes: int


@dataclass(eq=False)
class Entry:
    """One run in a report."""

    run: Run
    name: str
    config: Config
    versions: dict[str, str]
    family: Family
    step: int
    score: Score | None
    curve: np.ndarray  # [2, N]: steps and scores
    status: str  # finished, unfinished, no score or repeated seed
    last_tenth: Tenth | None  # the last in which an episode ended, if that is in its second half
    seconds: float | None  # of training, without start-up and evaluations
    best_period: float | None = None  # the highest mean return of any line of metrics
    init_from: str | None = None  # the name of the weights that it began with

    @property
    def env(self) -> str:
        return self.config.env.name

    @property
    def versioned_env(self) -> str:
        return self.family.versioned_name(self.config.env)

    @property
    def episode_budget(self) -> int | None:
        """Set where a fixed number of episodes ends a run, and one run of each environment is the rule."""
        return self.family.episode_budget(self.env)

    @property
    def counted(self) -> bool:
        return self.status == "finished"


def read_all(sources: Sequence[Path]) -> tuple[list[Entry], dict[str, str]]:
    """The runs in the order of their paths, and for each that can't be read, its name and the reason."""
    names: dict[Path, str] = {}
    unreadable: dict[str, str] = {}
    for source in sources:
        if not os.path.exists(source):  # noqa: PTH110  (pathlib raises for a name that is too long)
            raise UserError(f"There is nothing at {source}. Give the folder of a run, or a folder of runs.")
        found = list(_find(source, MAX_DEPTH, unreadable)) if source.is_dir() else []
        if not found:
            unreadable.setdefault(str(source), f"There is no run in it, down to {MAX_DEPTH} folders deep.")
        for path in found:
            names.setdefault(path.resolve(), str(path))  # a run that is named twice is one run
    entries = []
    for path, name in sorted(names.items()):
        try:
            entries.append(_read(Run(path), name))
        except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
            unreadable[name] = str(error) if isinstance(error, UserError | OSError) else "Its files are damaged."
    if not entries:
        reasons = "".join(f"\n{name}: {reason}" for name, reason in list(unreadable.items())[:10])
        raise UserError(f"There is no run to report on. Give the folder of a run, or a folder of runs.{reasons}")
    return entries, unreadable


def _find(path: Path, depth: int, unreadable: dict[str, str]) -> Iterator[Path]:
    try:
        children = sorted(path.iterdir())
        if path / folder.METRICS in children or checkpoints.all_in(path):
            yield path
            return
        folders = [child for child in children if depth and child.is_dir() and not child.name.startswith(".")]
        inside = [run for child in folders for run in _find(child, depth - 1, unreadable)]
        # A folder of runs may have a config or a lock too. With no run inside, it is one that failed at its start.
        began = not inside and (path / folder.LOCK in children or folder.is_ours(Run(path)))
        yield from [path] if began else inside
    except OSError as error:
        unreadable[str(path)] = f"{error.strerror}."


def _read(run: Run, name: str) -> Entry:
    config, versions = _read_config(run.path / folder.CONFIG)
    lines = {int(line["step"]): line for line in map(_numbers, run.metrics()) if "step" in line}
    step = max(lines, default=0)
    saved = max(map(checkpoints.step_of, checkpoints.all_in(run.path)), default=0)
    # A log that goes past the last checkpoint belongs to a run that is being trained further.
    finished = run.finished and step <= saved
    if finished and step < saved:
        raise UserError(f"{folder.METRICS} ends at step {step:,}, but the run went on to step {saved:,}.")
    family = registry.family_of(config.env.name)
    if budget := family.episode_budget(config.env.name):  # `--steps` may have capped it
        finished &= lines.get(step, {}).get(_COUNT, 0) >= budget
    score = _score(lines.get(step, {}), config, finished)
    points = [(at, line[_CURVE]) for at, line in sorted(lines.items()) if _CURVE in line]
    status = "unfinished" if not finished else "no score" if score is None else "finished"
    curve = np.array(points, float).reshape(-1, 2).T
    seconds = lines.get(step, {}).get("time")
    best = max((line[_RETURN] for line in lines.values() if _RETURN in line), default=None)
    more = (last_tenth(lines, step), seconds, best, checkpoints.newest_record(run.path).get("init_from"))
    return Entry(run, name, config, versions, family, step, score, curve, status, *more)


def _read_config(path: Path) -> tuple[Config, dict[str, str]]:
    if not path.is_file():
        raise UserError(f"It has no {path.name}.")
    values = _read_quickly(path) or read_file(path).values
    versions = values.pop("versions", None)
    if not isinstance(versions, dict) or "parlzoo" not in versions:
        raise UserError(f"Its {path.name} is cut short, or parlzoo did not write it.")
    try:
        return Config.model_validate(values), {str(package): str(version) for package, version in versions.items()}
    except ValidationError as invalid:
        key = ".".join(map(str, invalid.errors()[0]["loc"]))
        raise UserError(f"In its {path.name}, {key} is wrong, or comes from a newer parlzoo.") from None


def _read_quickly(path: Path) -> dict[str, Any] | None:
    """Parsing YAML is slow, and a sweep's configs share most sections. Any odd file is left to `read_file`."""
    if path.stat().st_size > MAX_BYTES or b"*" in (data := path.read_bytes()):  # an alias may expand hugely
        return None
    try:
        return {key: value for text in re.split(rb"\n(?=\w)", data) for key, value in _parse(text).items()}
    except (YAMLError, ValueError, TypeError, AttributeError, RecursionError):
        return None


@functools.lru_cache(maxsize=256)
def _parse(section: bytes) -> Any:
    return YAML(typ="safe").load(section + b"\n")


def _numbers(line: Any) -> dict[str, float]:
    tags = ("step", "time", _CURVE, _RETURN, _COUNT, _LENGTH, "eval/return") if isinstance(line, dict) else ()
    return {tag: line[tag] for tag in tags if type(line.get(tag)) in (int, float) and abs(line[tag]) < _LARGEST}


def _score(last: dict[str, float], config: Config, finished: bool) -> Score | None:
    """From the last line alone: an earlier evaluation is not of the final weights."""
    if finished and "eval/return" in last:
        return Score(float(last["eval/return"]), EVALUATION, config.run.eval_episodes)
    if _CURVE in last:
        return Score(float(last[_CURVE]), TRAINING, int(min(last.get(_COUNT, RECENT_EPISODES), RECENT_EPISODES)))
    return None


def last_tenth(lines: dict[int, dict[str, float]], last_step: int) -> Tenth | None:
    """The last tenth in which an episode ended, as long games side by side can all outlast the final one.

    The first half of a run says too little of its end to stand in.
    """
    ended: dict[int, list[tuple[float, float, int]]] = defaultdict(list)
    before = 0
    for step, line in sorted(lines.items()):
        count = int(line.get(_COUNT, before))
        if 2 * step > last_step and _RETURN in line and count > before:
            # A line has the means of the episodes since the line before, so it weighs as much as the count rose.
            number = 1 + sum(10 * step > edge * last_step for edge in range(1, 10))
            ended[number].append((line[_RETURN], line.get(_LENGTH, 0), count - before))
        before = count
    if not ended:
        return None
    returns, lengths, counts = zip(*ended[max(ended)], strict=True)
    value, length = (float(np.average(means, weights=counts)) for means in (returns, lengths))
    return Tenth(max(ended), value, length, sum(counts))
