"""Curiosity by random network distillation (Burda et al., 2019): a bonus for observations that are still unfamiliar.

The algorithm owns two networks, an optimizer and a counter. Each checkpoint keeps them all.

python examples/extending/curiosity.py --set algorithm.schedules.bonus=linear
"""

import sys

import paddle
from paddle import nn

import parlzoo
from parlzoo.cli import main


def network(size):
    return nn.Sequential(nn.Linear(size, 64), nn.ReLU(), nn.Linear(64, 32))


class CuriousPPO(parlzoo.PPO):
    class Settings(parlzoo.PPO.Settings):
        bonus: float = 0.01
        observation_size: int = 3  # CueRecall's

    reads_next_observation = True
    counters = ("usual_surprise",)

    def __init__(self, model, action_space, **settings):
        super().__init__(model, action_space, **settings)
        self.target, self.predictor = (network(self.config.observation_size) for _ in range(2))
        self.predictor_optimizer = parlzoo.Optimizer(self.predictor, max_grad_norm=1.0)
        self.usual_surprise = 0.0

    def surprise(self, observation):
        return (self.predictor(observation) - self.target(observation).detach()).square().mean(-1)

    def shape_rewards(self, batch):
        """Only learning sees these. The logged score stays the environment's."""
        surprise = self.surprise(paddle.to_tensor(batch.next_observation)).numpy()
        self.usual_surprise = 0.9 * (self.usual_surprise or float(surprise.mean())) + 0.1 * float(surprise.mean())
        return batch.reward + self.config.bonus * surprise / (self.usual_surprise + 1e-8)

    def loss(self, output, minibatch):
        loss, metrics = super().loss(output, minibatch)
        surprise = self.surprise(minibatch.next_observation).mean()
        return loss + surprise, {**metrics, "surprise": surprise}

    def apply_gradients(self):
        self.predictor_optimizer.step(1e-3)
        return super().apply_gradients()


if __name__ == "__main__":
    main(["train", "--algo", f"{__file__}:CuriousPPO", "--env", "CueRecall", *sys.argv[1:]])
