"""Train PPO with an LSTM on Pong. Takes the flags of `parlzoo train`, such as `--env Breakout`."""

import sys

from parlzoo.cli import main

main(["train", "--algo", "ppo", *sys.argv[1:]])
