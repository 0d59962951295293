"""Where the tests find the project's files."""

from pathlib import Path

SUPPORT = Path(__file__).parent
ROOT, FIXTURES = SUPPORT.parents[1], SUPPORT.parent / "fixtures"
