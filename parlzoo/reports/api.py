"""`parlzoo report`: from folders of runs to tables, curves and flags."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from parlzoo.common import markup
from parlzoo.config import registry
from parlzoo.reports import ledger, pages, tables
from parlzoo.reports.entries import read_all
from parlzoo.reports.flags import find_flags
from parlzoo.reports.groups import group
from parlzoo.runs import Run

MARKDOWN = "report.md"


def report(runs: str | Path | Run | Iterable[str | Path | Run], out: str | Path | None = "report") -> dict[str, Any]:
    """Compare runs over their seeds.

    Args:
        runs: A run or a folder of runs, or several of them.
        out: The folder for the Markdown, CSV and images. With None, nothing is written.

    Returns:
        What `parlzoo report --json` prints.
    """
    return build([runs] if isinstance(runs, str | Path | Run) else runs, out)[0]


def build(runs: Iterable[str | Path | Run], out: str | Path | None) -> tuple[dict[str, Any], list[str]]:
    """The report, and the families' lines for the terminal."""
    entries, unreadable = read_all(list(map(_path, runs)))
    groups = group(entries)
    offered = {name: registry.family(name).report(groups, draw=out is not None) for name in registry.FAMILIES}
    sections = {name: section for name, section in offered.items() if section}
    flags = [*find_flags(groups, unreadable), *(flag for section in sections.values() for flag in section.flags)]
    result: dict[str, Any] = {
        "out": None if out is None else str(_path(out)),
        "flags": [{"kind": kind, "message": message} for kind, message in flags],
        **{name: section.data for name, section in sections.items()},
        "results": tables.result_rows(groups),
        "protocol": tables.protocol_rows(groups),
        "curves": {},
        "runs": tables.run_rows(groups),
    }
    for section in sections.values():
        result |= {name: table for name, table in section.tables.items() if name not in result}
    if out is not None:
        from parlzoo.reports.curves import draw_all  # matplotlib is slow to import

        files, rows = dict[str, bytes](), {name: result[name] for name in ("runs", "results", "protocol", "flags")}
        for title, name, png in draw_all(groups):
            result["curves"][title], files[name] = name, png
        for section in sections.values():
            files |= section.files
            rows |= {name: [*rows.get(name, []), *more] for name, more in section.tables.items()}
        files |= {f"{name}.csv": markup.to_csv(each) for name, each in rows.items() if each}
        ledger.save(_path(out), {**files, MARKDOWN: pages.to_markdown(result, sections.values())})
    return result, [line for section in sections.values() for line in section.summary]


def _path(path: str | Path | Run) -> Path:
    return Path(os.path.expanduser(path))  # noqa: PTH111  (pathlib raises for an unknown user)
