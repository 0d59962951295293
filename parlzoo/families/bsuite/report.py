"""bsuite's part of a report: its own scores, and the files that come with them."""

import math
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from parlzoo.common import markup
from parlzoo.common.markup import Row
from parlzoo.errors import UserError
from parlzoo.families.base import Section
from parlzoo.families.bsuite import ids, scores

if TYPE_CHECKING:
    from parlzoo.reports.groups import Group


def section(groups: list["Group"], draw: bool) -> Section:
    data, files = _score(groups, draw)
    if data is None:
        return Section(None)
    found, notes, blocks = data["scores"], data["notes"], ["## bsuite"]
    rows = [{"agent": label, "experiment": k, "score": v} for label, each in found.items() for k, v in each.items()]
    if experiments := sorted({row["experiment"] for row in rows}, key=markup.natural):
        cells = [[name, *(each.get(name) for each in found.values())] for name in experiments]
        blocks.append(markup.grid(["Experiment", *found], cells))
    if notes:
        blocks.append("\n".join(f"- {markup.escape(note)}" for note in notes))
    if data["radar"]:
        blocks.append(markup.image("bsuite's radar chart", data["radar"]))
    tables = {"bsuite": rows, "flags": [{"kind": "bsuite", "message": note} for note in notes]}
    return Section(data, (), blocks, tables, files, [f"bsuite: {note}" for note in notes])


def _score(groups: list["Group"], draw: bool) -> tuple[Row | None, dict[str, bytes]]:
    entries = {each.label: [e for cell in each.cells for e in cell.entries if ids.is_id(e.env)] for each in groups}
    if not any(entries.values()):
        return None, {}
    # bsuite scores from its own log, so a run needs no score of ours.
    runs = {label: [e.run for e in each if e.status in ("finished", "no score")] for label, each in entries.items()}
    if not (runs := {label: each for label, each in runs.items() if each}):
        return {"scores": {}, "notes": ["No bsuite run has finished."], "radar": None}, {}
    # Written elsewhere first, so that nothing can land on a file of the user's.
    with tempfile.TemporaryDirectory() as scratch:
        try:
            found, notes, radar = scores.score_runs(runs, Path(scratch) if draw else None)
        except UserError as error:  # such as a missing extra: the rest of the report stands
            found, notes, radar = {}, [str(error)], None
        written = sorted(path for path in Path(scratch).rglob("*") if path.is_file())
        files = {path.relative_to(scratch).as_posix(): path.read_bytes() for path in written}
    finite = {
        label: {experiment: float(score) if math.isfinite(score) else None for experiment, score in each.items()}
        for label, each in found.items()
    }
    return {"scores": finite, "notes": list(notes), "radar": radar and radar.name}, files
