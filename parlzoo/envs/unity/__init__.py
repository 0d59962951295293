"""Unity ML-Agents: a built player or the Editor, over gRPC on loopback. Only `link` and `messages` need the extra."""

from parlzoo.envs.unity.agents import UnityVecEnv
from parlzoo.envs.unity.connecting import one_play, open_scene
from parlzoo.envs.unity.single import UnityEnv

__all__ = ["UnityEnv", "UnityVecEnv", "one_play", "open_scene"]
