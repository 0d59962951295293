"""All that is particular to each family of environments. `parlzoo.config.registry.FAMILIES` lists them."""

from parlzoo.families.base import Family, Section, Survey
from parlzoo.families.protocol import Protocol

__all__ = ["Family", "Protocol", "Section", "Survey"]
