"""bsuite's CSV file: its name, its columns and the episodes at which it gets a row."""

import csv
import io
from pathlib import Path

from parlzoo.common import storage
from parlzoo.families.bsuite import ids

PATTERN = "bsuite_id_-_*.csv"
Row = dict[str, float]

_LOGGED = (10, 12, 14, 17, 20, 25, 30, 40, 50, 60, 70, 80, 90)  # an episode's number is one of these, padded with zeros


def path_for(run: Path, name: str) -> Path:
    experiment, number = ids.split(name)
    return run / PATTERN.replace("*", f"{experiment}-{number}")


def next_row(last: Row, score: float, length: int, info: Row) -> Row:
    """The totals after one more episode, as if one environment had played them all in turn."""
    row = {
        "steps": last.get("steps", 0) + length,
        "episode": last.get("episode", 0) + 1,
        "total_return": last.get("total_return", 0.0) + score,
        "episode_len": length,
        "episode_return": score,
    }
    for key, value in info.items():
        row[key] = max(last.get(key, value), value) if key in ids.RECORDS else last.get(key, 0) + value
    return row


def is_logged(episode: int) -> bool:
    return int(str(episode).rstrip("0").ljust(2, "0")) in _LOGGED


def write(path: Path, rows: list[Row]) -> None:
    """Replace the file. With no rows there is none, as in bsuite."""
    if not rows:
        path.unlink(missing_ok=True)
        return
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]), lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    storage.write_file(path, text.getvalue().encode())
