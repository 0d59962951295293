"""The import paths of earlier releases. Programs use them, and stored runs record them."""

import functools
import importlib
import importlib.machinery
import importlib.util
import sys
from typing import Any

# Each old module, and the one that has its names now. `envs` is still there, and asks here for what it lost.
MODULES = {
    "checking": "checks",
    "cluster": "distributed.ray",
    "envs.bsuite": "families.bsuite.vec_env",
    "envs.opening": "compat.renamed",
    "envs.unity": "compat.renamed",
    "exporting": "exports",
    "parl_weights": "compat.parl_weights",
    "playing": "video.recorder",
    "reporting": "reports",
    "signals": "common.types",
    "sources": "common.sources",
    "spaces": "common.spaces",
    "storage": "common.storage",
    "sweeping": "sweeps",
    "tree": "common.tree",
}


def install() -> None:
    """Make each old module importable. It is empty until a name is asked of it, so this imports nothing."""
    for old, new in MODULES.items():
        module = importlib.util.module_from_spec(importlib.machinery.ModuleSpec(f"parlzoo.{old}", None))
        vars(module)["__getattr__"] = functools.partial(find, new)
        sys.modules[module.__name__] = module


def find(home: str, name: str) -> Any:
    if name.startswith("__") and name != "__all__":  # tools ask every module for its __file__ and the like
        raise AttributeError(name)
    return getattr(importlib.import_module(f"parlzoo.{home}"), name)
