"""Play full episodes with a trained agent, and print their scores."""

import argparse
import json
from collections.abc import Callable

from parlzoo.policy import load


def add_source_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="SOURCE", help="a zoo name, or the folder of a run, checkpoint or export")
    parser.add_argument("--model", metavar="FILE.py:CLASS", help="the model, if it is not where the run recorded it")


def add_episode_arguments(parser: argparse.ArgumentParser) -> None:
    add_source_arguments(parser)
    add = parser.add_argument
    add("--env", metavar="FILE.py:FACTORY", help="your environment, if it is not where the run recorded it")
    add("--seed", type=int, default=0, help="default: 0")
    add("--greedy", action="store_true", help="take the likeliest action, and draw none")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_episode_arguments(parser)
    add = parser.add_argument
    add("--episodes", type=int, default=10, help="default: 10")
    add("--wipe-memory", action="store_true", help="clear the memory before every step, to see what it is worth")
    add("--json", action="store_true", help="print mean, std and returns as JSON")


def run(options: argparse.Namespace, say: Callable[..., None]) -> None:
    policy = load(options.source, model=options.model)
    result = policy.evaluate(
        options.episodes, seed=options.seed, greedy=options.greedy, wipe_memory=options.wipe_memory, env=options.env
    )
    if options.json:
        say(json.dumps(result._asdict()))
        return
    spread = (
        f"standard deviation {result.std:.2f}, {options.episodes} episodes" if options.episodes > 1 else "1 episode"
    )
    say(f"Mean {result.mean:.2f}, {spread}")
    say("Returns:", " ".join(f"{score:g}" for score in result.returns))
