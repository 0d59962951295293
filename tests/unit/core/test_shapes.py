"""A wrong model gets a few plain lines before training, and the right one trains as declared."""

import numpy as np
import paddle
import pytest
from gymnasium.spaces import Box, Discrete
from paddle import nn

import parlzoo
from parlzoo import layers
from parlzoo.common.spaces import Spaces
from parlzoo.core.shapes import trace_shapes

FRAMES = Spaces(Box(0, 255, (4, 42, 42), np.uint8), Discrete(6))


class FromParl(parlzoo.Model):
    def __init__(self, observation_space, action_space, tail=nn.Flatten, core=lambda: nn.LSTMCell(256, 256), head=256):
        super().__init__()
        convolutions = [nn.Conv2D(4, 16, 4, 2, 1), nn.Conv2D(16, 32, 4, 2, 2), nn.Conv2D(32, 256, 11, 1, 0)]
        self.encoder = nn.Sequential(*(layer for conv in convolutions for layer in (conv, nn.ReLU())), tail())
        self.core = core()
        self.head = layers.ActorCritic(head, action_space)


@pytest.mark.parametrize("graph", ["dynamic", "static"])
def test_the_parl_users_model_trains_as_declared(graph, tmp_path):
    settings = {"env.frame_stack": 4, "env.num_envs": 2, "algorithm.rollout_length": 3, "run.eval_episodes": 0}
    settings |= {"actors.count": 0, "algorithm.optimizer": "adam"}
    run = parlzoo.train(model=FromParl, steps=12, graph=graph, set=settings, runs_dir=tmp_path, progress=False)
    start, end = (parlzoo.load(path).player.get_weights() for path in sorted((run.path / "checkpoints").iterdir()))
    assert [name for name in start if np.array_equal(start[name], end[name])] == ["head.value_scale"]


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        ({"core": lambda: nn.LSTMCell(512, 256)}, ["core (LSTMCell)", "512 features", "[B, 256]", "input_size to 256"]),
        ({"core": lambda: layers.LSTM(128, 256)}, ["core (LSTM)", "128 features", "[T, B, 256]"]),
        ({"tail": nn.Identity}, ["encoder", "[N, 256, 1, 1]", "Flatten"]),
        ({"tail": lambda: nn.Linear(256, 256)}, ["encoder.6 (Linear)", "[N, 256, 1, 1]", "Flatten"]),
        ({"tail": lambda: nn.Conv2D(3, 8, 1)}, ["encoder.6 (Conv2D)", "in_channels to 256"]),
        ({"tail": lambda: nn.Conv2D(256, 8, 3)}, ["encoder.6 (Conv2D)", "Shrink the kernel"]),
        ({"tail": lambda: nn.LayerNorm(5)}, ["encoder.6 (LayerNorm)", "[N, 256, 1, 1]"]),
        ({"head": 64}, ["head (ActorCritic)", "64 features", "input_size to 256"]),
        ({"core": lambda: nn.LSTM(256, 256)}, ["paddle.nn.LSTM", "parlzoo.layers.LSTM"]),
    ],
)
def test_a_wrong_shape_is_named_in_a_few_lines(mistake, words):
    with pytest.raises(parlzoo.ModelError) as error:
        trace_shapes(FromParl(*FRAMES[:2], **mistake), FRAMES)
    message = str(error.value)
    assert [word for word in words if word not in message] == []
    assert len(message.splitlines()) <= 3
    assert "C++" not in message


def test_a_head_for_other_actions_is_rejected():
    with pytest.raises(parlzoo.ModelError, match=r"must be \[T, B, 6\].* is \[T, B, 4\]"):
        trace_shapes(FromParl(FRAMES.observation, Discrete(4)), FRAMES)


def test_an_own_forward_gets_float32_pixels():
    class Own(FromParl):
        def forward(self, inputs, state):
            assert inputs.observation.dtype == paddle.float32
            return super().forward(inputs, state)

    assert trace_shapes(Own(*FRAMES[:2]), FRAMES)[0].output == "[N, 16, 21, 21]"


@pytest.mark.parametrize(("name", "size"), [("small", 128), ("nature", 512), ("resnet", 256), ("mlp", 64)])
def test_each_encoder_gives_its_output_size(name, size):
    encoder = getattr(layers, name)(FRAMES.observation)
    assert list(layers.over_time(encoder, paddle.zeros([2, 3, 4, 42, 42], "uint8")).shape) == [2, 3, size]
    assert encoder.output_size == size
