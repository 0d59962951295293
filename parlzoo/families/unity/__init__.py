"""Unity ML-Agents: a built player or the Editor, over gRPC on loopback. Only `link` and `messages` need the extra."""

from parlzoo.families.unity.connection import one_play, open_scene
from parlzoo.families.unity.family import Unity
from parlzoo.families.unity.single_agent import UnityEnv
from parlzoo.families.unity.vec_env import UnityVecEnv

__all__ = ["Unity", "UnityEnv", "UnityVecEnv", "one_play", "open_scene"]
