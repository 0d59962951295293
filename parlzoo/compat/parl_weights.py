"""Reads the file that PARL's `agent.save` writes, without running any of it.

The file is a pickle, and a pickle may call any function. So it never reaches `pickle.load`: the few
instructions that build a dict of arrays are carried out here, on inert stand-ins, and any other is rejected.
"""

import pickletools
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from parlzoo.errors import UserError

MAX_BYTES = 2**30  # of the file, and of all its arrays together
MAX_INSTRUCTIONS = 1_000_000  # an array takes about 30

_PADDLE_NAMES = "StructuredToParameterName@@"  # Paddle's generated names, which mean nothing in another process
_NUMBERS = ("f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "b1")
_ALLOWED = {
    "collections OrderedDict": "dict",
    "numpy.core.multiarray _reconstruct": "array",
    "numpy._core.multiarray _reconstruct": "array",
    "numpy ndarray": "array",
    "numpy dtype": "dtype",
    "_codecs encode": "bytes",  # how protocol 2 spells them
}
_LITERALS = {"BININT", "BININT1", "BININT2", "LONG1", "SHORT_BINUNICODE", "BINUNICODE", "SHORT_BINBYTES", "BINBYTES"}
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}


def read_parl_weights(path: Path) -> dict[str, np.ndarray]:
    """The weights that PARL's `agent.save` wrote, without running any of its pickle.

    Args:
        path: The file.

    Returns:
        Arrays by their paths in the model, for `set_weights`.
    """
    path = Path(path).expanduser()
    if not path.is_file():
        raise UserError(f"There is no file {path}. Give the path that PARL's agent.save was given.")
    try:
        if path.stat().st_size > MAX_BYTES:
            raise _RejectedError(f"it is larger than {MAX_BYTES:,} bytes")
        return _to_weights(_Reader().read(path.read_bytes()))
    except OSError as error:
        raise UserError(f"{path} can't be read: {error.strerror}. Check its permissions.") from None
    except _RejectedError as error:
        cause = str(error)
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError):
        cause = "it is cut short, damaged or of another format"
    raise UserError(
        f"{path} can't be read as PARL's weights: {cause}. "
        "Give a file from PARL's agent.save, or the folder of a parlzoo run or checkpoint."
    )


class _RejectedError(Exception):
    pass


@dataclass
class _StandIn:
    """What the pickle would have looked up or built."""

    kind: str
    argument: Any = None
    state: Any = None


class _Reader:
    def __init__(self) -> None:
        self.stack: list[Any] = []
        self.marks: list[int] = []
        self.memo: dict[int, Any] = {}

    def read(self, data: bytes) -> Any:
        for count, (instruction, argument, _) in enumerate(pickletools.genops(data)):
            if count == 0 and instruction.name != "PROTO":
                raise _RejectedError("it is of another format")
            if count > MAX_INSTRUCTIONS:
                raise _RejectedError("it has too many entries")
            self._follow(instruction.name, argument)
        return self.stack.pop()

    def _follow(self, name: str, argument: Any) -> None:
        stack = self.stack
        if name in _LITERALS or name in _CONSTANTS:
            stack.append(_CONSTANTS.get(name, argument))
        elif name == "EMPTY_DICT":
            stack.append({})
        elif name == "MARK":
            self.marks.append(len(stack))
        elif name in ("TUPLE", "TUPLE1", "TUPLE2", "TUPLE3"):
            stack.append(self._take(self.marks.pop() if name == "TUPLE" else -int(name[-1])))
        elif name in ("MEMOIZE", "BINPUT", "LONG_BINPUT"):
            self.memo[len(self.memo) if argument is None else argument] = stack[-1]
        elif name in ("BINGET", "LONG_BINGET"):
            stack.append(self.memo[argument])
        elif name in ("SETITEM", "SETITEMS"):
            items = self._take(self.marks.pop() if name == "SETITEMS" else -2)
            if not all(isinstance(key, str) for key in items[::2]):
                raise _RejectedError("its keys are not names")
            stack[-1].update(zip(items[::2], items[1::2], strict=True))
        elif name in ("GLOBAL", "STACK_GLOBAL"):
            stack.append(_look_up(argument or " ".join(self._take(-2))))
        elif name == "REDUCE":
            stack.append(_call(*self._take(-2)))
        elif name == "BUILD":
            state = stack.pop()
            stack[-1].state = state
        elif name not in ("PROTO", "FRAME", "STOP"):
            raise _RejectedError(f"it holds more than arrays by name (the pickle instruction {name})")

    def _take(self, start: int) -> tuple:
        taken = tuple(self.stack[start:])
        del self.stack[start:]
        return taken


def _look_up(name: str) -> _StandIn:
    if name not in _ALLOWED:
        raise _RejectedError(f"loading it would run {name.replace(' ', '.')[:80]!r}, which was not done")
    return _StandIn("function", _ALLOWED[name])


def _call(function: _StandIn, arguments: tuple) -> Any:
    kind = function.argument if function.kind == "function" else None
    if kind == "dict" and not arguments:
        return {}
    if kind == "array":
        return _StandIn("array")
    if kind == "bytes" and arguments[1] == "latin1":
        return _StandIn("bytes", arguments[0])
    if kind == "dtype" and arguments[0] in _NUMBERS:
        return _StandIn("dtype", arguments[0])
    raise _RejectedError("it holds something other than arrays of plain numbers")


def _to_weights(saved: Any) -> dict[str, np.ndarray]:
    if not isinstance(saved, dict) or not saved.keys() - {_PADDLE_NAMES}:
        raise _RejectedError("it holds no arrays by name")
    weights, total = {}, 0
    for name, entry in saved.items():
        if name == _PADDLE_NAMES:
            continue
        if not isinstance(entry, _StandIn) or entry.kind != "array":
            raise _RejectedError(f"its entry {name[:80]!r} is not an array")
        array = _to_array(*entry.state[1:])
        total += array.size * max(array.itemsize, 4)  # many names may share one array in the file
        if total > MAX_BYTES:
            raise _RejectedError(f"its arrays take more than {MAX_BYTES:,} bytes")
        if not np.isfinite(array).all():
            raise _RejectedError(f"{name[:80]!r} holds NaN or infinity")
        weights[name] = array.astype(np.float32 if array.dtype.kind == "f" else array.dtype.name, order="C")
    return weights


def _to_array(shape: tuple, dtype: _StandIn, fortran: bool, data: Any) -> np.ndarray:
    """A view of the file's own bytes, so a shape that lies allocates nothing."""
    if dtype.kind != "dtype":
        raise TypeError
    data = data.argument.encode("latin1") if isinstance(data, _StandIn) else data
    numbers = np.frombuffer(data, (">" if dtype.state[1] == ">" else "<") + dtype.argument)
    return numbers.reshape(shape, order="F" if fortran else "C")
