"""Agents that learn from fixed batches. As a script, it restores each case in a folder and takes one more update."""

import sys
from pathlib import Path

from parlzoo.common import storage
from parlzoo.config import EnvConfig, layer_from_pairs, resolve
from parlzoo.envs import EnvSpec
from parlzoo.factory import AgentSpec
from parlzoo.rollout.collector import Collector


def build(case, seed):
    algo, graph, optimizer = case.split("-")
    algorithm = {"name": algo, "optimizer": optimizer, "rollout_length": 2, "epochs": 1, "minibatches": 2}
    algorithm |= {"learning_rate_schedule": "linear", "entropy_schedule": "cosine"}
    values = {"steps": 100, "seed": seed, "graph": graph, "algorithm": algorithm}
    config = resolve([layer_from_pairs("test", {**values, "env.name": "CartPole-v1", "model.hidden_size": 4})])
    return AgentSpec.of(config, new_envs().spaces).build_agent("cpu")


def new_envs():
    return EnvSpec.of(EnvConfig(name="CartPole-v1")).open(range(8))


def act_and_learn(agent):
    """The batch depends on the agent's weights and generator alone, as the games and its memory are new."""
    agent.reset()
    agent.learn(Collector(new_envs(), agent, 2).collect()[0])


def restore_and_learn(saved):
    agent = build(saved.name, seed=2)  # other weights and generators than those that were saved
    agent.restore(saved)
    act_and_learn(agent)
    return agent


if __name__ == "__main__":
    for saved in sorted(Path(sys.argv[1]).iterdir()):
        storage.write_checkpoint(Path(sys.argv[2], saved.name), {"weights": restore_and_learn(saved).get_weights()}, {})
