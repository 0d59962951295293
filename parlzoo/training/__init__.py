"""One loop and one collector for every algorithm."""

from parlzoo.training.callbacks import Callback
from parlzoo.training.launcher import train

__all__ = ["Callback", "train"]
