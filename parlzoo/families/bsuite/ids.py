"""The names of bsuite's environments, and the facts about them that a config needs.

bsuite is optional and slow to import, so its sweep is listed here. A test holds the list to bsuite's own.
"""

import importlib.util
from collections.abc import Sequence
from typing import NamedTuple

from parlzoo.errors import UserError, suggest

PREFIX = "bsuite/"
RECORDS = ("best_episode",)  # the rest of an environment's bsuite_info are sums
_ALL = "SWEEP"


class Experiment(NamedTuple):
    episodes: int  # that each id is trained for
    lengths: Sequence[int]  # of each id's episodes; where they vary, the longest


def _with_variants(name: str, episodes: int, length: int) -> dict[str, Experiment]:
    return {name + variant: Experiment(episodes, [length] * 20) for variant in ("", "_noise", "_scale")}


_UP_TO_100 = (*range(1, 11), 12, 14, 17, 20, 25, *range(30, 101, 10))
EXPERIMENTS = {
    **_with_variants("bandit", 10_000, 1),
    **_with_variants("cartpole", 1_000, 1_001),
    "cartpole_swingup": Experiment(1_000, [1_001] * 20),
    **_with_variants("catch", 10_000, 9),
    "deep_sea": Experiment(10_000, range(10, 51, 2)),
    "deep_sea_stochastic": Experiment(10_000, range(10, 51, 2)),
    "discounting_chain": Experiment(1_000, [100] * 20),
    "memory_len": Experiment(10_000, [delay + 1 for delay in _UP_TO_100]),
    "memory_size": Experiment(10_000, [3] * 17),
    **_with_variants("mnist", 10_000, 1),
    **_with_variants("mountain_car", 1_000, 1_000),
    "umbrella_distract": Experiment(10_000, [20] * 23),
    "umbrella_length": Experiment(10_000, _UP_TO_100),
}


def is_id(name: str) -> bool:
    return name.startswith(PREFIX) and ":" not in name  # a folder of the user's may be called bsuite too


def parse(name: str) -> str:
    """The canonical name of one id."""
    if not is_id(name):
        raise UserError(f"{name!r} is an experiment of bsuite. Write '{PREFIX}{name}'.")
    names = expand(name)
    if len(names) > 1:
        raise UserError(
            f"{name} stands for {len(names)} ids. Train one, such as {names[0]}, "
            f"or all of them with `parlzoo sweep --envs {name}`."
        )
    return names[0]


def expand(name: str) -> list[str]:
    """The ids that a name in a sweep stands for. Any other environment stands for itself."""
    if name in EXPERIMENTS and "_" in name:  # `cartpole` alone is more likely a slip for Gymnasium's
        return _ids(name)
    if not is_id(name):
        return [name]
    experiment, _, number = name.removeprefix(PREFIX).lower().rstrip("/").partition("/")
    if experiment == _ALL.lower() and not number:
        return [each for experiment in EXPERIMENTS for each in _ids(experiment)]
    if experiment not in EXPERIMENTS:
        ending = f"/{number[:8]}" if number else ""
        hint = suggest(experiment[:60], [*EXPERIMENTS, *([] if number else [_ALL])])
        hint = hint.replace(" '", f" '{PREFIX}").replace("'?", f"{ending}'?")
        known = f" It has {', '.join(EXPERIMENTS)}."
        raise UserError(f"bsuite has no experiment {experiment[:60]!r}.{hint or known}")
    names = _ids(experiment)
    if not number:
        return names
    if (wanted := f"{PREFIX}{experiment}/{number}") not in names:
        raise UserError(f"{experiment} has no id {number[:60]!r}. Choose from {names[0]} to {names[-1]}.")
    return [wanted]


def split(name: str) -> tuple[str, int]:
    """The experiment and the number in a canonical name."""
    _, experiment, number = name.split("/")
    return experiment, int(number)


def episodes(name: str) -> int:
    return EXPERIMENTS[split(name)[0]].episodes


def longest_episode(name: str) -> int:
    experiment, number = split(name)
    return EXPERIMENTS[experiment].lengths[number]


def require_bsuite() -> None:
    if importlib.util.find_spec("bsuite") is None:
        raise UserError('bsuite is not installed. Run `pip install "parlzoo[bsuite]"`.')


def _ids(experiment: str) -> list[str]:
    return [f"{PREFIX}{experiment}/{number}" for number in range(len(EXPERIMENTS[experiment].lengths))]
