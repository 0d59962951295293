"""What an export's user must know of the environment: how it is preprocessed, and what the actions mean."""

import logging
from typing import Any

from parlzoo.common.actions import branches
from parlzoo.common.spaces import Spaces
from parlzoo.config import EnvConfig, registry
from parlzoo.envs import EnvSpec
from parlzoo.errors import TrainingError, UserError


def preprocessing(config: EnvConfig | None) -> dict[str, Any]:
    """What happens to an observation before it reaches the export."""
    own = registry.family_of(config.name).preprocessing(config) if config else {}
    outside = config and any(key.endswith("obs_rms") for key in config.statistics)
    where = (
        "by the environment's wrapper, with `statistics`; the rest inside the export"
        if outside
        else "inside the export"
    )
    return {"normalization": where, "images": "channels first", **own}


def action_meanings(config: EnvConfig | None, spaces: Spaces) -> list[str] | None:
    """A name for each logit, if the environment has them."""
    if config is None or not branches(spaces.action):
        return None
    try:
        spec = EnvSpec.of(config)
        return spec.family.action_meanings(spec) or None
    except (UserError, TrainingError):
        logging.getLogger("parlzoo").warning("%s did not start, so the manifest names no actions.", config.name)
        return None


def statistics(config: EnvConfig | None) -> dict[str, Any]:
    moments = config.statistics if config else {}
    return {key: {"count": m.count, "mean": m.mean.tolist(), "var": m.var.tolist()} for key, m in moments.items()}
