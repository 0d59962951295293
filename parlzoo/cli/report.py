"""Compare runs over their seeds: learning curves, tables of scores, and what to beware of."""

import argparse
import json
from collections.abc import Callable
from pathlib import Path

from parlzoo.common.markup import estimate, printable
from parlzoo.reports.api import MARKDOWN, build

_MAX_LINES = 30


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folders", nargs="+", metavar="DIR", help="a run, or a folder of runs such as a sweep")
    parser.add_argument("--out", metavar="DIR", default="report", help="where the files go (default: report)")
    parser.add_argument("--json", action="store_true", help="print the whole report as JSON")


def run(options: argparse.Namespace, say: Callable[..., None]) -> None:
    result, summary = build(options.folders, options.out)
    if options.json:
        say(json.dumps(result, allow_nan=False))
        return
    scored = [row for row in result["results"] if row["seeds"]]
    lines = [f"{row['env']}, {row['agent']}: {estimate(row, 'mean')}, seeds: {row['seeds']}" for row in scored]
    if len(lines) > _MAX_LINES:
        lines = [f"The report has {len(lines)} results."]
    lines += summary
    lines += (f"{flag['kind'].capitalize()}: {flag['message']}" for flag in result["flags"])
    say(*map(printable, lines), f"Report: {Path(result['out']) / MARKDOWN}", sep="\n")
