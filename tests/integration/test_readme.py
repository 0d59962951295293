"""The READMEs' and the manual's snippets run as they stand."""

import json
import re
import shlex
import subprocess
import sys

import pytest
from paths import ROOT

import parlzoo


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)


def run_script(folder, code):
    (folder / "script.py").write_text(code, encoding="utf-8")
    result = subprocess.run([sys.executable, "script.py"], cwd=folder, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.parametrize("language", ["bash", "python"])
def test_both_readmes_have_the_same_code(language):
    english, chinese = ([re.sub(r"\s+#.*", "", b) for b in blocks(p, language)] for p in ("README.md", "README_cn.md"))
    assert english
    assert english == chinese


def test_the_first_command_trains_on_pong(tmp_path):
    script = ROOT / blocks("README.md", "bash")[0].split("&& python ")[1].strip()
    short = ["--steps", "1024", "--set", "run.eval_episodes=0", "--run-id", "pong"]
    subprocess.run([sys.executable, script, *short], cwd=tmp_path, check=True)
    last = parlzoo.Run(tmp_path / "runs/pong").metrics()[-1]
    assert (last["step"], last["train/policy_lag"]) == (1024, 1)


def test_the_tour(cli, tmp_path):
    (tour,) = (block for block in blocks("README.md", "bash") if block.startswith("parlzoo"))
    means = []
    for line in tour.splitlines():
        arguments = shlex.split(line, comments=True)[1:]
        more = {"eval": ["--json"], "train": ["--set=actors.count=0"], "sweep": ["--set=actors.count=0"]}
        result = cli(*arguments, *more.get(arguments[0], []))
        assert result.status == 0, result.err
        means += [json.loads(result.out)["mean"]] if arguments[0] == "eval" else []
    assert means == [pytest.approx(1, abs=0.1), pytest.approx(0, abs=0.3)]
    assert (tmp_path / "demo.gif").is_file()
    assert (tmp_path / "export/manifest.json").is_file()
    assert "CueRecall" in (tmp_path / "report/report.md").read_text(encoding="utf-8")


def test_the_python_snippet_runs_as_a_script_with_no_guard(tmp_path):
    printed = run_script(tmp_path, blocks("README.md", "python")[0] + "print(run.metrics()[-1]['episode/return'])")
    assert "failed" not in printed
    assert float(printed.split()[-1]) > 0.9


@pytest.mark.slow
def test_the_snippets_on_models(tmp_path):
    code = "\n".join(blocks("docs/models.md", "python")) + "print(parlzoo.check(RunningMean, env='CueRecall').ok)"
    assert run_script(tmp_path, code).split()[-1] == "True"


def test_every_link_leads_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


@pytest.mark.slow
def test_the_snippet_on_extending(tmp_path):
    code = blocks("docs/extending.md", "python")[0] + "print(run.metrics()[-1]['mine/beta'])"
    assert float(run_script(tmp_path, code).split()[-1]) == 0.01
