"""Actors: each has its own environments and its own copy of the agent, and collects one rollout on request.

An actor owns its block of shared memory from a request until its answer, and the learner owns it
otherwise, so no lock is needed and none is lost when an actor is killed. With one block each, the queue
to the learner holds at most one rollout from each actor.
"""

import logging
import queue
from typing import NamedTuple

import numpy as np

from parlzoo import tree
from parlzoo.building import Recipe
from parlzoo.core import Agent, Batch
from parlzoo.envs import Blueprint, Episode, open_envs, seeds_for
from parlzoo.errors import TrainingError
from parlzoo.heartbeat import Heartbeat
from parlzoo.runtime import thread_count, using_threads
from parlzoo.shared_memory import SharedTree
from parlzoo.training.collector import Collector, blank_batch
from parlzoo.workers import Worker, WorkerDiedError, close_all, wait

MAX_RESTARTS = 5  # for each actor
_TRAINING = 0  # keeps its seeds apart from evaluation's
_log = logging.getLogger("parlzoo")


class Report(NamedTuple):
    episodes: list[Episode]
    seconds: dict[str, float]


class Experience(NamedTuple):
    batch: Batch
    episodes: list[Episode]
    seconds: dict[str, float]  # an actor's, on average
    lag: float  # updates between the weights that acted and the learner's


class Actor:
    def __init__(
        self,
        recipe: Recipe,
        blueprint: Blueprint,
        device: str,
        seeds: list[int],
        shared: SharedTree,
        heartbeat: Heartbeat | None,
    ) -> None:
        self._agent, self._shared = recipe.build_agent(device, seeds[0]), shared
        algorithm = self._agent.algorithm
        self._threads = thread_count() // (recipe.config.actors.count or 1)
        with using_threads(self._threads):
            self._envs = open_envs(blueprint, seeds[1:], heartbeat)
        self._collector = Collector(self._envs, self._agent, algorithm.config.rollout_length, algorithm.state_stride)

    def collect(self) -> Report:
        weights, batch = self._shared.read()
        self._agent.set_weights(weights)
        with using_threads(self._threads):
            _, episodes = self._collector.collect(batch)
        return Report(episodes, dict(self._collector.seconds))

    def close(self) -> None:
        self._envs.close()


class Actors:
    """The learner's side. With `actors.count: 0` the one actor lives in this process, and gives the same results."""

    def __init__(self, recipe: Recipe, blueprint: Blueprint, agent: Agent) -> None:
        config, algorithm = recipe.config, agent.algorithm
        self._recipe, self._blueprint, self._agent = recipe, blueprint, agent
        count = config.actors.count or 1
        self._slots = config.env.num_envs // count
        steps, state = config.algorithm.rollout_length, agent.initial_state(1)
        example = (
            agent.get_weights(),
            blank_batch(recipe.spaces, state, steps, self._slots, algorithm.state_stride),
        )
        self._shared = [SharedTree(example) for _ in range(count)]
        self._inbox: queue.Queue = queue.Queue()
        self._workers: list[Worker] = []
        self._local: Actor | None = None
        self._ahead: Experience | None = None
        self._restarts, self._updates = [0] * count, 0
        self._asked_at: dict[int, int] = {}  # for each busy actor, the update whose weights it has

    def start(self) -> None:
        if self._recipe.config.actors.count:
            for index in range(len(self._shared)):
                self._workers.append(self._spawn(index))
        else:
            self._local = Actor(*self._arguments(0), None)

    def peek(self) -> Experience:
        """What `next` will return."""
        self._ahead = self._ahead or self._gather()
        return self._ahead

    def next(self) -> Experience:
        experience, self._ahead = self.peek(), None
        return experience

    def _gather(self) -> Experience:
        """One rollout for each actor. Off policy, they are the first to come, and their actors go on at once."""
        for index in range(len(self._shared)):
            if index not in self._asked_at:
                self._ask(index)
        parts: list[tuple[int, Batch, Report, int]] = []
        while len(parts) < len(self._shared):
            index, report = self._wait()
            lag = self._updates - self._asked_at.pop(index)
            parts.append((index, tree.apply(np.copy, self._shared[index].read()[1]), report, lag))
            if self._agent.algorithm.off_policy:
                self._ask(index)
        self._updates += 1
        _, batches, reports, lags = zip(*sorted(parts, key=lambda part: part[0]), strict=True)
        batch = batches[0] if len(batches) == 1 else tree.apply(lambda *columns: np.concatenate(columns, 1), *batches)
        seconds = {key: float(np.mean([report.seconds[key] for report in reports])) for key in reports[0].seconds}
        return Experience(batch, [e for report in reports for e in report.episodes], seconds, float(np.mean(lags)))

    def close(self) -> None:
        close_all(self._workers)
        if self._local is not None:
            self._local.close()
        for shared in self._shared:
            shared.block.close()

    def _arguments(self, index: int) -> tuple[Recipe, Blueprint, str, list[int], SharedTree]:
        algorithm = self._agent.algorithm
        # A resumed run and a restarted actor play new games.
        key = (_TRAINING, self._recipe.config.seed, algorithm.steps, index, self._restarts[index])
        return (
            self._recipe,
            self._blueprint,
            algorithm.device,
            seeds_for(1 + self._slots, *key),
            self._shared[index],
        )

    def _spawn(self, index: int) -> Worker:
        worker = Worker(f"Actor {index}", self._blueprint.timeouts, self._inbox, [self._shared[index].block])
        try:
            worker.host(Actor, *self._arguments(index))
        except BaseException:
            worker.close(grace=0)
            raise
        return worker

    def _ask(self, index: int) -> None:
        tree.put(self._shared[index].read()[0], ..., self._agent.get_weights())
        self._asked_at[index] = self._updates
        if self._workers:
            self._workers[index].send("collect")

    def _wait(self) -> tuple[int, Report]:
        if self._local is not None:
            return 0, self._local.collect()
        while True:
            try:
                worker, report = wait(self._workers)
            except WorkerDiedError as death:
                self._restart(death)
            else:
                if report is not None:  # None only says that an actor has started
                    return self._workers.index(worker), report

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
