"""What goes into a model and what comes out: tensors `[T, B, ...]` in a model, arrays `[B, ...]` in an agent."""

from typing import Any, NamedTuple


class Inputs(NamedTuple):
    observation: Any  # one array, or a dict of them
    first: Any  # bool: this observation starts an episode
    previous_action: Any = None  # zero where `first`
    previous_reward: Any = None  # unclipped; zero where `first`
    action_mask: Any = None  # bool, one for each logit; None if the environment has no mask


class Output(NamedTuple):
    policy: Any  # logits; for continuous actions, the means and then the log standard deviations
    value: Any  # in reward units


class Decision(NamedTuple):
    action: Any
    policy: Any
    value: Any
