"""What merging repeated patches saves in each game: the convolutions' forward and backward pass, on one core."""

import argparse
import time
from pathlib import Path
from unittest import mock

import numpy as np
import paddle
from gymnasium.spaces import Box
from report import RESULTS, print_table, save

from parlzoo import layers
from parlzoo.common.runtime import using_threads
from parlzoo.config import EnvConfig
from parlzoo.families.atari.vec_env import AtariVecEnv
from parlzoo.layers.kernels import repeats, run_layers

GAMES = ["Pong", "Breakout", "SpaceInvaders", "Seaquest", "BeamRider"]
# For each encoder: the frames, and the envs and steps of a minibatch in the workload that uses it.
CASES = {"nature": ({"image_size": 84, "frame_stack": 4}, 2, 128), "small": ({}, 16, 16)}
OPENING_STEPS = 150  # in which all games look alike
ROUNDS = 5


def random_play(config: EnvConfig, slots: int, steps: int) -> np.ndarray:
    envs, frames = AtariVecEnv(config, list(range(slots))), []
    envs.spaces.action.seed(0)
    for _ in range(OPENING_STEPS + steps):
        step = envs.receive()
        frames.append(step.observation.copy())
        envs.send(step.slots, np.array([envs.spaces.action.sample() for _ in step.slots]))
    envs.close()
    return np.concatenate(frames[OPENING_STEPS:])


def convolutions(name: str, frames: np.ndarray) -> paddle.nn.Sequential:
    encoder = list(getattr(layers, name)(Box(0, 255, frames.shape[1:], np.uint8), name == "small").children())
    if isinstance(encoder[0], layers.Normalize):
        encoder[0].fit(frames.mean(0), frames.var(0))
    end = next(index for index, layer in enumerate(encoder) if isinstance(layer, paddle.nn.Flatten))
    return paddle.nn.Sequential(*encoder[:end])


def milliseconds(stack: paddle.nn.Sequential, frames: np.ndarray) -> float:
    x, seconds = paddle.to_tensor(frames), []
    for _ in range(ROUNDS):
        start = time.process_time()
        y = run_layers(stack, x)
        y.backward(y.detach())
        seconds.append(time.process_time() - start)
    return 1000 * min(seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("games", nargs="*", default=GAMES)
    parser.add_argument("--out", type=Path, default=RESULTS, help="folder for the JSON results")
    args, rows, results = parser.parse_args(), [], {}
    for game in args.games:
        rows.append([game])
        for name, (options, slots, steps) in CASES.items():
            frames = random_play(EnvConfig.model_validate({"name": game, **options}), slots, steps)
            stack = convolutions(name, frames)
            with using_threads(1):
                merged = milliseconds(stack, frames)
                with mock.patch.object(repeats, "are_common", return_value=False):
                    whole = milliseconds(stack, frames)
            results[f"{game}, {name}"] = {"whole_ms": whole, "merged_ms": merged}
            rows[-1].append(f"{whole:.0f} to {merged:.0f} ms ({whole / merged:.1f}x)")
    print_table(["Game", *CASES], rows)
    save(args.out / "patches.json", results)


if __name__ == "__main__":
    main()
