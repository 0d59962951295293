"""Score against minutes on Pong: train the peers, collect parlzoo's runs, and plot them together."""

import argparse
import csv
import itertools
import json
import math
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import rivals
from measure import training
from processes import ROOT
from report import RESULTS, print_table
from ruamel.yaml import YAML
from workloads import SMALL

TARGET = 18
ROW_SECONDS = 5
PEERS = {peer.name: peer for peer in (rivals.SAMPLE_FACTORY, rivals.SB3)}
LABELS = {"sample-factory": "Sample Factory", "sb3": "SB3-contrib RecurrentPPO"}


class Point(NamedTuple):
    step: float
    seconds: float
    score: float


NEVER = Point(math.inf, math.inf, math.nan)  # a run that falls short still counts in the median


def label(name: str) -> str:
    return LABELS.get(name) or f"parlzoo {name.removeprefix('parlzoo-').upper()}"


def record(lines: Iterable[dict[str, Any]], path: Path) -> Point:
    """Write a thinned curve, and return the point at which it first reaches the target."""
    key = "episode/return_mean"
    points = [Point(line["step"], line["time"], line[key]) for line in lines if key in line]
    reached = next((point for point in points if point.score >= TARGET), NEVER)
    last = {point.seconds // ROW_SECONDS: point for point in points}
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(Point._fields)
        for point in sorted({*last.values(), reached} - {NEVER}):
            writer.writerow([point.step, f"{point.seconds:.1f}", f"{point.score:.2f}"])
    return reached


def show(reached: dict[str, dict[int, Point]]) -> None:
    def cells(step: float, seconds: float) -> list[str]:
        return ["not reached", ""] if math.isinf(step) else [f"{step:,.0f}", f"{seconds / 60:.1f}"]

    rows = []
    for name, runs in sorted(reached.items()):
        rows += [[label(name), str(seed), *cells(p.step, p.seconds)] for seed, p in sorted(runs.items())]
        if len(runs) > 1:
            steps, seconds, _ = zip(*runs.values(), strict=True)
            rows.append([label(name), "median", *cells(median(steps), median(seconds))])
    print_table(["Agent", "Seed", f"Steps to {TARGET}", f"Minutes to {TARGET}"], rows)


def train_peers(args: argparse.Namespace) -> None:
    reached = {}
    for name in args.only:
        setting = PEERS[name].prepare(args.venvs, SMALL, args.tune)
        if args.tune:
            continue
        with training(PEERS[name].command(args.venvs, SMALL, setting, args.seed)) as updates:
            lines = (update.metrics for update in updates)
            in_time = itertools.takewhile(lambda line: line["time"] <= 60 * args.minutes, lines)
            reached[name] = {args.seed: record(in_time, args.results / f"{name}-seed{args.seed}.csv")}
    show(reached)


def collect(args: argparse.Namespace) -> None:
    reached: dict[str, dict[int, Point]] = defaultdict(dict)
    for run in args.runs:
        if not (run / "config.yaml").is_file() or not (run / "metrics.jsonl").is_file():
            raise SystemExit(f"{run} is not a run: it needs config.yaml and metrics.jsonl")
        config = YAML(typ="safe").load(run / "config.yaml")
        name, seed = f"parlzoo-{config['algorithm']['name']}", config["seed"]
        if seed in reached[name]:
            raise SystemExit(f"{run} is a second run of {label(name)} with seed {seed}")
        lines = (run / "metrics.jsonl").read_text().split("\n")[:-1]  # a live run may be in mid-line
        reached[name][seed] = record(map(json.loads, lines), args.results / f"{name}-seed{seed}.csv")
    show(reached)


def plot(args: argparse.Namespace) -> None:
    from matplotlib.figure import Figure  # only this command needs it

    paths = sorted(args.results.glob("*-seed*.csv"))
    if not paths:
        raise SystemExit(f"No curves in {args.results}: run `peers` or `collect` first")
    figure = Figure(figsize=(8, 4.5), layout="constrained")
    axes = figure.subplots()
    for index, (name, seeds) in enumerate(itertools.groupby(paths, lambda p: p.stem.rpartition("-seed")[0])):
        for number, path in enumerate(seeds):
            rows = list(csv.DictReader(path.read_text().splitlines()))
            axes.plot(
                [float(row["seconds"]) / 60 for row in rows],
                [float(row["score"]) for row in rows],
                "--" if name in PEERS else "-",
                color=f"C{index}",
                label=None if number else label(name),
            )
    axes.axhline(TARGET, color="grey", linewidth=0.8, linestyle=":")
    axes.set(xlabel="Minutes of training", ylabel="Mean score of the last 32 games", xlim=0, ylim=(-22, 22))
    axes.set_title("Pong from single frames, a line for each run")
    axes.grid(alpha=0.2)
    axes.legend()
    args.out.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(args.out, dpi=120)
    print(args.out)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True, dest="command")

    peers = commands.add_parser("peers", help="train each peer on what parlzoo's defaults see")
    peers.add_argument("--minutes", type=float, default=20, help="for each peer (default: %(default)s)")
    peers.add_argument("--seed", type=int, default=1)
    peers.add_argument("--only", nargs="+", choices=list(PEERS), default=list(PEERS))
    rivals.add_arguments(peers)

    runs = commands.add_parser("collect", help="make curves from parlzoo's runs")
    runs.add_argument("runs", nargs="+", type=Path, metavar="RUN_DIR")

    picture = commands.add_parser("plot", help="draw every curve")
    picture.add_argument("--out", type=Path, default=ROOT / "docs" / "images" / "pong-minutes.png")

    for command, action in ((peers, train_peers), (runs, collect), (picture, plot)):
        command.add_argument("--results", type=Path, default=RESULTS, help="folder of the curves")
        command.set_defaults(action=action)
    args = parser.parse_args()
    args.action(args)


if __name__ == "__main__":
    main()
