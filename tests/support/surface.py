"""Describes what a release offers to programs. At a release, run this file to write `fixtures/released.json`."""

import argparse
import importlib
import inspect
import json
import pkgutil
import re

from paths import FIXTURES

import parlzoo
from parlzoo import cli
from parlzoo.config import Config

PINNED = FIXTURES / "released.json"
# Offered by the manual, or recorded by runs, though no `__all__` lists them under these paths.
UNLISTED = (
    "parlzoo.cli:main",
    "parlzoo.zoo.__main__:main",
    "parlzoo.parl_weights:read_parl_weights",
    "parlzoo.algorithms.a2c:A2C",
    "parlzoo.algorithms.impala:IMPALA",
    "parlzoo.algorithms.ppo:PPO",
    "parlzoo.core.agent:Agent",
    "parlzoo.envs.bsuite:BsuiteEnv",
    "parlzoo.envs.opening:make_env",
    "parlzoo.envs.tasks:CueRecall",
    "parlzoo.envs.tasks:cart_pole_no_velocity",
    "parlzoo.envs.tasks:pendulum_no_velocity",
)


def find(path):
    module, _, name = path.partition(":")
    found = importlib.import_module(module)
    for part in name.split("."):
        found = getattr(found, part)
    return found


def parameters(thing):
    """As text, such as `["config=None", "*", "algo=None"]`. None for what is not parlzoo's own function or class."""
    is_ours = (getattr(thing, "__module__", None) or "").startswith("parlzoo") and callable(thing)
    if not is_ours or (isinstance(thing, type) and (issubclass(thing, Exception) or hasattr(thing, "model_fields"))):
        return None
    bare = [each.replace(annotation=each.empty) for each in inspect.signature(thing).parameters.values()]
    first_keyword = next((index for index, each in enumerate(bare) if each.kind == each.KEYWORD_ONLY), None)
    texts = [re.sub(r"\w+Path\(", "Path(", str(each)) for each in bare]
    return texts if first_keyword is None else [*texts[:first_keyword], "*", *texts[first_keyword:]]


def names():
    packages = ["parlzoo", *(each.name for each in pkgutil.walk_packages(parlzoo.__path__, "parlzoo.") if each.ispkg)]
    paths = [f"{home}:{name}" for home in packages for name in getattr(importlib.import_module(home), "__all__", ())]
    found, classes = {}, set()
    for path in (*paths, *UNLISTED):
        found[path] = parameters(thing := find(path))
        if isinstance(thing, type) and thing not in classes:
            classes.add(thing)
            ours = [base for base in thing.__mro__ if base.__module__.startswith("parlzoo")]
            for member in sorted(
                {name for base in ours for name in vars(base) if not name.startswith(("_", "model_"))}
            ):
                found[f"{path}.{member}"] = parameters(getattr(thing, member))
    return found


def flags():
    found = {}
    for command, module in cli.COMMANDS.items():
        module.add_arguments(parser := argparse.ArgumentParser())
        found[command] = {
            (action.option_strings or [action.dest])[-1]: [action.nargs, str(action.default)]
            for action in parser._actions
        }
    return found


def config_keys():
    def keys(values, prefix=""):
        for key, value in values.items():
            yield from keys(value, f"{key}.") if isinstance(value, dict) and not prefix else [prefix + key]

    return sorted(keys(Config().model_dump()))


if __name__ == "__main__":
    pinned = json.loads(PINNED.read_text()) if PINNED.exists() else {"names": {}}
    entries = {"names": pinned["names"] | names(), "flags": flags(), "config": dict.fromkeys(config_keys())}
    sections = (
        f'"{title}": {{\n' + ",\n".join(f" {json.dumps(k)}: {json.dumps(v)}" for k, v in each.items()) + "\n}"
        for title, each in entries.items()
    )
    PINNED.write_text("{\n" + ",\n".join(sections) + "\n}\n")
