"""Atari games, on ale-py."""

from parlzoo.families.atari.family import Atari

__all__ = ["Atari"]
