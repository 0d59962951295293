"""The work that every contestant is given, and the commands that give it to parlzoo."""

import sys
from dataclasses import dataclass

from processes import ROOT

ENDLESS = ["--steps", "1000000000"]
# Naming the game gives IMPALA's defaults, without the quick start's tuning.
EXAMPLE = [sys.executable, str(ROOT / "examples" / "impala" / "train.py"), "--env", "ALE/Pong-v5"]


@dataclass(frozen=True)
class Workload:
    """An LSTM that is trained through the whole rollout. In Atari, a step is four frames."""

    name: str
    envs: int
    rollout: int
    epochs: int
    minibatches: int
    env: str = "Pong"
    image_size: int = 84
    frame_stack: int = 4
    encoder: str = "nature"
    hidden_size: int = 256
    normalize: bool = False
    learning_rate: float = 2.5e-4


PPO = Workload("ppo", envs=8, rollout=128, epochs=4, minibatches=4)
ONE_PASS = Workload("one-pass", envs=16, rollout=32, epochs=1, minibatches=1)
VECTORS = Workload("vectors", envs=16, rollout=32, epochs=4, minibatches=4, encoder="mlp", hidden_size=64)
# For the peers' learning curves: the frames and the network size of parlzoo's defaults, with a usual PPO recipe.
SMALL = Workload(
    "small",
    envs=32,
    rollout=32,
    epochs=3,
    minibatches=4,
    image_size=42,
    frame_stack=1,
    encoder="small",
    hidden_size=128,
    normalize=True,
    learning_rate=1e-3,
)


def _flags(graph: str, settings: dict[str, object]) -> list[str]:
    flags = [*ENDLESS, "--graph", graph, "--device", "cpu"]
    for key, value in {"run.log_interval": 1, **settings}.items():
        flags += ["--set", f"{key}={str(value).lower()}"]
    return flags


def example_command(graph: str = "dynamic", settings: dict[str, object] | None = None) -> list[str]:
    return [*EXAMPLE, *_flags(graph, settings or {})]


def parlzoo_command(algo: str, work: Workload, graph: str = "dynamic") -> list[str]:
    frames = {"env.image_size": work.image_size, "env.frame_stack": work.frame_stack}
    settings: dict[str, object] = {
        "env.num_envs": work.envs,
        **({"run.log_interval": 4096} if work.encoder == "mlp" else frames),
        "model.encoder": work.encoder,
        "model.core": "lstm",
        "model.hidden_size": work.hidden_size,
        "model.normalize": work.normalize,
        "model.join_input": False,
        "model.previous_action": False,  # the peers' cores don't read it
        "algorithm.rollout_length": work.rollout,
        "algorithm.epochs": work.epochs,
        "algorithm.minibatches": work.minibatches,
        "algorithm.optimizer": "adam",
    }
    return [sys.executable, "-m", "parlzoo", "train", "--algo", algo, "--env", work.env, *_flags(graph, settings)]
