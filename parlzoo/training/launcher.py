"""From what the user asked for to a run that is checked, locked and under way."""

import contextlib
import dataclasses
import itertools
import logging
import re
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from parlzoo.common import shell, sources, storage
from parlzoo.common.nesting import dotted
from parlzoo.common.runtime import require_paddle, thread_count
from parlzoo.config import Config, Layer, layer_from_pairs, merge, read_file, registry, resolve
from parlzoo.config.schema import Wrapper
from parlzoo.envs import EnvSpec, wrappers
from parlzoo.errors import ModelError, UserError
from parlzoo.runs import Run, checkpoints, copies, folder, sharing
from parlzoo.training import initial_weights
from parlzoo.training.callbacks import Callback
from parlzoo.training.interrupts import Interrupts
from parlzoo.training.preflight import plan, reject_changes
from parlzoo.training.stats import Progress

if TYPE_CHECKING:
    from parlzoo.core import Agent
    from parlzoo.factory import AgentSpec
    from parlzoo.rollout.pool import ActorPool

# What a run did before these keys existed, which today's defaults must not change when it resumes.
_BEFORE_THEIR_KEYS = {"algorithm": {"min_advantage_std": 0.0}}
_log = logging.getLogger("parlzoo")


def layers_of(config: str | Path | dict[str, Any] | None) -> list[Layer]:
    if config is None:
        return []
    return [layer_from_pairs("config", config) if isinstance(config, dict) else read_file(Path(config))]


