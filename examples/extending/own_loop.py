"""PARL's loop of sample, learn and log, by hand: python examples/extending/own_loop.py [dynamic|static] [STEPS]"""

import sys
import time

import parlzoo
from parlzoo import layers


class Net(parlzoo.Model):
    def __init__(self, observation_space, action_space):
        super().__init__()
        self.encoder = layers.mlp(observation_space)
        self.core = layers.LSTM(self.encoder.output_size, 64, join_input=True)
        self.head = layers.ActorCritic(self.core.output_size, action_space)


def main(graph="dynamic", steps=30_000):
    env, folder = parlzoo.make_env("CueRecall"), time.strftime("runs/own-loop-%Y%m%d-%H%M%S")
    model = Net(env.observation_space, env.action_space)
    agent = parlzoo.Agent(parlzoo.PPO(model, env.action_space, graph=graph, total_steps=int(steps), rollout_length=16))

    # With actors=2, two processes would play.
    with parlzoo.Collector("CueRecall", agent, num_envs=32) as collector, parlzoo.Logger(folder) as logger:
        while collector.steps < int(steps):
            batch = collector.collect()
            metrics = agent.learn(batch)
            logger.log(collector.steps, {"episode/return_mean": collector.mean_score, **metrics})

    agent.save(f"{folder}/agent")
    print("Mean score:", parlzoo.load(f"{folder}/agent").evaluate(100).mean)


if __name__ == "__main__":
    main(*sys.argv[1:])
