"""The errors that parlzoo raises on purpose. Each message names the cause and the fix."""

import difflib
import re
import traceback
from collections.abc import Iterable
from pathlib import Path


class UserError(ValueError):
    """The input is wrong. The command line exits with status 2."""


class ConfigError(UserError):
    """A config file, a flag or a setting is wrong."""


class ModelError(UserError):
    """A model does not fit its environment or the `Model` contract."""


class TrainingError(RuntimeError):
    """Work that began could not continue. The command line exits with status 1."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest choice, or nothing if none is near."""
    by_lower = {choice.lower(): choice for choice in choices}
    near = difflib.get_close_matches(word.lower(), by_lower, n=1, cutoff=0.7)
    return f" Did you mean '{by_lower[near[0]]}'?" if near else ""


def listed(items: Iterable[str], most: int = 4, separator: str = ", ") -> str:
    """The first few items, each once, and how many more there are."""
    each = list(dict.fromkeys(items))
    return separator.join(each[:most]) + (
        f"{separator.strip(', ')} and {len(each) - most} more" if len(each) > most else ""
    )


def squash(name: str) -> str:
    """A name without the case, the spaces and the marks that people vary."""
    return re.sub(r"[\s_*'.-]", "", name).lower()


def summarize(error: BaseException) -> str:
    """An exception in a line or two, with the place in the user's code and no C++ stack."""
    text = str(error).split("Error Message Summary:")[-1].strip("-\n ")
    text = text.split("[Hint:")[0].split("(at ")[0]
    summary = f"{type(error).__name__}: {' '.join(text.split())[:400]}"
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [frame for frame in frames if not _is_library(frame.filename)]
    return f"{summary} ({theirs[-1].filename}, line {theirs[-1].lineno})" if theirs else summary


def _is_library(filename: str) -> bool:
    path = Path(filename)
    homes = (Path(__file__).parent, Path(difflib.__file__).parent)
    return filename.startswith("<frozen") or "site-packages" in path.parts or any(map(path.is_relative_to, homes))
