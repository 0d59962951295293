"""Which runs are one agent, and what it is called."""

import itertools

import pytest
from report_runs import flags, write_run

from parlzoo.reports import report

RATE = "algorithm.learning_rate"


@pytest.fixture
def agents(tmp_path):
    """Writes a run for each environment and its settings, and gives each agent's environments."""
    numbers = itertools.count()

    def of(*runs, folder="runs"):
        for env, more in runs:
            write_run(tmp_path / folder / str(next(numbers)), env, more=more)
        of.result, found = report(tmp_path, None), {}
        for row in of.result["results"]:
            found.setdefault(row["agent"], []).append(row["env"])
        return found

    return of


def test_keys_without_effect_split_nothing(agents):
    idle = {"seed": 2, "run.keep_checkpoints": 1, "env.timeout": 5, "device": "cpu", "algorithm.clip_rho": 2}
    assert agents(("Pong", {}), ("Pong", idle)) == {"ppo": ["Pong"]}
    assert agents.result["results"][0]["seeds"] == 2
    assert not flags(agents.result, "differing configs")
    assert "device (auto, cpu)" in flags(agents.result, "differing setups")[0]


def test_defaults_and_overrides_leave_one_agent_and_are_flagged(agents):
    found = agents(("Pong", {}), ("Breakout", {RATE: 5e-4}), ("Qbert", {}), ("CueRecall", {}))
    assert found == {"ppo": ["Breakout", "CueRecall", "Pong", "Qbert"]}
    chosen, by_default = flags(agents.result, "differing configs")
    assert chosen.endswith(f": {RATE} is 0.0005 on Breakout, and the default elsewhere.")
    assert "steps" in by_default
    assert "model.encoder" in by_default


def test_algorithms_are_named_without_their_defaults(agents):
    envs = ["CueRecall", "Pong"]
    choices = [{"algorithm.name": "impala"}, {"model.core": "gru"}]
    assert agents(*itertools.product(envs, choices)) == {"impala": envs, "ppo model.core=gru": envs}


def test_a_grid_whose_values_are_defaults_somewhere(agents):
    envs, grid = ["CueRecall", "Pong"], list(itertools.product((0.001, 0.0015), ("gru", "lstm")))
    found = agents(*((env, {RATE: rate, "model.core": core}) for env in envs for rate, core in grid))
    assert found == {f"ppo model.core={core} {RATE}={rate}": envs for rate, core in grid}


def test_the_default_against_a_choice(agents):
    envs = ["CueRecall", "Pong"]
    found = agents(*itertools.product(envs, [{}, {RATE: 0.1}]))
    assert found == {f"ppo {RATE}=0.1": envs, f"ppo {RATE}=default": envs}


def test_an_override_of_a_key_that_also_differs_between_agents(agents):
    gru = {"model.core": "gru", RATE: 0.2}
    found = agents(("Pong", {RATE: 0.1}), ("Qbert", {RATE: 0.3}), ("Pong", gru), ("Qbert", gru))
    both = ["Pong", "Qbert"]
    assert found == {f"ppo model.core=gru {RATE}=0.2": both, f"ppo model.core=lstm {RATE}=0.1/0.3": both}


def test_an_ablation_on_one_game_leaves_the_main_agent_whole(agents):
    found = agents(("Pong", {}), ("Qbert", {}), ("Breakout", {RATE: 5e-4}), ("Pong", {RATE: 0.1}))
    assert sorted(found.values()) == [["Breakout", "Pong", "Qbert"], ["Pong"]]
    assert "no finished run on Breakout, Qbert" in flags(agents.result, "differing games")[0]


def test_folders_tell_apart_what_values_cannot(agents):
    agents(("Pong", {RATE: 0.1}), ("Qbert", {RATE: 0.2}), folder="first")
    found = agents(("Pong", {RATE: 0.3}), ("Qbert", {RATE: 0.4}), folder="second")
    assert found == {f"ppo {RATE}=0.1/0.2": ["Pong", "Qbert"], f"ppo {RATE}=0.3/0.4": ["Pong", "Qbert"]}


def test_a_sweep_with_gaps_joins_no_two_values(agents):
    found = agents(("Pong", {RATE: 0.1}), ("Pong", {RATE: 0.2}), ("Qbert", {RATE: 0.2}), ("Qbert", {RATE: 0.3}))
    assert list(found.values()) == [["Pong"], ["Pong", "Qbert"], ["Qbert"]]


def test_labels_leave_out_what_follows_from_another_key(agents, tmp_path):
    (tmp_path / "own.py").touch()
    own = {"model.source": f"{tmp_path}/own.py:Net"}
    found = agents(("Pong", {}), ("Pong", own), ("Pong", {**own, "model.kwargs.width": 3}))
    assert list(found) == ["ppo", "ppo model.source=own.py:Net", "ppo model.source=own.py:Net model.kwargs.width=3"]
    found = agents(*(("Qbert", {"algorithm.name": "a2c", "algorithm.rollout_length": n}) for n in (16, 8)))
    assert list(found)[-2:] == ["a2c algorithm.rollout_length=8", "a2c algorithm.rollout_length=16"]


def test_unequal_terms_are_flagged(agents):
    agents(("ALE/Pong-v5", {}), ("Pong", {"steps": 1000}))
    assert "steps, env.sticky_actions" in flags(agents.result, "differing protocols")[0]
    assert sorted(row["sticky_actions"] for row in agents.result["protocol"]) == [0, 0.25]
