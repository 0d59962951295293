"""One loop and one collector for every algorithm."""

from parlzoo.training.api import train
from parlzoo.training.callbacks import Callback

__all__ = ["Callback", "train"]
