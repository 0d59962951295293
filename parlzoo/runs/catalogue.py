"""Where the zoo is, and which folder a name stands for."""

import re
from pathlib import Path

from parlzoo.errors import suggest

FOLDER, CARD = "models", "card.json"
NAME = re.compile(r"[a-z0-9]+(-[a-z0-9]+)*")
_PACKAGE = Path(__file__).resolve().parents[1]


def checkout() -> Path | None:
    """The top of the repository, if parlzoo runs from one and not from an installed copy."""
    top = _PACKAGE.parent
    return top if (top / "pyproject.toml").is_file() and not (_PACKAGE / "_models").is_dir() else None


def home() -> Path:
    """The repository's models/, or the copy of it that setup.py puts into a wheel."""
    top = checkout()
    return _PACKAGE / "_models" if top is None else top / FOLDER


def agents(zoo: Path | None = None) -> dict[str, Path]:
    """Each agent's name and folder, in alphabetical order."""
    folders = sorted(card.parent for card in (zoo or home()).glob(f"*/{CARD}"))
    return {folder.name: folder for folder in folders if NAME.fullmatch(folder.name)}


def hint(name: str) -> str:
    """What to say when `name` is no agent's."""
    return f"{suggest(name, agents())} `parlzoo zoo` lists the trained agents."
