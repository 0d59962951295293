"""How a training script's own config gives way to its user's flags."""

import dataclasses
import logging
from pathlib import Path
from typing import Any

from parlzoo.config import Layer, merge, registry
from parlzoo.training import initial_weights

_log = logging.getLogger("parlzoo")


def put_under(layers: list[Layer], default: Layer, init_from: Path | None) -> list[Layer]:
    """The user's layers over as much of `default` as suits them.

    If they choose the environment or its version, that is none of it. If its tuning is for another agent, or has too
    few environments for them, that is the environment's name and the number of steps.
    """
    given, name = merge(*(layer.values for layer in layers)), default.values["env"]["name"]
    if _section(given, "env").keys() & {"name", *registry.parse_env(name).settings}:
        return layers
    if _is_another_agent(default.values, given, init_from) or _needs_more_envs(default.values, given):
        if any(_section(default.values, key).keys() - {"name"} for key in ("env", "model", "algorithm")):
            _log.info("The tuning in %s does not suit these flags, so the defaults take its place.", default.origin)
        task = {key: value for key, value in default.values.items() if key not in ("model", "algorithm")}
        default = dataclasses.replace(default, values=task | {"env": {"name": name}})
    elif _section(given, "model").get("core") == "none":  # the model's tuning is what its core reads
        default = dataclasses.replace(default, values=default.values | {"model": {}})
    return [default, *layers]


def _is_another_agent(default: dict[str, Any], given: dict[str, Any], init_from: Path | None) -> bool:
    algorithm, own = _section(given, "algorithm").get("name"), _section(default, "algorithm").get("name")
    if _section(given, "model").get("source") or (algorithm and own and algorithm != own):
        return True
    if init_from is None:
        return False
    trained = _section(initial_weights.read_record(init_from.expanduser()).get("config", {}), "model")
    return any(trained.get(key) != value for key, value in _section(default, "model").items())


def _needs_more_envs(default: dict[str, Any], given: dict[str, Any]) -> bool:
    envs = _section(default, "env").get("num_envs")
    if envs is None or "num_envs" in _section(given, "env"):
        return False
    shares = _section(given, "actors").get("count"), _section(given, "algorithm").get("minibatches")
    return any(isinstance(count, int) and count > envs for count in shares)


def _section(values: dict[str, Any], name: str) -> dict[str, Any]:
    """Empty if it is no mapping, which validation reports later."""
    return section if isinstance(section := values.get(name), dict) else {}
