"""Atari runs beside Dopamine's DQN, Rainbow and IQN."""

import csv
import json
import warnings

import numpy as np
import pytest
from PIL import Image
from report_runs import began_from, flags, write_metrics, write_run

from parlzoo.families.atari import comparison, figure, names, scores
from parlzoo.reports import report

AGENTS = ("dqn", "rainbow", "iqn")


def write_game(folder, game="Pong", score=10.0, seed=1, more=None, *, steps=2_500_000, share=1.0, finished=True):
    """Half an hour of training, with `score` in the last tenth and other scores before it and in the evaluation."""
    more = {"steps": steps, "env.life_loss_ends_return": False, **(more or {})}
    name = game if "env.sticky_actions" in more else names.v5_id(game)
    run = write_run(folder / f"{game}-{seed}", name, seed, more=more, share=share, finished=finished)
    last = int(steps * share)
    early = {"step": last * 9 // 10, "time": 1600, "episode/count": 90, "episode/return": -5}
    late = {"step": last, "time": 1800, "episode/count": 100, "episode/return": score, "eval/return": -7}
    write_metrics(run.path, [early, late])
    return run


def game_rows(games, frames, agent="ppo"):
    """Rows as `comparison.game_rows` gives them, without the time that it takes to write and read runs."""
    at = scores.published_frames_for(frames)
    ours = {"agent": agent, "frames": frames, "minutes": 30.0, "human_normalized": 0.5, "published_frames": at}
    return [
        {"env": game, **ours, **{each: scores.published(names.rom_of(game), each, at) for each in AGENTS}}
        for game in games
    ]


@pytest.mark.parametrize(
    ("games", "frames", "medians"),
    [
        (("Assault", "BankHeist", "MsPacman", "VideoPinball", "YarsRevenge"), 4_000_000, [0.18, 0.24, 0.22]),
        (("Assault", "BankHeist", "MsPacman", "VideoPinball", "YarsRevenge"), 10_000_000, [0.82, 1.19, 1.06]),
        (names.SUBSETS["atari-5"], 10_000_000, [0.47, 0.51, 0.63]),
        (names.SUBSETS["atari-10"], 10_000_000, [0.18, 0.45, 0.62]),
    ],
)
def test_the_published_medians(monkeypatch, games, frames, medians):
    monkeypatch.setattr(names, "SUBSETS", {"these": games})
    (row,) = comparison.subset_rows(game_rows(games, frames))
    assert [round(row[agent], 2) for agent in AGENTS] == medians


def test_a_sweep_of_a_subset_gives_a_table_a_figure_and_a_median(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("parlzoo.reports.curves.draw_all", lambda groups: [])  # five images, tested elsewhere
    for game, score in zip(names.SUBSETS["atari-5"], (0, -30, 1e5, 1e5, 13455), strict=True):
        write_game(tmp_path / "runs", game, score)  # Qbert's is the human's score, and the median
    printed = cli("report", "runs")
    assert "atari-5, ppo: median 1.00; Dopamine's DQN 0.47, Rainbow 0.51, IQN 0.63, tuned for 200M" in printed.out
    page = (tmp_path / "report/report.md").read_text()
    assert "| Qbert | ppo | 1 | 30 | 13,455 | 1,495 | 5,354 | 5,207 | 10M |" in page
    assert "| atari-5 | ppo | 1 | 0.4" in page and "atari-10" not in page
    assert all(words in page for words in ("Google's Dopamine", "Apache-2.0", "flatters", "(atari-published.png)"))
    assert Image.open(tmp_path / "report/atari-published.png").width > 600
    for name, count in {"atari_games": 5, "atari_subsets": 1}.items():
        assert len(list(csv.DictReader((tmp_path / f"report/{name}.csv").read_text().splitlines()))) == count


def test_each_game_of_the_last_tenth_weighs_the_same_and_so_does_each_seed(tmp_path):
    lines = [
        {"step": 2_250_000, "episode/count": 50, "episode/return": -21},
        {"step": 2_300_000, "episode/count": 53, "episode/return": 10},
        {"step": 2_400_000, "episode/count": 53},
        {"step": 2_500_096, "episode/count": 54, "episode/return": 18, "time": 3000, "eval/return": 21},
    ]
    write_metrics(write_game(tmp_path, share=2_500_096.5 / 2_500_000).path, lines)
    write_game(tmp_path, seed=2, score=4)
    write_game(tmp_path, seed=3, score=-21, share=0.5, finished=False)
    result = json.loads(json.dumps(report(tmp_path, None), allow_nan=False))
    ours = {"env": "Pong", "agent": "ppo", "seeds": 2, "games": 14, "frames": 10**7, "minutes": 40, "score": 8}
    theirs = {"dqn": 6.3, "rainbow": 15.2, "iqn": 15.2, "published_frames": 10**7}
    assert result["atari_games"] == [{**ours, "human_normalized": pytest.approx(28.7 / 35.3), "tenth": 10, **theirs}]
    assert [flag["kind"] for flag in result["flags"]] == ["unfinished", "few seeds"]
    # The older keys keep their shape, and their scores from the evaluation.
    assert [list(row) for row in result["atari"]] == [
        ["agent", "games", "runs", "iqm", "low", "high", "median", "mean"]
    ]
    assert result["results"][0]["mean"] == 7


@pytest.mark.parametrize(
    ("steps", "share", "at", "warning"),
    [
        (1_000_000, 1, 4, None),
        (50_000_000, 1, 199, None),
        (1_100_000, 1, 10, "4.4M frames against 10M on Pong"),
        (2_500_000, 0.2, 4, "2M frames against 4M on Pong"),  # stopped early
        (100_000_000, 1, 199, "400M frames against 199M on Pong"),
    ],
)
def test_an_unequal_budget_is_flagged(tmp_path, steps, share, at, warning):
    result = report(write_game(tmp_path, steps=steps, share=share), None)
    assert result["atari_games"][0]["published_frames"] == at * 10**6
    assert [warning in message for message in flags(result, "unequal budgets")] == ([True] if warning else [])


def test_the_table_tells_of_an_unequal_budget_and_of_games_with_nothing_published(tmp_path):
    for game in ("Pong", "Defender", "Adventure"):
        write_game(tmp_path / "runs", game, steps=500_000, more={"env.kwargs.noop_max": 0})
    write_game(tmp_path / "runs", seed=2, more={"model.source": "my_models:记忆$\\frac{$"})
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)  # such as a missing glyph
        report(tmp_path / "runs", tmp_path / "out")
    page = (tmp_path / "out/report.md").read_text(encoding="utf-8")
    assert "| 10 | -13.9 | -16.5 | -1.8 | unequal: ours 2M, theirs 4M |" in page
    assert page.count("| 10 |  |  |  | 2M |") == 2


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("env.sticky_actions", 0.1),
        ("env.kwargs.full_action_space", True),
        ("env.kwargs.difficulty", 1),
        ("env.kwargs.obs_type", "ram"),
        ("env.max_episode_steps", 4500),
        ("env.flicker", 0.5),
        ("env.wrappers", ["gymnasium.wrappers:ClipReward"]),
    ],
)
def test_another_protocol_is_not_compared(tmp_path, key, value):
    result = report(write_game(tmp_path, more={key: value}), None)
    assert result["atari_games"] == [] and f"Pong ({key})" in flags(result, "not compared")[0]


