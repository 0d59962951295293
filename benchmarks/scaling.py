"""Time and memory of the default IMPALA example at ten times the envs, and ten times the rollout."""

import argparse
import json
import subprocess
from dataclasses import asdict
from pathlib import Path

from measure import measure
from processes import ROOT
from report import RESULTS, print_table, save
from workloads import EXAMPLE, example_command


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=RESULTS, help="folder for the JSON results")
    args = parser.parse_args()

    defaults = json.loads(subprocess.check_output([*EXAMPLE, "--dry-run"], cwd=ROOT))
    envs, rollout = defaults["env"]["num_envs"], defaults["algorithm"]["rollout_length"]
    cases: dict[str, dict[str, object]] = {
        f"Default ({envs} envs x {rollout} steps)": {},
        "10x envs": {"env.num_envs": 10 * envs},
        "10x rollout": {"algorithm.rollout_length": 10 * rollout},
    }
    results = {name: measure(example_command(settings=settings)) for name, settings in cases.items()}
    base = next(iter(results.values()))
    rows = [
        [
            name,
            f"{result.seconds_per_update:.2f}",
            f"{result.seconds_per_update / base.seconds_per_update:.1f}x",
            f"{result.peak_mb:.0f}",
            f"{result.peak_mb / base.peak_mb:.1f}x",
        ]
        for name, result in results.items()
    ]
    print_table(["Case", "Seconds per update", "Ratio", "Peak MB", "Ratio"], rows)
    save(args.out / "scaling.json", {name: asdict(result) for name, result in results.items()})


if __name__ == "__main__":
    main()
