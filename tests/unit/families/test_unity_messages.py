"""From ML-Agents' messages to arrays."""

import io

import numpy as np
import pytest
from PIL import Image
from unity_player import picture

from parlzoo.errors import UserError

pytest.importorskip("mlagents_envs")
pytestmark = pytest.mark.filterwarnings("ignore:Call to deprecated create function")


def sensor_of(shape, pixels, png, properties):
    from mlagents_envs.communicator_objects.agent_info_pb2 import AgentInfoProto

    info = AgentInfoProto()
    sensor = info.observations.add(shape=shape, dimension_properties=properties)
    if png:
        Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
        sensor.compression_type, sensor.compressed_data = 1, file.getvalue()
    else:
        sensor.float_data.data.extend((pixels.transpose(2, 0, 1) if shape[0] == 3 else pixels).ravel() / 255)
    return info


def behavior_of(info, version="2.0.1", branches=(2,)):
    from mlagents_envs.communicator_objects.brain_parameters_pb2 import BrainParametersProto

    from parlzoo.families.unity.messages import Behavior

    spec = {"num_discrete_actions": len(branches), "discrete_branch_sizes": branches}
    behavior = Behavior(BrainParametersProto(brain_name="B", action_spec=spec), info, version)
    return behavior, behavior.read_spaces()


@pytest.mark.parametrize("png", [False, True])
@pytest.mark.parametrize("described", [False, True])
@pytest.mark.parametrize("first", [False, True])
def test_images_come_with_channels_first_from_either_layout(first, described, png):
    shape, properties = ([3, 16, 20], [1, 2, 2]) if first else ([16, 20, 3], [2, 2, 1])
    info = sensor_of(shape, picture(1), png, properties if described else [])
    # The package's version is the last resort, so where there is better evidence it misleads here.
    behavior, spaces = behavior_of(info, "3.0.0" if first != (png or described) else "2.0.1")
    seen = behavior.report(info).observation
    assert spaces.observation.contains(seen) and seen.dtype == (np.uint8 if png else np.float32)
    np.testing.assert_allclose(seen, picture(1).transpose(2, 0, 1) / (1 if png else 255), atol=1e-7)


def test_a_grey_camera_has_one_channel():
    info = sensor_of([1, 16, 20], picture(0), True, [1, 2, 2])
    np.testing.assert_array_equal(behavior_of(info)[0].report(info).observation, picture(0).mean(2)[None])


def test_bad_values_are_named():
    good = sensor_of([16, 20, 3], picture(0), True, [2, 2, 1])
    behavior, _ = behavior_of(good)
    for change, said in [
        (lambda info: setattr(info, "reward", np.nan), "has a reward of nan"),
        (lambda info: info.action_mask.extend([True, True]), "masks every action"),
        (lambda info: setattr(info.observations[0], "compressed_data", b"junk"), "an image that can't be read"),
        (lambda info: info.observations.add(shape=[1]), "Make them agree"),
    ]:
        change(info := type(good).FromString(good.SerializeToString()))
        with pytest.raises(UserError, match=said):
            behavior.report(info)
    good.reward, good.group_reward = 1, 0.5
    assert behavior.report(good).reward == 1.5
