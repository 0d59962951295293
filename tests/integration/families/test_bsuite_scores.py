"""Scores and the radar plot, from runs whose CSV files have known answers."""

import matplotlib
import numpy as np
import pytest
from PIL import Image

from parlzoo import Run
from parlzoo.common import storage
from parlzoo.families.bsuite import csv_log, ids, scores
from parlzoo.families.bsuite.scores import score_runs
from parlzoo.runs import checkpoints

pytest.importorskip("bsuite")
pd = pytest.importorskip("pandas")

LOGGED = [episode for episode in range(1, 10_001) if csv_log.is_logged(episode)]


def fake_run(folder, name, seed=1, episodes=10_000, **rates):
    """Each column grows by its rate an episode, or is a function of the episode."""
    run = Run(folder / f"run-{len(list(folder.iterdir()))}")
    record = {"config": {"env": {"name": name}, "seed": seed}}
    storage.write_checkpoint(checkpoints.path_for(run.path, 1), {"weights": {}}, record)
    columns = {"steps": 1, "episode": 1, **rates}
    rows = [{key: r(n) if callable(r) else r * n for key, r in columns.items()} for n in LOGGED if n <= episodes]
    if name.startswith("bsuite/"):
        csv_log.write(csv_log.path_for(run.path, name), rows)
    return run


def test_seeds_are_scored_apart_and_averaged(tmp_path):
    # An id counts when more than 62.5% of its episodes are right. Pooled, these seeds would solve 8.
    names = ids.expand("bsuite/memory_size")
    runs = [
        fake_run(tmp_path, name, seed, total_perfect=right if index < solved else 0.62)
        for seed, solved, right in [(1, 8, 1.0), (2, 3, 0.63)]
        for index, name in enumerate(names)
    ]
    result = score_runs({"agent": runs}, None)
    assert result == ({"agent": {"memory_size": pytest.approx(5.5 / 17)}}, [], None)


def test_what_is_left_out_is_noted(tmp_path):
    runs = [
        fake_run(tmp_path, "bsuite/memory_len/0", total_perfect=1),
        fake_run(tmp_path, "bsuite/memory_len/0", total_perfect=0),
        fake_run(tmp_path, "bsuite/memory_len/1", episodes=9_999, total_perfect=0),
        fake_run(tmp_path, "bsuite/memory_len/2", episodes=0),
        fake_run(tmp_path, "bsuite/memory_len/3", total_perfect=lambda _: "x"),
        fake_run(tmp_path, "bsuite/catch/0"),
        fake_run(tmp_path, "CueRecall"),
        Run(tmp_path / "gone"),
    ]
    scores, notes, _ = score_runs({"agent": runs, "idle": runs[2:3]}, None)
    assert scores == {"agent": {"memory_len": 1.0}}
    for part in [
        "another are not scored: run-1.",
        "run-2 (9,000 of 10,000 episodes), run-3 (0 of",
        "damaged CSV file are not scored: run-4.",
        "checkpoint are not scored: gone.",
        "catch with seed 1 is not scored",
        "1 of its 23 ids",
        "idle: runs unfinished",
    ]:
        assert any(part in note for note in notes), part


@pytest.mark.parametrize(("experiment", "expected"), [("deep_sea", 4 / 6), ("deep_sea_stochastic", 2 / 6)])
def test_deep_sea_is_scored_by_bsuites_rule(experiment, expected, tmp_path, monkeypatch):
    from bsuite.logging import csv_load

    bad_episodes = [
        lambda n: min(n, 1100),  # size 10: solved at 1,400, and dithering takes 1,124
        lambda n: min(n, 1100),
        lambda n: n,
        lambda n: n - 1 if n < 100 else n,  # early luck counts only without noise
        lambda n: 0.85 * n,
        lambda n: min(n, 7000),
    ]
    runs = [fake_run(tmp_path, f"bsuite/{experiment}/{i}", total_bad_episodes=f) for i, f in enumerate(bad_episodes)]
    ours = score_runs({"agent": runs}, tmp_path / "out").scores["agent"][experiment]
    # bsuite's own code, given the method that pandas 2 removed.
    monkeypatch.setattr(pd.Series, "append", lambda self, other: pd.concat([self, other]), raising=False)
    rows, _ = csv_load.load_bsuite(str(tmp_path / "out/bsuite-csv/agent-seed-1"))
    assert ours == pytest.approx(expected) == scores._analysis(experiment).score(rows)


def test_the_report_has_a_radar_and_files_for_bsuite(tmp_path):
    from bsuite.logging import csv_load

    good, poor = (fake_run(tmp_path, "bsuite/bandit/0", total_regret=regret) for regret in (0.1, 0.4))
    out, labels, style = tmp_path / "out", [r"_$\nonsense$ [a]/../b", "nonsense a b"], dict(matplotlib.rcParams)
    score_runs({"earlier": [good]}, out)
    result = score_runs({labels[0]: [good], labels[1]: [poor]}, out)
    assert [result.scores[label]["bandit"] for label in labels] == pytest.approx([0.8, 0.2])
    assert Image.open(result.radar).format == "PNG" and dict(matplotlib.rcParams) == style
    folders = sorted(map(str, (out / "bsuite-csv").iterdir()))
    rows, _ = csv_load.load_bsuite(folders)
    assert len(folders) == 2 and sorted(rows.query("episode == 10000").total_regret) == [1000, 4000]


def test_a_spoke_is_the_mean_of_its_experiments():
    spokes = scores._by_capability({"memory_len": 0.8, "memory_size": 0.4, "catch": 0.3})
    np.testing.assert_allclose(spokes, [0.3, np.nan, np.nan, np.nan, 0.3, 0.6, np.nan])
