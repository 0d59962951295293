"""CartPole in which the actor sees only positions, and the critic the velocities too (Pinto et al., 2018).

A loaded or exported policy needs only `positions`.

python examples/extending/privileged_critic.py --steps 100000
"""

import sys

import gymnasium
from gymnasium.spaces import Box, Dict

import parlzoo
from parlzoo import layers
from parlzoo.cli import main


def split_cart_pole():
    space = Dict(positions=Box(-5, 5, (2,)), state=Box(-50, 50, (4,)))
    env = gymnasium.make("CartPole-v1")
    return gymnasium.wrappers.TransformObservation(env, lambda x: {"positions": x[[0, 2]], "state": x}, space)


class ActorAndCritic(parlzoo.Model):
    privileged = ("state",)  # the actor is never shown this entry

    def __init__(self, observation_space, action_space):
        super().__init__()
        self.actor = layers.Tower(
            layers.DictEncoder({"positions": layers.mlp(observation_space["positions"])}),
            layers.LSTM(64, 64, join_input=True, previous_action=action_space),
            layers.PolicyHead(128, action_space),
        )
        # With the whole state, the critic needs no memory.
        encoder = layers.DictEncoder({"state": layers.mlp(observation_space["state"])})
        self.critic = layers.Tower(encoder, None, layers.ValueHead(64))


if __name__ == "__main__":
    main(
        [
            "train",
            "--algo",
            "ppo",
            "--model",
            f"{__file__}:ActorAndCritic",
            "--env",
            f"{__file__}:split_cart_pole",
            *sys.argv[1:],
        ]
    )
