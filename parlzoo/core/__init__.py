"""PARL's three layers: a Model is a network, an Algorithm trains it, and an Agent acts with it."""

import parlzoo.layers  # noqa: F401  (says how to install Paddle, if it is missing)
from parlzoo.core.agent import Agent
from parlzoo.core.algorithm import Algorithm
from parlzoo.core.batch import Batch, Minibatch
from parlzoo.core.model import Model
from parlzoo.core.optimizer import Optimizer

__all__ = ["Agent", "Algorithm", "Batch", "Minibatch", "Model", "Optimizer"]