def test_a_deterministic_game_is_neither_compared_nor_flagged(tmp_path):
    result = report(write_game(tmp_path, more={"env.sticky_actions": 0}), tmp_path / "out")
    assert result["atari_games"] == result["atari_subsets"] == flags(result, "not compared") == []
    assert "Dopamine" not in (tmp_path / "out/report.md").read_text()


def test_when_every_game_outlasts_the_last_tenth_the_latest_tenth_with_games_stands_in(tmp_path):
    lines = [
        {"step": 1_750_000, "episode/count": 50, "episode/return": -21},  # the seventh tenth's last step
        {"step": 1_750_001, "episode/count": 53, "episode/return": 10},
        {"step": 2_000_000, "episode/count": 54, "episode/return": 18},
        {"step": 2_500_000, "episode/count": 54, "time": 3000, "eval/return": 21},
    ]
    write_metrics(write_game(tmp_path).path, lines)
    write_game(tmp_path, seed=2)
    write_game(tmp_path, "Qbert")
    result = report(tmp_path, None)
    assert [(row["games"], row["score"], row["tenth"]) for row in result["atari_games"]] == [(14, 11, 8), (10, 10, 10)]
    (flag,) = flags(result, "earlier tenth")
    assert flag.endswith("Pong-1 (the 8th).") and "Qbert" not in flag


def test_games_that_run_to_the_limit_on_frames_are_flagged(tmp_path):
    for game, at_limit in {"DoubleDunk": 19, "Pong": 17}.items():  # of 20 games
        long = {"step": 2_400_000, "episode/count": at_limit, "episode/return": 0, "episode/length": 27_000}
        short = {"step": 2_500_000, "episode/count": 20, "episode/return": 0, "episode/length": 900, "eval/return": 0}
        write_metrics(write_game(tmp_path, game).path, [long, short])
    (flag,) = flags(report(tmp_path, None), "frame limit")
    assert "DoubleDunk-1" in flag and "Pong" not in flag


