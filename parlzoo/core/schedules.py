"""How the learning rate and the entropy bonus change over a run."""

import math
from typing import Any

import numpy as np


def factor(schedule: Any, step: int, total_steps: int | None) -> float:
    """What to multiply by at `step`. A list of `[step, factor]` pairs is joined by straight lines."""
    if isinstance(schedule, list):
        steps, factors = zip(*schedule, strict=True)
        return float(np.interp(step, steps, factors))
    if schedule == "constant" or total_steps is None:
        return 1.0
    progress = min(step / total_steps, 1.0)
    return 1.0 - progress if schedule == "linear" else 0.5 * (1.0 + math.cos(math.pi * progress))
