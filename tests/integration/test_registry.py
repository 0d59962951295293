"""A family, a core and an algorithm are each one file and one entry in a table."""

import re

import pytest
from paths import ROOT, SUPPORT

import parlzoo
from parlzoo.config import registry
from parlzoo.reports import report


def test_a_toy_family_core_and_algorithm_train_in_an_actor_process(tmp_path, monkeypatch):
    monkeypatch.setitem(registry.FAMILIES, "toy", f"{SUPPORT}/toy_family.py:Toy")
    monkeypatch.setitem(registry.CORES, "elman", f"{SUPPORT}/toy_core.py:Elman")
    monkeypatch.setitem(registry.ALGORITHMS, "reinforce", f"{SUPPORT}/toy_algorithm.py:Reinforce")

    settings = {"model.core": "elman", "model.normalize": False, "algorithm.scale_values": False}
    run = parlzoo.train(algo="reinforce", env="toy/3", steps=1200, set=settings, runs_dir=tmp_path, progress=False)
    last = run.metrics()[-1]
    assert run.metrics()[0]["step"] == 6 * 4 and "train/log_prob" in last and last["eval/return"] > 0.8
    assert "core.elman.cell.weight_hh" in parlzoo.load(run).player.get_weights()
    assert report(run, tmp_path / "report")["toy"] == 1
    assert "## Toys: 1" in (tmp_path / "report/report.md").read_text()
    with pytest.raises(parlzoo.ConfigError, match=r"env\.name is wrong\. Write toy/N"):
        parlzoo.make_env("toy/x")


@pytest.mark.parametrize("table", registry.TABLES, ids=lambda table: next(iter(table)))
def test_every_entry_loads_and_an_unknown_name_is_an_error(table):
    assert all(callable(table.load(name)) for name in table)
    first = next(iter(table))
    with pytest.raises(parlzoo.ConfigError, match=f"Did you mean '{first}'"):
        table.load(first + "x")


@pytest.mark.parametrize("family", ["bsuite", "unity"])
def test_a_family_stays_in_its_folder(family):
    others = [path for path in ROOT.glob("parlzoo/**/*.py") if path.parent != ROOT / "parlzoo/families" / family]
    naming = {path.name for path in others if re.search(family, path.read_text(encoding="utf-8"), re.IGNORECASE)}
    assert naming == {"registry.py", "aliases.py", "renamed.py"}
