"""One environment with a picture of each step, for recording."""

import logging

import gymnasium
import numpy as np
from PIL import Image

from parlzoo.common.actions import branches
from parlzoo.distributed import Heartbeat
from parlzoo.envs import EnvSpec, Step, VecEnv
from parlzoo.envs.gym_vec_env import GymVecEnv
from parlzoo.errors import UserError, summarize

_log = logging.getLogger("parlzoo")


class Screen:
    """`rate` is in pictures a second, and `meanings` names each logit."""

    def __init__(self, env_spec: EnvSpec, seed: int) -> None:
        self._env_spec = env_spec
        self.envs: VecEnv = GymVecEnv(self._make, [seed], Heartbeat())
        self.meanings = gym_meanings(self._env)
        self._renders = self._env.render_mode == "rgb_array"
        self.rate = float(np.clip(self._env.metadata.get("render_fps") or 4, 1, 50))  # a GIF can go no faster

    def advance(self, slots: np.ndarray, action: np.ndarray) -> Step:
        self.envs.send(slots, action)
        return self.envs.receive()

    def picture(self) -> Image.Image | None:
        if self._renders:
            try:
                return Image.fromarray(np.asarray(self._env.render(), np.uint8)).convert("RGB")
            except Exception as error:
                self._renders = False
                _log.warning("The environment can't render, so its observation is drawn. %s", summarize(error))
        return None

    def _make(self) -> gymnasium.Env:
        env_spec = self._env_spec
        self._env = env_spec.make()
        if "rgb_array" in self._env.metadata.get("render_modes", ()) and self._env.render_mode != "rgb_array":
            config = env_spec.config.model_copy(
                update={"kwargs": {**env_spec.config.kwargs, "render_mode": "rgb_array"}}
            )
            self._env.close()  # first, as a simulator may allow one instance
            try:
                self._env = env_spec._replace(config=config).make()
            except (UserError, TypeError):  # its factory takes no render_mode, but most read it only as they render
                self._env = env_spec.make()
                self._env.unwrapped.render_mode = "rgb_array"
        return self._env


def gym_meanings(env: gymnasium.Env) -> list[str]:
    """What `get_action_meanings` says, unless there is none or a wrapper has changed the actions since."""
    if not env.has_wrapper_attr("get_action_meanings"):
        return []
    names = [str(name) for name in env.get_wrapper_attr("get_action_meanings")()]
    return names if len(names) == sum(branches(env.action_space)) else []
