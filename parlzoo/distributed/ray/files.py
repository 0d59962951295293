"""The user's own files, on their way to a node that may not have them."""

import os
import site
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from parlzoo.common import sources
from parlzoo.config import Config
from parlzoo.errors import UserError

MAX_BYTES, MAX_FILES = 100 * 2**20, 10_000


class Bundle(NamedTuple):
    files: dict[Path, bytes]  # by absolute path
    import_from: list[Path]
    working_folder: Path
    home: Path | None = None  # the user's, where Ray was started with another

    def unpack(self, mirror: Path) -> None:
        """Make this process, and those that it starts, find the files: in place, or else as copies in `mirror`."""
        if not all(path.is_file() and path.read_bytes() == data for path, data in self.files.items()):
            os.environ[sources.MIRROR] = str(mirror)
            for path, data in self.files.items():
                copy = mirror.joinpath(*path.parts[1:])
                copy.parent.mkdir(parents=True, exist_ok=True)
                copy.write_bytes(data)
        if self.home:
            os.environ["HOME"] = str(self.home)
        sys.path[:0] = [str(sources.locate(folder)) for folder in self.import_from]
        if (folder := sources.locate(self.working_folder)).is_dir():
            os.chdir(folder)


def gather(configs: Iterable[Config]) -> Bundle:
    """The Python files beside each `FILE.py` and in the user's part of `sys.path`, and all of `actors.files`."""
    import_from = [path for path in dict.fromkeys(Path(entry).resolve() for entry in sys.path) if _is_users(path)]
    folders, extras = dict.fromkeys(import_from), dict[Path, None]()
    for config in configs:
        named = [config.env.name, config.model.source, config.algorithm.source, config.agent.source]
        for source in filter(
            None, named + [wrapper.source for wrapper in (*config.env.wrappers, *config.run.callbacks)]
        ):
            if sources.is_file(source):
                folders[Path(source.rpartition(":")[0]).resolve().parent] = None
        extras |= dict.fromkeys(Path(name).expanduser().resolve() for name in config.actors.files)
    paths, size = set(), 0
    for group in (*map(_python_files, folders), *map(_all_files, extras)):
        for path in group:
            size += 0 if path in paths else path.stat().st_size
            paths.add(path)
            if size > MAX_BYTES or len(paths) > MAX_FILES:
                raise UserError(
                    f"At most {MAX_FILES:,} files and {MAX_BYTES >> 20} MB are sent to the nodes, and {path} is past "
                    "that. Keep your code in a folder of its own, and large data on storage that the nodes share."
                )
    return Bundle({path: path.read_bytes() for path in sorted(paths)}, import_from, Path.cwd())


def _is_users(folder: Path) -> bool:
    installed = (sys.prefix, sys.base_prefix, site.getuserbase(), *site.getsitepackages())
    return folder.is_dir() and not any(folder.is_relative_to(Path(home).resolve()) for home in installed)


def _python_files(folder: Path) -> Iterator[Path]:
    yield from filter(Path.is_file, folder.glob("*.py"))
    for marker in folder.glob("*/__init__.py"):
        if marker.parent.name != "parlzoo":  # each node has its own
            yield from filter(Path.is_file, marker.parent.rglob("*.py"))


def _all_files(path: Path) -> Iterator[Path]:
    if not path.exists():
        raise UserError(f"actors.files names {path}, but there is nothing there. Check the path.")
    yield from filter(Path.is_file, path.rglob("*") if path.is_dir() else [path])
