"""What the rest of parlzoo asks of bsuite."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import gymnasium

from parlzoo.config import Config, Kind, Values, merge
from parlzoo.config.defaults import defaults
from parlzoo.distributed import Heartbeat
from parlzoo.envs import EnvSpec, wrappers
from parlzoo.families.base import Family, Section
from parlzoo.families.bsuite import csv_log, ids, report
from parlzoo.families.bsuite.protocol import BsuiteProtocol, reject_random_play
from parlzoo.families.bsuite.vec_env import BsuiteEnv, BsuiteVecEnv

if TYPE_CHECKING:
    from parlzoo.core import Model
    from parlzoo.reports.groups import Group

# Normalising and scaling are fitted to random play, which would be experience that bsuite does not count.
_SHARED: Values = {
    "env": {"num_envs": 20},  # divides both of bsuite's counts of episodes
    "actors": {"count": 0},  # its environments are trusted, and a step costs less than handing it over
    "model": {"normalize": False},
    "algorithm": {"scale_values": False, "optimizer": "muon", "trace_lambda": 0.8},
}
_RECIPES: dict[str, Values] = {
    "impala": {"algorithm": {"minibatches": 1, "learning_rate": 5e-3}},
    "a2c": {"algorithm": {"learning_rate": 5e-3}},
    "ppo": {"env": {"num_envs": 50}, "algorithm": {"epochs": 3, "minibatches": 1, "learning_rate": 1e-2}},
}
_LONGEST_ROLLOUT = 101  # memory_len's longest episode


class Bsuite(Family):
    usage, packages, run_files, protocol = "bsuite/ID", ("bsuite",), (csv_log.PATTERN,), BsuiteProtocol

    def claims(self, name: str) -> bool:
        # `cartpole` alone is likelier a slip for Gymnasium's.
        return ids.is_id(name) or (name in ids.EXPERIMENTS and name != "cartpole" and name not in gymnasium.registry)

    def canonical(self, name: str) -> str:
        return ids.parse(name)

    def expand(self, name: str) -> list[str]:
        return ids.expand(name)

    def defaults(self, algorithm: str, kind: Kind, env: Values) -> Values:
        """A rollout is one whole episode, so that the gradient reaches from its last step to its first."""
        length = ids.longest_episode(env["name"])
        # The episodes end the run. `steps` only caps it, with room for those that are left unfinished.
        steps = 2 * length * ids.episodes(env["name"])
        own = {"steps": steps, "algorithm": {"rollout_length": length if length <= _LONGEST_ROLLOUT else 32}}
        return merge(defaults(algorithm, "vector"), _SHARED, _RECIPES.get(algorithm, {}), own)

    def check_model(self, config: Config, model: "Model") -> None:
        reject_random_play(config, model)

    def create(self, spec: EnvSpec) -> BsuiteEnv:
        return wrappers.call(BsuiteEnv, "env.kwargs", spec.config.name, **spec.config.kwargs)

    def open(self, spec: EnvSpec, seeds: Sequence[int], heartbeat: Heartbeat | None) -> BsuiteVecEnv:
        return BsuiteVecEnv(spec.config, seeds)

    def trusts(self, spec: EnvSpec) -> bool:
        return True

    def episode_budget(self, name: str) -> int:
        return ids.episodes(name)

    def experiment(self, name: str) -> str:
        return name.rpartition("/")[0]

    def report(self, groups: list["Group"], draw: bool) -> Section:
        return report.section(groups, draw)
