"""A game in colour, and the names of its actions."""

import numpy as np
from ale_py import ALEInterface, LoggerMode, roms
from ale_py.vector_env import AtariVectorEnv
from PIL import Image

from parlzoo.config import EnvConfig
from parlzoo.envs import EnvSpec, Step
from parlzoo.envs.screen import Screen
from parlzoo.errors import TrainingError
from parlzoo.families.atari.vec_env import FRAME_SKIP, emulator_options


class AtariScreen(Screen):
    """The vector environment can't render, so a second one, in colour and at full size, plays the same game."""

    rate = 60 / FRAME_SKIP

    def __init__(self, env_spec: EnvSpec, seed: int) -> None:
        self.envs = env_spec.open([seed])
        self.meanings = atari_meanings(env_spec.config)
        looks = {"grayscale": False, "img_height": 210, "img_width": 160, "stack_num": 1}
        self._twin = AtariVectorEnv(num_envs=1, num_threads=1, **{**emulator_options(env_spec.config), **looks})
        self._pixels = self._twin.reset(seed=np.array([seed]))[0]

    def advance(self, slots: np.ndarray, action: np.ndarray) -> Step:
        step = super().advance(slots, action)
        self._pixels, reward, terminated, truncated, _ = self._twin.step(action.astype(np.int32))
        if reward[0] != step.reward[0] or (terminated | truncated)[0] != step.first[0]:
            raise TrainingError("The emulator that draws the game fell out of step. Check env.kwargs.")
        return step

    def picture(self) -> Image.Image | None:
        return Image.fromarray(self._pixels[0, 0])


def atari_meanings(config: EnvConfig) -> list[str]:
    options = emulator_options(config)
    ALEInterface.setLoggerMode(LoggerMode.Error)
    emulator = ALEInterface()
    emulator.loadROM(str(roms.get_rom_path(options["game"])))
    actions = emulator.getLegalActionSet() if options.get("full_action_space") else emulator.getMinimalActionSet()
    return [action.name for action in actions]
