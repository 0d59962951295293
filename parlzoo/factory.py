"""From a config and an environment's spaces to a model, an algorithm and an agent."""

import inspect
from typing import Any, NamedTuple

from gymnasium import Space
from gymnasium.spaces import Dict
from paddle import nn

from parlzoo import layers
from parlzoo.algorithms import BY_NAME
from parlzoo.common import sources, spaces
from parlzoo.common.sources import Source
from parlzoo.common.spaces import Spaces
from parlzoo.compat.parl_model import ParlModel, arguments_by_name, is_parl_model
from parlzoo.config import Config, ModelConfig
from parlzoo.core import Agent, Algorithm, Model
from parlzoo.core.tensors import on_device, seeded
from parlzoo.errors import ModelError, UserError, summarize


class BuiltInModel(Model):
    """The model that the config's `model` section describes."""

    def __init__(self, observation_space: Space, action_space: Space, config: ModelConfig) -> None:
        super().__init__()
        self.encoder = _encoder(observation_space, config)
        size, cores = self.encoder.output_size, []
        for depth in range(0 if config.core == "none" else config.num_layers):
            core = (layers.LSTM if config.core == "lstm" else layers.GRU)(
                size,
                config.hidden_size,
                join_input=config.join_input,
                previous_action=action_space if config.previous_action and not depth else None,
                previous_reward=config.previous_reward and not depth,
            )
            size = core.output_size
            cores.append(core)
        if cores:
            self.core = cores[0] if len(cores) == 1 else layers.Stack(*cores)
        self.head = layers.ActorCritic(size, action_space)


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
        algorithm = _subclass(self.algorithm, Algorithm, BY_NAME[config.algorithm.name])(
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


def _encoder(space: Space, config: ModelConfig) -> nn.Layer:
    chosen = getattr(layers, config.encoder)
    if not isinstance(space, Dict):
        return chosen(space, config.normalize)
    entries = {key: entry for key, entry in space.items() if key != spaces.MASK or len(space) == 1}
    return layers.DictEncoder(
        {
            key: (chosen if spaces.is_image(entry) else layers.mlp)(entry, config.normalize)
            for key, entry in entries.items()
        }
    )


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
