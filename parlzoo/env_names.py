"""What the name of an environment means."""

import functools
import os
import re
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
from ale_py import roms

from parlzoo import bsuite_ids
from parlzoo.common import sources
from parlzoo.errors import UserError, suggest

TWO_PLAYER_ROMS = ("combat", "joust", "maze_craze", "warlords")  # loading one ends the process
BUILT_IN = {
    "CueRecall": "parlzoo.envs.tasks:CueRecall",
    "CartPoleNoVelocity": "parlzoo.envs.tasks:cart_pole_no_velocity",
    "PendulumNoVelocity": "parlzoo.envs.tasks:pendulum_no_velocity",
}
UNITY, UNITY_EDITOR = "unity/", "unity/editor"
UNITY_SUFFIXES = (".x86_64", ".x86", ".app", ".exe")  # a player's path may leave its own out
_ATARI_ID = re.compile(
    r"(ale_py:)?(?P<ale>ALE/)?(?P<game>.+?)(?P<kind>NoFrameskip|Deterministic)?(-v(?P<v>\d+))?", re.I
)


class EnvName(NamedTuple):
    name: str  # canonical
    rom: str | None = None  # set for an Atari game
    settings: dict[str, Any] = {}  # noqa: RUF012  (what the name itself implies; never changed)
    family: str | None = None  # bsuite or unity


def _squash(name: str) -> str:
    return re.sub(r"[\s_*'.-]", "", name).lower()


def _title(rom: str) -> str:
    return rom.title().replace("_", "")


@functools.cache
def _roms() -> dict[str, str]:
    return {_squash(rom): rom for rom in roms.get_all_rom_ids()}


def atari_games() -> list[str]:
    return sorted(_title(rom) for rom in _roms().values() if rom not in TWO_PLAYER_ROMS)


def is_unity(name: str) -> bool:
    """A file in a folder called `unity`, and a Gymnasium id in such a namespace, keep their meaning."""
    return name.startswith(UNITY) and not sources.is_file(name) and name not in gymnasium.registry


def anchor(name: str, folder: Path) -> str:
    """The name with its path made absolute, looked for in `folder` and then in the working directory."""
    if not is_unity(name) or name == UNITY:
        return sources.anchor(name, folder)
    if name.lower() == UNITY_EDITOR:
        return UNITY_EDITOR
    # pathlib raises for an unknown user and for a name that is too long.
    path = os.path.expanduser(name.removeprefix(UNITY))  # noqa: PTH111
    beside = any(os.path.exists(f"{folder / path}{suffix}") for suffix in ("", *UNITY_SUFFIXES))  # noqa: PTH110
    return UNITY + os.path.abspath(folder / path if beside else path)  # noqa: PTH100


def parse(name: str) -> EnvName:
    if name.startswith(bsuite_ids.PREFIX):
        return EnvName(bsuite_ids.parse(name), family="bsuite")
    if is_unity(name):
        if not name.removeprefix(UNITY):
            raise UserError(f"Name a built player, as in unity/builds/Hallway, or write {UNITY_EDITOR}.")
        return EnvName(anchor(name, Path()), family="unity")
    match = _ATARI_ID.fullmatch(name)
    if match and _squash(match["game"]) in _roms() and not _is_other_env(name):
        return _parse_atari(name, match)
    for task in BUILT_IN:
        if _squash(task) == _squash(name):
            return EnvName(task)
    if sources.is_file(name) and not sources.locate(file := name.rpartition(":")[0]).is_file():
        raise UserError(f"There is no file {file}. Check the path.")
    if ":" in name or name in gymnasium.registry:
        return EnvName(name)
    if name.endswith(".py"):
        raise UserError(f"Name the function or class that makes the environment: {name}:FACTORY.")
    if name in bsuite_ids.EXPERIMENTS and name != "cartpole":  # that one is likelier a slip for Gymnasium's
        raise UserError(f"{name!r} is an experiment of bsuite. Write '{bsuite_ids.PREFIX}{name}'.")
    others = [known for known in gymnasium.registry if _is_other_env(known)]
    hint = suggest(name, [*atari_games(), *BUILT_IN, *others]) or suggest(match["game"] if match else "", atari_games())
    raise UserError(f"{name!r} is not an Atari game, a Gymnasium id or a FILE.py:FACTORY.{hint}")


def _is_other_env(name: str) -> bool:
    """Gymnasium has a Blackjack too."""
    return name in gymnasium.registry and "ale_py" not in str(gymnasium.registry[name].entry_point)


def _parse_atari(name: str, match: re.Match) -> EnvName:
    rom = _roms()[_squash(match["game"])]
    game, kind, version = _title(rom), (match["kind"] or "").lower(), match["v"]
    if rom in TWO_PLAYER_ROMS:
        raise UserError(f"{game} needs two players, and the emulator can't run it for one. Choose another game.")
    if version is None and not kind:
        return EnvName(game, rom)
    # SpaceInvadersDeterministic alone skips three frames.
    four_frames = kind == "noframeskip" or (kind == "deterministic" and rom != "space_invaders")
    if (version == "5" and not kind) or (version in ("0", "4") and four_frames):
        return EnvName(game, rom, {"sticky_actions": 0.0 if version == "4" else 0.25})
    nearest = f"{game}NoFrameskip-v4" if version == "4" else f"ALE/{game}-v5"
    raise UserError(f"{name} is not a version of the game with four frames to a step. Use {nearest}.")
