"""Decides, before anything starts, which runs of a sweep are new, which go on, and which are done."""

import contextlib
from pathlib import Path
from typing import NamedTuple

from parlzoo import cluster
from parlzoo.config import Config, Layer, layer_from_pairs, read_file, resolve
from parlzoo.errors import UserError
from parlzoo.runs import Run, folder
from parlzoo.sweeping.grid import Grid
from parlzoo.training.starting import Request

# These may change when a sweep resumes. Any other would leave it with runs of two recipes under one name.
_FREE = ("steps", "device", "run.", "env.timeout", "env.startup_timeout", "actors.")


class Job(NamedTuple):
    run: Run
    request: Request
    config: Config
    done: bool = False


def plan_jobs(grid: Grid, runs_dir: Path, resume: bool, force: bool) -> list[Job]:
    if resume and force:
        raise UserError("--resume goes on with a sweep, while --force starts it again. Give one or the other.")
    # On Ray, it is whole runs that are spread out. Each keeps its actors on its own node.
    at_home = layer_from_pairs("the sweep", {"actors.backend": "local", "actors.address": None})
    init_from = Path(grid.init_from) if grid.init_from else None
    jobs = []
    for run_id, layers, config in grid.points():
        cluster.check_settings(config, whole_runs=True)
        run = folder.locate(runs_dir, run_id)
        exists = folder.exists(run)
        if exists and not (resume or force):
            raise UserError(f"{run.path} already holds a run. Add --resume to go on, or --force to start again.")
        layers = [*layers, at_home]
        if exists and resume:
            jobs.append(Job(run, Request(layers, run.path.parent, run_id, resume=True), config, _is_done(run, layers)))
        else:
            jobs.append(Job(run, Request(layers, run.path.parent, run_id, force=force, init_from=init_from), config))
    if len({(job.config.actors.backend, job.config.actors.address) for job in jobs}) > 1:
        raise UserError("A sweep runs in one place. Give all its runs the same actors.backend and actors.address.")
    return jobs


def _is_done(run: Run, layers: list[Layer]) -> bool:
    before = after = None
    with contextlib.suppress(UserError):  # its own job will say what is wrong with it
        saved = read_file(run.path / folder.CONFIG)
        before, after = resolve([saved]), resolve([saved, *layers])
    if before is None or after is None:
        return False
    old, new = before.flat(), after.flat()
    for key, value in new.items():
        if old.get(key) != value and not key.startswith(_FREE):
            raise UserError(
                f"{run.path} was trained with {key} = {old.get(key)!r}, not {value!r}. "
                "Give the same settings; or start another sweep, with its own --run-id or --runs-dir."
            )
    return run.finished and after.steps <= before.steps
