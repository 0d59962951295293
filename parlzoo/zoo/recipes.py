"""Compares recipes, and works out the config that trains a checkpoint again."""

import math

from parlzoo.config import Config

# These say where a run took place and what it recorded, not what it learnt from.
_INCIDENTAL = ("run.", "device", "env.timeout", "env.startup_timeout")
_CURVE_PIECES = 32  # as many straight lines follow a cosine to within 0.1% of its height


def differences(first: Config, second: Config, ignoring: tuple[str, ...] = ()) -> list[str]:
    """The settings in which two recipes differ. `ignoring` holds the beginnings of dotted keys."""
    one, other = first.flat(), second.flat()
    keys = [key for key in one | other if not key.startswith(_INCIDENTAL + ignoring)]
    return [f"{key} ({one.get(key)} and {other.get(key)})" for key in keys if one.get(key) != other.get(key)]


def ended_early(config: Config, step: int) -> bool:
    return step < config.steps


def cut_at(config: Config, step: int) -> Config:
    """The config of a run that ends at `step`, with the learning rates and entropy weights that `config` had."""
    if not ended_early(config, step):
        return config
    from parlzoo.core.schedules import factor

    # A named schedule stretches to `steps`, so it is spelt out over the length that it had.
    spelt = {}
    for key in ("learning_rate_schedule", "entropy_schedule"):
        if (schedule := getattr(config.algorithm, key)) in ("linear", "cosine"):
            pieces = 1 if schedule == "linear" else _CURVE_PIECES
            corners = sorted({config.steps * piece // pieces for piece in range(pieces + 1)})
            spelt[key] = [[at, round(factor(schedule, at, config.steps), 6)] for at in corners]
    return config.model_copy(update={"steps": step, "algorithm": config.algorithm.model_copy(update=spelt)})


def follows(config: Config, lines: list[dict[str, float]]) -> bool:
    """Whether the logged batches and schedules are the config's. A run resumed with other settings keeps the last."""
    from parlzoo.core.schedules import factor

    algorithm, before = config.algorithm, 0
    scheduled = {
        "train/learning_rate": (algorithm.learning_rate, algorithm.learning_rate_schedule),
        "train/entropy_weight": (algorithm.entropy_weight, algorithm.entropy_schedule),
    }
    for line in lines:
        if line["step"] % config.batch_steps:
            return False
        updates, before = range(before, int(line["step"]), config.batch_steps), int(line["step"])
        for tag, (height, schedule) in scheduled.items():
            expected = height * sum(factor(schedule, at, config.steps) for at in updates) / len(updates)
            if not math.isclose(line[tag], expected, abs_tol=height * 1e-3):
                return False
    return True
