"""How a worker shows its parent what it is doing, and that it still moves."""

import contextlib
import enum
from collections.abc import Iterator

from parlzoo.distributed.shared_memory import Block


class Phase(enum.IntEnum):
    WORKING = 0  # a worker that is still booting reads as this
    IDLE = 1
    STARTING = 2  # making an environment, or resetting it for the first time
    STEPPING = 3


class Heartbeat:
    """Without a block, nobody is watching."""

    BYTES = 16

    def __init__(self, block: Block | None = None) -> None:
        self._cells = memoryview(block.buffer if block else bytearray(self.BYTES)).cast("q")
        self._phase = Phase.IDLE

    def read(self) -> tuple[int, Phase]:
        return self._cells[0], Phase(self._cells[1])

    def beat(self) -> None:
        self._cells[0] += 1

    @contextlib.contextmanager
    def during(self, phase: Phase) -> Iterator[None]:
        before = self._phase
        self._enter(phase)
        try:
            yield
        finally:
            self._enter(before)

    def _enter(self, phase: Phase) -> None:
        self.beat()
        self._cells[1] = self._phase = phase
