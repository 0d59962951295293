"""Checks every source of settings, and merges them over the defaults. All mistakes come at once."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Any

from pydantic import ValidationError

from parlzoo import env_names
from parlzoo.common import sources
from parlzoo.config.defaults import ALGORITHMS, Kind, Values, defaults, merge
from parlzoo.config.loader import Key, Layer
from parlzoo.config.schema import ATARI_KEYS, BUILT_IN_MODEL_KEYS, SECTIONS, Config, EnvConfig, Section
from parlzoo.config.trainer_files import TrainerFile, is_trainer_file
from parlzoo.config.unity import unity_conflicts
from parlzoo.errors import ConfigError, UserError, suggest

_MAX_SHOWN = 40
_ATARI_KWARGS = ("full_action_space", "noop_max", "use_fire_reset")


def resolve(layers: Sequence[Layer], kind: Kind = "vector") -> Config:
    """Later layers win. `kind` picks the defaults for an environment that is not an Atari game."""
    problems = [problem for layer in layers for problem in layer.problems]
    layers = _translate(layers, kind, problems)
    checked = [(_check(layer, problems), _overrides(layer, problems)) for layer in layers]
    name = merge({"env": {"name": EnvConfig().name}}, *(layer.values for layer, _ in checked))["env"]["name"]
    env = _parse_env(name, [layer for layer, _ in checked], problems)
    active = []
    for layer, overrides in checked:
        active += [layer, *(block for target, block in overrides if env and target == env.name)]

    given: Values = {}
    for layer in active:
        if layer.values.get("model", {}).get("source"):  # a later model replaces an earlier one
            given["model"] = {"kwargs": given.get("model", {}).get("kwargs", {})}
        earlier = given.get("algorithm", {})
        if "rollout_length" in layer.values.get("algorithm", {}) and earlier.get("sequence_length") == earlier.get(
            "rollout_length"
        ):
            earlier.pop("sequence_length", None)  # a run's config.yaml spells out that default
        given = merge(given, layer.values)
    algorithm = given.get("algorithm", {}).get("name", ALGORITHMS[0])
    implied = {"env": {"name": env.name, **env.settings}} if env else {}
    kind = "atari" if env and env.rom else "bsuite" if env and env.family == "bsuite" else kind
    config = Config.model_validate(merge(defaults(algorithm, kind, env.name if env else ""), given, implied))

    for key, problem in _conflicts(config, given, env):
        problems.append(_blame(active, key, problem))
    if problems:
        more = ["...and more."] if len(problems) > _MAX_SHOWN else []
        raise ConfigError("\n".join(problems[:_MAX_SHOWN] + more))
    return _fill_in(config, given)


def _translate(layers: Sequence[Layer], kind: Kind, problems: list[str]) -> Sequence[Layer]:
    """The layers, with ML-Agents' trainer files in parlzoo's own keys."""
    if not any(map(is_trainer_file, layers)):
        return layers
    plain = [{} if is_trainer_file(layer) else _check(layer, []).values for layer in layers]
    return [
        TrainerFile(layer).translate(merge(*plain[:index]), merge(*plain[index:]), kind, problems)
        if is_trainer_file(layer)
        else layer
        for index, layer in enumerate(layers)
    ]


def _fill_in(config: Config, given: Values) -> Config:
    """Make the defaults fit the keys that were given."""
    algorithm = config.algorithm
    update = {"sequence_length": algorithm.length}
    if "minibatches" not in given.get("algorithm", {}):
        update["minibatches"] = min(algorithm.minibatches, config.batch_steps // algorithm.length)
    count = config.actors.count and math.gcd(config.actors.count, config.env.num_envs)
    if config.env.name == env_names.UNITY_EDITOR:  # its one connection serves evaluation too, so it stays here
        count = 0
    actors = config.actors.model_copy(update={"count": count})
    return config.model_copy(update={"algorithm": algorithm.model_copy(update=update), "actors": actors})


def _check(layer: Layer, problems: list[str]) -> Layer:
    """The layer with its values in canonical form, and without those that are wrong."""
    skipped = () if layer.prefix else ("overrides", "versions")
    values = {k: v for k, v in merge(layer.values).items() if k not in skipped and not (k in SECTIONS and v is None)}
    try:
        Config.model_validate(values)
    except ValidationError as invalid:
        for error in invalid.errors():
            place: Key = error["loc"]
            if len(problems) <= _MAX_SHOWN:  # looking for a likely mend is slow
                problems.append(layer.describe(place, _explain(error)))
            if len(place) > 1:
                values.get(place[0], {}).pop(place[1], None)
            else:
                values.pop(place[0], None)
    try:
        values = Config.model_validate(values).model_dump(exclude_unset=True)
    except ValidationError:  # a key that is not text: it has been reported
        values = {}
    holders = [*(values.get(section, {}) for section in SECTIONS), *values.get("env", {}).get("wrappers", [])]
    for holder, key in [*((holder, "source") for holder in holders), (values.get("env", {}), "name")]:
        if holder.get(key):
            holder[key] = (env_names.anchor if key == "name" else sources.anchor)(holder[key].strip(), layer.folder)
    return dataclasses.replace(layer, values=values)


def _overrides(layer: Layer, problems: list[str]) -> list[tuple[str, Layer]]:
    """Each block of the layer's `overrides`, with the environment that it is for. All are checked."""
    blocks = layer.values.get("overrides") or {}
    if not isinstance(blocks, dict) or not all(isinstance(block, dict | None) for block in blocks.values()):
        problems.append(layer.describe(("overrides",), "should hold a block of settings for each environment."))
        return []
    found: dict[str, Layer] = {}
    for name, values in blocks.items():
        if len(problems) > _MAX_SHOWN:  # looking for the nearest name is slow
            break
        block = _check(dataclasses.replace(layer, values=values or {}, prefix=("overrides", str(name))), problems)
        try:
            target = env_names.parse(env_names.anchor(str(name), layer.folder)).name
        except UserError as error:
            problems.append(block.describe((), f"is wrong. {error}"))
            continue
        if target in found:
            problems.append(block.describe((), f"is a second block for {target}. Join the two."))
        if "name" in block.values.get("env", {}):
            problems.append(block.describe(("env", "name"), "can't be changed in an override. Remove it."))
        found[target] = block
    return list(found.items())


