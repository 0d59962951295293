"""What `check` found."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple


class Result(NamedTuple):
    name: str
    status: Literal["ok", "failed", "skipped"]
    detail: str  # what holds; or what is wrong and the fix; or why it was not tried


@dataclass(frozen=True)
class Report:
    model: str  # empty if the environment was checked alone
    env: str
    shapes: Sequence[tuple[str, str, str, str]]  # each layer's name, kind, input and output
    results: Sequence[Result]
    seconds: float

    @property
    def findings(self) -> list[Result]:
        return [result for result in self.results if result.status == "failed"]

    @property
    def ok(self) -> bool:
        return not self.findings

    def __str__(self) -> str:
        count = len(self.findings)
        verdict = f"{count or 'No'} finding{'' if count == 1 else 's'}, in {self.seconds:.1f} s."
        title = f"{self.model} on {self.env}" if self.model else f"The environment {self.env}"
        parts = [title, self._table(), "\n".join(map(_show, self.results)), verdict]
        return "\n\n".join(part for part in parts if part)

    def _table(self) -> str:
        if not self.shapes:
            return ""
        rows = [("layer", "kind", "input", "output"), *self.shapes]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        return "\n".join([*lines, "T is time, B is the batch, and N is T x B."])


def _show(result: Result) -> str:
    label = f"{'FAILED' if result.status == 'failed' else result.status:<9}{result.name:<12}"
    lines = [
        line
        for paragraph in result.detail.splitlines()
        for line in textwrap.wrap(paragraph, 100 - len(label), break_long_words=False, break_on_hyphens=False)
    ]
    return label + f"\n{'':<{len(label)}}".join(lines)
