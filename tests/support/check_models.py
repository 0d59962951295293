"""Models for `parlzoo check`: sound ones that are easy to suspect, and ones with a planted bug."""

import gymnasium
import numpy as np
import paddle
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete
from paddle import nn

import parlzoo
from parlzoo import layers

SIZE = 8


class Mixed(gymnasium.Env):
    """A Dict observation with a mask, an entry far from 0, and one that never changes."""

    observation_space = Dict(
        far=Box(0, 2000, (2,)), still=Box(0, 1, (2,)), room=Discrete(5), action_mask=MultiBinary(5)
    )
    action_space = MultiDiscrete([2, 3])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.step(None)[0], {}

    def step(self, action):
        rng = self.np_random
        mask = np.array([1, rng.integers(2), rng.integers(2), 1, 0], np.int8)
        far = rng.normal(1000, 1, 2).astype("float32")
        seen = {"far": far, "still": np.zeros(2, "float32"), "room": rng.integers(2), "action_mask": mask}
        return seen, 0.0, rng.random() < 0.1, False, {}


class Declared(parlzoo.Model):
    def __init__(self, observation_space, action_space):
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(observation_space.shape[0], SIZE), *self.more_layers(), nn.Tanh())
        self.core = self.make_core()
        self.head = layers.ActorCritic(SIZE, action_space)

    def more_layers(self):
        return []

    def make_core(self):
        return layers.LSTM(SIZE, SIZE)


class ByHand(Declared):
    """Writes its own loop over time. Each bug below replaces one step of it."""

    def make_core(self):
        return nn.LSTMCell(SIZE, SIZE)

    def forward(self, inputs, state):
        features, outputs = self.encode(inputs), []
        for t in range(inputs.first.shape[0]):
            output, state = self.core(features[t], self.carry(state, inputs.first[t]))
            outputs.append(output)
        return self.head(paddle.stack(outputs)), state

    def encode(self, inputs):
        return layers.over_time(self.encoder, inputs.observation)

    def carry(self, state, first):
        return layers.reset_state(state, first)


class NestedCell(nn.Layer):
    """A learnt first state, a step counter, and a part that is written but never read."""

    def __init__(self):
        super().__init__()
        self.mix = nn.Linear(2 * SIZE, SIZE)
        self.start = self.create_parameter([1, SIZE], default_initializer=nn.initializer.Constant(0))

    def initial_state(self, batch_size):
        rest = (paddle.zeros([batch_size, 1]), paddle.zeros([batch_size, SIZE]))
        return {"h": paddle.zeros([batch_size, SIZE]) + self.start, "rest": rest}

    def forward(self, x, state):
        age = state["rest"][0]
        h = (self.mix(paddle.concat([x, state["h"]], -1)) + 0.1 * age).tanh()
        return h, {"h": h, "rest": (age + 1, x)}


class OwnCell(Declared):
    def make_core(self):
        return NestedCell()


class Frozen(Declared):
    def __init__(self, *spaces):
        super().__init__(*spaces)
        for parameter in [*self.encoder.parameters(), *self.core.parameters()]:
            parameter.stop_gradient = True


class ZeroHead(Declared):
    def __init__(self, *spaces):
        super().__init__(*spaces)
        for parameter in self.head.parameters():
            parameter.set_value(paddle.zeros_like(parameter))


class DetachesOnEntry(ByHand):
    """Harmless: the state that a sequence starts from has no gradient anyway."""

    def forward(self, inputs, state):
        return super().forward(inputs, tuple(part.detach() for part in state))


class DropoutOff(Declared):
    def more_layers(self):
        dropout = nn.Dropout(0.5)
        dropout.eval()
        return [dropout]


class ReadsPreviousReward(ByHand):
    """Relies on the reward being zero where an episode starts, as it may."""

    def encode(self, inputs):
        return super().encode(inputs) + inputs.previous_reward.unsqueeze(-1)


# The bugs.


class StateInAttribute(ByHand):
    kept = None

    def forward(self, inputs, state):
        output, new = super().forward(inputs, self.kept or state)
        self.kept = tuple(part.detach() for part in new)
        return output, state


class DetachedState(ByHand):
    def carry(self, state, first):
        return super().carry(tuple(part.detach() for part in state), first)


class HalfDetachedState(ByHand):
    def carry(self, state, first):
        return super().carry((state[0], state[1].detach()), first)


class MixesBatch(ByHand):
    def encode(self, inputs):
        features = super().encode(inputs)
        return features - 0.05 * features.mean(1, keepdim=True)


class MixesOnlyThePolicy(Declared):
    """Small enough to hide behind the first weights of the head."""

    def forward(self, inputs, state):
        (policy, value), state = super().forward(inputs, state)
        return parlzoo.Output(policy - 0.05 * policy.mean(1, keepdim=True), value), state


class BatchNormalized(Declared):
    def more_layers(self):
        return [nn.BatchNorm1D(SIZE)]


class DropoutOn(Declared):
    def more_layers(self):
        return [nn.Dropout(0.1)]


class IgnoresFirst(ByHand):
    def carry(self, state, first):
        return state


class ClearsHalf(ByHand):
    def carry(self, state, first):
        return layers.reset_state(state[0], first), state[1]


class KeepsOldReward(Declared):
    def initial_state(self, batch_size):
        return super().initial_state(batch_size), paddle.zeros([batch_size])

    def forward(self, inputs, state):
        (policy, value), inner = super().forward(inputs, state[0])
        rewards = paddle.concat([state[1].unsqueeze(0), inputs.previous_reward])
        return parlzoo.Output(policy, value + rewards[:-1]), (inner, rewards[-1])


class AlwaysClears(ByHand):
    def carry(self, state, first):
        return super().carry(state, paddle.ones_like(first))


class SwapsTimeAndBatch(ByHand):
    def encode(self, inputs):
        steps, rows = inputs.first.shape
        features = self.encoder(inputs.observation.flatten(0, 1))
        return features.reshape([rows, steps, SIZE]).transpose([1, 0, 2])


class SeesTheFuture(ByHand):
    def encode(self, inputs):
        features = super().encode(inputs)
        return features + features.mean(0, keepdim=True)


class ReturnsOldState(ByHand):
    def forward(self, inputs, state):
        return super().forward(inputs, state)[0], state


class SqueezesAll(Declared):
    def forward(self, inputs, state):
        (policy, value), state = super().forward(inputs, state)
        return parlzoo.Output(policy, value.unsqueeze(-1).squeeze()), state


class UnusedLayer(Declared):
    def __init__(self, *spaces):
        super().__init__(*spaces)
        self.forgotten = nn.Linear(SIZE, SIZE)


class BranchesOnTensor(ByHand):
    """Paddle 3 refuses to trace this, and Paddle 2.6 silently takes the branch."""

    def encode(self, inputs):
        features = super().encode(inputs)
        if features.abs().max() > 10:
            return features / 10
        return features


class LogOfNegative(ByHand):
    def encode(self, inputs):
        return super().encode(inputs).log()


class WrongWidth(Declared):
    def make_core(self):
        return layers.LSTM(SIZE + 1, SIZE)


class FixedBatchSize(ByHand):
    """Right for any batch that it is called with, but an export doesn't know its batch."""

    def encode(self, inputs):
        features = super().encode(inputs)
        return features + paddle.assign(np.zeros(features.shape, "float32"))
