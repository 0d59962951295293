"""Reference scores for 57 Atari games.

They are the usual scores of random play and of a human tester, over games that start with up to 30 no-ops, last at
most 108,000 frames and have no sticky actions, as listed in DeepMind's DQN Zoo.
"""

import csv
from pathlib import Path

_ROWS = csv.DictReader(Path(__file__).with_name("random_and_human.csv").read_text().splitlines())
_RANDOM_AND_HUMAN = {row["rom"]: (float(row["random"]), float(row["human"])) for row in _ROWS}


def human_normalized(rom: str, score: float) -> float | None:
    """A score on the scale where random play is 0 and the human is 1, or None for a game with no reference."""
    if rom not in _RANDOM_AND_HUMAN:
        return None
    random, human = _RANDOM_AND_HUMAN[rom]
    return (score - random) / (human - random)
