"""One typed schema for YAML files, `--set` and Python."""

from parlzoo.config import registry
from parlzoo.config.algorithm_settings import AlgorithmConfig
from parlzoo.config.defaults import Kind, Values, merge
from parlzoo.config.loader import Key, Layer, layer_from_pairs, read_assignment, read_file, to_yaml
from parlzoo.config.registry import EnvName
from parlzoo.config.resolver import algorithm_config, resolve
from parlzoo.config.schema import Config, EnvConfig, ModelConfig

ALGORITHMS = tuple(registry.ALGORITHMS)  # the built-in ones

__all__ = ["ALGORITHMS", "AlgorithmConfig", "Config", "EnvConfig", "ModelConfig", "registry"]
__all__ += ["EnvName", "Key", "Kind", "Layer", "Values"]
__all__ += ["algorithm_config", "layer_from_pairs", "merge", "read_assignment", "read_file", "resolve", "to_yaml"]
