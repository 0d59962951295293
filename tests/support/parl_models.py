"""Models in PARL's manner. They need no PARL: `on` puts one on another base, such as the real `parl.Model`."""

import numpy as np
import paddle
from paddle import nn


def on(base, model):
    return type(model.__name__, (model, base), {})


class Shared(nn.Layer):
    """Takes sizes, and has `policy_and_value`."""

    def __init__(self, obs_dim, act_dim, width=16):
        super().__init__()
        self.body = nn.Linear(obs_dim, width)
        self.logits, self.worth = nn.Linear(width, act_dim), nn.Linear(width, 1)

    def policy(self, obs):
        return self.logits(self.body(obs).tanh())

    def value(self, obs):
        return self.worth(self.body(obs).tanh()).squeeze(1)

    def policy_and_value(self, obs):
        features = self.body(obs).tanh()
        return self.logits(features), self.worth(features).squeeze(1)


class Pixels(nn.Layer):
    """Takes only the number of actions, and four raw frames of 42 x 42."""

    def __init__(self, act_dim):
        super().__init__()
        self.conv = nn.Conv2D(4, 2, 6, stride=6)
        self.logits, self.worth = nn.Linear(98, act_dim), nn.Linear(98, 1)

    def policy(self, obs):
        return self.logits(self.conv(obs / 255).flatten(1))

    def value(self, obs):
        return self.worth(self.conv(obs / 255).flatten(1)).squeeze(1)


class Gaussian(nn.Layer):
    """Takes the spaces, owns a bare parameter, and gives `(mean, std)` and a value of `[N, 1]`."""

    def __init__(self, obs_space, act_space):
        super().__init__()
        size = np.prod(act_space.shape)
        self.mean, self.worth = nn.Linear(obs_space.shape[0], size), nn.Linear(obs_space.shape[0], 1)
        self.spread = paddle.static.create_parameter(
            [1, size], "float32", default_initializer=nn.initializer.Constant(-0.5)
        )

    def policy(self, obs):
        return self.mean(obs), self.spread.exp()

    def value(self, obs):
        return self.worth(obs)
