"""Reference scores for Atari games.

`random_and_human.csv` has the usual scores of random play and of a human tester on 57 games, which start with up to 30
no-ops, last at most 108,000 frames and have no sticky actions, as listed in DeepMind's DQN Zoo.

`dopamine_baselines.csv` has the training scores of three agents on 55 games with sticky actions, as the mean of 5
seeds, at four points of their 200M-frame runs. They are from Google's Dopamine (`baselines/atari/data` at commit
5873f54, Apache-2.0), whose name for this DQN is "Adam + MSE in JAX".
"""

import csv
from pathlib import Path


def _read(name: str) -> list[dict[str, str]]:
    return list(csv.DictReader(Path(__file__).with_name(name).read_text().splitlines()))


PUBLISHED_AGENTS = {"dqn": "DQN", "rainbow": "Rainbow", "iqn": "IQN"}  # by their keys in a report
PUBLISHED_FRAMES = (4_000_000, 10_000_000, 40_000_000, 199_000_000)

_RANDOM_AND_HUMAN = {row["rom"]: (float(row["random"]), float(row["human"])) for row in _read("random_and_human.csv")}
_PUBLISHED = {
    (row["game"], row["agent"].lower(), frames): float(row[f"frames_{frames // 10**6}m"])
    for row in _read("dopamine_baselines.csv")
    for frames in PUBLISHED_FRAMES
}
SUITE = tuple(_RANDOM_AND_HUMAN)  # the ROMs of the usual 57 games


def human_normalized(rom: str, score: float) -> float | None:
    """A score on the scale where random play is 0 and the human is 1, or None for a game with no reference."""
    if rom not in _RANDOM_AND_HUMAN:
        return None
    random, human = _RANDOM_AND_HUMAN[rom]
    return (score - random) / (human - random)


def published(rom: str, agent: str, frames: int) -> float | None:
    """The score of one of `PUBLISHED_AGENTS` at one of `PUBLISHED_FRAMES`, or None for a game that it did not play."""
    return _PUBLISHED.get((rom, agent, frames))


def same_budget(frames: int, published_frames: int) -> bool:
    """Within 1%, so that the usual 200M frames match the last published point."""
    return abs(frames - published_frames) <= published_frames / 100


def published_frames_for(frames: int) -> int:
    """The published point with this budget. Failing that the next one up, so that a mismatch does not flatter us."""
    return next((at for at in PUBLISHED_FRAMES if at > frames or same_budget(frames, at)), PUBLISHED_FRAMES[-1])
