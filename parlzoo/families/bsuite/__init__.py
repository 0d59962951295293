"""bsuite, DeepMind's behaviour suite: its ids, its rule for a run, and its scores."""

from parlzoo.families.bsuite.family import Bsuite

__all__ = ["Bsuite"]
