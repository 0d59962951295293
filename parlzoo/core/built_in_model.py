"""The model that a config describes."""

from gymnasium import Space
from gymnasium.spaces import Dict
from paddle import nn

from parlzoo import layers
from parlzoo.common import spaces
from parlzoo.config import ModelConfig, registry
from parlzoo.core.model import Model


class BuiltInModel(Model):
    """The model that the config's `model` section describes."""

    def __init__(self, observation_space: Space, action_space: Space, config: ModelConfig) -> None:
        super().__init__()
        self.encoder = _encoder(observation_space, config)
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


def _encoder(space: Space, config: ModelConfig) -> nn.Layer:
    chosen = registry.ENCODERS.load(config.encoder)
    if not isinstance(space, Dict):
        return chosen(space, config.normalize)
    entries = {key: entry for key, entry in space.items() if key != spaces.MASK or len(space) == 1}
    return layers.DictEncoder(
        {
            key: (chosen if spaces.is_image(entry) else layers.mlp)(entry, config.normalize)
            for key, entry in entries.items()
        }
    )
