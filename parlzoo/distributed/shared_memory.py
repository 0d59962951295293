"""Memory that a parent shares with its workers. It has no name, so nothing outlives the last of them."""

import mmap
import os
import sys
import tempfile
import uuid
from typing import Any, NamedTuple

import numpy as np

from parlzoo.common import Tree, tree

_ALIGNMENT = 64


class Block:
    """Send one to a worker that was started with it, and the worker sees the same bytes."""

    def __init__(self, size: int, descriptor: int | None = None, tag: str | None = None) -> None:
        self.size, self.descriptor, self._tag = max(size, 1), descriptor, tag
        if sys.platform == "win32":
            self._tag = tag or f"parlzoo-{uuid.uuid4()}"
            self.buffer = mmap.mmap(-1, self.size, tagname=self._tag)
            return
        if self.descriptor is None:
            self.descriptor = _anonymous_file()
            os.ftruncate(self.descriptor, self.size)
        self.buffer = mmap.mmap(self.descriptor, self.size)

    def __reduce__(self) -> Any:
        return Block, (self.size, self.descriptor, self._tag)

    def close(self) -> None:
        """The memory itself goes with the last array that views it."""
        if self.descriptor is not None:
            os.close(self.descriptor)
            self.descriptor = None


class SharedTree:
    """Arrays shaped like `example`, in one block."""

    def __init__(self, example: Tree) -> None:
        self._form, self._places, size = tree.apply(lambda _: 0, example), [], 0
        for leaf in tree.leaves(example):
            self._places.append(_Place(size, leaf.shape, leaf.dtype.str))
            size += -(-leaf.nbytes // _ALIGNMENT) * _ALIGNMENT
        self.block = Block(size)

    def read(self) -> Tree:
        """Views, not copies."""
        return tree.fill(self._form, (np.ndarray(p.shape, p.dtype, self.block.buffer, p.offset) for p in self._places))


class _Place(NamedTuple):
    offset: int
    shape: tuple[int, ...]
    dtype: str


def _anonymous_file() -> int:
    if hasattr(os, "memfd_create"):
        return os.memfd_create("parlzoo")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())
