"""What an agent saw, did, expected and remembered at each step of an evaluation, as one `.npz` file."""

import io
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from parlzoo.common import Decision, Tree, storage, tree
from parlzoo.errors import UserError

if TYPE_CHECKING:
    from parlzoo.envs import Episode, Step


class Trace:
    def __init__(self, path: Path) -> None:
        if path.suffix != ".npz" or path.is_dir():
            raise UserError(f"Can't record to {path}. Name a file that ends in .npz.")
        storage.make_room(path)
        self._path, self._playing = path, defaultdict[int, list[Tree]](list)
        self._ended: dict[int, tuple[Episode, list[Tree]]] = {}  # by the episode's identity

    def note(self, step: "Step", decision: Decision, memory: Tree) -> None:
        rows = {"observation": step.observation, "memory": tuple(tree.leaves(memory)), **decision._asdict()}
        for row, slot in enumerate(step.slots.tolist()):
            self._playing[slot].append(tree.apply(np.array, tree.take(rows, row)))

    def end(self, episodes: list["Episode"]) -> None:
        self._ended |= {id(each): (each, self._playing.pop(each.slot, [])[-each.length :]) for each in episodes}

    def keep(self, episodes: list["Episode"]) -> None:
        """Write these episodes, one after another."""
        played = [self._ended[id(episode)][1] for episode in episodes]
        arrays = dict(_named("", tree.apply(lambda *rows: np.stack(rows), *(row for rows in played for row in rows))))
        arrays["episode"] = np.repeat(np.arange(len(played)), list(map(len, played)))
        np.savez_compressed(file := io.BytesIO(), returns=[episode.score for episode in episodes], **arrays)
        storage.write_file(self._path, file.getvalue())


def _named(name: str, value: Tree) -> Iterator[tuple[str, Any]]:
    if not isinstance(value, dict | tuple):
        yield name, value
        return
    for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
        yield from _named(f"{name}.{key}".lstrip("."), inner)
