"""One loop and one collector for every algorithm."""

from parlzoo.training.callbacks import Callback
from parlzoo.training.starting import train

__all__ = ["Callback", "train"]