@dataclass
class Request:
    layers: list[Layer]
    runs_dir: Path
    run_id: str | None = None
    resume: bool = False
    force: bool = False
    init_from: Path | None = None
    objects: dict[str, Callable[..., Any]] = field(default_factory=dict)  # which the config can only name
    init_layers: list[str] | None = None  # if set, only what fits is taken; if not empty, only these
    trust_code: bool | None = None  # for code that another person's run names

    def add_flags(self, origin: str, **flags: Any) -> None:
        algo = flags.pop("algo", None)
        if callable(algo) or ":" in (algo or ""):
            flags |= {"algorithm": algo, "algorithm.name": getattr(sources.load(algo), "name", None)}
        else:
            flags["algorithm.name"] = algo
        keys = {"env": "env.name", "model": "model.source", "algorithm": "algorithm.source", "agent": "agent.source"}
        self.objects |= {part: flags[part] for part in keys if callable(flags.get(part))}
        pairs = {keys.get(k, k): sources.describe(v) if callable(v) else v for k, v in flags.items() if v is not None}
        self.layers.append(
            dataclasses.replace(layer_from_pairs(origin, pairs), algorithm=algo if isinstance(algo, type) else None)
        )

    def prepare(self) -> tuple["AgentSpec", EnvSpec, "Agent"]:
        """Check everything and build the agent, but write nothing."""
        thread_count()
        layers = self._layers()
        weights = None if self.init_from is None else initial_weights.read(self.init_from.expanduser())
        first_release = storage.is_from_first_release(self._origin()) or any(layer.first_release for layer in layers)
        config, env_spec, spaces = plan(layers, self.objects.get("env"), first_release)
        require_paddle()
        from parlzoo.core.shapes import check_privileged, trace_shapes, warn_of_noise
        from parlzoo.core.tensors import choose_device
        from parlzoo.factory import AgentSpec
        from parlzoo.rollout.backends import actor_device

        agent_spec = AgentSpec.of(config, spaces, **self.objects)._replace(first_release=first_release)
        agent = agent_spec.build_agent(choose_device(config.device))
        agent_spec = agent_spec.as_assembled(agent)
        agent.env_statistics = env_spec.config.statistics
        actor_device(config, agent.algorithm.device)
        trace_shapes(agent.algorithm.model, spaces)
        check_privileged(agent.algorithm.model, spaces)
        warn_of_noise(agent.algorithm.model)
        env_spec.family.check_model(config, agent.algorithm.model)
        if config.graph == "static":  # a model that can't be traced is rejected before anything is written
            agent.step(spaces.zeros_inputs(2), agent.initial_state(2))
        if config.run.tensorboard:
            from parlzoo.runs.metrics import require_tensorboard

            require_tensorboard()
        if weights is not None and self.init_layers is not None:
            left_out = agent.algorithm.model.set_matching_weights(weights, self.init_layers)
            _log.warning("These layers got nothing from %s: %s.", self.init_from, ", ".join(left_out) or "none")
        elif self.init_from is not None and weights is not None:
            source = self.init_from.expanduser()
            if warning := initial_weights.what_differs(source, config):
                _log.warning("%s", warning)
            try:
                initial_weights.apply(agent, weights, source, spaces)
            except ModelError as error:
                fix = initial_weights.how_to_fit(source, config, spaces)
                raise ModelError(f"{error}\nTo take only the layers that fit, add --init-layers.{fix}") from None
        return agent_spec, env_spec, agent

    def start(self, callbacks: Sequence[Callback]) -> Run:
        sources.reject_during_import()
        with registry.sessions(), contextlib.ExitStack() as stack:
            run = None if self.run_id is None else folder.locate(self.runs_dir, self.run_id)
            held = run is not None and run.path.exists()
            if run is not None and held:  # at once, so that a second trainer hears of the first
                stack.enter_context(folder.locked(run))
            agent_spec, env_spec, agent = self.prepare()
            callbacks = [*map(_build_callback, agent_spec.config.run.callbacks), *callbacks]
            run = run or self._new_run(agent_spec.config)
            if not held:
                stack.enter_context(folder.locked(run))
                self._reject_existing(run)
            self._train(run, agent_spec, env_spec, agent, callbacks)
        return run

    def _train(
        self, run: Run, agent_spec: "AgentSpec", env_spec: EnvSpec, agent: "Agent", callbacks: Sequence[Callback]
    ) -> None:
        from parlzoo.rollout.pool import ActorPool
        from parlzoo.training.calibration import calibrate
        from parlzoo.training.trainer import Trainer

        config, checkpoint = agent_spec.config, _resume_point(run) if self.resume else None
        record = agent.restore(checkpoint) if checkpoint else {}
        progress = Progress.from_json(record["progress"]) if checkpoint else Progress()
        step, protocol = agent.algorithm.steps, env_spec.family.protocol(config, run, progress.protocol)
        has_ended = checkpoint and (protocol.finished or step >= record["config"]["steps"])
        is_evaluated = not has_ended or record.get("finished", True)
        if protocol.finished and is_evaluated:
            protocol.record([])
            _log.warning("%s", protocol.remark())
            return
        if step >= config.steps and is_evaluated:
            _log.warning("%s has already done %d steps. To train it further, raise --steps.", run.path, step)
            return
        with Interrupts() as interrupts, contextlib.closing(ActorPool(agent_spec, env_spec, agent)) as actors:
            if not checkpoint and not env_spec.is_exclusive and not agent.env_statistics:
                actors.start()  # so that they boot during calibration
            if checkpoint:
                _take_up(run, checkpoint, record, actors, progress)
            elif not self.init_from or self.init_layers is not None:
                calibrate(agent, env_spec, config.seed, in_worker=config.actors.count > 0)
            if not checkpoint:
                agent.algorithm.on_first_weights()
            if step < config.steps:
                actors.start()
            digests = copies.keep(run.path, config)
            kept = {
                "copies": digests,
                storage.FIRST_RELEASE: agent_spec.first_release,
                "init_from": initial_weights.name_of(self.init_from) if self.init_from else record.get("init_from"),
            }
            if self.force and folder.exists(run):
                actors.wait()  # the old run goes only once the new one has played
                folder.clear(run)
                copies.prune(run.path, digests.values())
            _announce(run, agent_spec, agent, env_spec.family.versioned_name(config.env))
            Trainer(run, agent_spec, env_spec, agent, progress, protocol, callbacks, kept).train(actors, interrupts)

    def _layers(self) -> list[Layer]:
        if self.resume and (self.force or self.init_from):
            raise UserError("--resume continues a run, while --force and --init-from start one. Give one or the other.")
        if self.init_layers is not None and not self.init_from:
            raise UserError("--init-layers chooses among the layers of --init-from. Give that too.")
        if self.run_id is None:
            if self.resume:
                raise UserError(f"Say which run to resume: --run-id, a folder name in {self.runs_dir}.")
            return sharing.admit_layers(self.layers, self.trust_code)
        run = folder.locate(self.runs_dir, self.run_id)
        if not self.resume:
            self._reject_existing(run)
            return sharing.admit_layers(self.layers, self.trust_code)
        layers = sharing.admit_layers([saved_config(run), *self.layers], self.trust_code)
        for checkpoint in checkpoints.all_in(run.path)[-2:]:
            with contextlib.suppress(storage.DamagedCheckpointError):
                reject_changes(Config.model_validate(storage.read_record(checkpoint)["config"]), resolve(layers))
        return layers

    def _origin(self) -> dict[str, Any]:
        """The record of the checkpoint whose weights the model must fit, if there is one."""
        if self.resume and self.run_id is not None:
            return checkpoints.newest_record(folder.locate(self.runs_dir, self.run_id).path)
        if self.init_from and self.init_layers is None:
            return initial_weights.read_record(self.init_from.expanduser())
        return {}

    def _reject_existing(self, run: Run) -> None:
        if folder.exists(run) and not folder.is_ours(run):
            raise UserError(f"{run.path} holds files that parlzoo did not write. Choose another --run-id.")
        if folder.exists(run) and not self.force:
            raise UserError(f"{run.path} already holds a run. Add --resume to continue it, or --force to replace it.")

    def _new_run(self, config: Config) -> Run:
        env = registry.claimant(config.env.name).short_name(config.env.name).rpartition(":")[2]
        env = re.sub(r"\W+", "-", env).strip("-")[:40]
        name = f"{config.algorithm.name}-{env}-{time.strftime('%Y%m%d-%H%M%S')}"
        for attempt in itertools.count(1):
            run = folder.locate(self.runs_dir, name if attempt == 1 else f"{name}-{attempt}")
            try:
                run.path.mkdir(parents=True)
            except FileExistsError:
                if run.path.parent.is_dir():
                    continue  # another run began in the same second
            except OSError:
                pass  # taking the lock reports it
            break
        return run