def test_a_use_of_lives_and_a_second_half_with_no_game_are_flagged(tmp_path):
    write_game(tmp_path, "Breakout", more={"env.life_loss_ends_return": True, "env.max_episode_steps": 27_000})
    halfway = {"step": 1_250_000, "episode/count": 9, "episode/return": 3}
    write_metrics(write_game(tmp_path, "Pong").path, [halfway, {"step": 2_500_000, "time": 1800, "eval/return": -7}])
    result = report(tmp_path, None)
    assert [row["env"] for row in result["atari_games"]] == ["Breakout"]
    assert flags(result, "use of lives")[0].endswith("on Breakout.")
    assert flags(result, "not compared")[0].endswith("Pong-1.")


def test_a_median_needs_every_game_from_one_agent_at_one_budget():
    first, *rest = names.SUBSETS["atari-5"]
    for odd in ([], game_rows([first], 4_000_000), game_rows([first], 10**7, "a2c")):
        assert comparison.subset_rows([*odd, *game_rows(rest, 10**7)]) == []


def test_the_whole_suite_is_compared_on_the_games_that_were_published():
    rows = comparison.subset_rows(game_rows(names.SUBSETS["atari-57"], 10**7))
    assert [(row["subset"], row["games"], row["iqn"] is not None) for row in rows] == [
        ("atari-5", 5, True),
        ("atari-10", 10, True),
        ("atari-57", 57, False),
        ("atari-57 without Defender and Surround", 55, True),
    ]


def test_the_figure_has_a_line_for_each_game_and_budget():
    slower = [{**row, "minutes": 45.2} for row in game_rows(["Pong"], 10**7, "a2c")]
    (axes,) = figure.draw([*slower, *game_rows(["Pong"], 10**7), *game_rows(["Qbert"], 10**6)]).axes
    labels = [[label.get_text() for label in each.get_yticklabels()] for each in (axes, *axes.child_axes)]
    assert labels == [["Pong, 10M frames", "Qbert, 1M frames against their 4M"], ["30 to 45 min", "30 min"]]
    points = {line.get_label(): line.get_xydata() for line in axes.lines}
    np.testing.assert_allclose(points["IQN"], [[1.017, 0], [0.172, 1]], atol=1e-3)
    # The two tie in Pong, and both show. Alone in Qbert, PPO is on the line.
    np.testing.assert_allclose(points["a2c"], [[0.5, -0.175]])
    np.testing.assert_allclose(points["ppo"], [[0.5, 0.175], [0.5, 1]])


@pytest.mark.parametrize("seed", [1, 2])
def test_runs_from_other_weights_are_agents_of_their_own(tmp_path, seed):
    began_from(write_game(tmp_path / "a", score=20.0, seed=seed), "a2c-pong-v5")
    began_from(write_game(tmp_path / "b", score=15.0), "ppo-pong")
    write_game(tmp_path / "c", score=10.0)
    result = report(tmp_path, None)
    assert [(row["agent"], row["seeds"], row["score"]) for row in result["atari_games"]] == [
        ("ppo", 1, 10),
        ("ppo init_from=a2c-pong-v5", 1, 20),
        ("ppo init_from=ppo-pong", 1, 15),
    ]
    assert not flags(result, "repeated seed")


@pytest.mark.parametrize("sources", [(1, 2, 3), (1, 1, 1)])
def test_runs_from_the_seeds_of_one_sweep_are_one_agent(tmp_path, sources):
    for seed, source in enumerate(sources, 1):
        began_from(write_game(tmp_path / str(seed), score=float(seed), seed=seed), f"pre-seed{source}")
    (row,) = report(tmp_path, None)["atari_games"]
    assert (row["agent"], row["seeds"], row["score"]) == ("ppo init_from=pre-seedN", 3, 2)


@pytest.mark.parametrize(("others", "label"), [([], "ppo init_from=old"), (["Qbert"], "ppo init_from=old/unset")])
def test_an_agent_from_other_weights_says_so_with_no_rival_beside_it(tmp_path, others, label):
    began_from(write_game(tmp_path), "old")
    for game in others:
        write_game(tmp_path, game)
    assert {row["agent"] for row in report(tmp_path, None)["atari_games"]} == {label}


@pytest.mark.parametrize(
    ("rival", "more", "labels"),
    [
        ("ALE/Pong-v5", {"steps": 10**6}, ["a2c", "ppo steps=1000000"]),
        ("Pong", {}, ["a2c env.sticky_actions=0.25", "ppo"]),
    ],
)
def test_the_defaults_of_v5_are_not_named_as_choices(tmp_path, rival, more, labels):
    write_run(tmp_path / "a", "ALE/Pong-v5", more={"algorithm.name": "a2c"})
    write_run(tmp_path / "b", rival, more=more)
    assert [row["agent"] for row in report(tmp_path, None)["results"]] == labels
