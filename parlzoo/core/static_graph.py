"""Static graph: a function of tensors, traced into one program that Paddle runs forward and backward."""

import contextlib
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import paddle
from paddle import Tensor

from parlzoo.common import tree
from parlzoo.common.tree import Tree
from parlzoo.errors import ModelError, summarize


@contextlib.contextmanager
def rejecting_branches() -> Iterator[None]:
    """Paddle 3 refuses `if tensor:` while tracing. Paddle 2.6 would silently take it as true."""

    def truth(variable: Any) -> bool:
        if variable.dtype == paddle.bool:
            raise TypeError("Python branches on the value of a tensor")
        return True

    variable = paddle.static.Variable
    if "__bool__" in vars(variable):
        yield
        return
    variable.__bool__ = truth
    try:
        yield
    finally:
        del variable.__bool__


@contextlib.contextmanager
def _without_call_stacks() -> Iterator[None]:
    """Paddle 3 takes the Python stack at each op that it traces, and never frees it: 10 MB for a small LSTM."""
    before = vars(sys).get("tracebacklimit")
    sys.tracebacklimit = 0
    try:
        yield
    finally:
        if before is None:
            del sys.tracebacklimit
        else:
            sys.tracebacklimit = before


def free_programs() -> None:
    """Paddle keeps the executor of every program that has run. Call this only while no model is running."""
    paddle.base.core.clear_executor_cache()


class Compiled:
    """Traces `function` once for each set of input shapes. It never falls back on eager mode.

    The function is traced, not rewritten from its source: that works as well for a class from a
    notebook, and unrolls loops over time. Python may not branch on a tensor's value.
    """

    def __init__(self, function: Callable[..., Tree]) -> None:
        self._function = function
        self._programs: dict[str, Callable[..., Tree]] = {}

    def __call__(self, *arguments: Tree) -> Tree:
        key = repr(tree.apply(lambda tensor: str(tensor.shape), arguments))
        if key in self._programs:
            return self._programs[key](arguments)
        program = self._compile(tree.apply(lambda _: 0, arguments))
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Tensor do not have 'place'")  # Paddle's own ops cause it
            result = program(arguments)
        self._programs[key] = program
        return result

    def _compile(self, form: Tree) -> Callable[..., Tree]:
        traced: dict[str, Any] = {}

        def flat(tensors: list[Tensor]) -> list[Tensor]:
            try:
                with rejecting_branches():
                    result = self._function(*tree.fill(form, tensors))
            except Exception as error:
                traced["error"] = error  # Paddle wraps it in pages of its own
                raise
            traced["form"] = tree.apply(lambda _: 0, result)
            return tree.leaves(result)

        static = paddle.jit.to_static(paddle.jit.not_to_static(flat), full_graph=True)

        def program(arguments: Tree) -> Tree:
            try:
                with contextlib.nullcontext() if traced else _without_call_stacks():
                    results = static(tree.leaves(arguments))
            except Exception as error:
                raise ModelError(
                    f"The model can't run as a static graph. {summarize(traced.get('error', error))}\n"
                    "Use Paddle's ops on tensors, with paddle.where for `if`, and no .numpy(); or use --graph dynamic."
                ) from None
            return tree.fill(traced["form"], results)

        return program