def _take_up(run: Run, checkpoint: Path, record: dict[str, Any], actors: "ActorPool", progress: Progress) -> None:
    step = record["step"]
    reason = actors.restore(storage.read_optional(checkpoint, storage.ACTORS), record.get(storage.ACTORS, {}))
    how = f" Episodes restart, with cleared memory. {reason}" if reason else " Replaying its episodes."
    _log.warning("Resuming from step %d.%s", step, how if step else "")
    checkpoints.set_aside_after(run.path, step)
    # The one that this checkpoint calls the best may have been damaged or dropped since.
    progress.best_score, progress.best_step = checkpoints.best_intact(run.path)


def _announce(run: Run, agent_spec: "AgentSpec", agent: "Agent", env: str) -> None:
    from parlzoo.core.built_in_model import encoder_names

    config = agent_spec.config
    _log.info("Training %s on %s (%s) in %s", config.algorithm.name, env, agent.algorithm.device, run.path)
    _log.info("Curves: visualdl --logdir %s --host 127.0.0.1 --disable-telemetry", shell.quote(str(run.path.parent)))
    if not config.model.source:
        names = encoder_names(agent_spec.spaces.observation, config.model)
        _log.info("Encoders: %s", ", ".join(f"{n} for {dotted(p) or 'the observation'}" for p, n in names.items()))


def _build_callback(named: Wrapper) -> Callback:
    callback = wrappers.call(sources.load(named.source), "run.callbacks", **named.kwargs)
    if not isinstance(callback, Callback):
        raise UserError(f"run.callbacks names {named.source}, which must be a subclass of parlzoo.Callback.")
    return callback


def saved_config(run: Run) -> Layer:
    if (run.path / folder.CONFIG).is_file():
        layer = read_file(run.path / folder.CONFIG)
    elif checkpoint := checkpoints.newest_intact(run.path):
        layer = Layer(str(checkpoint), storage.read_record(checkpoint)["config"], run.path)
    else:
        raise UserError(f"There is no run to resume at {run.path}. Check --runs-dir and --run-id, or drop --resume.")
    # `versions` marks it as stored.
    return dataclasses.replace(layer, values=merge({"versions": {}}, _BEFORE_THEIR_KEYS, layer.values))


def _resume_point(run: Run) -> Path | None:
    checkpoint = checkpoints.newest_intact(run.path)
    if checkpoint is None and run.metrics():
        raise UserError(f"The checkpoints of {run.path} are gone. Restore a copy, or start again with --force.")
    if checkpoint is None:
        _log.warning("%s ended before its first checkpoint, so it starts from step 0, with new weights.", run.path)
    return checkpoint
