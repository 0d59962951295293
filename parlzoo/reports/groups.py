"""Sorts runs into agents, and names each by what sets it apart.

On one environment, two configs are two agents. Across environments a config may differ through defaults and
`overrides`, which a run does not record. So runs are split only as far as some environment demands, and each time in
the way that leaves the fewest agents with environments missing.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from parlzoo.common import sources
from parlzoo.common.markup import natural
from parlzoo.reports.entries import Entry
from parlzoo.reports.settings import INIT_FROM, UNSET, Settings, defaults_for, differing, settings_of_run

_DEFAULT = "default"
_T = TypeVar("_T")
_K = TypeVar("_K", bound=Hashable)


@dataclass(eq=False)
class Cell:
    """The runs that share an environment and their settings, and so differ only in their seeds."""

    env: str
    settings: Settings
    defaults: Settings
    entries: list[Entry]

    @property
    def counted(self) -> list[Entry]:
        return [entry for entry in self.entries if entry.counted]

    @property
    def scores(self) -> list[float]:
        return [entry.score.value for entry in self.counted if entry.score]

    def human_normalized(self, score: float | None) -> float | None:
        return None if score is None else self.entries[0].family.human_normalized(self.env, score)

    def value(self, key: str) -> str:
        return self.settings.get(key, UNSET)

    def is_default(self, key: str) -> bool:
        return self.value(key) == self.defaults.get(key, UNSET)


@dataclass(eq=False)
class Group:
    """An agent: at most one cell for each environment."""

    cells: list[Cell]
    label: str = ""
    keys: list[str] = field(default_factory=list)  # those in the label

    @property
    def algorithm(self) -> str:
        return self.cells[0].settings["algorithm.name"]


def bucket(items: Iterable[_T], key: Callable[[_T], _K]) -> dict[_K, list[_T]]:
    buckets: dict[_K, list[_T]] = defaultdict(list)
    for item in items:
        buckets[key(item)].append(item)
    return dict(buckets)


def group(entries: list[Entry]) -> list[Group]:
    """Also marks each later run of a seed that its cell already has."""
    groups: list[Group] = []
    for of_algorithm in bucket(entries, lambda entry: entry.config.algorithm.name).values():
        by_version = bucket(of_algorithm, lambda entry: entry.versioned_env)
        cells = [cell for on_env in by_version.values() for cell in _cells(on_env)]
        groups += (Group(sorted(part, key=lambda cell: natural(cell.env))) for part in _split(cells))
    _label(groups)
    return sorted(groups, key=lambda each: natural(each.label))


def _cells(entries: list[Entry]) -> Iterator[Cell]:
    defaults = defaults_for(entries)
    for alike in bucket(entries, lambda entry: frozenset(settings_of_run(entry).items())).values():
        for same_seed in bucket((entry for entry in alike if entry.counted), lambda e: e.config.seed).values():
            for repeat in same_seed[1:]:
                repeat.status = "repeated seed"
        alike.sort(key=lambda entry: entry.config.seed)
        yield Cell(alike[0].env, settings_of_run(alike[0]), defaults, alike)


def _contested(cells: Iterable[Cell]) -> list[str]:
    """The keys that have several values on one environment."""
    by_env = bucket(cells, lambda cell: cell.env).values()
    return list(dict.fromkeys(key for rivals in by_env for key in differing(cell.settings for cell in rivals)))


def _split(cells: list[Cell]) -> list[list[Cell]]:
    keys = _contested(cells)
    if not keys:
        return [cells]
    ways = [_by_value(cells, key, as_default) for key in keys for as_default in (False, True)]
    # Two sweeps, each with overrides of its own, may have nothing but their folders to tell them apart.
    if all(len(_folders(cell)) == 1 for cell in cells):
        ways.append(list(bucket(cells, _folders).values()))
    envs = len({cell.env for cell in cells})

    def cost(parts: list[list[Cell]]) -> tuple[int, int]:
        gaps = sum(envs - len({cell.env for cell in part}) for part in parts)
        return gaps, len(parts) if gaps else 0

    best = min((parts for parts in ways if _separates(parts)), key=cost)
    return [agent for part in best for agent in _split(part)]


def _folders(cell: Cell) -> frozenset[Path]:
    return frozenset(entry.run.path.parent for entry in cell.entries)


def _separates(parts: list[list[Cell]]) -> bool:
    """Whether some environment's cells land in different parts."""
    return max(Counter(env for part in parts for env in {cell.env for cell in part}).values()) > 1


def _by_value(cells: list[Cell], key: str, as_default: bool) -> list[list[Cell]]:
    """With `as_default`, each environment's own default counts as one and the same value."""
    parts = list(bucket(cells, lambda cell: None if as_default and cell.is_default(key) else cell.value(key)).values())
    shares = Counter(env for part in parts for env in {cell.env for cell in part})
    rivals = [part for part in parts if any(shares[cell.env] > 1 for cell in part)]
    # A value that meets no other on any environment is an override. It goes with the widest part, if one is.
    ranks = [(len({cell.env for cell in part}), all(cell.is_default(key) for cell in part)) for part in rivals]
    if not rivals or ranks.count(max(ranks)) > 1:
        return parts
    rivals[ranks.index(max(ranks))].extend([cell for part in parts if part not in rivals for cell in part])
    return rivals


def _label(groups: list[Group]) -> None:
    cells = [cell for each in groups for cell in each.cells]
    files = {text for cell in cells for text in cell.settings.values() if sources.is_file(text)}
    # A file goes by its name alone, unless another has the same.
    short = {
        same[0]: name
        for name, same in bucket(files, lambda text: re.split(r"[\\/]", text)[-1]).items()
        if len(same) == 1
    }
    anywhere, seen = _contested(cells), Counter[str]()
    for algorithm, siblings in bucket(groups, lambda each: each.algorithm).items():
        among_siblings = _contested(cell for each in siblings for cell in each.cells)
        for each in siblings:
            # Against another algorithm, only what the user chose is worth naming.
            chosen = [key for key in anywhere if not all(cell.is_default(key) for cell in each.cells)]
            # Trained weights are a head start, so they are named even with no rival.
            each.keys = [key for key in dict.fromkeys([*among_siblings, *chosen, INIT_FROM]) if _is_set(each, key)]
            label = " ".join([algorithm, *(f"{key}={_shown(each, key, short)}" for key in each.keys)])
            seen[label] += 1
            each.label = label if seen[label] == 1 else f"{label} ({seen[label]})"


def _is_set(each: Group, key: str) -> bool:
    return any(
        cell.value(key) != UNSET and (cell.value(key), cell.is_default(key)) != ("null", True) for cell in each.cells
    )


def _shown(each: Group, key: str, short: dict[str, str]) -> str:
    values = list(dict.fromkeys(short.get(cell.value(key), cell.value(key)) for cell in each.cells))
    if len(values) > 1 and all(cell.is_default(key) for cell in each.cells):
        return _DEFAULT
    return "/".join(values) if len(values) <= 3 else "various"
