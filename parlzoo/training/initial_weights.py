"""`--init-from`, which takes a checkpoint's weights and none of its settings."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

from parlzoo.common import shell, storage
from parlzoo.common.spaces import Spaces
from parlzoo.compat.parl_weights import read_parl_weights
from parlzoo.config import Config
from parlzoo.runs.checkpoints import FOLDER, find_checkpoint

if TYPE_CHECKING:
    from parlzoo.core import Agent

# The weights can fit though these differ, so nothing else would reveal a forgotten one.
_TASK = (("algorithm", "name"), ("env", "name"), ("env", "flicker"))


def read(source: Path) -> storage.Arrays:
    checkpoint = _checkpoint_of(source)
    return storage.read_arrays(checkpoint, "weights") if checkpoint else read_parl_weights(source)


def apply(agent: "Agent", weights: storage.Arrays, source: Path, spaces: Spaces) -> None:
    """Give the agent the weights, and the statistics of the wrappers under which they were trained."""
    record, checkpoint = _record_of(source), _checkpoint_of(source)
    if record and Spaces.from_json(record["spaces"]).action != spaces.action:  # each environment has its own bounds
        weights = {name: array for name, array in weights.items() if ".action_range." not in name}
        weights |= {name: array for name, array in agent.get_weights().items() if ".action_range." in name}
    agent.set_weights(weights)
    saved = storage.read_statistics(checkpoint, storage.ENV_STATISTICS) if checkpoint else {}
    agent.env_statistics = {name: saved.get(name, own) for name, own in agent.env_statistics.items()}


def name_of(source: Path) -> str:
    """What a run records of where it began. Runs call their checkpoints alike, so one has its run's name too."""
    path = source.expanduser().resolve()
    if path.is_file():
        path = _checkpoint_of(path) or path
    return f"{path.parent.parent.name}@{path.name}" if path.parent.name == FOLDER else path.name


def what_differs(source: Path, config: Config) -> str:
    """A warning if `config` has another algorithm or environment than `source` had, or else nothing."""
    if not (record := _record_of(source)):
        return ""
    saved, given = Config.model_validate(record["config"]).to_json(), config.to_json()
    keys = [(section, key) for section, key in _TASK if saved[section][key] != given[section][key]]
    if not keys:
        return ""
    now = ", ".join(_setting(given, *key) for key in keys)
    return f"This run has {now}, unlike {source}, which gives only its weights. To match it, use {_flags(saved, keys)}"


def how_to_fit(source: Path, config: Config, spaces: Spaces) -> str:
    """A line with the flags under which `config` would take the weights of `source`, or nothing if none are known."""
    if not (record := _record_of(source)):
        return ""
    saved, given = Config.model_validate(record["config"]).to_json(), config.to_json()
    if config.model.source and "source" not in saved["model"]:
        return "\nThey are the built-in model's. Leave out --model and model.source."
    sizes = [key for key in ("image_size", "frame_stack") if saved["env"][key] != given["env"][key]]
    before = Spaces.from_json(record["spaces"])
    other_env = before.action != spaces.action or (before.observation != spaces.observation and not sizes)
    suspects = {"model": list(saved["model"]), "env": [*(("name", "kwargs") if other_env else ()), *sizes]}
    keys = [
        (section, key)
        for section in suspects
        for key in suspects[section]
        if saved[section][key] != given[section].get(key, {})
    ]
    return f"\nTo match {source}, add: {_flags(saved, keys)}" if keys else ""


def _setting(config: dict[str, Any], section: str, key: str) -> str:
    value = config[section][key]
    return f"{section}.{key}={value if isinstance(value, str) else json.dumps(value)}"


def _flags(config: dict[str, Any], keys: list[tuple[str, str]]) -> str:
    return " ".join(f"--set {shell.quote(_setting(config, *key))}" for key in keys)


def read_record(source: Path) -> dict[str, Any]:
    """Empty for PARL's file, which has none."""
    return storage.read_record(checkpoint) if (checkpoint := _checkpoint_of(source)) else {}


def _record_of(source: Path) -> dict[str, Any] | None:
    """The checkpoint's record, if it has a config."""
    return record if "config" in (record := read_record(source)) else None


def _checkpoint_of(source: Path) -> Path | None:
    """None for a file that is no part of a checkpoint, and so is PARL's."""
    if not source.is_file():
        return find_checkpoint(source)
    return source.parent if (source.parent / storage.RECORD).is_file() else None
