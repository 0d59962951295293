"""Puts a report's files in a folder, in place of the last report's and of nothing else."""

import contextlib
import hashlib
import json
import os
from pathlib import Path

from parlzoo.common import storage
from parlzoo.errors import UserError

LEDGER = ".parlzoo-report.json"  # each file that a report wrote here, with its checksums


def save(out: Path, files: dict[str, bytes]) -> None:
    """`files` are keyed by their paths in `out`. If one would replace a file of the user's, none is written."""
    storage.make_room(out / LEDGER)
    out = out.resolve()
    ours = {
        name: checksum
        for name, checksums in _read_ledger(out).items()
        if _is_inside(out, name) and (out / name).is_file()
        if (checksum := _checksum((out / name).read_bytes())) in checksums  # one that was edited is the user's now
    }
    for name in files.keys() - ours.keys():
        if os.path.lexists(out / name) and not _is_respelt(out, name, ours):
            raise _in_the_way(out / name)
        for parent in (out / inner for inner in Path(name).parents):
            if parent.is_symlink() or (parent.exists() and not parent.is_dir()):
                raise _in_the_way(parent)
    new = {name: [_checksum(data)] for name, data in files.items()}
    # Old and new are both on record while they are swapped, so that a crash leaves none that looks foreign.
    _write_ledger(out, new | {name: [checksum, *new.get(name, [])] for name, checksum in ours.items()})
    for name in ours:
        (out / name).unlink()
        for parent in Path(name).parents[:-1]:
            with contextlib.suppress(OSError):  # it is not empty
                (out / parent).rmdir()
    for name, data in files.items():
        (out / name).parent.mkdir(parents=True, exist_ok=True)
        storage.write_file(out / name, data)
    _write_ledger(out, new)


def _is_inside(out: Path, name: str) -> bool:
    return name.isprintable() and (out / name).is_relative_to(out) and os.path.realpath(out / name) == str(out / name)


def _is_respelt(out: Path, name: str, ours: dict[str, str]) -> bool:
    """Where case is ignored, a file of ours may stand in the way under another spelling."""
    return (out / name).exists() and any(o.lower() == name.lower() and (out / o).samefile(out / name) for o in ours)


def _checksum(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _in_the_way(path: Path) -> UserError:
    return UserError(f"{path} was edited, or no report wrote it. Move it, or choose another --out.")


def _read_ledger(out: Path) -> dict[str, list[str]]:
    if not os.path.lexists(out / LEDGER):
        return {}
    try:
        return {name: list(checksums) for name, checksums in json.loads((out / LEDGER).read_bytes())["sha256"].items()}
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        raise _in_the_way(out / LEDGER) from None


def _write_ledger(out: Path, checksums: dict[str, list[str]]) -> None:
    storage.write_file(out / LEDGER, json.dumps({"sha256": checksums}, indent=1).encode())
