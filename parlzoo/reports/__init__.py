"""Reports on many runs: tables, learning curves and what to beware of. Nothing here needs Paddle."""

from parlzoo.reports.api import report

__all__ = ["report"]
