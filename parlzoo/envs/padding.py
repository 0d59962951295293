"""Observations whose size varies, at a fixed size."""

from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict, Discrete, Graph, MultiBinary, OneOf, Sequence, Tuple
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array, iterate

from parlzoo.common import nesting, observations
from parlzoo.errors import UserError

Converter = tuple[Space, Callable[[Any], Any]]  # the fixed space, and the way to it


class Pad(gymnasium.ObservationWrapper):
    """Gives each Sequence, Graph and OneOf in the observation a fixed size. Other entries, and masks, stay.

    A Sequence becomes `{"items", "present"}`, and a Graph `{"nodes", "edges", "edge_links"}`, each of them such a
    sequence. A OneOf becomes `{"which", "options"}`, with the options that were not taken filled with zeros.

    Args:
        env: The environment.
        length: The most items, nodes or edges. A longer observation is an error, and is never cut.
    """

    def __init__(self, env: gymnasium.Env, length: int = 32) -> None:
        super().__init__(env)
        self.length = length
        self.observation_space, self._convert = self._fixed(env.observation_space)

    def observation(self, observation: Any) -> Any:
        return self._convert(observation)

    def _fixed(self, space: Any) -> Converter:
        if isinstance(space, Sequence):
            fixed, pad = self._padded(space.feature_space)
            return fixed, lambda x: pad(iterate(space.stacked_feature_space, x) if space.stack else x)
        if isinstance(space, Graph):
            links = Box(0, self.length, (2,), dtype=np.int64)
            parts: dict[str, Any] = {"nodes": space.node_space, "edges": space.edge_space, "edge_links": links}
            pads = {key: self._padded(part) for key, part in parts.items() if key == "nodes" or space.edge_space}
            fixed = Dict({key: part for key, (part, _) in pads.items()})
            return fixed, lambda x: {k: pad(() if (v := getattr(x, k)) is None else v) for k, (_, pad) in pads.items()}
        if isinstance(space, OneOf):
            options = list(map(self._fixed, space.spaces))
            fixed = Dict(which=Discrete(len(options)), options=Tuple(option for option, _ in options))
            return fixed, lambda x: {
                "which": x[0],
                "options": tuple(to(x[1]) if i == x[0] else _filler(each) for i, (each, to) in enumerate(options)),
            }
        if (entries := nesting.children(space)) is None:
            return space, lambda x: x
        inner = {key: self._fixed(entry) for key, entry in entries.items()}
        if isinstance(space, Tuple):
            return Tuple(each for each, _ in inner.values()), lambda x: tuple(to(x[k]) for k, (_, to) in inner.items())
        return Dict([(k, each) for k, (each, _) in inner.items()]), lambda x: {
            k: to(x[k]) for k, (_, to) in inner.items()
        }

    def _padded(self, space: Space) -> Converter:
        item, convert = self._fixed(space)

        def pad(values: Any) -> dict[str, Any]:
            items = list(map(convert, values))
            if len(items) > self.length:
                raise UserError(
                    f"An observation has {len(items)} items, but Pad has room for {self.length}. Raise its `length`: "
                    f"env.wrappers: [{{source: parlzoo.envs:Pad, kwargs: {{length: {2 * len(items)}}}}}]"
                )
            present = (np.arange(self.length) < len(items)).astype(np.int8)
            items += [_filler(item)] * (self.length - len(items))
            room: Any = create_empty_array(item, self.length)
            return {"items": concatenate(item, items, room), "present": present}

        return Dict(items=batch_space(item, self.length), present=MultiBinary(self.length)), pad


def _filler(space: Space) -> Any:
    """Zeros, or the nearest value that the space holds."""

    def leaf(_: nesting.Path, part: Any) -> Any:
        if observations.is_text(part):
            return ""
        zeros = observations.zeros(part, ())
        return np.asarray(zeros.clip(part.low, part.high) if isinstance(part, Box) else zeros, part.dtype)

    return nesting.build(space, leaf)
