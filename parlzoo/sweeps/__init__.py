"""Many runs from one command: a grid of environments, seeds and settings, on a pool of reused workers."""

from parlzoo.sweeps.grid import Grid, parse_seeds, parse_variation
from parlzoo.sweeps.jobs import Job, plan_jobs
from parlzoo.sweeps.pool import run_jobs

__all__ = ["Grid", "Job", "parse_seeds", "parse_variation", "plan_jobs", "run_jobs"]
