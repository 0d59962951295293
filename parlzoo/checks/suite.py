"""The checks, in their order."""

import contextlib
import functools
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from parlzoo.checks import gradients, leaks
from parlzoo.checks.probe import ROWS, Probe
from parlzoo.checks.report import Result
from parlzoo.core import Batch
from parlzoo.core.shapes import LayerShapes, trace_shapes
from parlzoo.core.tensors import on_device
from parlzoo.envs import EnvSpec, seeds_for
from parlzoo.errors import ModelError, UserError, summarize
from parlzoo.exports import export_agent, onnx_available
from parlzoo.factory import AgentSpec
from parlzoo.rollout.async_collector import collector_for
from parlzoo.training.calibration import play_at_random

_PLAYED_STEPS = 48


class Check(NamedTuple):
    name: str
    claim: str
    run: Callable[[Probe], str | None]  # raises on a finding; may return a remark to show in place of the claim
    needs: tuple[str, ...] = ()  # one fault would fail many checks, and only the first names its cause


def _export(probe: Probe, format: str) -> None:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        export_agent(probe.agent, probe.spaces, Path(folder) / "export", format=format)


_to_paddle, _to_onnx = (functools.partial(_export, format=format) for format in ("paddle", "onnx"))

CHECKS = (
    Check("finite", "The outputs are finite on real observations.", leaks.check_finite),
    Check("repeatable", "The same input gives the same output.", leaks.check_repeatable, ("finite",)),
    Check("rows", "Nothing leaks between the rows of a batch.", leaks.check_rows, ("repeatable",)),
    Check("future", "Nothing leaks from later steps.", leaks.check_future, ("rows",)),
    Check("episodes", "Nothing leaks from one episode into the next.", leaks.check_episodes, ("future",)),
    Check("stepping", "Stepping equals unrolling.", leaks.check_stepping, ("future",)),
    Check("memory", "Gradients cross time.", gradients.check_memory, ("stepping",)),
    Check(
        "parameters", "Gradients reach every parameter that is not frozen.", gradients.check_parameters, ("repeatable",)
    ),
    Check("static", "Static equals dynamic, in outputs and gradients.", gradients.check_static, ("stepping",)),
    Check("export", "It exports to Paddle Inference.", _to_paddle, ("static", "episodes")),
    Check("onnx", "It exports to ONNX.", _to_onnx, ("export",)),
)


def run_checks(agent_spec: AgentSpec, env_spec: EnvSpec) -> tuple[list[LayerShapes], list[Result]]:
    # On the CPU, since a GPU's rounding varies with the shape of a batch by as much as a small fault would.
    with on_device("cpu"):
        agent = agent_spec.build_agent("cpu")
        try:
            # A model of its own, in case it keeps something of this call.
            shapes = trace_shapes(agent_spec.build_model(), agent_spec.spaces)
        except ModelError as error:
            return [], [Result("shapes", "failed", str(error)), *(_skip(check, "shapes") for check in CHECKS)]
        seed, in_worker = agent_spec.config.seed, agent_spec.config.actors.count > 0
        rows = 1 if env_spec.is_exclusive else ROWS
        env_spec = env_spec._replace(info_shapes=agent.algorithm.info_shapes)
        with contextlib.closing(env_spec.open_watched(seeds_for(rows, seed), in_worker)) as envs:
            played = next(play_at_random(envs, seed, _PLAYED_STEPS * ROWS // rows))

        def own_batch() -> Batch:
            algorithm = agent.algorithm
            with contextlib.closing(env_spec.open_watched(seeds_for(rows, seed), in_worker)) as envs:
                agent.reset()
                return collector_for(envs, agent, algorithm.config.rollout_length, algorithm.state_stride).collect()[0]

        probe = functools.cache(
            lambda: Probe(agent, agent_spec.spaces, played.inputs, own_batch if agent_spec.algorithm else None)
        )
        results = [Result("shapes", "ok", "Each layer fits the next, and the outputs fit the actions.")]
        causes: dict[str, str] = {}  # for each check that did not pass, the finding behind that
        for check in CHECKS:
            cause = next((causes[name] for name in check.needs if name in causes), None)
            results.append(_skip(check, cause) if cause else _try(check, probe))
            if results[-1].status != "ok":
                causes[check.name] = cause or check.name
        return shapes, results


def _try(check: Check, probe: Callable[[], Probe]) -> Result:
    if check.name == "onnx" and not onnx_available():
        return Result(check.name, "skipped", 'This needs Paddle 3 and `pip install "parlzoo[onnx]"`.')
    try:
        return Result(check.name, "ok", check.run(probe()) or check.claim)
    except UserError as error:
        return Result(check.name, "failed", str(error))
    except Exception as error:
        fix = (
            "Make forward work for any T and B, 1 included: read both from inputs.first.shape, give squeeze an axis, "
            "and keep no tensor in an attribute between calls."
        )
        return Result(check.name, "failed", f"The model failed in this check. {summarize(error)}\n{fix}")


def _skip(check: Check, cause: str) -> Result:
    return Result(check.name, "skipped", f"Fix `{cause}` first.")
