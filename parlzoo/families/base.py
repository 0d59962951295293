"""What the config, the trainer and the reports ask of a family of environments."""

import contextlib
import random
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import gymnasium
import numpy as np

from parlzoo.common import sources
from parlzoo.common.markup import Row
from parlzoo.common.moments import Statistics
from parlzoo.common.spaces import Spaces
from parlzoo.config import Config, EnvConfig, Key, Kind, Layer, Values
from parlzoo.config.defaults import defaults
from parlzoo.distributed import Heartbeat, Phase
from parlzoo.envs import EnvSpec, VecEnv, wrappers
from parlzoo.envs.screen import Screen, gym_meanings
from parlzoo.envs.vector_adapter import FirstSlot, open_gymnasium
from parlzoo.families.protocol import Protocol

if TYPE_CHECKING:
    from parlzoo.core import Model
    from parlzoo.reports.groups import Group


class Section(NamedTuple):
    """A family's part of a report."""

    data: Any  # goes into the JSON, under the family's name
    flags: Sequence[tuple[str, str]] = ()  # each a kind and a message
    markdown: Sequence[str] = ()
    tables: Mapping[str, list[Row]] = {}  # the rows for each CSV file, by its stem
    files: Mapping[str, bytes] = {}
    summary: Sequence[str] = ()  # lines for the terminal


class Survey(NamedTuple):
    """What only a running environment can tell."""

    spaces: Spaces
    settings: Values  # the values of `Family.surveyed_keys`
    statistics: Statistics = {}  # noqa: RUF012  (of its wrappers; never changed)
    own_size: int | None = None  # as in `VecEnv`
    notices: Sequence[str] = ()


