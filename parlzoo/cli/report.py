"""Compare runs over their seeds: learning curves, tables of scores, and what to beware of."""

import argparse
import json
from pathlib import Path

from parlzoo.reports.api import MARKDOWN, report
from parlzoo.reports.pages import interval, number, printable

_MAX_LINES = 30


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folders", nargs="+", metavar="DIR", help="a run, or a folder of runs such as a sweep")
    parser.add_argument("--out", metavar="DIR", default="report", help="where the files go (default: report)")
    parser.add_argument("--json", action="store_true", help="print the whole report as JSON")


def run(options: argparse.Namespace) -> None:
    result = report(options.folders, options.out)
    if options.json:
        print(json.dumps(result, allow_nan=False))
        return
    scored = [row for row in result["results"] if row["seeds"]]
    lines = [f"{row['env']}, {row['agent']}: {_estimate(row, 'mean')}, seeds: {row['seeds']}" for row in scored]
    if len(lines) > _MAX_LINES:
        lines = [f"The report has {len(lines)} results."]
    for row in result["atari"]:
        lines.append(f"Atari, {row['agent']}: human-normalised IQM {_estimate(row, 'iqm')}, games: {row['games']}")
    lines += (f"{flag['kind'].capitalize()}: {flag['message']}" for flag in result["flags"])
    lines += (f"bsuite: {note}" for note in (result["bsuite"] or {}).get("notes", []))
    print(*map(printable, lines), f"Report: {Path(result['out']) / MARKDOWN}", sep="\n")


def _estimate(row: dict, key: str) -> str:
    return number(row[key]) + (f" (95% interval {interval(row)})" if interval(row) else "")
