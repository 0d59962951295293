"""List the trained agents that come with parlzoo."""

import argparse
import json
import textwrap
from collections.abc import Callable, Sequence

from parlzoo.runs import catalogue
from parlzoo.zoo import cards, pages


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print a list, with an object for each agent")


def run(options: argparse.Namespace, say: Callable[..., None]) -> None:
    found, home = cards.read_cards(), catalogue.home()
    if options.json:
        say(json.dumps([{**card.summary(), "path": str(home / card.name)} for card in found], indent=2))
        return
    if not found:
        say(f"There are no agents in {home}.")
        return
    if sticky := [[card.name, *pages.v5_row(card)] for card in found if card.is_sticky]:
        say(_columns([pages.V5_HEADINGS, *sticky]))
        say("DQN, Rainbow and IQN are Google's Dopamine baselines at the same frames, and were tuned for 200M.")
        say("A training score is of the last tenth of a run, or with a † of an earlier tenth.\n")
    if plain := [[card.name, *pages.row(card, card.agent)] for card in found if not card.is_sticky]:
        say(_columns([pages.HEADINGS, *plain]) + "\n")
    if noted := [card.name for card in found if card.note]:
        say(textwrap.fill(f"These have a note: {', '.join(noted)}.", 120, break_on_hyphens=False))
        say("Before you quote a score, read its note in: parlzoo zoo --json")
    say(f"Watch one: parlzoo play {found[0].name}")


def _columns(rows: list[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join([name.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]) for name, *rest in rows)
