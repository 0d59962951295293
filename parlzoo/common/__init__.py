"""What every layer may use: types, spaces, trees of arrays, files and the process."""

from parlzoo.common.sources import Source
from parlzoo.common.tree import Tree
from parlzoo.common.types import Decision, Inputs, Output

__all__ = ["Decision", "Inputs", "Output", "Source", "Tree"]
