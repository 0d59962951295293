"""A family's rule for a run."""

from typing import TYPE_CHECKING, Any

from parlzoo.config import Config
from parlzoo.envs import Episode
from parlzoo.runs import Run

if TYPE_CHECKING:
    from parlzoo.core import Algorithm


class Protocol:
    """When a run ends, and what it records besides its metrics. This one adds nothing to `config.steps`.

    `state` holds JSON values. Each checkpoint keeps it, and a resumed run gets it back.
    """

    def __init__(self, config: Config, run: Run, state: dict[str, Any]) -> None:
        self.config, self.run, self.state = config, run, state

    @property
    def finished(self) -> bool:
        """Whether the run is over, whatever its step."""
        return False

    def last_step(self, step: int) -> int:
        """The step at which the run is expected to end."""
        return self.config.steps

    def admit(self, episodes: list[Episode], algorithm: "Algorithm") -> list[Episode]:
        """Before each update: those of its episodes that count. Unless all do, nothing is learnt from the batch."""
        return episodes

    def record(self, episodes: list[Episode]) -> None:
        """After each update; and as a run starts or resumes, with no episodes."""

    def remark(self) -> str | None:
        """What to tell the user when training has ended, or can't resume."""
        return None
