"""`parlzoo.check`: from what the user asked for to a report."""

import time
from pathlib import Path
from typing import Any

from parlzoo.checks.report import Report
from parlzoo.common import Source
from parlzoo.common.runtime import require_paddle
from parlzoo.config import Layer, layer_from_pairs, registry
from parlzoo.training.launcher import Request, layers_of
from parlzoo.training.preflight import plan


def check(
    model: Source | None = None,
    env: Source | None = None,
    *,
    config: str | Path | dict[str, Any] | None = None,
    set: dict[str, Any] | None = None,
) -> Report:
    """Try a model, or the built-in one, on an environment. The arguments are those of `train`.

    A fault in what the model computes is a finding in the report. A wrong config, or a model or an
    environment that can't be built, raises `UserError`.
    """
    return check_layers(layers_of(config), "check()", model, env, [layer_from_pairs("set", set or {})])


@registry.sessions()
def check_layers(
    before: list[Layer], origin: str, model: Source | None, env: Source | None, after: list[Layer]
) -> Report:
    """`model` and `env` win over the settings `before` them, and give way to those `after`."""
    started = time.perf_counter()
    request = Request(before, Path())
    request.add_flags(origin, model=model, env=env)
    config, env_spec, spaces = plan([*request.layers, *after], request.objects.get("env"))
    require_paddle()
    from parlzoo.checks.suite import run_checks
    from parlzoo.factory import AgentSpec

    agent_spec = AgentSpec.of(config.model_copy(update={"graph": "dynamic"}), spaces, **request.objects)
    shapes, results = run_checks(agent_spec, env_spec)
    name = (config.model.source or "The built-in model").rpartition(":")[2]
    return Report(name, config.env.name, shapes, results, time.perf_counter() - started)
