"""One typed schema for YAML files, `--set` and Python."""

from parlzoo.config.defaults import ALGORITHMS, Kind, algorithm_config
from parlzoo.config.loader import Layer, layer_from_pairs, read_assignment, read_file, to_yaml
from parlzoo.config.resolver import resolve
from parlzoo.config.schema import AlgorithmConfig, Config, EnvConfig, ModelConfig

__all__ = [
    "ALGORITHMS",
    "AlgorithmConfig",
    "Config",
    "EnvConfig",
    "Kind",
    "Layer",
    "ModelConfig",
    "algorithm_config",
    "layer_from_pairs",
    "read_assignment",
    "read_file",
    "resolve",
    "to_yaml",
]
