"""bsuite's rule for a run: a fixed number of episodes, and no experience besides."""

import logging
from typing import TYPE_CHECKING

from parlzoo import bsuite_ids
from parlzoo.config import Config
from parlzoo.errors import ConfigError
from parlzoo.runs import Run, bsuite_log, folder
from parlzoo.training.stats import Progress

if TYPE_CHECKING:
    from parlzoo.core import Model

_log = logging.getLogger("parlzoo")


def episode_limit(config: Config) -> int | None:
    """None for any other family of environments."""
    return bsuite_ids.episodes(config.env.name) if config.env.name.startswith(bsuite_ids.PREFIX) else None


def refuse_random_play(config: Config, model: "Model") -> None:
    from parlzoo.layers import Normalize

    if episode_limit(config) is None:
        return
    fixes = ["set algorithm.scale_values to false"] if config.algorithm.scale_values else []
    if any(isinstance(layer, Normalize) for layer in model.sublayers()):
        fixes.append("take Normalize out of the model" if config.model.source else "set model.normalize to false")
    if fixes:
        raise ConfigError(
            "Normalising and value scaling are fitted to random play before training, but bsuite allows no "
            f"experience beyond its episodes. For {config.env.name}, {' and '.join(fixes)}."
        )


def is_over(run: Run, config: Config, progress: Progress) -> bool:
    """Whether a resumed run has played all its episodes. If so, say it, and see that its CSV file is whole."""
    if progress.episodes != episode_limit(config):
        return False
    bsuite_log.write(bsuite_log.path_for(run.path, config.env.name), progress.bsuite_rows)
    _log.warning(
        "%s has played all of bsuite's %d episodes, so it is not trained further.", run.path, progress.episodes
    )
    return True


def warn_of_cap(run: Run, config: Config, progress: Progress) -> None:
    _log.warning(
        "The run ended after %d of bsuite's %d episodes, so it can't be scored. To go on, add a higher --steps to: %s",
        progress.episodes,
        episode_limit(config),
        folder.resume_command(run),
    )