class Family:
    """A new family writes `claims` and `create`, and gets an entry in `registry.FAMILIES`. The rest is optional.

    `name` below is the name of an environment, such as `--env` takes.
    """

    title = "these environments"  # for messages
    usage = ""  # how a name is written, for --help
    packages: tuple[str, ...] = ()  # that its extra installs; runs record their versions
    own_keys: tuple[str, ...] = ()  # keys of `env` that no other family takes
    surveyed_keys: tuple[str, ...] = ()  # keys that `survey` may fill in
    run_files: tuple[str, ...] = ()  # patterns of the files that its protocol writes into a run
    protocol_keys: tuple[str, ...] = ()  # its columns in a report's protocol table
    protocol = Protocol
    has_time_limit = False  # whether every episode is sure to end
    normalizes_once = False  # whether Normalize layers keep what random play showed
    env_bytes = 2**11  # the least memory that one environment takes

    # Names

    def claims(self, name: str) -> bool:
        """Whether the name is meant for this family, even if it is wrong."""
        return False

    def canonical(self, name: str) -> str:
        """The one spelling that a run records. Raises `UserError` if there is no such environment."""
        return name

    def implied_settings(self, name: str) -> Values:
        """The keys of `env` that this spelling sets."""
        return {}

    def known_names(self) -> list[str]:
        """What to suggest for a misspelt name."""
        return []

    def names_code(self, name: str) -> bool:
        """Whether the name chooses a file, a module or a program to run, so that someone else's run must ask first."""
        return False

    def anchor(self, name: str, folder: Path) -> str:
        """The name with any path made absolute, looked for in `folder` and then in the working directory."""
        return sources.anchor(name, folder)

    def expand(self, name: str) -> list[str]:
        """The environments that a name in a sweep stands for."""
        return [name]

    def short_name(self, name: str) -> str:
        """For the name of a run's folder."""
        return name

    # Config

    def defaults(self, algorithm: str, kind: Kind, env: Values) -> Values:
        """The settings that the user's are laid over. `kind` comes from the spaces, and `env` is that section."""
        return defaults(algorithm, kind)

    def version_defaults(self, name: str, algorithm: str) -> Values:
        """What this spelling of a name lays over `defaults`. Unlike `implied_settings`, the user may change them."""
        return {}

    def versioned_name(self, config: EnvConfig) -> str:
        """The spelling that a run's settings amount to, as its config keeps only the canonical name."""
        return config.name

    def translate(self, layers: Sequence[Layer], kind: Kind, problems: list[str]) -> Sequence[Layer]:
        """The layers, with any in this family's own format put into parlzoo's keys. It is asked for every config."""
        return layers

    def remarks(self, layers: Sequence[Layer], config: Config) -> Iterator[str]:
        """What the user should know before training. It is asked for every config."""
        return iter(())

    def conflicts(self, config: Config, given: Values) -> Iterator[tuple[Key, str]]:
        """Each key that can't be used here, with the reason. `given` is what the user set."""
        return iter(())

    def adjust(self, config: Config) -> Config:
        """The last word on a config that has no conflict."""
        return config

    def check_model(self, config: Config, model: "Model") -> None:
        """Raise `UserError` if this model may not be trained here."""

    def check_sweep(self, config: Config) -> None:
        """Raise `UserError` if this run can't be part of a sweep."""

    # Adapter

    def factory(self, config: EnvConfig) -> Any:
        """The `EnvSpec.factory` for a name, or None if the name is all that `create` needs."""
        return None

    def create(self, spec: EnvSpec) -> Any:
        """One bare Gymnasium environment, or a `VectorEnv`."""
        raise NotImplementedError

    def make(self, spec: EnvSpec) -> gymnasium.Env:
        """What `create` gives, wrapped as training sees it."""
        env = wrappers.wrap(self.create(spec), spec)
        return FirstSlot(env) if isinstance(env, gymnasium.vector.VectorEnv) else env

    def open(self, spec: EnvSpec, seeds: Sequence[int], heartbeat: Heartbeat | None) -> VecEnv:
        """One slot for each seed. `heartbeat` is None outside a worker."""
        if heartbeat is not None:  # a worker's global generators are ours, and some environments draw from them
            random.seed(seeds[0])
            np.random.seed(seeds[0])
        return open_gymnasium(lambda: wrappers.wrap(self.create(spec), spec), seeds, heartbeat or Heartbeat())

    def screen(self, spec: EnvSpec, seed: int) -> Screen:
        """One environment with a picture of each step, for `play`."""
        return Screen(spec, seed)

    def trusts(self, spec: EnvSpec) -> bool:
        """Whether it can't hang or crash, or watches itself, and so needs no worker around it."""
        return False

    def session(self) -> contextlib.AbstractContextManager:
        """Is entered around a whole run or check."""
        return contextlib.nullcontext()

    def survey(self, spec: EnvSpec, config: Config, layers: Sequence[Layer]) -> Survey:
        """Start the environment once, to learn what the config depends on."""
        with contextlib.closing(spec.open_watched([0], in_worker=config.actors.count > 0)) as envs:
            return Survey(envs.spaces, {}, envs.statistics(), envs.own_size, envs.notices)

    def action_meanings(self, spec: EnvSpec) -> list[str]:
        """A name for each logit, if the environment has them."""
        return [] if self.trusts(spec) else spec.ask_in_worker(_ask_meanings)

    def preprocessing(self, config: EnvConfig) -> Values:
        """What the user of an export must do to an observation, for its manifest."""
        return {}

    # Scoring

    def episode_budget(self, name: str) -> int | None:
        """The episodes in a finished run, if it is those that count and not steps."""
        return None

    def human_normalized(self, name: str, score: float) -> float | None:
        """The score on the scale where random play is 0 and a human is 1."""
        return None

    def experiment(self, name: str) -> str:
        """Environments of one experiment share a figure."""
        return name

    def protocol_values(self, config: EnvConfig) -> Values:
        """The values of `protocol_keys`."""
        return {}

    def report(self, groups: list["Group"], draw: bool) -> Section | None:
        """Its part of a report on these agents, whose runs may be of any family. Without `draw`, no files."""
        return None


def _ask_meanings(spec: EnvSpec, heartbeat: Heartbeat) -> list[str]:
    with heartbeat.during(Phase.STARTING), contextlib.closing(spec.make()) as env:
        return gym_meanings(env)
