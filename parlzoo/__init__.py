"""Recurrent IMPALA, A2C and PPO on PaddlePaddle."""

import importlib.util
from typing import TYPE_CHECKING, Any

from parlzoo.common import Decision, Inputs, Output, runtime
from parlzoo.compat import aliases
from parlzoo.errors import ConfigError, ModelError, TrainingError, UserError

if TYPE_CHECKING:
    from parlzoo import layers
    from parlzoo.algorithms import A2C, IMPALA, PPO
    from parlzoo.checks import check
    from parlzoo.core import Agent, Algorithm, Batch, Minibatch, Model, Optimizer
    from parlzoo.envs import make_env
    from parlzoo.exports import export
    from parlzoo.factory import AgentSpec
    from parlzoo.policy import Policy, load
    from parlzoo.runs import Run
    from parlzoo.runs.metrics import Logger
    from parlzoo.training import Callback, train
    from parlzoo.training.collector import Collector
    from parlzoo.video.recorder import play

__version__ = "0.1.0"

__all__ = ["Policy", "Run", "check", "export", "load", "make_env", "play", "train"]  # to use
__all__ += ["A2C", "IMPALA", "PPO", "Agent", "Algorithm", "Callback", "Model", "layers"]  # to build on
__all__ += ["AgentSpec", "Collector", "Logger", "Optimizer"]  # for a script or a loop of your own
__all__ += ["Batch", "Decision", "Inputs", "Minibatch", "Output"]  # what passes between them
__all__ += ["ConfigError", "ModelError", "TrainingError", "UserError"]

# Paddle takes seconds to import, and environment workers, `doctor` and config errors need none of it.
_HOMES = {
    "algorithms": ("A2C", "IMPALA", "PPO"),
    "checks": ("check",),
    "core": ("Agent", "Algorithm", "Batch", "Minibatch", "Model", "Optimizer"),
    "factory": ("AgentSpec",),
    "runs.metrics": ("Logger",),
    "training.collector": ("Collector",),
    "envs": ("make_env",),
    "exports": ("export",),
    "video.recorder": ("play",),
    "policy": ("Policy", "load"),
    "runs": ("Run",),
    "training": ("Callback", "train"),
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"parlzoo.{home}"), name)
    if name.isidentifier() and name[0] != "_" and importlib.util.find_spec(f"parlzoo.{name}"):
        return importlib.import_module(f"parlzoo.{name}")
    raise AttributeError(f"module 'parlzoo' has no attribute {name!r}")


aliases.install()
runtime.choose_mkl_path()
