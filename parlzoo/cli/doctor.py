"""Check this installation, and say how to fix what is wrong."""

import argparse
import json
from collections.abc import Callable

from parlzoo.doctor import examine


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the findings as JSON")


def run(options: argparse.Namespace, say: Callable[..., None]) -> int:
    findings = examine()
    healthy = all(finding.status != "error" for finding in findings)
    if options.json:
        say(json.dumps({"ok": healthy, "findings": [finding._asdict() for finding in findings]}, indent=2))
    else:
        for finding in findings:
            say(f"{finding.status:<8}{finding.name:<14}{finding.detail}")
            if finding.mend:
                say(f"{'':<22}{finding.mend}")
    return 0 if healthy else 1
