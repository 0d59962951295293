"""`parlzoo report`: from folders of runs to tables, curves and flags."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from parlzoo.reports import ledger, pages, tables
from parlzoo.reports.entries import read_all
from parlzoo.reports.flags import find_flags
from parlzoo.reports.groups import group
from parlzoo.runs import Run

MARKDOWN = "report.md"


def report(runs: str | Path | Run | Iterable[str | Path | Run], out: str | Path | None = "report") -> dict[str, Any]:
    """Report on runs, or folders of runs, and return what `parlzoo report --json` prints.

    The Markdown, CSV and images go in the folder `out`. With None, nothing is written.
    """
    given = [runs] if isinstance(runs, str | Path | Run) else runs
    entries, unreadable = read_all([_path(each.path if isinstance(each, Run) else each) for each in given])
    groups = group(entries)
    bsuite, files = tables.bsuite_section(groups, draw=out is not None)
    result: dict[str, Any] = {
        "out": None if out is None else str(_path(out)),
        "flags": find_flags(groups, unreadable),
        "atari": tables.atari_rows(groups),
        "bsuite": bsuite,
        "results": tables.result_rows(groups),
        "protocol": tables.protocol_rows(groups),
        "curves": {},
        "runs": tables.run_rows(groups),
    }
    if out is not None:
        from parlzoo.reports.curves import draw_all  # matplotlib is slow to import

        for title, name, png in draw_all(groups):
            result["curves"][title], files[name] = name, png
        ledger.save(_path(out), {**files, **pages.to_csvs(result), MARKDOWN: pages.to_markdown(result)})
    return result


def _path(path: str | Path) -> Path:
    return Path(os.path.expanduser(path))  # noqa: PTH111  (pathlib raises for an unknown user)
