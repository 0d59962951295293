"""The command line. Each command is a module with `add_arguments` and `run`: it parses, calls and prints."""

import argparse
import contextlib
import functools
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NoReturn

import parlzoo
from parlzoo.cli import check, doctor, evaluate, export, play, report, sweep, train, zoo
from parlzoo.common.console import run_command

COMMANDS = {
    "train": train,
    "eval": evaluate,
    "play": play,
    "export": export,
    "check": check,
    "sweep": sweep,
    "report": report,
    "zoo": zoo,
    "doctor": doctor,
}


def main(
    arguments: Sequence[str] | None = None,
    *,
    assemble: Mapping[str, Callable] | None = None,
    config: Path | None = None,
) -> NoReturn:
    """Run a command. Exits with 0 when done, 2 for wrong input, 1 for a failure, and 130 or 143 after a signal.

    Args:
        arguments: The words after `parlzoo`. By default, the program's own.
        assemble: For `train`, by the name that `--algo` gives: a function from an `AgentSpec` to an `Agent`.
        config: For `train`: the config of a new run whose arguments give neither a config nor an environment.
            Another algorithm or model than its own takes the environment's name from it, and none of its tuning.
    """
    sys.exit(run_command(lambda: _run(arguments, assemble or {}, config)))


def _run(arguments: Sequence[str] | None, assemblers: Mapping[str, Callable], config: Path | None) -> int | None:
    parser = argparse.ArgumentParser("parlzoo", description=parlzoo.__doc__)
    parser.add_argument("--version", action="version", version=parlzoo.__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in COMMANDS.items():
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__, allow_abbrev=False)
        module.add_arguments(command)
    options = parser.parse_args(arguments, argparse.Namespace(assemblers=assemblers, default_config=config))
    # What the user's own code prints must stay out of a result, which a program may read. Training has none.
    say, trains = functools.partial(print, file=sys.stdout), options.command == "train" and not options.dry_run
    with contextlib.redirect_stdout(sys.stdout if trains else sys.stderr):
        return COMMANDS[options.command].run(options, say)
