"""bsuite's rule for a run: a fixed number of episodes, and no experience besides."""

from typing import TYPE_CHECKING, Any

from parlzoo.config import Config
from parlzoo.envs import Episode
from parlzoo.errors import ConfigError
from parlzoo.families.bsuite import csv_log, ids
from parlzoo.families.protocol import Protocol
from parlzoo.runs import Run, folder

if TYPE_CHECKING:
    from parlzoo.core import Algorithm, Model


class BsuiteProtocol(Protocol):
    def __init__(self, config: Config, run: Run, state: dict[str, Any]) -> None:
        super().__init__(config, run, state)
        self._totals, self._rows = state.setdefault("bsuite_totals", {}), state.setdefault("bsuite_rows", [])
        self._budget, self._rows_written = ids.episodes(config.env.name), -1
        self._was_finished = self.finished

    @property
    def finished(self) -> bool:
        return self._played == self._budget

    @property
    def _played(self) -> int:
        return self._totals.get("episode", 0)

    def last_step(self, step: int) -> int:
        return min(self._horizon(step) or self.config.steps, self.config.steps)

    def admit(self, episodes: list[Episode], algorithm: "Algorithm") -> list[Episode]:
        algorithm.total_steps = self._horizon(algorithm.steps)  # so that schedules follow the episodes
        return episodes[: self._budget - self._played]

    def record(self, episodes: list[Episode]) -> None:
        for episode in episodes:
            self._totals |= csv_log.next_row(self._totals, episode.score, episode.length, episode.info or {})
            if csv_log.is_logged(self._played):
                self._rows.append(dict(self._totals))
        if len(self._rows) != self._rows_written:
            csv_log.write(csv_log.path_for(self.run.path, self.config.env.name), self._rows)
            self._rows_written = len(self._rows)

    def remark(self) -> str | None:
        if self._was_finished:
            return f"{self.run.path} has played all of bsuite's {self._budget} episodes, so it is not trained further."
        problem = f"The run ended after {self._played} of bsuite's {self._budget} episodes, so it can't be scored."
        fix = f"To resume, add a higher --steps to: {folder.resume_command(self.run)}"
        return None if self.finished else f"{problem} {fix}"

    def _horizon(self, step: int) -> int | None:
        """The step of the last episode, at the pace so far."""
        return round(step * self._budget / self._played) if self._played else None


def reject_random_play(config: Config, model: "Model") -> None:
    from parlzoo.layers import Normalize

    fixes = ["set algorithm.scale_values to false"] if config.algorithm.scale_values else []
    if any(isinstance(layer, Normalize) for layer in model.sublayers()):
        fixes.append("take Normalize out of the model" if config.model.source else "set model.normalize to false")
    if fixes:
        raise ConfigError(
            "Normalising and value scaling are fitted to random play before training, but bsuite allows no "
            f"experience beyond its episodes. For {config.env.name}, {' and '.join(fixes)}."
        )
