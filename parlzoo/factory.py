"""From a config and an environment's spaces to a model, an algorithm and an agent."""

import inspect
import logging
from pathlib import Path
from typing import Any, NamedTuple

from paddle import nn

from parlzoo.common import Source, sources, storage
from parlzoo.common.spaces import Spaces
from parlzoo.compat.parl_model import ParlModel, arguments_by_name, is_parl_model
from parlzoo.config import Config, EnvConfig, registry
from parlzoo.core import Agent, Algorithm, Model
from parlzoo.core.built_in_model import BuiltInModel
from parlzoo.core.tensors import choose_device, on_device, seeded
from parlzoo.errors import ModelError, UserError, summarize


class AgentSpec(NamedTuple):
    """All that a fresh process needs to build the same agent. A part that is None is the built-in one."""

    config: Config
    spaces: Spaces
    model: Source | None = None
    algorithm: Source | None = None
    agent: Source | None = None

    @classmethod
    def of(cls, config: Config, env_spaces: Spaces, **given: Source | None) -> "AgentSpec":
        """Objects that are `given` stand in for the config's sources."""
        named = {part: getattr(config, part).source for part in ("model", "algorithm", "agent")}
        parts = {part: given.get(part) or (source and sources.portable(source)) for part, source in named.items()}
        return cls(config, env_spaces, **parts)

    def build_model(self) -> Model:
        observation_space, action_space, _ = self.spaces
        with seeded(self.config.seed):
            if self.model is None:
                return BuiltInModel(observation_space, action_space, self.config.model)
            return _build_own_model(sources.load(self.model), self.spaces, self.config.model.kwargs)

    def build_agent(self, device: str, seed: int | None = None) -> Agent:
        """`seed` is for the agent's own draws. The first weights depend on the config's alone."""
        config = self.config
        with on_device(device):
            model = self.build_model()
        if not model.parameters():
            raise ModelError(f"{type(model).__name__} has no parameters. Keep its layers as attributes.")
        algorithm = _subclass(self.algorithm, Algorithm, registry.ALGORITHMS.load(config.algorithm.name))(
            model,
            action_space=self.spaces.action,
            graph=config.graph,
            seed=config.seed,
            total_steps=config.steps,
            **config.algorithm.model_dump(),
        )
        agent_class = _subclass(self.agent, Agent, Agent)
        try:
            inspect.signature(agent_class).bind(algorithm, seed=0)
        except TypeError:
            raise UserError(f"{agent_class.__name__}.__init__ must take (algorithm, seed), and pass both on.") from None
        agent = agent_class(algorithm, seed=config.seed if seed is None else seed)
        agent.spaces = self.spaces
        return agent


def restore(folder: Path, model: Source | None, device: str, seed: int) -> tuple[Agent, Spaces, EnvConfig]:
    """The agent of a checkpoint, ready to act or to be exported."""
    record = storage.read_record(folder)
    if "config" not in record:
        raise UserError(f"{folder} was written by Agent.save, outside a run. Build the agent and call restore.")
    config = Config.model_validate({**record["config"], "graph": "dynamic"})
    spaces = Spaces.from_json(record["spaces"])
    # Acting needs the model alone, so a user's Algorithm or Agent is not imported.
    if config.agent.source:
        message = "This run was trained with the agent %s. Only its model is loaded, so it may act otherwise."
        logging.getLogger("parlzoo").warning(message, config.agent.source)
    agent_spec = AgentSpec(
        config, spaces, sources.anchor(model, Path()) if isinstance(model, str) else model or config.model.source
    )
    device = choose_device(device)
    try:
        agent = agent_spec.build_agent(device, seed)
    except UserError as error:
        if model or isinstance(error, ModelError):
            raise
        raise UserError(f"{error}\nGive the model's class: --model FILE.py:CLASS, or load(..., model=...).") from None
    agent.set_weights(storage.read_arrays(folder, "weights"))
    return agent, spaces, config.env.with_statistics(storage.read_statistics(folder, storage.ENV_STATISTICS))


def _build_own_model(factory: Any, env_spaces: Spaces, kwargs: dict[str, Any]) -> Model:
    name = getattr(factory, "__name__", type(factory).__name__)
    if isinstance(factory, nn.Layer):
        raise ModelError(f"Give the class {name}, not an instance: each process builds its own.")
    call = _bind(factory, name, env_spaces, kwargs)
    try:
        model = factory(*call.args, **call.kwargs)
    except UserError:
        raise
    except Exception as error:
        raise ModelError(f"Building {name} failed. {summarize(error)}") from None
    if isinstance(model, Model):
        return model
    if is_parl_model(model):
        return ParlModel(model, env_spaces)
    raise ModelError(
        f"{name} gave a {type(model).__name__}. Subclass parlzoo.Model; "
        "or, in a model for PARL, define the methods policy(obs) and value(obs)."
    )


def _bind(factory: Any, name: str, env_spaces: Spaces, kwargs: dict[str, Any]) -> inspect.BoundArguments:
    """A model gets the two spaces, in order. One for PARL gets what the names of its arguments ask for."""
    signature, named = inspect.signature(factory), arguments_by_name(factory, env_spaces)
    if isinstance(factory, type):
        by_name = issubclass(factory, nn.Layer) and not issubclass(factory, Model)
    else:
        by_name = bool(named.keys() - {"observation_space", "action_space"})
    problem = None
    if by_name:
        try:
            return signature.bind(**(named | kwargs))
        except TypeError as error:
            problem = f"{name} can't be built: {error}. Give its own arguments with --set model.kwargs.NAME=VALUE."
    # An argument such as act_dim must never be handed a space for standing first or second.
    places = zip(signature.parameters, env_spaces[:2], strict=False)
    if problem and any(named.get(argument, space) is not space for argument, space in places):
        raise ModelError(problem)
    try:
        return signature.bind(env_spaces.observation, env_spaces.action, **kwargs)
    except TypeError as error:
        call = f"{name}(observation_space, action_space, **model.kwargs)"
        raise ModelError(problem or f"A model is built as {call}, but: {error}. Change either.") from None


def _subclass(source: Source | None, base: type, default: type) -> Any:
    found = default if source is None else sources.load(source)
    if not (isinstance(found, type) and issubclass(found, base)):
        raise UserError(f"{sources.describe(source or found)} must be a subclass of parlzoo.{base.__name__}.")
    return found
