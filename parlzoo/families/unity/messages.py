"""Between ML-Agents' messages and parlzoo's arrays.

mlagents-envs' own reader of steps takes images only with channels last, and fails on NumPy 1.26.
"""

import io
import math
from typing import Any

import mlagents_envs
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete
from mlagents_envs.base_env import DimensionProperty
from mlagents_envs.communicator_objects.agent_action_pb2 import AgentActionProto
from mlagents_envs.communicator_objects.command_pb2 import RESET, STEP
from mlagents_envs.communicator_objects.unity_input_pb2 import UnityInputProto
from mlagents_envs.exception import UnityObservationException
from mlagents_envs.rpc_utils import behavior_spec_from_proto, process_pixels
from mlagents_envs.side_channel.engine_configuration_channel import EngineConfigurationChannel
from mlagents_envs.side_channel.environment_parameters_channel import EnvironmentParametersChannel
from mlagents_envs.side_channel.side_channel_manager import SideChannelManager
from PIL import Image

from parlzoo.common import Tree, observations, spaces
from parlzoo.errors import UserError
from parlzoo.families.unity.options import UnityOptions
from parlzoo.families.unity.vec_env import Report

PROTOCOL = "1.5.0"
_VECTOR = "vector"
_WINDOW = 84  # pixels a side, as under mlagents-learn; a camera sensor has its own size
# Without trainingAnalytics, which has the Editor report on the run to Unity.
_CAPABILITIES = (
    "baseRLCapabilities",
    "concatenatedPngObservations",
    "compressedChannelMapping",
    "hybridActions",
    "variableLengthObservation",
    "multiAgentGroups",
)


def greeting(seed: int) -> Any:
    versions = {"communication_version": PROTOCOL, "package_version": mlagents_envs.__version__}
    capabilities = dict.fromkeys(_CAPABILITIES, True)
    return UnityInputProto(
        rl_initialization_input={"seed": seed, "num_areas": 1, "capabilities": capabilities, **versions}
    )


def reset(options: UnityOptions) -> Any:
    engine, parameters = EngineConfigurationChannel(), EnvironmentParametersChannel()
    side = None if "-screen-width" in options.arguments else _WINDOW
    engine.set_configuration_parameters(side, side, None, options.time_scale, -1, 60)
    for name, value in options.parameters.items():
        parameters.set_float_parameter(name, value)
    settings = SideChannelManager([engine, parameters]).generate_side_channel_messages()
    return UnityInputProto(rl_input={"command": RESET, "side_channel": bytes(settings)})


def step(actions: dict[str, list[Any]]) -> Any:
    command = UnityInputProto()
    command.rl_input.command = STEP
    for behavior, its_actions in actions.items():
        command.rl_input.agent_actions[behavior].value.extend(its_actions)
    return command


