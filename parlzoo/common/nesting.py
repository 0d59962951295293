"""Dict and Tuple spaces, nested in any way. A path is the keys and indices that lead to an entry."""

from collections.abc import Callable, Iterator
from typing import Any

from gymnasium import Space
from gymnasium.spaces import Dict, Tuple

from parlzoo.common.tree import Tree

Path = tuple[Any, ...]


def children(space: Space) -> dict[Any, Space] | None:
    """The entries of a Dict or a Tuple by key or index, in the space's own order. None for any other space."""
    return (
        dict(space.spaces) if isinstance(space, Dict) else dict(enumerate(space)) if isinstance(space, Tuple) else None
    )


def leaves(space: Space, path: Path = ()) -> Iterator[tuple[Path, Space]]:
    entries = children(space)
    if entries is None:
        yield path, space
    for key, entry in (entries or {}).items():
        yield from leaves(entry, (*path, key))


def build(space: Space, function: Callable[[Path, Any], Any], path: Path = ()) -> Tree:
    """Dicts and tuples nested like the space, with `function(path, leaf)` for each leaf."""
    if (entries := children(space)) is None:
        return function(path, space)
    built = {key: build(entry, function, (*path, key)) for key, entry in entries.items()}
    return built if isinstance(space, Dict) else tuple(built.values())


def at(value: Tree, path: Path) -> Any:
    for key in path:
        value = value[key]
    return value


def dotted(path: Path) -> str:
    return ".".join(map(str, path))


def describe(what: str, path: Path) -> str:
    return f"{what} entry {dotted(path)!r}" if path else what
