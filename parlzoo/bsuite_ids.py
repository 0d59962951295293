"""The names of bsuite's environments."""

PREFIX = "bsuite/"


def parse(name: str) -> str:
    """The canonical name of one id."""
    return name


def expand(name: str) -> list[str]:
    """The ids that a name in a sweep stands for. Any other environment stands for itself."""
    return [name]
