"""Train A2C with an LSTM on Pong. Takes the flags of `parlzoo train`, such as `--env Breakout`."""

import sys

from parlzoo.cli import main

main(["train", "--algo", "a2c", *sys.argv[1:]])
