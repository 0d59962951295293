"""The model that a config describes."""

from typing import Any

from gymnasium import Space
from gymnasium.spaces import Box
from paddle import nn

from parlzoo import layers
from parlzoo.common import masks, nesting, observations
from parlzoo.config import ModelConfig, registry
from parlzoo.core.model import Model
from parlzoo.layers.encoders import AsItStands


class BuiltInModel(Model):
    """The model that the config's `model` section describes."""

    def __init__(self, observation_space: Space, action_space: Space, config: ModelConfig) -> None:
        super().__init__()
        self.encoder = _encoder(observation_space, encoder_names(observation_space, config), config)
        size, cores = self.encoder.output_size, []
        for depth in range(0 if config.core == "none" else config.num_layers):
            core = registry.CORES.load(config.core)(
                size,
                config.hidden_size,
                join_input=config.join_input,
                previous_action=action_space if config.previous_action and not depth else None,
                previous_reward=config.previous_reward and not depth,
            )
            size = core.output_size
            cores.append(core)
        if cores:
            self.core = cores[0] if len(cores) == 1 else layers.Stack(*cores)
        self.head = layers.ActorCritic(size, action_space)


def encoder_names(space: Space, config: ModelConfig) -> dict[nesting.Path, str]:
    """The encoder for each entry of the observation that the model reads."""
    entries = dict(nesting.leaves(space))
    if () in entries:
        return {(): config.encoder}
    read = {path: entry for path, entry in entries.items() if masks.MASK not in path} or entries
    for_images = "small" if config.encoder == "grid" else config.encoder
    by_kind = {"image": for_images, "grid": "mlp" if config.encoder == "mlp" else "grid", None: "mlp"}
    if not config.detect_layout:
        return {path: for_images if observations.is_image(entry) else "mlp" for path, entry in read.items()}
    return {path: by_kind[observations.picture_kind(entry)] for path, entry in read.items()}


def _encoder(space: Any, names: dict[nesting.Path, str], config: ModelConfig, path: nesting.Path = ()) -> nn.Layer:
    if path in names:
        if not config.detect_layout and isinstance(space, Box) and len(space.shape) == 3:
            space = AsItStands(space.low, space.high, dtype=space.dtype)
        return registry.ENCODERS.load(names[path])(space, config.normalize)
    used = {name[len(path)] for name in names if name[: len(path)] == path}
    entries = {key: entry for key, entry in (nesting.children(space) or {}).items() if key in used}
    return layers.DictEncoder({key: _encoder(entry, names, config, (*path, key)) for key, entry in entries.items()})
