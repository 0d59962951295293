"""The scheduler: which actor collects when, and with which weights.

An actor collects only on request, so the queue to the learner holds at most one rollout from each.
"""

import contextlib
import logging
from typing import Any, NamedTuple

import numpy as np

from parlzoo.common import moments, tree
from parlzoo.core import Agent, Batch
from parlzoo.envs import EnvSpec, Episode, seeds_for
from parlzoo.errors import TrainingError
from parlzoo.factory import AgentSpec
from parlzoo.rollout.actor import News, Rollout
from parlzoo.rollout.backends import BACKENDS, InProcess

MAX_RESTARTS = 5  # for each actor
TRAINING_SEEDS = 0  # keeps them apart from evaluation's
_log = logging.getLogger("parlzoo")


class Experience(NamedTuple):
    batch: Batch
    episodes: list[Episode]
    seconds: dict[str, float]  # an actor's, on average
    lag: float  # updates between the weights that acted and the learner's


class ActorPool:
    """With `actors.count: 0` the one actor lives in this process. Where an actor lives changes none of its results."""

    def __init__(self, agent_spec: AgentSpec, env_spec: EnvSpec, agent: Agent) -> None:
        self._agent_spec, self._env_spec, self._agent = agent_spec, env_spec, agent
        self._config, self._count = agent_spec.config, agent_spec.config.actors.count or 1
        self._stack, self._running = contextlib.ExitStack(), False
        self._ahead: Experience | None = None
        self._restarts, self._updates, self._warned = [0] * self._count, 0, False
        self._asked_at: dict[int, int] = {}  # for each busy actor, the update whose weights it has
        self._weights: Any = None  # the present ones, as they are handed out

    def start(self) -> None:
        """Start the actors, unless they are running. The first batch does this too."""
        if self._running:
            return
        backend = BACKENDS[self._config.actors.backend] if self._config.actors.count else InProcess
        env_spec = self._env_spec.with_statistics(self._agent.env_statistics, training=True)
        self._backend = self._stack.enter_context(contextlib.closing(backend(self._agent_spec, env_spec, self._agent)))
        self._running = True
        for index in range(self._count):
            self._start(index)

    def pause(self) -> None:
        """Close every environment. The next batch opens them again, with new episodes."""
        while self._asked_at and self._config.actors.count:  # a busy actor would be killed, and close nothing
            del self._asked_at[self._wait()[0]]
        self.close()

    def close(self) -> None:
        self._running, self._asked_at = False, {}
        self._stack.close()

    def peek(self) -> Experience:
        """What `next` will return."""
        self._ahead = self._ahead or self._gather()
        return self._ahead

    def next(self) -> Experience:
        experience, self._ahead = self.peek(), None
        return experience

    def _gather(self) -> Experience:
        """One rollout for each actor. Off policy, they are the first to come, and their actors continue at once."""
        self.start()
        self._weights = None
        self._ask_idle()
        parts: list[tuple[int, Rollout, int]] = []
        too_old: list[Episode] = []
        while len(parts) < self._count:
            index, rollout = self._wait()
            self._agent.env_statistics = moments.joined(self._agent.env_statistics, rollout.statistics)
            lag = self._updates - self._asked_at.pop(index)
            if lag > self._config.actors.max_lag:
                too_old += rollout.episodes  # they were played, so they count
                if not self._warned:
                    _log.warning(
                        "Actor %d fell %d updates behind. Rollouts past actors.max_lag are dropped.", index, lag
                    )
                self._warned = True
            else:
                parts.append((index, rollout, lag))
            if self._agent.algorithm.off_policy:
                self._ask(index)
        if self._agent.algorithm.config.collect_ahead:  # all together, so that the lag is always 1 and a seed repeats
            self._ask_idle()
        self._updates += 1
        _, rollouts, lags = zip(*sorted(parts, key=lambda part: part[0]), strict=True)
        batches, episodes, times, _ = zip(*rollouts, strict=True)
        batch = batches[0] if len(batches) == 1 else tree.apply(lambda *columns: np.concatenate(columns, 1), *batches)
        seconds = {key: float(np.mean([each[key] for each in times])) for key in times[0]}
        return Experience(batch, too_old + [e for each in episodes for e in each], seconds, float(np.mean(lags)))

    def _ask_idle(self) -> None:
        for index in range(self._count):
            if index not in self._asked_at:
                self._ask(index)

    def _ask(self, index: int) -> None:
        if self._weights is None:
            self._weights = self._backend.publish(self._agent.get_weights())
        self._asked_at[index] = self._updates
        algorithm = self._agent.algorithm
        self._backend.ask(
            index, self._weights, News(self._agent.env_statistics, algorithm.steps, dict(algorithm.changes))
        )

    def _start(self, index: int) -> None:
        # A resumed run and a restarted actor play new episodes.
        key = (TRAINING_SEEDS, self._config.seed, self._agent.algorithm.steps, index, self._restarts[index])
        self._backend.start(index, seeds_for(1 + self._config.env.num_envs // self._count, *key))

    def _wait(self) -> tuple[int, Rollout]:
        """The next rollout. An actor that was killed meanwhile is restarted."""
        while True:
            index, answer = self._backend.wait()
            if isinstance(answer, Rollout):
                return index, answer
            if not answer.killed_from_outside:
                raise answer
            if self._restarts[index] == MAX_RESTARTS:
                raise TrainingError(f"{answer} It has been restarted {MAX_RESTARTS} times, which is the limit.")
            self._restarts[index] += 1
            _log.warning("%s Restarting it (%d of %d), with new episodes.", answer, self._restarts[index], MAX_RESTARTS)
            self._start(index)
            if index in self._asked_at:
                self._ask(index)
