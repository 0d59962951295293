import numpy as np
import pytest
from ale_py import roms

from parlzoo.common.statistics import bootstrap_interval, interquartile_mean, margin, t_quantile
from parlzoo.families.atari import scores
from parlzoo.families.atari.scores import human_normalized


def test_human_normalized_scores():
    assert human_normalized("pong", -20.7) == 0
    assert human_normalized("space_invaders", 1668.7) == 1
    assert human_normalized("breakout", 59.3) == pytest.approx(2)
    assert human_normalized("adventure", 1) is None
    assert len(scores._RANDOM_AND_HUMAN) == 57
    assert set(scores._RANDOM_AND_HUMAN) <= set(roms.get_all_rom_ids())


def test_the_t_interval_by_hand():
    assert [t_quantile(n) for n in (1, 2, 9, 1000)] == pytest.approx([12.706, 4.303, 2.262, 1.962], abs=1e-3)
    assert margin(np.array([1.0, 2.0, 3.0])) == pytest.approx(4.303 / 3**0.5, abs=1e-3)


def test_equal_seeds_match_scipy():
    stats, rng = pytest.importorskip("scipy.stats"), np.random.default_rng(0)
    for games in range(1, 8):
        for seeds in range(1, 8):
            scores = rng.lognormal(size=(games, seeds))
            assert interquartile_mean(scores.tolist()) == pytest.approx(stats.trim_mean(scores, 0.25, axis=None))
            assert t_quantile(games * seeds) == pytest.approx(stats.t.ppf(0.975, games * seeds), rel=1e-5)


def test_the_interquartile_mean_by_hand():
    assert interquartile_mean([[1, 2, 3, 4], [5, 6, 7, 1e90]]) == pytest.approx(4.5)
    assert interquartile_mean([[-1e90, 2, 4], [6, 8, 1e90]]) == pytest.approx(5)


def test_more_seeds_give_a_game_no_more_weight():
    assert interquartile_mean([[0] * 6, [1] * 2]) == pytest.approx(0.5)  # pooled, it would be 0
    # 1, 2 and 3 weigh a sixth each. The middle half holds 1/12 of 2, 1/6 of 3 and 1/4 of 10.
    assert interquartile_mean([[1, 2, 3], [10]]) == pytest.approx(2 * (2 / 12 + 3 / 6 + 10 / 4))


def test_the_bootstrap_redraws_seeds_and_never_games():
    assert bootstrap_interval([[0, 0], [1, 1], [5, 5]]) == pytest.approx((1.75, 1.75))  # of 0, 1, 1 and 5
    # The mean of three draws is 0 in 8 of 27 cases, and 3 in 1 of 27: both more than 2.5%.
    assert bootstrap_interval([[0, 0, 3]]) == pytest.approx((0, 3))
    assert bootstrap_interval([[0, 1, 2], [1]]) is None


def test_the_bootstrap_is_seeded_and_ignores_the_order_of_runs():
    games = np.random.default_rng(0).normal(size=(4, 5))
    assert bootstrap_interval(games.tolist()) == bootstrap_interval(games[:, ::-1].tolist())
    assert bootstrap_interval(games.tolist()) != bootstrap_interval(games.tolist(), seed=1)


def coverage(seeds, trials, resamples):
    """How often the interval holds the true value, on games with skewed scores and means far apart."""
    rng, centres = np.random.default_rng(0), np.linspace(-1.5, 1, len(seeds))
    population = np.sort(rng.lognormal(centres, 0.5, (100_000, len(seeds))), axis=None)
    truth, hits = population[population.size // 4 : -population.size // 4].mean(), 0
    for trial in range(trials):
        games = [rng.lognormal(centre, 0.5, count).tolist() for centre, count in zip(centres, seeds, strict=True)]
        low, high = bootstrap_interval(games, resamples, seed=trial)
        hits += low <= truth <= high
    return hits / trials


def test_coverage_with_unequal_seeds():
    assert 0.88 < coverage([10, 20, 10, 30], trials=300, resamples=300) < 0.98


@pytest.mark.slow
@pytest.mark.parametrize(("seeds", "documented"), [(2, 0.77), (3, 0.855), (5, 0.91), (10, 0.95)])
def test_the_coverage_in_the_manual(seeds, documented):
    assert coverage([seeds] * 8, trials=1000, resamples=2000) == pytest.approx(documented, abs=0.01)
