"""Intervals over seeds, and the interquartile mean of Agarwal et al. (2021)."""

from collections.abc import Sequence

import numpy as np

LEVEL = 0.95
RESAMPLES = 10_000
_AT_ONCE = 500  # resamples, which bounds the memory


def t_quantile(freedom: int) -> float:
    """The half-width of Student's central interval."""
    from scipy.special import stdtrit  # slow to import

    return float(stdtrit(freedom, (1 + LEVEL) / 2))


def margin(values: np.ndarray) -> np.ndarray:
    """The half-width of the t interval for the mean of `[seeds, ...]`, with two seeds or more."""
    return t_quantile(len(values) - 1) * values.std(axis=0, ddof=1) / np.sqrt(len(values))


def interquartile_mean(games: Sequence[Sequence[float]]) -> float:
    """The mean of the middle half of all runs, given each game's scores. Every game weighs the same."""
    return float(_trimmed_means(np.concatenate(games)[None], games)[0])


def bootstrap_interval(
    games: Sequence[Sequence[float]], resamples: int = RESAMPLES, seed: int = 0
) -> tuple[float, float] | None:
    """Percentiles of the interquartile mean, as each game's seeds are redrawn among themselves.

    None if a game has one seed, as redrawing it would pass for certainty.
    """
    if min(map(len, games)) < 2:
        return None
    rng, means = np.random.default_rng(seed), []
    for done in range(0, resamples, _AT_ONCE):
        rows = min(_AT_ONCE, resamples - done)
        drawn = [rng.choice(np.sort(scores), (rows, len(scores))) for scores in games]
        means.append(_trimmed_means(np.hstack(drawn), games))
    low, high = np.quantile(np.concatenate(means), [(1 - LEVEL) / 2, (1 + LEVEL) / 2])
    return float(low), float(high)


def _trimmed_means(scores: np.ndarray, games: Sequence[Sequence[float]]) -> np.ndarray:
    """One for each row of `[rows, runs]`, whose columns are laid out like `games`."""
    weights = np.concatenate([np.full(len(each), 1 / len(each) / len(games)) for each in games])
    cut = len(weights) // 4 / len(weights)  # whole runs when the weights are equal, as in scipy's trim_mean
    order = np.argsort(scores, axis=1)
    kept = np.diff(np.clip(np.cumsum(weights[order], axis=1), cut, 1 - cut), axis=1, prepend=cut)
    kept[kept < 1e-12] = 0  # rounding must not let a sliver of an outlier in
    return (kept * np.take_along_axis(scores, order, axis=1)).sum(axis=1) / kept.sum(axis=1)
