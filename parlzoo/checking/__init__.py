"""`parlzoo check`: tries a model on its environment, for the faults that would train badly without a word."""

from parlzoo.checking.report import Report, Result
from parlzoo.checking.starting import check

__all__ = ["Report", "Result", "check"]
