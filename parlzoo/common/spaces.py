"""The observation and action spaces that parlzoo takes, and how their values are laid out in arrays."""

from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete

from parlzoo.common import Inputs, Tree, tree
from parlzoo.errors import UserError

MASK = "action_mask"
LARGEST = np.finfo(np.float32).max  # anything larger would reach a model as infinity


class Spaces(NamedTuple):
    """All that a model must know of its environment."""

    observation: Space
    action: Space
    masked: bool = False

    def zeros_inputs(self, *shape: int) -> Inputs:
        """Inputs of zeros with these leading axes, in which every action is allowed."""
        return Inputs(
            observation=zeros_observation(self.observation, shape),
            first=np.zeros(shape, bool),
            previous_action=zeros_action(self.action, shape),
            previous_reward=np.zeros(shape, np.float32),
            action_mask=np.ones((*shape, policy_size(self.action)), bool) if self.masked else None,
        )

    def blank_inputs(self, *shape: int) -> Inputs:
        """The earlier name of `zeros_inputs`."""
        return self.zeros_inputs(*shape)

    def check_fits(self, other: "Spaces") -> None:
        """Raise unless an agent that was trained on these spaces can act in `other`."""
        shapes = [tree.apply(np.shape, each.zeros_inputs(1)) for each in (self, other)]
        if shapes[0] != shapes[1] or branches(self.action) != branches(other.action):
            raise UserError(f"The agent was trained on {self}, but the environment has {other}. Use the same one.")

    def to_json(self) -> dict[str, Any]:
        return {"observation": _to_json(self.observation), "action": _to_json(self.action), "masked": self.masked}

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> "Spaces":
        return cls(_from_json(record["observation"]), _from_json(record["action"]), record["masked"])


def check_supported(observation_space: Space, action_space: Space) -> None:
    entries = observation_space.spaces if isinstance(observation_space, Dict) else {None: observation_space}
    for key, space in entries.items():
        if not isinstance(space, Box | Discrete) and not (key == MASK and isinstance(space, MultiBinary)):
            what = "The observation space" if key is None else f"The observation entry {key!r}"
            raise UserError(
                f"{what} is a {type(space).__name__}; parlzoo takes Box, Discrete, or a Dict of those. "
                "Add gymnasium.wrappers.FlattenObservation to env.wrappers."
            )
    floats = isinstance(action_space, Box) and np.issubdtype(action_space.dtype, np.floating)
    if not floats and not isinstance(action_space, Discrete | MultiDiscrete):
        name = "Box of integers" if isinstance(action_space, Box) else type(action_space).__name__
        raise UserError(
            f"The action space is a {name}; parlzoo takes Discrete, MultiDiscrete or a Box of floats. "
            "Convert it with a gymnasium.ActionWrapper in env.wrappers."
        )


def is_image(space: Space) -> bool:
    return isinstance(space, Box) and len(space.shape) == 3 and min(space.shape[1:]) >= 16


def branches(action_space: Space) -> list[int]:
    """The number of choices in each discrete part of an action; none for a continuous one."""
    if isinstance(action_space, Discrete):
        return [int(action_space.n)]
    return action_space.nvec.ravel().tolist() if isinstance(action_space, MultiDiscrete) else []


def width(space: Space) -> int:
    """How many numbers one value of the space holds."""
    return int(np.prod(space.shape or ()))


def policy_size(action_space: Space) -> int:
    return sum(branches(action_space)) or 2 * width(action_space)


def zeros_observation(space: Space, shape: tuple[int, ...]) -> Tree:
    if isinstance(space, Dict):
        return {key: zeros_observation(entry, shape) for key, entry in space.items()}
    if isinstance(space, Discrete):
        return np.full(shape, space.start, np.float32)
    # Pixels stay uint8, a quarter of the size, until the encoder needs them.
    return np.zeros((*shape, *(space.shape or ())), np.uint8 if space.dtype == np.uint8 else np.float32)


def zeros_action(space: Space, shape: tuple[int, ...]) -> np.ndarray:
    """Inside parlzoo an action is flat, and discrete choices count from 0."""
    if isinstance(space, Discrete):
        return np.zeros(shape, np.int64)
    return np.zeros((*shape, width(space)), np.float32 if isinstance(space, Box) else np.int64)


