"""A config for an agent that was put together by hand, so that `parlzoo.load` can put it together again."""

import contextlib
import inspect
from typing import TYPE_CHECKING, Any

from gymnasium import Space
from pydantic import ValidationError

from parlzoo.common import sources
from parlzoo.common.spaces import Spaces
from parlzoo.config import Config, ModelConfig

if TYPE_CHECKING:
    from parlzoo.core import Agent


def config_of(agent: "Agent") -> Config:
    algorithm, kinds = agent.algorithm, (type(agent.algorithm), type(agent))
    own = [None if kind.__module__.startswith("parlzoo.") else sources.describe(kind) for kind in kinds]
    settings = algorithm.config.model_copy(update=algorithm.given).model_dump(mode="json")
    values = {"steps": algorithm.total_steps or Config().steps, "graph": algorithm.graph, "model": _model(agent)}
    values |= {"algorithm": settings | {"source": own[0]}, "agent": {"source": own[1]}}
    return Config.model_validate(values | {"env": agent.env_config or {"name": ""}})


def describe(agent: "Agent") -> dict[str, Any]:
    """The entries of a checkpoint's record. There are none if the agent's spaces can't be told."""
    given = [value for value in _arguments(agent).values() if isinstance(value, Space)]
    spaces = agent.spaces or (Spaces(given[0], agent.action_space) if len(given) > 1 else None)
    return {"config": config_of(agent).to_json(), "spaces": spaces.to_json()} if spaces else {}


def _arguments(agent: "Agent") -> dict[str, Any]:
    if (call := vars(agent.algorithm.model).get("built_with")) is None:
        return {}
    return {**inspect.signature(call.func).bind_partial(*call.args).arguments, **call.keywords}


def _model(agent: "Agent") -> ModelConfig:
    """Arguments that JSON can't hold are left out, and `load` is then given a factory."""
    kind, kwargs = type(agent.algorithm.model), dict[str, Any]()
    for name, value in _arguments(agent).items():
        if isinstance(value, ModelConfig) and kind.__module__.startswith("parlzoo."):
            return value
        with contextlib.suppress(ValidationError):
            kwargs |= ModelConfig(kwargs={name: value}).kwargs
    return ModelConfig(source=sources.describe(kind), kwargs=kwargs)