class Behavior:
    """One behaviour of one team, as its first agent shows it."""

    def __init__(self, brain: Any, agent: Any, package_version: str) -> None:
        self.name, self._sensors, self._package_version = brain.brain_name, list(agent.observations), package_version
        self._continuous, branches = behavior_spec_from_proto(brain, agent).action_spec
        self._branches = list(branches)
        self._starts = np.cumsum([0, *self._branches])
        self._channels_first: dict[int, bool] = {}

    def read_spaces(self) -> spaces.Spaces:
        """Vector sensors are joined. Each other sensor is an entry of its own."""
        if self._continuous and self._branches:
            raise UserError(
                f"The behaviour {self.name} has both continuous and discrete actions, and parlzoo takes one kind. "
                "In its Behavior Parameters, set Continuous Actions or Discrete Branches to 0."
            )
        entries, width = {}, 0
        for index, sensor in enumerate(self._sensors):
            shape = tuple(sensor.shape)
            if len(shape) == 3:
                self._channels_first[index] = _has_channels_first(sensor, self._package_version)
                shape = shape if self._channels_first[index] else (shape[2], *shape[:2])
            if len(shape) == 1:
                width += shape[0]
            else:
                pixels = len(shape) == 3 and sensor.compression_type
                entries[f"sensor_{index}"] = Box(0, 255, shape, np.uint8) if pixels else Box(-np.inf, np.inf, shape)
        if width:
            entries[_VECTOR] = Box(-np.inf, np.inf, (width,))
        if not entries or not (self._continuous or (self._branches and min(self._branches) > 0)):
            lacks = "actions, or a branch of size 0" if entries else "observations"
            raise UserError(f"The behaviour {self.name} has no {lacks}. Fix its Behavior Parameters.")
        self._entries = entries
        observation = Dict(dict(entries)) if len(entries) > 1 else next(iter(entries.values()))
        if self._continuous:
            return spaces.Spaces(observation, Box(-1, 1, (self._continuous,)))
        # Nothing tells whether an agent will ever mask an action.
        action = Discrete(self._branches[0]) if len(self._branches) == 1 else MultiDiscrete(self._branches)
        return spaces.Spaces(observation, action, masked=True)

    def report(self, agent: Any) -> Report:
        reward = agent.reward + agent.group_reward
        if not abs(reward) <= float(observations.LARGEST):
            raise UserError(f"An agent of {self.name} has a reward of {reward}. Give finite rewards, and no NaN.")
        mask = self._mask(agent) if self._branches else None
        if mask is not None and not np.logical_or.reduceat(mask, self._starts[:-1]).all():
            raise UserError(f"An agent of {self.name} masks every action of a branch. Allow at least one.")
        return Report((self.name, agent.id), self._observe(agent), mask, reward, agent.done, agent.max_step_reached)

    def action(self, agent: Any, action: np.ndarray | None) -> Any:
        """An agent that we don't play gets zeros, or the first choice that its mask allows."""
        if action is None:
            mask = self._mask(agent)
            continuous = [0.0] * self._continuous
            discrete = [int(part.argmax()) for part in np.split(mask, self._starts[1:-1]) if len(part)]
        elif self._continuous:
            continuous, discrete = np.clip(action, -1, 1).ravel().tolist(), []
        else:
            continuous, discrete = [], np.ravel(action).tolist()
        return AgentActionProto(
            continuous_actions=continuous, discrete_actions=discrete, vector_actions_deprecated=continuous + discrete
        )

    def _mask(self, agent: Any) -> np.ndarray:
        """Unity flags what is forbidden, and parlzoo what is allowed."""
        if agent.done or len(agent.action_mask) != self._starts[-1]:
            return np.ones(self._starts[-1], bool)
        return ~np.array(agent.action_mask[:], bool)

    def _observe(self, agent: Any) -> Tree:
        shapes = [[list(sensor.shape) for sensor in sensors] for sensors in (agent.observations, self._sensors)]
        if shapes[0] != shapes[1]:
            raise UserError(f"The agents of {self.name} have sensors of {shapes[0]} and {shapes[1]}. Make them agree.")
        entries, vectors = {}, []
        for index, sensor in enumerate(agent.observations):
            values = self._values(index, sensor)
            if values.ndim == 1:
                vectors.append(values)
            elif self._entries[key := f"sensor_{index}"].dtype == np.uint8:
                entries[key] = np.rint(values * 255).astype(np.uint8)
            else:
                entries[key] = values
        if _VECTOR in self._entries:
            entries[_VECTOR] = np.concatenate(vectors)
        return entries if len(entries) > 1 else next(iter(entries.values()))

    def _values(self, index: int, sensor: Any) -> np.ndarray:
        """float32, with channels first."""
        shape, what = tuple(sensor.shape), f"Sensor {index} ({sensor.name}) of {self.name}"
        channels_last = len(shape) == 3 and not self._channels_first[index]
        if len(shape) == 3 and sensor.compression_type:
            shape, channels_last = shape if channels_last else (*shape[1:], shape[0]), True  # as in any PNG
            try:
                values = process_pixels(sensor.compressed_data, shape[2], list(sensor.compressed_channel_mapping))
            except (OSError, ValueError, UnityObservationException):
                raise UserError(f"{what} sent an image that can't be read. Turn its compression off.") from None
        else:
            values = np.array(sensor.float_data.data[:], np.float32)
        if values.size != math.prod(shape):
            raise UserError(f"{what} sent {values.size} numbers for its shape {list(sensor.shape)}. Make them agree.")
        if not np.isfinite(values).all():
            raise UserError(f"{what} holds NaN or infinity. Observe finite numbers.")
        return values.reshape(shape).transpose(2, 0, 1) if channels_last else values.reshape(shape)


def _has_channels_first(sensor: Any, package_version: str) -> bool:
    """Version 3 of Unity's package moved an image's channels from last to first, under the same protocol version."""
    spatial = [kind == DimensionProperty.TRANSLATIONAL_EQUIVARIANCE for kind in sensor.dimension_properties]
    if spatial in ([False, True, True], [True, True, False]):
        return spatial[2]
    if sensor.compression_type and len(set(sensor.shape)) > 1:
        try:
            return list(Image.open(io.BytesIO(sensor.compressed_data), formats=["PNG"]).size[::-1]) == sensor.shape[1:]
        except OSError:
            return False  # reading its values reports it
    major = package_version.partition(".")[0]
    return major.isdecimal() and int(major) >= 3
