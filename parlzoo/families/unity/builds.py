"""Finds a built player's program, and reads from its header whether this machine can run it."""

import contextlib
import os
import platform
import plistlib
import shlex
import struct
import sys
from pathlib import Path
from typing import IO
from xml.parsers.expat import ExpatError

from parlzoo.errors import UserError
from parlzoo.families.unity.names import UNITY_SUFFIXES

_ELF = {3: "x86", 62: "x86-64", 40: "ARM", 183: "ARM64"}
_MACH_O = {7: "x86", 0x01000007: "x86-64", 12: "ARM", 0x0100000C: "ARM64"}
_PE = {0x14C: "x86", 0x8664: "x86-64", 0x1C4: "ARM", 0xAA64: "ARM64"}
_FAT_ENTRY_BYTES = {b"\xca\xfe\xba\xbe": 20, b"\xca\xfe\xba\xbf": 32}
_SYSTEMS = {"linux": "Linux", "darwin": "macOS", "win32": "Windows"}
_PROCESSORS = {"x86_64": "x86-64", "amd64": "x86-64", "aarch64": "ARM64", "arm64": "ARM64"}
_ALSO_RUNS = {
    ("Linux", "x86-64"): ["x86"],
    ("Windows", "x86-64"): ["x86"],
    ("Windows", "ARM64"): ["x86", "x86-64"],
    ("macOS", "ARM64"): ["x86-64"],  # under Rosetta
}


def find_program(path: Path) -> Path:
    """`path` is the program, its `.app` or its folder, and may lack its suffix. Raises unless it can be run here."""
    try:
        program = _locate(path)
        with program.open("rb") as file:
            target = _read_target(file)
    except OSError as error:
        raise UserError(f"The Unity player {path} can't be read ({error.strerror}). Check the path.") from None
    system, processor = this_machine()
    runs = {processor, *_ALSO_RUNS.get((system, processor), [])}
    if target is not None and (target[0] != system or not runs.intersection(target[1])):
        raise UserError(
            f"The Unity player {program} was built for {target[0]} on {' and '.join(target[1])}, but this is "
            f"{system} on {processor}. Build it again for this system and processor."
        )
    if not os.access(program, os.X_OK):
        raise UserError(f"The Unity player {program} is not executable. Run `chmod +x {shlex.quote(str(program))}`.")
    return program


def this_machine() -> tuple[str, str]:
    return _SYSTEMS.get(sys.platform, sys.platform), _PROCESSORS.get(platform.machine().lower(), platform.machine())


def _locate(path: Path) -> Path:
    # With builds for several systems side by side, this one's comes first.
    native = {"macOS": ".app", "Windows": ".exe"}.get(this_machine()[0], ".x86_64")
    suffixes = sorted(UNITY_SUFFIXES, key=lambda suffix: suffix != native)
    named = [each for suffix in suffixes if (each := Path(f"{path}{suffix}")).exists()]
    found = path if path.is_file() or not named else named[0]
    if found.is_dir() and found.suffix != ".app":
        inside = [each for each in sorted(found.iterdir()) if each.suffix in suffixes]
        found = _only([each for each in inside if not each.name.startswith("UnityCrashHandler")], found)
    if found.is_dir():
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError, ExpatError):
            name = plistlib.loads((found / "Contents/Info.plist").read_bytes())["CFBundleExecutable"]
            if (program := found / "Contents/MacOS" / name).is_file():
                return program
        found = _only(sorted(found.glob("Contents/MacOS/[!.]*")), found)
    if not found.is_file():
        raise UserError(f"There is no file {path}, so the Unity player can't start. Check the path after unity/.")
    return found


def _only(programs: list[Path], folder: Path) -> Path:
    if len(programs) != 1:
        holds = f"several programs ({', '.join(each.name for each in programs)})" if programs else "no Unity player"
        raise UserError(f"The folder {folder} holds {holds}. Name the player's own file after unity/.")
    return programs[0]


def _read_target(file: IO[bytes]) -> tuple[str, list[str]] | None:
    """The system and the processors that a program is for. None for a script, or a header that is cut short."""
    head = file.read(512)
    with contextlib.suppress(struct.error):
        if head[:4] == b"\x7fELF":
            return "Linux", _named(_ELF, *struct.unpack_from(">H" if head[5:6] == b"\2" else "<H", head, 18))
        if head[:4] in (b"\xcf\xfa\xed\xfe", b"\xce\xfa\xed\xfe"):
            return "macOS", _named(_MACH_O, *struct.unpack_from("<I", head, 4))
        if size := _FAT_ENTRY_BYTES.get(head[:4]):
            starts = range(8, 8 + size * struct.unpack_from(">I", head, 4)[0], size)
            return "macOS", _named(_MACH_O, *(struct.unpack_from(">I", head, start)[0] for start in starts))
        if head[:2] == b"MZ":
            file.seek(struct.unpack_from("<I", head, 0x3C)[0])
            signature, machine = struct.unpack("<4sH", file.read(6))
            return ("Windows", _named(_PE, machine)) if signature == b"PE\0\0" else None
    return None


def _named(names: dict[int, str], *codes: int) -> list[str]:
    return [names.get(code, f"processor type {code:#x}") for code in codes]
