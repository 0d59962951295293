"""An actor has its own environments and its own copy of the agent, and collects one rollout on request."""

from typing import Any, NamedTuple

from parlzoo.common.moments import Statistics
from parlzoo.common.runtime import using_threads
from parlzoo.core import Batch
from parlzoo.core.model import Weights
from parlzoo.distributed import Heartbeat
from parlzoo.distributed.shared_memory import SharedTree
from parlzoo.envs import EnvSpec, Episode
from parlzoo.factory import AgentSpec
from parlzoo.rollout.async_collector import collector_for


class News(NamedTuple):
    """What the learner tells an actor with each request, besides the weights."""

    statistics: Statistics
    steps: int
    changes: dict[str, Any]  # to the algorithm's settings


class Rollout(NamedTuple):
    batch: Batch | None  # None if it is in shared memory
    episodes: list[Episode]
    seconds: dict[str, float]
    statistics: Statistics = {}  # noqa: RUF012  (what it added to the wrappers' running statistics; never changed)


class Actor:
    def __init__(
        self,
        agent_spec: AgentSpec,
        env_spec: EnvSpec,
        device: str,
        seeds: list[int],
        threads: int,
        shared: SharedTree | None,
        heartbeat: Heartbeat | None,
    ) -> None:
        self._agent, self._threads, self._shared = agent_spec.build_agent(device, seeds[0]), threads, shared
        algorithm = self._agent.algorithm
        with using_threads(threads):
            self._envs = env_spec._replace(info_shapes=algorithm.info_shapes).open(seeds[1:], heartbeat)
        self._collector = collector_for(
            self._envs, self._agent, algorithm.config.rollout_length, algorithm.state_stride
        )

    def collect(self, weights: Weights | None = None, news: News | None = None) -> Rollout:
        """With shared memory, the weights come from there and the batch goes there."""
        weights, room = self._shared.read() if self._shared else (weights, None)
        assert weights is not None
        self._agent.set_weights(weights)
        if news:
            algorithm = self._agent.algorithm
            algorithm.steps, algorithm.changes = news.steps, news.changes
            algorithm.update_settings()
        self._envs.exchange_statistics(news.statistics if news else None)
        with using_threads(self._threads):
            batch, episodes = self._collector.collect(room)
        added = self._envs.exchange_statistics()
        return Rollout(None if self._shared else batch, episodes, dict(self._collector.seconds), added)

    def close(self) -> None:
        self._envs.close()
