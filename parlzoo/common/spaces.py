"""What a model must know of its environment."""

from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Dict, Discrete, MultiDiscrete

from parlzoo.common import Inputs, actions, nesting, observations, space_json, tree
from parlzoo.errors import UserError


class Spaces(NamedTuple):
    """All that a model must know of its environment."""

    observation: Space
    action: Space
    masked: bool = False

    def zeros_inputs(self, *shape: int) -> Inputs:
        """Inputs of zeros with these leading axes, in which every action is allowed."""
        return Inputs(
            observation=observations.zeros(self.observation, shape),
            first=np.zeros(shape, bool),
            previous_action=actions.zeros(self.action, shape),
            previous_reward=np.zeros(shape, np.float32),
            action_mask=np.ones((*shape, actions.policy_size(self.action)), bool) if self.masked else None,
        )

    def blank_inputs(self, *shape: int) -> Inputs:
        """The earlier name of `zeros_inputs`."""
        return self.zeros_inputs(*shape)

    def check_fits(self, other: "Spaces") -> None:
        """Raise unless an agent that was trained on these spaces can act in `other`."""
        if isinstance(self.observation, Dict) and isinstance(other.observation, Dict):  # such as a critic's entries
            other = other._replace(
                observation=Dict([(k, v) for k, v in other.observation.items() if k in self.observation.spaces])
            )
        shapes = [tree.apply(np.shape, each.zeros_inputs(1)) for each in (self, other)]
        if shapes[0] != shapes[1] or _meaning(self) != _meaning(other):
            raise UserError(f"The agent was trained on {self}, but the environment has {other}. Use the same one.")

    def to_json(self) -> dict[str, Any]:
        return {
            "observation": space_json.to_json(self.observation),
            "action": space_json.to_json(self.action),
            "masked": self.masked,
        }

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> "Spaces":
        return cls(
            space_json.from_json(record["observation"]), space_json.from_json(record["action"]), record["masked"]
        )


def _meaning(spaces: Spaces) -> list[Any]:
    """What equal shapes don't tell: the order and the bounds of an action's parts, and the options of each choice."""
    choices = {
        path: part for path, part in nesting.leaves(spaces.observation) if isinstance(part, Discrete | MultiDiscrete)
    }
    parts = [*nesting.leaves(spaces.action), *sorted(choices.items(), key=lambda pair: nesting.dotted(pair[0]))]
    numbers = (np.concatenate([*actions.bounds(p), np.ravel(getattr(p, "start", []))]).astype("f4") for _, p in parts)
    return [(path, actions.branches(part), each.tolist()) for (path, part), each in zip(parts, numbers, strict=True)]
