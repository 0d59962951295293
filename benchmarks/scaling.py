"""Time and memory of the IMPALA example at ten times the envs, and ten times the rollout."""

import argparse
import json
import subprocess
from dataclasses import asdict
from pathlib import Path
from statistics import median

from measure import measure_steps
from processes import ROOT
from report import RESULTS, print_table, save
from workloads import EXAMPLE, example_command


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--out", type=Path, default=RESULTS, help="folder for the JSON results")
    args = parser.parse_args()
    if args.rounds < 1:
        parser.error("--rounds must be at least 1")

    defaults = json.loads(subprocess.check_output([*EXAMPLE, "--dry-run"], cwd=ROOT))
    envs, rollout = defaults["env"]["num_envs"], defaults["algorithm"]["rollout_length"]
    cases: dict[str, dict[str, object]] = {
        f"Default ({envs} envs x {rollout} steps)": {},
        "10x envs": {"env.num_envs": 10 * envs},
        "10x rollout": {"algorithm.rollout_length": 10 * rollout},
    }
    # The same steps for each case. A window of seconds would end before the first games restart in only some.
    window = (20 * envs * rollout, 80 * envs * rollout)
    rounds = [
        {name: asdict(measure_steps(example_command(settings=settings), *window)) for name, settings in cases.items()}
        for _ in range(args.rounds)
    ]
    base, rows = next(iter(cases)), []
    for name in cases:
        rows.append([name])
        for key, digits in (("seconds_per_update", 2), ("peak_mb", 0)):
            ratio = median(each[name][key] / each[base][key] for each in rounds)
            rows[-1] += [f"{median(each[name][key] for each in rounds):.{digits}f}", f"{ratio:.1f}x"]
    print_table(["Case", "Seconds per update", "Median ratio", "Peak MB", "Median ratio"], rows)
    save(args.out / "scaling.json", {"rounds": rounds})


if __name__ == "__main__":
    main()
