"""A report as Markdown and as CSV. Names come from users, so none may turn into markup or a formula."""

import csv
import html
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any
from urllib.parse import quote

from parlzoo.common.statistics import RESAMPLES
from parlzoo.reports.groups import bucket, natural
from parlzoo.reports.tables import Row
from parlzoo.training.stats import RECENT_EPISODES

# An underscore inside a word, as in most config keys, is no markup. The colon and the dot would start a link.
_MARKUP = re.compile(r"[\\`*\[\]|#~${}@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.", re.IGNORECASE)
_LIST_MARK = re.compile(r"^(\d*)([-+.)])(?=\s|-|$)")
_HEADINGS = {
    "env": "Environment",
    "iqm": "Interquartile mean",
    "std": "Standard deviation",
    "human_normalized": "Human-normalised",
    "interval": "95% interval",
}
_PROTOCOL = f"""\
A run's score is the mean of its final evaluation: whole games with true rewards, played by the last weights with
sampled actions. A run that has none is scored by its last {RECENT_EPISODES} training games. The best checkpoint is never
used. Only finished runs count, and each seed once. Steps are agent steps."""
_RESULTS = "The mean over seeds, with Student's t interval."
_ATARI = f"""\
Human-normalised scores: 0 is random play and 1 is the human tester, both as listed in DeepMind's DQN Zoo (up to 30
no-ops, 108,000 frames, no sticky actions). The interquartile mean is over all runs, with each game weighing the same.
Its interval is a stratified bootstrap of {RESAMPLES:,} resamples (Agarwal et al., 2021), which needs two seeds on every
game and is too narrow with few seeds. The median and the mean are over the games' means."""
_CURVES = """\
Scores in training, which may differ from the final evaluation. A mean and its t interval span only the steps that
all of an agent's finished seeds reached."""


def printable(text: str) -> str:
    """One line, with any control character spelt out."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def escape(text: str) -> str:
    marked = _MARKUP.sub(lambda match: "\\" + match[0], printable(text).strip())
    return _LIST_MARK.sub(r"\1\\\2", html.escape(marked, quote=False))


def number(value: float) -> str:
    if isinstance(value, int) or 1000 <= abs(value) < 1e15:
        return f"{value:,.0f}"
    return f"{value + 0.0:.4g}"


def interval(row: Row) -> str | None:
    return None if row["low"] is None else f"{number(row['low'])} to {number(row['high'])}"


def to_markdown(report: Row) -> bytes:
    return ("\n\n".join(_blocks(report)) + "\n").encode()


def _blocks(report: Row) -> Iterator[str]:
    runs = report["runs"]
    yield "# Report"
    yield f"Runs: {len(runs)}, of which {sum(run['status'] == 'finished' for run in runs)} count."
    yield "## Flags"
    yield "\n".join(f"- **{f['kind'].capitalize()}.** {escape(f['message'])}" for f in report["flags"]) or "None."
    if report["atari"]:
        yield from ("## Atari", _ATARI, _table(map(_with_interval, report["atari"])))
    if bsuite := report["bsuite"]:
        yield from _bsuite(bsuite)
    yield from ("## Results", _RESULTS, _table(map(_with_interval, report["results"])))
    yield from ("## Protocol", _PROTOCOL, _table(_merged(report["protocol"])))
    if report["curves"]:
        yield from ("## Learning curves", _CURVES)
        yield from (_image(title, file) for title, file in report["curves"].items())
    yield from ("## Every seed", _table({**run, "seed": str(run["seed"])} for run in runs))


def _bsuite(section: Row) -> Iterator[str]:
    yield "## bsuite"
    if rows := _bsuite_rows(section):
        scores = section["scores"]
        experiments = sorted({row["experiment"] for row in rows}, key=natural)
        yield _grid(
            ["Experiment", *scores], [[name, *(each.get(name) for each in scores.values())] for name in experiments]
        )
    if section["notes"]:
        yield "\n".join(f"- {escape(note)}" for note in section["notes"])
    if section["radar"]:
        yield _image("bsuite's radar chart", section["radar"])


def _bsuite_rows(section: Row) -> list[Row]:
    scores = section["scores"].items()
    return [
        {"agent": label, "experiment": name, "score": score} for label, each in scores for name, score in each.items()
    ]


def _image(title: str, file: str) -> str:
    return f"![{escape(title)}]({quote(file)})"


def _with_interval(row: Row) -> Row:
    return dict(("interval", interval(row)) if k == "low" else (k, v) for k, v in row.items() if k != "high")


def _merged(protocol: list[Row]) -> Iterator[Row]:
    """One row for all the environments on which an agent has the same protocol."""
    for same in bucket(protocol, lambda row: tuple(value for key, value in row.items() if key != "env")).values():
        envs = [row["env"] for row in same]
        if len(envs) > 8:
            envs = [*envs[:3], f"and {len(envs) - 3} more"]
        yield {**same[0], "env": ", ".join(envs)}


def _table(rows: Iterable[Row]) -> str:
    """Without the columns that are empty."""
    each = list(rows)
    keys = [key for key in each[0] if any(row[key] is not None for row in each)]
    headings = [_HEADINGS.get(key, key.replace("_", " ").capitalize()) for key in keys]
    return _grid(headings, [[row[key] for key in keys] for row in each])


def _grid(headings: Sequence[str], rows: list[list[Any]]) -> str:
    lines = [map(escape, headings), ["---"] * len(headings), *(map(_cell, row) for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _cell(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "" if value is None else escape(value) if isinstance(value, str) else number(value)


def to_csvs(report: Row) -> dict[str, bytes]:
    tables = {name: report[name] for name in ("runs", "results", "protocol", "atari", "flags")}
    if bsuite := report["bsuite"]:
        tables["bsuite"] = _bsuite_rows(bsuite)
        tables["flags"] = [*report["flags"], *({"kind": "bsuite", "message": note} for note in bsuite["notes"])]
    return {f"{name}.csv": _csv(rows) for name, rows in tables.items() if rows}


def _csv(rows: list[Row]) -> bytes:
    file = io.StringIO()
    csv.writer(file).writerows([rows[0], *(map(_inert, row.values()) for row in rows)])
    text = file.getvalue()
    return text.encode("utf-8" if text.isascii() else "utf-8-sig")  # without the mark, Excel garbles Chinese


def _inert(value: Any) -> Any:
    """A spreadsheet runs a cell that starts like a formula. In some locales, it also starts a cell at a semicolon."""
    if not isinstance(value, str):
        return value
    return re.sub(r"(^|;)(?=[ \"]*[-=+@＝＋－＠])", r"\1'", printable(value))
