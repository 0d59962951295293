"""PPO's defaults on Gymnasium's classic control: when the training score first meets each target, and the end score.

python benchmarks/classic.py [--seeds 1 2 3] [--stop] [--set KEY=VALUE] [ENV ...]
"""

import argparse
import json
import tempfile

import parlzoo
from parlzoo.config import merge, read_assignment

TARGETS = {"CartPole-v1": (475, 100_000), "Acrobot-v1": (-100, 300_000), "Pendulum-v1": (-200, 300_000)}
EPISODES = 32


class StopAt(parlzoo.Callback):
    def __init__(self, target):
        self.target = target

    def on_log(self, trainer, line):
        if line["episode/count"] >= EPISODES and line["episode/return_mean"] >= self.target:
            trainer.stop()


def measure(env, seed, settings, stop):
    target, steps = TARGETS[env]
    own = {"steps": steps, "actors": {"count": 0}, "run": {"eval_episodes": EPISODES}}  # none changes the learning
    with tempfile.TemporaryDirectory() as folder:
        run = parlzoo.train(
            merge(own, settings),
            algo="ppo",
            env=env,
            seed=seed,
            runs_dir=folder,
            progress=False,
            callbacks=[StopAt(target)] * stop,
        )
        lines = [line for line in run.metrics() if line["episode/count"] >= EPISODES]
    reached = next((line["step"] for line in lines if line["episode/return_mean"] >= target), None)
    curve = [round(line["episode/return_mean"]) for line in lines[:: max(len(lines) // 10, 1)]]
    return {
        "env": env,
        "seed": seed,
        "reached_at": reached,
        "evaluation": round(lines[-1]["eval/return"], 1),
        "curve": curve,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("envs", nargs="*", default=list(TARGETS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    parser.add_argument("--set", action="append", default=[])
    parser.add_argument("--stop", action="store_true", help="end each run, and evaluate, once it meets its target")
    options = parser.parse_args()
    given = merge(*(read_assignment(text).values for text in options.set))
    for name in options.envs:
        for number in options.seeds:
            print(json.dumps(measure(name, number, given, options.stop)), flush=True)
