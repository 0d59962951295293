"""Hands a sweep's runs to workers, here or on Ray, and replaces a worker that dies."""

import contextlib
import itertools
import math
import queue
import uuid
from collections import Counter, deque
from collections.abc import Callable, Sequence
from pathlib import Path

from parlzoo.common.runtime import thread_count
from parlzoo.distributed import AnyWorker, Phase, Worker, WorkerDiedError, close_all, wait
from parlzoo.distributed.ray import RemoteWorker, connect
from parlzoo.errors import UserError
from parlzoo.runs import Run
from parlzoo.sweeps.display import Display
from parlzoo.sweeps.jobs import Job, mark_outdated, taken_up
from parlzoo.sweeps.runner import SECONDS_TO_SAVE, Outcome, Runner
from parlzoo.training.interrupts import Interrupts

MAX_WORKERS = 1024
_RETRIES = 2  # for a run whose worker was killed from outside, or lost with its node
_CORES_FOR_A_RUN = 2  # a learner and an actor
_NO_TIMEOUT = {Phase.WORKING: math.inf}  # a run watches its own actors


def run_jobs(jobs: Sequence[Job], workers: int | None = None) -> dict[Run, str]:
    """Train every job that is not done. Returns the runs that failed, each with the reason."""
    waiting = [job for job in jobs if not job.done]
    if not waiting:
        return {}
    mark_outdated(waiting)
    with Interrupts(), contextlib.ExitStack() as stack:
        display = stack.enter_context(Display(len(jobs), len(jobs) - len(waiting)))
        cores, ray = [thread_count()], None
        if waiting[0].config.actors.backend == "ray":
            ray = stack.enter_context(connect([job.config for job in waiting], max(cores[0], workers or 1)))
            cores = ray.cpus_by_node() or [1]
            if workers and workers > sum(cores):
                raise UserError(f"--workers is {workers}, but the Ray cluster has {sum(cores)} CPUs. Lower it.")
        count = min(workers or sum(max(each // _CORES_FOR_A_RUN, 1) for each in cores), len(waiting))
        # The most threads for each worker with which all the workers still fit on the nodes.
        threads = next((n for n in range(max(cores), 0, -1) if sum(each // n for each in cores) >= count), 1)
        inbox: queue.Queue = queue.Queue()
        numbers = itertools.count(1)

        def spawn(permit: Path) -> AnyWorker:
            number = next(numbers)
            place = (f"Worker {number}", _NO_TIMEOUT, inbox)
            # A replacement reserves no CPU, so that the sweep continues even if the nodes that are left are full.
            worker = RemoteWorker(*place, ray, threads if number <= count else 0) if ray else Worker(*place)
            worker.host(Runner, permit, threads)
            return worker

        display.say(f"{len(waiting):,} of {len(jobs):,} runs to train, on {count} worker{'s' * (count > 1)}.")
        return stack.enter_context(contextlib.closing(_Pool(waiting, spawn, display))).work(count)


class _Pool:
    def __init__(self, jobs: Sequence[Job], spawn: Callable[[Path], AnyWorker], display: Display) -> None:
        self._waiting, self._spawn, self._display = deque(jobs), spawn, display
        self._workers: list[AnyWorker] = []
        self._permits: dict[str, Path] = {}  # by the worker's name
        self._busy: dict[AnyWorker, Job] = {}
        self._retries: Counter[Run] = Counter()
        self._failures: dict[Run, str] = {}

    def work(self, count: int) -> dict[Run, str]:
        for _ in range(count):
            self._add_worker()
        while self._waiting or self._busy:
            try:
                worker, outcome = wait(self._workers, self._show)
            except WorkerDiedError as death:
                self._replace(death)
                continue
            if outcome is not None:  # None only says that a worker has started
                self._end(self._busy.pop(worker), outcome)
            if self._waiting:
                job = self._waiting.popleft()
                self._busy[worker] = job
                worker.send("train", job.request, job.run if self._retries[job.run] else None)
            else:
                self._workers.remove(worker)
                worker.close()
        return self._failures

    def close(self) -> None:
        """Give the runs that are under way the time to save themselves."""
        for permit in self._permits.values():
            permit.unlink(missing_ok=True)
        if self._busy:
            self._display.say("Saving the runs that are under way. To continue later, add --resume.")
        with contextlib.suppress(queue.Empty):
            while self._busy:
                worker, *_ = next(iter(self._busy)).inbox.get(timeout=SECONDS_TO_SAVE)
                self._busy.pop(worker, None)
        close_all(self._workers)

    def _add_worker(self) -> None:
        permit = self._waiting[0].run.path.with_name(f".sweep-{uuid.uuid4().hex[:8]}")
        permit.touch()
        self._workers.append(self._spawn(permit))
        self._permits[self._workers[-1].name] = permit

    def _show(self) -> None:
        self._display.show([job.run for job in self._busy.values()])

    def _end(self, job: Job, outcome: Outcome) -> None:
        if outcome.error is not None:
            self._failures[job.run] = outcome.error
        self._display.ended(job.run, outcome)

    def _replace(self, death: WorkerDiedError) -> None:
        self._workers.remove(death.worker)
        self._permits[death.worker.name].unlink(missing_ok=True)
        death.worker.close(grace=0)
        job = self._busy.pop(death.worker, None)
        if job is None:
            if not death.killed_from_outside:  # it can't even start, and nor would the next
                raise death
        elif death.killed_from_outside and self._retries[job.run] < _RETRIES:
            self._retries[job.run] += 1
            self._display.say(f"{job.run.path.name}: {death} Another worker takes it up.")
            self._waiting.appendleft(job._replace(request=taken_up(job.run, job.request)))
        else:
            self._end(job, Outcome(str(death), []))
        if self._waiting:
            self._add_worker()
