"""Record a game as a GIF or an MP4, with the policy, the value and the memory beside it."""

import argparse
import contextlib
import sys

from parlzoo.cli.evaluate import add_game_arguments
from parlzoo.playing import DEFAULT_STEPS, play


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_game_arguments(parser)
    add = parser.add_argument
    add("--out", metavar="FILE.gif|FILE.mp4", required=True, help="MP4 needs the extra `video`")
    add("--max-steps", type=int, default=DEFAULT_STEPS, help=f"stop a longer game here; default: {DEFAULT_STEPS}")


def run(options: argparse.Namespace) -> None:
    with contextlib.redirect_stdout(sys.stderr):  # the user's code may print
        recording = play(
            options.source,
            options.out,
            seed=options.seed,
            greedy=options.greedy,
            max_steps=options.max_steps,
            model=options.model,
            env=options.env,
        )
    print(f"Recorded {recording.steps:,} steps to {recording.path}. Score {recording.score:g}.")
    if not recording.finished:
        print("The game was not over. Raise --max-steps to see all of it.")
