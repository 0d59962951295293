"""The statistics inside wrappers such as NormalizeObservation: shared between slots, and kept with the weights."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium.wrappers.utils import RunningMeanStd

from parlzoo.common.moments import Moments, Statistics
from parlzoo.errors import UserError


class Shared(RunningMeanStd):
    """Stands in for a wrapper's own. `added` is what it has seen since the learner last asked."""

    def __init__(self, total: Moments, frozen: bool) -> None:
        self.added, self.frozen = Moments(), frozen
        self.set(total)

    @property
    def total(self) -> Moments:
        return Moments(self.count, self.mean, self.var)

    def set(self, total: Moments) -> None:
        self.count, self.mean, self.var = total.count, total.mean, total.var

    def update_from_moments(self, batch_mean: Any, batch_var: Any, batch_count: Any) -> None:
        if not self.frozen:
            seen = Moments(batch_count, np.asarray(batch_mean, float), np.asarray(batch_var, float))
            self.added += seen
            self.set(self.total + seen)


def chain(env: Any) -> Iterator[Any]:
    """An environment's wrappers, outermost first, and then the environment itself."""
    while env is not None:
        yield env
        env = None if env is getattr(env, "unwrapped", env) else getattr(env, "env", None)


def holders(env: Any) -> Iterator[tuple[str, Any, str]]:
    """The name, the wrapper and the attribute of each statistic. A SyncVectorEnv's slots give the same names."""
    seen = Counter[str]()
    for layer in reversed(layers := list(chain(env))):
        for attribute, value in vars(layer).items():
            if isinstance(value, RunningMeanStd):
                seen[attribute] += 1
                yield (attribute if seen[attribute] == 1 else f"{seen[attribute]}.{attribute}"), layer, attribute
    for slot in getattr(layers[-1], "envs", ()) if hasattr(layers[-1], "env_fns") else ():
        yield from ((f"slot.{name}" if seen else name, wrapper, key) for name, wrapper, key in holders(slot))


def install(env: Any, trained: Statistics, frozen: bool) -> None:
    """Put `Shared` statistics into the wrappers: those of training, where there are any."""
    found = list(holders(env))
    if lost := [name for name in trained if name.endswith("obs_rms") and name not in {each[0] for each in found}]:
        raise UserError(
            f"The agent was trained under a wrapper that normalises observations ({lost[0]}), but this environment has "
            "none. Wrap it in the same way, as with gymnasium.wrappers.NormalizeObservation."
        )
    for name, wrapper, attribute in found:
        own = getattr(wrapper, attribute)
        start = Moments(own.count, np.array(own.mean, float), np.array(own.var, float))
        if name in trained and trained[name].mean.shape != start.mean.shape:
            raise UserError(f"The statistics {name} are for observations of another shape. Use the same environment.")
        setattr(wrapper, attribute, Shared(trained.get(name, start), frozen))


def share(env: Any, table: dict[str, Shared]) -> None:
    """Make this environment use the statistics in the table, and add to it any that it lacks."""
    for name, wrapper, attribute in holders(env):
        if isinstance(own := getattr(wrapper, attribute), Shared):
            setattr(wrapper, attribute, table.setdefault(name, own))