def _parse_env(name: str, layers: list[Layer], problems: list[str]) -> env_names.EnvName | None:
    try:
        return env_names.parse(name)
    except UserError as error:
        problems.append(_blame(layers, ("env", "name"), f"is wrong. {error}"))
        return None


def _blame(layers: list[Layer], key: Key, problem: str) -> str:
    for layer in reversed(layers):
        if key[1] in layer.values.get(key[0], {}):
            if key[1] == "kwargs" and key[2:] and key[2] not in layer.values[key[0]]["kwargs"]:
                continue  # they merge key by key
            return layer.describe(key, problem)
    return Layer("the defaults", {}).describe(key, problem)


def _explain(error: Any) -> str:
    key, value = error["loc"], error["input"]
    if error["type"] == "extra_forbidden":
        return _explain_unknown(key)
    if error["type"] == "invalid_key":
        return "is not a key. Inside { }, a comma ends a value: write numbers as 200000."
    if error["type"] == "missing":
        return "is missing."
    if error["type"] == "model_type" and len(key) == 1:
        inner = {"env": "name", "algorithm": "name", "model": "source", "actors": "count"}.get(key[0], "KEY")
        return f"is a section, not a value. Write `{key[0]}: {{{inner}: {str(value)[:60]}}}`."
    if value is None:
        word = " For no core, write `none`." if key[-1] == "core" else ""
        return f"has no value. Give it one, or remove the key.{word}"
    reason = error["msg"].removeprefix("Value error, ").removeprefix("Input ").split(", unable to")[0]
    choices = error.get("ctx", {}).get("expected", "").replace(" or ", ", ").replace("'", "").split(", ")
    return f"is {repr(value)[:60]}, but {reason}.{suggest(str(value), choices)}"


