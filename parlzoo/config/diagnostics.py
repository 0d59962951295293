"""Says what is wrong with a setting, where it was set, and what was probably meant."""

from typing import Any

from parlzoo.config.algorithm_settings import AlgorithmConfig
from parlzoo.config.loader import Key, Layer
from parlzoo.config.schema import SECTIONS, Config
from parlzoo.config.values import Section
from parlzoo.errors import suggest


def reason(error: Any) -> str:
    """What is wrong with a value, from one of pydantic's errors."""
    if error["type"] in ("model_type", "dict_type"):
        return f"is {repr(error['input'])[:60]}, but should be a block of `key: value` lines."
    text = error["msg"].removeprefix("Value error, ").removeprefix("Input ").split(", unable to")[0]
    return f"is {repr(error['input'])[:60]}, but {text}."


def blame(layers: list[Layer], key: Key, problem: str) -> str:
    """The problem, with the place where the key was last set."""
    for layer in reversed(layers):
        if key[1] in layer.values.get(key[0], {}):
            if key[1] == "kwargs" and key[2:] and key[2] not in layer.values[key[0]]["kwargs"]:
                continue  # they merge key by key
            return layer.describe(key, problem)
    return Layer("the defaults", {}).describe(key, problem)


def explain(error: Any, algorithm: type[Section] = AlgorithmConfig) -> str:
    """What is wrong with a key of the config, from one of pydantic's errors."""
    key, value = error["loc"], error["input"]
    if error["type"] == "extra_forbidden":
        return _explain_unknown(key, {**SECTIONS, "algorithm": algorithm})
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
    choices = error.get("ctx", {}).get("expected", "").replace(" or ", ", ").replace("'", "").split(", ")
    return reason(error) + suggest(str(value), choices)


def _explain_unknown(key: Key, sections: dict[str, type[Section]]) -> str:
    name = str(key[-1])
    homes: dict[str, type[Section]] = {"": Config, **sections}
    if places := [f"under `{h}`" if h else "at the top level" for h, s in homes.items() if name in s.model_fields]:
        return f"is misplaced: it belongs {' or '.join(places)}."
    near = homes[key[0]].model_fields if len(key) == 2 else [*Config.model_fields, "overrides"]
    everywhere = [f"{home}.{field}" for home, section in sections.items() for field in section.model_fields]
    if name in everywhere:
        return f"is a dotted key. In a file, put `{name.split('.')[1]}` under `{name.split('.')[0]}`."
    hint = suggest(name, near) or suggest(name, (field.split(".")[1] for field in everywhere))
    return f"is not a known key.{hint or ' docs/config.md lists them all.'}"
