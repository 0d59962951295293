"""The names of Atari's games, and the versions of each."""

import functools
import re
from typing import NamedTuple

import gymnasium
from ale_py import roms

from parlzoo.errors import UserError, squash

TWO_PLAYER_ROMS = ("combat", "joust", "maze_craze", "warlords")  # loading one ends the process
_ID = re.compile(r"(ale_py:)?(ALE/)?(?P<game>.+?)(?P<kind>NoFrameskip|Deterministic)?(-v(?P<v>\d+))?", re.I)


class Game(NamedTuple):
    name: str
    rom: str
    settings: dict[str, float]  # what its version implies


def atari_games() -> list[str]:
    return sorted(_title(rom) for rom in _roms().values() if rom not in TWO_PLAYER_ROMS)


def rom_of(name: str) -> str | None:
    """None unless the name is a game's."""
    match, other = _ID.fullmatch(name), gymnasium.registry.get(name)  # Gymnasium has a Blackjack too
    return _roms().get(squash(match["game"])) if match and (not other or "ale_py" in str(other.entry_point)) else None


def parse(name: str) -> Game:
    match, rom = _ID.fullmatch(name), rom_of(name)
    assert match and rom
    game, kind, version = _title(rom), (match["kind"] or "").lower(), match["v"]
    if rom in TWO_PLAYER_ROMS:
        raise UserError(f"{game} needs two players, and the emulator can't run it for one. Choose another game.")
    if version is None and not kind:
        return Game(game, rom, {})
    # SpaceInvadersDeterministic alone skips three frames.
    four_frames = kind == "noframeskip" or (kind == "deterministic" and rom != "space_invaders")
    if (version == "5" and not kind) or (version in ("0", "4") and four_frames):
        return Game(game, rom, {"sticky_actions": 0.0 if version == "4" else 0.25})
    nearest = f"{game}NoFrameskip-v4" if version == "4" else f"ALE/{game}-v5"
    raise UserError(f"{name} is not a version of the game with four frames to a step. Use {nearest}.")


def _title(rom: str) -> str:
    return rom.title().replace("_", "")


@functools.cache
def _roms() -> dict[str, str]:
    return {squash(rom): rom for rom in roms.get_all_rom_ids()}
