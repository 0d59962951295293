"""Run parlzoo and its peers in turn on the same work, and compare their speed and memory.

The first run installs the peers and finds their best worker settings. Those settings are meant for two
idle cores: on a larger Linux machine, start this under `taskset -c 0,1`.
"""

import argparse
import sys
from dataclasses import asdict
from pathlib import Path
from statistics import median

import rivals
from emulator import bare_speed
from measure import measure
from report import RESULTS, print_table, save
from workloads import ONE_PASS, PPO, example_command, parlzoo_command

OURS = {"ppo": PPO, "ppo-waiting": PPO, "impala": ONE_PASS, "a2c": ONE_PASS}
PEERS = {
    "sf-ppo": (rivals.SAMPLE_FACTORY, PPO),
    "sb3-ppo": (rivals.SB3, PPO),
    "sf-one-pass": (rivals.SAMPLE_FACTORY, ONE_PASS),
}
# Those that are compared run next to each other, so that a drift in the machine's speed touches both.
ORDER = ["sf-ppo", "ppo", "ppo-waiting", "sb3-ppo", "impala", "sf-one-pass", "a2c", "example", "emulator"]
LABELS = {
    "ppo": "parlzoo PPO",
    "ppo-waiting": "parlzoo PPO, waiting for each batch",
    "impala": "parlzoo IMPALA",
    "a2c": "parlzoo A2C",
    "example": "Default IMPALA example",
    "emulator": "Bare emulator, 2 threads",
    "sf-ppo": "Sample Factory, PPO",
    "sf-one-pass": "Sample Factory, one pass",
    "sb3-ppo": "SB3-contrib RecurrentPPO",
}
Rounds = dict[str, list[dict[str, float]]]


def our_command(name: str, graph: str = "dynamic") -> list[str]:
    if name == "ppo-waiting":
        return [*our_command("ppo", graph), "--set=algorithm.collect_ahead=false", "--set=actors.count=2"]
    return example_command(graph) if name == "example" else parlzoo_command(name, OURS[name], graph)


def run(name: str, venvs: Path, settings: dict[str, rivals.Setting]) -> dict[str, float]:
    if name == "emulator":
        return {"steps_per_second": bare_speed()}
    if name in PEERS:
        peer, work = PEERS[name]
        return asdict(measure(peer.command(venvs, work, settings[name]), peer.warm_up))
    return asdict(measure(our_command(name)))


def ratios(rounds: Rounds) -> dict[str, dict[str, float]]:
    """Return the median of each round's own ratio, for every pair that did the same work."""
    speeds = {name: [result["steps_per_second"] for result in results] for name, results in rounds.items()}

    def against(name: str, others: list[str]) -> float:
        return median(speed / max(speeds[o][i] for o in others) for i, speed in enumerate(speeds[name]))

    found: dict[str, dict[str, float]] = {}
    for name, work in OURS.items():
        field = [peer for peer, (_, theirs) in PEERS.items() if theirs == work]
        if name in speeds:
            found[name] = {peer: against(name, [peer]) for peer in field if peer in speeds}
            if len(found[name]) == len(field):  # with a peer left out, the fastest is unknown
                found[name]["fastest peer"] = against(name, field)
    if "example" in speeds and "emulator" in speeds:
        found["example"] = {"emulator": against("example", ["emulator"])}
    return found


def show(rounds: Rounds, settings: dict[str, rivals.Setting]) -> None:
    rows = []
    for name, results in rounds.items():
        speeds = [result["steps_per_second"] for result in results]
        peak = "" if name == "emulator" else f"{max(result['peak_mb'] for result in results):.0f}"
        setting = ", ".join(f"{key}={value}" for key, value in settings.get(name, {}).items())
        rows.append([LABELS[name], ", ".join(f"{s:.0f}" for s in speeds), f"{median(speeds):.0f}", peak, setting])
    print_table(["Contestant", "Steps/s by round", "Median", "Peak MB", "Setting"], rows)
    rows = [
        [LABELS[name], LABELS.get(other, other), f"{ratio:.0%}" if other == "emulator" else f"{ratio:.2f}x"]
        for name, others in ratios(rounds).items()
        for other, ratio in others.items()
    ]
    print_table(["Contestant", "Against", "Median ratio"], rows)


def compare_graphs(names: list[str], out: Path) -> None:
    results, rows = {}, []
    for name in names:
        dynamic, static = (measure(our_command(name, graph)) for graph in ("dynamic", "static"))
        ratio = static.steps_per_second / dynamic.steps_per_second
        print(f"{LABELS[name]}: static runs at {ratio:.2f}x dynamic", file=sys.stderr)
        results[name] = {"dynamic": asdict(dynamic), "static": asdict(static), "ratio": ratio}
        save(out / "static.json", results)
        speeds = [f"{result.steps_per_second:.0f}" for result in (dynamic, static)]
        rows.append([LABELS[name], *speeds, f"{ratio:.2f}x"])
    print_table(["Workload", "Dynamic steps/s", "Static steps/s", "Static / dynamic"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--out", type=Path, default=RESULTS, help="folder for the JSON results")
    parser.add_argument("--only", nargs="+", choices=ORDER, default=ORDER, metavar="NAME", help="%(choices)s")
    parser.add_argument("--static", action="store_true", help="only compare static graph with dynamic, once")
    rivals.add_arguments(parser)
    args = parser.parse_args()
    if args.rounds < 1:
        parser.error("--rounds must be at least 1")
    if args.static and args.tune:
        parser.error("--static and --tune are separate runs")
    names = [name for name in ORDER if name in args.only]
    if args.static:
        compare_graphs([name for name in names if name in OURS or name == "example"], args.out)
        return

    settings = {
        name: peer.prepare(args.venvs, work, args.tune) for name, (peer, work) in PEERS.items() if name in names
    }
    if args.tune:
        return
    rounds: Rounds = {name: [] for name in names}
    for number in range(1, args.rounds + 1):
        for name in names:
            result = run(name, args.venvs, settings)
            rounds[name].append(result)
            print(f"Round {number}: {LABELS[name]}: {result['steps_per_second']:.0f} steps/s", file=sys.stderr)
        save(args.out / "speed.json", {"settings": settings, "rounds": rounds, "ratios": ratios(rounds)})
    show(rounds, settings)


if __name__ == "__main__":
    main()