def to_env_action(space: Space, action: np.ndarray) -> Any:
    if isinstance(space, Discrete):
        return int(action) + int(space.start)
    if isinstance(space, MultiDiscrete):
        return (action.reshape(space.shape) + space.start).astype(space.dtype)
    assert isinstance(space, Box)
    return np.clip(action.reshape(space.shape), space.low, space.high).astype(space.dtype)


def read_observation(space: Space, observation: Any, name: str = "observation") -> Tree:
    """One observation as parlzoo stores it. Raises if it does not fit the space."""
    if isinstance(space, Dict):
        if not isinstance(observation, dict) or not set(space) <= set(observation):
            raise UserError(f"The {name} must be a dict with the keys {list(space)}, as its space declares.")
        return {key: read_observation(space[key], observation[key], f"{name} entry {key!r}") for key in space}
    if isinstance(observation, tuple) and observation and isinstance(observation[-1], dict):
        raise UserError(f"The {name} comes with its info. Unpack it: `observation, info = env.reset()`.")
    array = np.asarray(observation)
    if array.shape != space.shape or array.dtype.kind not in "biuf":
        raise UserError(
            f"The {name} has shape {array.shape} and type {array.dtype}, but its space declares numbers of "
            f"shape {space.shape}. Make the two agree."
        )
    if space.dtype == np.uint8 and array.dtype == np.uint8:
        return array
    if not (np.abs(array) <= LARGEST).all():
        raise UserError(f"The {name} holds NaN or infinity. Return finite numbers.")
    if isinstance(space, Discrete) and not space.start <= array < space.start + space.n:
        raise UserError(f"The {name} is {array}, which is outside its space, {space}. Make the two agree.")
    if space.dtype != np.uint8:
        return array.astype(np.float32)
    if (array.astype(np.uint8) != array).any():
        raise UserError(f"The {name} holds values that are not uint8, as its space declares. Make the two agree.")
    return array.astype(np.uint8)


def read_mask(action_space: Space, observation: Any, info: dict[str, Any] | None) -> np.ndarray | None:
    """The action mask from the observation or the info, with one flag for each logit, if there is one."""
    mask = observation.get(MASK) if isinstance(observation, dict) else None
    mask = (info or {}).get(MASK) if mask is None else mask
    if mask is None:
        return None
    sizes = branches(action_space)
    if not sizes:
        raise UserError(f"An {MASK} needs discrete actions, but these are continuous. Remove the entry.")
    flags = np.hstack(mask if isinstance(mask, tuple | list) else [np.ravel(mask)]).astype(bool)
    if flags.shape != (sum(sizes),):
        raise UserError(f"The {MASK} has {flags.size} flags. Give one for each of the {sum(sizes)} choices.")
    if not all(part.any() for part in np.split(flags, np.cumsum(sizes)[:-1])):
        raise UserError(f"The {MASK} allows no action. Allow at least one, or end the episode.")
    return flags


def _to_json(space: Space) -> dict[str, Any]:
    if isinstance(space, Dict):
        return {"type": "Dict", "spaces": {key: _to_json(entry) for key, entry in space.items()}}
    if isinstance(space, Discrete):
        return {"type": "Discrete", "n": int(space.n), "start": int(space.start)}
    if isinstance(space, MultiDiscrete):
        return {"type": "MultiDiscrete", "nvec": space.nvec.tolist(), "start": space.start.tolist()}
    if isinstance(space, MultiBinary):
        return {"type": "MultiBinary", "n": np.asarray(space.n).tolist()}
    assert isinstance(space, Box)
    # Bounds are text because JSON has no infinity, and one value where they are all alike.
    low, high = ((b.flat[0] if (b == b.flat[0]).all() else b) for b in (space.low, space.high))
    bounds = {"low": np.asarray(low, float).astype(str).tolist(), "high": np.asarray(high, float).astype(str).tolist()}
    return {"type": "Box", "shape": list(space.shape), "dtype": str(space.dtype), **bounds}


def _from_json(record: dict[str, Any]) -> Space:
    kind = record["type"]
    if kind == "Dict":
        return Dict([(key, _from_json(entry)) for key, entry in record["spaces"].items()])
    if kind == "Discrete":
        return Discrete(record["n"], start=record["start"])
    if kind == "MultiDiscrete":
        return MultiDiscrete(record["nvec"], start=record["start"])
    if kind == "MultiBinary":
        return MultiBinary(record["n"])
    low, high = (
        np.full(record["shape"], np.asarray(record[b], float)).astype(record["dtype"]) for b in ("low", "high")
    )
    return Box(low, high, dtype=record["dtype"])
