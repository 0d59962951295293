"""`unity/PATH` names a built player, and `unity/editor` the Editor."""

import os
from pathlib import Path

import gymnasium

from parlzoo.common import sources

UNITY, UNITY_EDITOR = "unity/", "unity/editor"
UNITY_SUFFIXES = (".x86_64", ".x86", ".app", ".exe")  # a player's path may leave its own out


def is_unity(name: str) -> bool:
    """A file in a folder called `unity`, and a Gymnasium id in such a namespace, keep their meaning."""
    return name.startswith(UNITY) and not sources.is_file(name) and name not in gymnasium.registry


def anchor(name: str, folder: Path) -> str:
    if name.lower() in (UNITY, UNITY_EDITOR):
        return name.lower()
    # pathlib raises for an unknown user and for a name that is too long.
    path = os.path.expanduser(name.removeprefix(UNITY))  # noqa: PTH111
    beside = any(os.path.exists(f"{folder / path}{suffix}") for suffix in ("", *UNITY_SUFFIXES))  # noqa: PTH110
    return UNITY + os.path.abspath(folder / path if beside else path)  # noqa: PTH100
