"""IMPALA, A2C and PPO. `parlzoo.config.registry.ALGORITHMS` is the table that a config's name is looked up in."""

from parlzoo.algorithms.a2c import A2C
from parlzoo.algorithms.impala import IMPALA
from parlzoo.algorithms.ppo import PPO
from parlzoo.algorithms.returns import gae, vtrace

BY_NAME = {algorithm.name: algorithm for algorithm in (IMPALA, A2C, PPO)}

__all__ = ["A2C", "BY_NAME", "IMPALA", "PPO", "gae", "vtrace"]
