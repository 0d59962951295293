"""The learner's side of the actors: in this process, in local processes, or on Ray.

A local actor owns its block of shared memory from a request until its answer, and the learner owns it
otherwise, so no lock is needed and none is lost when an actor is killed. An actor collects only on
request, so the queue to the learner holds at most one rollout from each.
"""

import contextlib
import logging
import queue
from typing import Any, NamedTuple

import numpy as np

from parlzoo.common import tree
from parlzoo.common.runtime import thread_count
from parlzoo.core import Agent, Batch
from parlzoo.core.model import Weights
from parlzoo.distributed.ray import Cluster, RemoteWorker, connect
from parlzoo.distributed.shared_memory import SharedTree
from parlzoo.distributed.worker import AnyWorker, Worker, WorkerDiedError, close_all, wait
from parlzoo.envs import EnvSpec, Episode, seeds_for
from parlzoo.errors import TrainingError
from parlzoo.factory import AgentSpec
from parlzoo.rollout.actor import Actor, Rollout
from parlzoo.rollout.collector import empty_batch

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
        config = agent_spec.config
        self._agent_spec, self._env_spec, self._agent, self._settings = agent_spec, env_spec, agent, config.actors
        self._count = config.actors.count or 1
        self._slots = config.env.num_envs // self._count
        self._inbox: queue.Queue = queue.Queue()
        self._workers: list[AnyWorker] = []
        self._shared: list[SharedTree] = []
        self._local: Actor | None = None
        self._local_weights: Weights | None = None
        self._cluster: Cluster | None = None
        self._stack = contextlib.ExitStack()
        self._ahead: Experience | None = None
        self._restarts, self._updates, self._warned = [0] * self._count, 0, False
        self._asked_at: dict[int, int] = {}  # for each busy actor, the update whose weights it has
        self._weights: Any = None  # the present ones, as they are handed out

    def start(self) -> None:
        if not self._settings.count:
            self._local = Actor(*self._arguments(0), None)
            return
        if self._settings.backend == "ray":
            self._cluster = self._stack.enter_context(connect([self._agent_spec.config], self._count))
        else:
            algorithm, state = self._agent.algorithm, self._agent.initial_state(1)
            steps, stride = algorithm.config.rollout_length, algorithm.state_stride
            example = (
                self._agent.get_weights(),
                empty_batch(self._agent_spec.spaces, state, steps, self._slots, stride),
            )
            self._shared = [SharedTree(example) for _ in range(self._count)]
        for index in range(self._count):
            self._workers.append(self._spawn(index))

    def peek(self) -> Experience:
        """What `next` will return."""
        self._ahead = self._ahead or self._gather()
        return self._ahead

    def next(self) -> Experience:
        experience, self._ahead = self.peek(), None
        return experience

    def close(self) -> None:
        with self._stack:
            close_all(self._workers)
            if self._local is not None:
                self._local.close()
            for shared in self._shared:
                shared.block.close()

    def _gather(self) -> Experience:
        """One rollout for each actor. Off policy, they are the first to come, and their actors go on at once."""
        self._weights = None
        self._ask_idle()
        parts: list[tuple[int, Rollout, int]] = []
        too_old: list[Episode] = []
        while len(parts) < self._count:
            index, rollout = self._wait()
            lag = self._updates - self._asked_at.pop(index)
            if lag > self._settings.max_lag:
                too_old += rollout.episodes  # they were played, so they count
                self._warn_of_lag(index, lag)
            elif rollout.batch is None:
                parts.append((index, rollout._replace(batch=tree.apply(np.copy, self._shared[index].read()[1])), lag))
            else:
                parts.append((index, rollout, lag))
            if self._agent.algorithm.off_policy:
                self._ask(index)
        if self._agent.algorithm.config.collect_ahead:  # all together, so that the lag is always 1 and a seed repeats
            self._ask_idle()
        self._updates += 1
        _, rollouts, lags = zip(*sorted(parts, key=lambda part: part[0]), strict=True)
        batches, episodes, times = zip(*rollouts, strict=True)
        batch = batches[0] if len(batches) == 1 else tree.apply(lambda *columns: np.concatenate(columns, 1), *batches)
        seconds = {key: float(np.mean([each[key] for each in times])) for key in times[0]}
        return Experience(batch, too_old + [e for each in episodes for e in each], seconds, float(np.mean(lags)))

    def _warn_of_lag(self, index: int, lag: int) -> None:
        if not self._warned:
            _log.warning("Actor %d fell %d updates behind. Rollouts past actors.max_lag are dropped.", index, lag)
        self._warned = True

    def _arguments(self, index: int) -> tuple[AgentSpec, EnvSpec, str, list[int], int, SharedTree | None]:
        algorithm = self._agent.algorithm
        # A resumed run and a restarted actor play new games.
        key = (TRAINING_SEEDS, self._agent_spec.config.seed, algorithm.steps, index, self._restarts[index])
        device = "cpu" if self._cluster else algorithm.device
        threads = 1 if self._cluster and not self._cluster.embedded else thread_count() // self._count
        shared = self._shared[index] if self._shared else None
        return self._agent_spec, self._env_spec, device, seeds_for(1 + self._slots, *key), threads, shared

    def _spawn(self, index: int) -> AnyWorker:
        place = (f"Actor {index}", self._env_spec.timeouts, self._inbox)
        worker: AnyWorker
        if self._cluster:
            # A replacement reserves no CPU, so that the run goes on even if the nodes that are left are full.
            worker = RemoteWorker(*place, self._cluster, cpus=0 if self._restarts[index] else 1)
        else:
            worker = Worker(*place, [self._shared[index].block])
        try:
            worker.host(Actor, *self._arguments(index))
        except BaseException:
            worker.close(grace=0)
            raise
        return worker

    def _ask_idle(self) -> None:
        for index in range(self._count):
            if index not in self._asked_at:
                self._ask(index)

    def _ask(self, index: int) -> None:
        if self._weights is None:
            weights = self._agent.get_weights()
            self._weights = self._cluster.broadcast(weights) if self._cluster else weights
        self._asked_at[index] = self._updates
        if self._shared:
            tree.put(self._shared[index].read()[0], ..., self._weights)
            self._workers[index].send("collect")
        elif self._cluster:
            self._workers[index].send("collect", self._weights)
        else:  # it plays only when the learner waits, but with these weights, as an actor elsewhere would
            self._local_weights = self._weights

    def _wait(self) -> tuple[int, Rollout]:
        if self._local is not None:
            return 0, self._local.collect(self._local_weights)
        while True:
            try:
                worker, rollout = wait(self._workers)
            except WorkerDiedError as death:
                self._restart(death)
            else:
                if rollout is not None:  # None only says that an actor has started
                    return self._workers.index(worker), rollout

    def _restart(self, death: WorkerDiedError) -> None:
        index = self._workers.index(death.worker)
        if not death.killed_from_outside:
            raise death
        if self._restarts[index] == MAX_RESTARTS:
            raise TrainingError(f"{death} It has been restarted {MAX_RESTARTS} times, which is the limit.")
        self._restarts[index] += 1
        _log.warning("%s Restarting it (%d of %d), with new episodes.", death, self._restarts[index], MAX_RESTARTS)
        death.worker.close()
        self._workers[index] = self._spawn(index)
        if index in self._asked_at:
            self._ask(index)
