"""IMPALA, A2C and PPO. A new algorithm is a file here, a line below, and its recipe in config/defaults.py."""

from parlzoo.algorithms.a2c import A2C
from parlzoo.algorithms.impala import IMPALA
from parlzoo.algorithms.ppo import PPO
from parlzoo.algorithms.returns import gae, vtrace

BY_NAME = {algorithm.name: algorithm for algorithm in (IMPALA, A2C, PPO)}

__all__ = ["A2C", "BY_NAME", "IMPALA", "PPO", "gae", "vtrace"]
