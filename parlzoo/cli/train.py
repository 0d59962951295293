"""Train an agent."""

import argparse
import json
from collections.abc import Callable
from pathlib import Path

from parlzoo.cli import default_config
from parlzoo.config import Layer, read_assignment, read_file, registry
from parlzoo.training.launcher import Request
from parlzoo.training.progress import ProgressDisplay

ENV_HELP = f"{', '.join(family.usage for family in registry.families() if family.usage)} (default: Pong)"


def add_trust_argument(parser: argparse.ArgumentParser) -> None:
    text = "whether code may run that someone else's run names (default: ask at a terminal, and warn elsewhere)"
    parser.add_argument("--trust-code", action=argparse.BooleanOptionalAction, help=text)


def add_setting_arguments(parser: argparse.ArgumentParser) -> None:
    """The flags that `sweep` takes too."""
    add = parser.add_argument
    add("config", nargs="?", type=Path, metavar="CONFIG.yaml", help="settings; the flags win over it")
    add("--algo", help="impala (default), a2c, ppo, or FILE.py:CLASS")
    add("--env", help=ENV_HELP)
    add("--model", metavar="FILE.py:CLASS", help="your own model")
    add("--steps", help="agent steps in all, such as 2e6")
    add("--seed")
    add("--graph", metavar="dynamic|static")
    add("--device", metavar="auto|cpu|gpu[:N]|KIND[:N]")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="any config key; may be repeated")
    add("--runs-dir", type=Path, default=Path("runs"), help="default: runs")
    add("--init-from", type=Path, metavar="SOURCE", help="first weights: a run, checkpoint, zoo name or PARL's file")
    add("--dry-run", action="store_true", help="check everything, and print the resolved config as JSON")
    add_trust_argument(parser)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_setting_arguments(parser)
    add = parser.add_argument
    add("--run-id", help="the run's folder name (default: algorithm, environment and time)")
    add("--resume", nargs="?", const=True, default=False, metavar="RUN_ID", help="resume a run: its id or its folder")
    add(
        "--init-layers",
        nargs="?",
        const="",
        metavar="A,B",
        help="take only the layers of --init-from that fit, or only these, such as encoder",
    )
    add("--force", action="store_true", help="replace a run that exists")


def read_settings(config: Path | None, options: argparse.Namespace) -> list[Layer]:
    request = Request([read_file(config)] if config else [], options.runs_dir)
    flags = ("algo", "env", "model", "steps", "seed", "graph", "device")
    request.add_flags("the flags", **{flag: getattr(options, flag) for flag in flags})
    return [*request.layers, *map(read_assignment, options.set)]


def run(options: argparse.Namespace, say: Callable[..., None]) -> None:
    config, runs_dir, run_id = options.config, options.runs_dir, options.run_id
    if isinstance(word := options.resume, str) and word != run_id:
        if run_id is not None:  # so the word after --resume is the config file
            config = config or Path(word)
        elif Path(word).name != word and Path(word).is_dir():
            runs_dir, run_id = Path(word).parent, Path(word).name
        else:
            run_id = word
    layers = read_settings(config, options)
    if options.default_config and not (config or options.resume):
        layers = default_config.put_under(layers, read_file(options.default_config), options.init_from)
    request = Request(layers, runs_dir, run_id, bool(options.resume), options.force, options.init_from)
    request.trust_code = options.trust_code
    if options.init_layers is not None:
        request.init_layers = [name.strip() for name in options.init_layers.split(",") if name.strip()]
    if options.algo in options.assemblers:
        request.objects["assemble"] = options.assemblers[options.algo]
    if options.dry_run:
        agent_spec, _, _ = request.prepare()
        say(json.dumps(agent_spec.config.to_json(), indent=2))
        return
    finished = request.start([ProgressDisplay()])
    last = (finished.metrics() or [{}])[-1]
    if "eval/return" in last:
        say(f"Evaluation: mean {last['eval/return']:.2f}, standard deviation {last['eval/return_std']:.2f}")
    if "eval/reward_per_step" in last:
        say(f"Reward per step: {last['eval/reward_per_step']:.4g}")
    say(f"Run: {finished.path}")
