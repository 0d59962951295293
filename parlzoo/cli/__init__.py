"""The command line. Each command is a module with `add_arguments` and `run`: it parses, calls and prints."""

import argparse
import io
import logging
import sys
from collections.abc import Sequence
from typing import NoReturn

import parlzoo
from parlzoo.cli import check, doctor, evaluate, export, play, report, sweep, train, zoo
from parlzoo.errors import TrainingError, UserError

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


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    """Exits with 0 when done, 2 for wrong input, 1 for a failure, and 130 or 143 after a signal."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # a pipe's encoding may lack a path's characters
            stream.reconfigure(errors="backslashreplace")
    parser = argparse.ArgumentParser("parlzoo", description=parlzoo.__doc__)
    parser.add_argument("--version", action="version", version=parlzoo.__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in COMMANDS.items():
        module.add_arguments(
            commands.add_parser(name, help=module.__doc__, description=module.__doc__, allow_abbrev=False)
        )
    options = parser.parse_args(arguments)
    log, handler = logging.getLogger("parlzoo"), _ToStderr()
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    log.propagate = False  # Paddle gives the root logger a handler of its own
    try:
        status = COMMANDS[options.command].run(options) or 0
    except BrokenPipeError:  # the reader, such as `head`, has all that it wants
        status = 1
    except (UserError, TrainingError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        status = 2 if isinstance(error, UserError) else 1
    except KeyboardInterrupt:
        status = 130
    finally:
        log.removeHandler(handler)
        log.propagate = True
    sys.exit(status)


class _ToStderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Looked up each time: the progress bar swaps sys.stderr, to print above itself.
        print(record.getMessage(), file=sys.stderr)
