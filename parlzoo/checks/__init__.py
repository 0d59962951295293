"""`parlzoo check`: tries a model on its environment, for the faults that would train badly without a word."""

from parlzoo.checks.api import check
from parlzoo.checks.report import Report, Result

__all__ = ["Report", "Result", "check"]
