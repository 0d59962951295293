"""What an export's user must know of the environment: how it is preprocessed, and what the actions mean."""

import contextlib
import logging
from typing import Any

import gymnasium
from ale_py import ALEInterface, LoggerMode, roms

from parlzoo import env_names
from parlzoo.common.spaces import Spaces, branches
from parlzoo.config import EnvConfig
from parlzoo.distributed.heartbeat import Heartbeat, Phase
from parlzoo.distributed.worker import Worker, wait
from parlzoo.envs import EnvSpec
from parlzoo.envs.atari import emulator_options
from parlzoo.errors import TrainingError, UserError

# What `AtariVectorEnv` does unless it is told otherwise.
_EMULATOR_DEFAULTS = {"grayscale": True, "maxpool": True, "noop_max": 30, "use_fire_reset": True}


def preprocessing(config: EnvConfig | None) -> dict[str, Any]:
    """What happens to an observation before it reaches the export."""
    steps: dict[str, Any] = {"normalization": "inside the export", "images": "channels first"}
    if config is not None and _is_atari(config):
        steps["atari"] = {**_EMULATOR_DEFAULTS, **emulator_options(config)}
    return steps


def action_meanings(config: EnvConfig | None, spaces: Spaces) -> list[str] | None:
    """A name for each logit, if the environment has them."""
    if config is None or config.name in env_names.BUILT_IN or not branches(spaces.action):
        return None
    if _is_atari(config):
        return atari_meanings(config)
    try:
        env_spec = EnvSpec.of(config)
        with contextlib.closing(Worker("The environment's worker", env_spec.timeouts)) as worker:
            worker.host(_ask, env_spec)
            wait([worker])
            return worker.call("copy") or None
    except (UserError, TrainingError):
        logging.getLogger("parlzoo").warning("%s did not start, so the manifest names no actions.", config.name)
        return None


def atari_meanings(config: EnvConfig) -> list[str]:
    options = emulator_options(config)
    ALEInterface.setLoggerMode(LoggerMode.Error)
    emulator = ALEInterface()
    emulator.loadROM(str(roms.get_rom_path(options["game"])))
    actions = emulator.getLegalActionSet() if options.get("full_action_space") else emulator.getMinimalActionSet()
    return [action.name for action in actions]


def gym_meanings(env: gymnasium.Env) -> list[str]:
    """What `get_action_meanings` says, unless there is none or a wrapper has changed the actions since."""
    if not env.has_wrapper_attr("get_action_meanings"):
        return []
    names = [str(name) for name in env.get_wrapper_attr("get_action_meanings")()]
    return names if len(names) == sum(branches(env.action_space)) else []


def _ask(env_spec: EnvSpec, heartbeat: Heartbeat) -> list[str]:
    with heartbeat.during(Phase.STARTING), contextlib.closing(env_spec.make()) as env:
        return gym_meanings(env)


def _is_atari(config: EnvConfig) -> bool:
    try:
        return env_names.parse(config.name).rom is not None
    except UserError:  # an environment that this machine lacks is no reason to refuse an export
        return False