def _explain_unknown(key: Key) -> str:
    name = str(key[-1])
    homes: dict[str, type[Section]] = {"": Config, **SECTIONS}
    if places := [f"under `{h}`" if h else "at the top level" for h, s in homes.items() if name in s.model_fields]:
        return f"is misplaced: it belongs {' or '.join(places)}."
    near = homes[key[0]].model_fields if len(key) == 2 else [*Config.model_fields, "overrides"]
    everywhere = [f"{home}.{field}" for home, section in SECTIONS.items() for field in section.model_fields]
    if name in everywhere:
        return f"is a dotted key. In a file, put `{name.split('.')[1]}` under `{name.split('.')[0]}`."
    hint = suggest(name, near) or suggest(name, (field.split(".")[1] for field in everywhere))
    return f"is not a known key.{hint or ' docs/config.md lists them all.'}"


def _conflicts(config: Config, given: Values, env: env_names.EnvName | None) -> Iterator[tuple[Key, str]]:
    algorithm, count = config.algorithm, config.env.num_envs
    if algorithm.name not in ALGORITHMS:
        hint = suggest(algorithm.name, ALGORITHMS)
        yield (
            ("algorithm", "name"),
            f"is {algorithm.name!r}, but should be one of {', '.join(ALGORITHMS)}.{hint}",
        )
    for key, problem in algorithm.problems():
        yield ("algorithm", key), problem
    sequences = config.batch_steps // algorithm.length
    if not algorithm.problems() and given.get("algorithm", {}).get("minibatches", 1) > sequences:
        yield ("algorithm", "minibatches"), f"is more than the {sequences} sequences in a batch. Lower it."
    if count % (given.get("actors", {}).get("count") or 1):
        yield (
            ("actors", "count"),
            f"must divide env.num_envs ({count}), the total over all actors. Change either.",
        )
    for key in BUILT_IN_MODEL_KEYS if config.model.source else ():
        if key in given["model"]:
            yield ("model", key), "is for the built-in model, but model.source is set. Remove one of the two."
    if config.model.kwargs and not config.model.source:
        yield ("model", "kwargs"), "is for your own model. Set model.source too."
    parts = ("model", "algorithm", "agent")
    named: list[tuple[Key, str | None]] = [((part, "source"), getattr(config, part).source) for part in parts]
    named += [(("env", "wrappers", index), wrapper.source) for index, wrapper in enumerate(config.env.wrappers)]
    for place, source in named:
        if source and source.endswith(".py"):
            yield place, f"names no class or function. Write it as {source}:NAME."
        elif source and sources.is_file(source) and not sources.locate(file := source.rpartition(":")[0]).is_file():
            yield place, f"is wrong. There is no file {file}. Check the path."
    if env is not None:
        yield from _env_conflicts(config.env, given.get("env", {}), env)
    if env is not None and env.family == "unity":
        yield from unity_conflicts(config.env, given.get("actors", {}).get("count", 0))


def _env_conflicts(config: EnvConfig, given: Values, env: env_names.EnvName) -> Iterator[tuple[Key, str]]:
    for key, value in env.settings.items():
        if given.get(key, value) != value:
            yield ("env", key), f"contradicts {given['name']}, which means {value}. Use the name {env.name}."
    if not env.rom:
        for key in ATARI_KEYS:
            if getattr(config, key) != getattr(EnvConfig(), key):
                yield ("env", key), f"is for Atari games only. For {env.name}, use env.wrappers."
        return
    if config.wrappers:
        yield ("env", "wrappers"), "can't wrap Atari's C++ environment. Build the game in a FILE.py:FACTORY."
    for key, value in config.kwargs.items():
        if key not in _ATARI_KWARGS or not isinstance(value, int) or not 0 <= value <= 1000:
            fix = "An Atari game takes full_action_space and use_fire_reset (true or false) and noop_max (0 to 1000)."
            yield ("env", "kwargs", key), f"is {repr(value)[:60]}, which is not usable. {fix}"
