"""Watch the memory of the IMPALA example, over all its processes, to see that it stays flat.

Other arguments go to the example. Ctrl-C reports what has been seen so far.
"""

import argparse
import contextlib
import itertools
import tempfile
import time
from pathlib import Path
from statistics import mean

import psutil
from processes import Memory, failure, running, weigh
from report import print_table
from workloads import ENDLESS, EXAMPLE

STRETCH_MINUTES = 5
Samples = list[tuple[float, Memory]]


def watch(pid: int, minutes: float) -> Samples:
    """Sample once a second, until the time is up or the process ends."""
    samples: Samples = []
    start = time.monotonic()
    with contextlib.suppress(KeyboardInterrupt, psutil.NoSuchProcess):
        process = psutil.Process(pid)
        while (minute := (time.monotonic() - start) / 60) < minutes:
            memory = weigh(pid)
            # Checked after weighing, so that half a tree that is exiting doesn't pull the mean down.
            if not process.is_running() or process.status() == psutil.STATUS_ZOMBIE:
                break
            samples.append((minute, memory))
            time.sleep(1)
    return samples


def summary(label: str, samples: Samples) -> list[str]:
    columns = zip(*(memory for _, memory in samples), strict=True)
    return [label, *(f"{statistic(column):.0f}" for column in columns for statistic in (mean, max))]


def show(samples: Samples) -> None:
    rows = []
    for index, group in itertools.groupby(samples, lambda sample: sample[0] // STRETCH_MINUTES):
        stretch = list(group)
        rows.append(summary(f"{index * STRETCH_MINUTES:.0f} to {stretch[-1][0]:.1f}", stretch))
    if samples:
        rows.append(summary("All", samples))
    print_table(["Minutes", "Mean RSS MB", "Peak RSS MB", "Mean PSS MB", "Peak PSS MB"], rows)


def main() -> None:
    # No abbreviations: they would swallow flags that are meant for the example.
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--pid", type=int, help="watch this running process instead, and leave it running")
    args, extra = parser.parse_known_args()
    if args.minutes <= 0:
        parser.error("--minutes must be positive")
    if args.pid is not None:
        if extra:
            parser.error(f"--pid starts no example to take {' '.join(extra)}")
        if not psutil.pid_exists(args.pid):
            parser.error(f"no process has the id {args.pid}")
        show(watch(args.pid, args.minutes))
        return

    with tempfile.TemporaryDirectory(prefix="parlzoo-benchmark-", ignore_cleanup_errors=True) as folder:
        log = Path(folder, "output.log")
        with running([*EXAMPLE, *ENDLESS, "--runs-dir", folder, *extra], log) as process:
            show(watch(process.pid, args.minutes))
            if process.poll() not in (None, 0, 130):
                raise failure(f"Exited early with status {process.returncode}", process, log)


if __name__ == "__main__":
    main()
