"""Markdown and CSV. Names come from users, so none may turn into markup or a formula."""

import csv
import html
import io
import re
from collections.abc import Iterable, Sequence
from typing import Any
from urllib.parse import quote

Row = dict[str, Any]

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


def with_interval(row: Row) -> Row:
    return dict(("interval", interval(row)) if k == "low" else (k, v) for k, v in row.items() if k != "high")


def image(title: str, file: str) -> str:
    return f"![{escape(title)}]({quote(file)})"


def table(rows: Iterable[Row]) -> str:
    """Without the columns that are empty."""
    each = list(rows)
    keys = [key for key in each[0] if any(row[key] is not None for row in each)]
    headings = [_HEADINGS.get(key, key.replace("_", " ").capitalize()) for key in keys]
    return grid(headings, [[row[key] for key in keys] for row in each])


def grid(headings: Sequence[str], rows: list[list[Any]]) -> str:
    lines = [map(escape, headings), ["---"] * len(headings), *(map(_cell, row) for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _cell(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "" if value is None else escape(value) if isinstance(value, str) else number(value)


def to_csv(rows: list[Row]) -> bytes:
    file = io.StringIO()
    csv.writer(file).writerows([rows[0], *(map(_inert, row.values()) for row in rows)])
    text = file.getvalue()
    return text.encode("utf-8" if text.isascii() else "utf-8-sig")  # without the mark, Excel garbles Chinese


def _inert(value: Any) -> Any:
    """A spreadsheet runs a cell that starts like a formula. In some locales, it also starts a cell at a semicolon."""
    if not isinstance(value, str):
        return value
    return re.sub(r"(^|;)(?=[ \"]*[-=+@＝＋－＠])", r"\1'", printable(value))


def natural(text: str) -> list[tuple[float, str]]:
    """A sort key that puts 2 before 10, and 5e-05 before 0.001."""
    parts = re.split(r"(\d+(?:\.\d+)?(?:e-\d+)?)", text)
    return [(float(part) if index % 2 else 0, part) for index, part in enumerate(parts)]


def estimate(row: Row, key: str) -> str:
    return number(row[key]) + (f" (95% interval {interval(row)})" if interval(row) else "")
