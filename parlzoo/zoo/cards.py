"""card.json: all that is known of a zoo agent. Its page and the zoo's tables are made from this alone."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, ValidationError

from parlzoo.common import statistics
from parlzoo.common.storage import read_versioned
from parlzoo.config import Config, registry
from parlzoo.errors import UserError
from parlzoo.runs import catalogue

FORMAT_VERSION = 1
WEIGHTS, CONFIG, PAGE = "weights.safetensors", "config.yaml", "README.md"
CURVE_PNG, CURVE_CSV, GIF = "curve.png", "curve.csv", "play.gif"


class Score(BaseModel):
    mean: float
    std: float
    returns: list[float]

    @classmethod
    def of(cls, returns: list[float]) -> "Score":
        return cls(mean=float(np.mean(returns)), std=float(np.std(returns)), returns=returns)

    def interval(self) -> tuple[float, float]:
        """Where the mean of as many fresh games falls, 19 times in 20. Both means have an error."""
        half = float(np.sqrt(2) * statistics.margin(np.array(self.returns)))
        return self.mean - half, self.mean + half


class Result(BaseModel):
    """How long one checkpoint was trained, and how it plays."""

    steps: int
    minutes: float
    plain: Score
    sticky: Score
    wiped: Score
    last_tenth: float | None = None  # the mean of the training games in the last tenth of its steps
    tenth: int = 10  # which one that was: an earlier one stands in if no game ended in the last


class Card(BaseModel):
    format_version: int = FORMAT_VERSION
    name: str
    sha256: str  # of the weights
    half: bool = False  # whether the large matrices were rounded to half precision, before any score was taken
    hardware: str
    history: str = ""  # how training departed from the config, such as the weights that the run began with
    note: str = ""  # anything else that a reader should know, such as how the run was chosen
    versions: dict[str, str]
    first_seed: int  # of each score's games; the others count up from it
    sticky_actions: float
    agent: Result
    baseline: Result | None = None  # the same recipe with no core
    config: Config  # the run's own

    @property
    def is_sticky(self) -> bool:
        """Whether it was trained with sticky actions, so that its plain and its sticky score are one."""
        return self.config.env.sticky_actions == self.sticky_actions

    def normalized(self, score: Score) -> float | None:
        return registry.family_of(self.config.env.name).human_normalized(self.config.env.name, score.mean)

    def summary(self) -> dict[str, Any]:
        """An entry of `parlzoo zoo --json`."""
        agent = self.agent
        return {
            "name": self.name,
            "algorithm": self.config.algorithm.name,
            "env": self.config.env.name,
            "sticky_actions": self.config.env.sticky_actions,
            "training_score": agent.last_tenth,
            "mean": agent.plain.mean,
            "std": agent.plain.std,
            "games": len(agent.plain.returns),
            "sticky_mean": agent.sticky.mean,
            "wiped_mean": agent.wiped.mean,
            "human_normalized": self.normalized(agent.plain),
            "steps": agent.steps,
            "minutes": agent.minutes,
            "sha256": self.sha256,
            "note": self.note,
        }


def write_card(folder: Path, card: Card) -> None:
    values = {**card.model_dump(mode="json"), "config": card.config.model_dump(mode="json", exclude_unset=True)}
    (folder / catalogue.CARD).write_bytes(json.dumps(values, indent=1).encode() + b"\n")


def read_card(folder: Path) -> Card:
    damaged = UserError(f"{folder / catalogue.CARD} is damaged. Restore it from git, or install parlzoo again.")
    try:
        return Card.model_validate(read_versioned(folder / catalogue.CARD, FORMAT_VERSION, damaged))
    except ValidationError:
        raise damaged from None


def read_cards(zoo: Path | None = None) -> list[Card]:
    return [read_card(folder) for folder in catalogue.agents(zoo).values()]
