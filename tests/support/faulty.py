"""An environment that goes wrong on request. It imports no Paddle, so that a worker starts quickly."""

import os
import signal
import subprocess
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

NAME = f"{Path(__file__).resolve()}:Faulty"


class Faulty(gymnasium.Env):
    """`fault` strikes at this environment's step `at`; with 0, while it is being made."""

    observation_space, action_space = Box(-1, 1, (3,), np.float32), Discrete(2)

    def __init__(self, fault=None, at=0):
        self.fault, self.at, self.steps = fault, at, 0
        self.strike()

    def strike(self):
        fault = self.fault if self.steps == self.at else None
        if fault == "raise":
            raise ConnectionError("the simulator went away")
        if fault == "hang":
            Path("hanging").touch()
            time.sleep(3600)
        if fault == "exit":
            os._exit(7)
        if fault == "fork and exit":
            if os.fork() == 0:
                while not Path("release").exists():
                    time.sleep(0.05)
            os._exit(7)
        if fault == "killed":
            os.kill(os.getpid(), signal.SIGKILL)
        if fault == "print":
            print("a line from the environment")
        return fault

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(3, np.float32), {}

    def step(self, action):
        self.steps += 1
        fault = self.strike()
        observation = self.np_random.uniform(-1, 1, 4 if fault == "shape" else 3).astype(np.float32)
        observation[0] = np.nan if fault == "nan" else observation[0]
        result = observation, np.nan if fault == "nan reward" else float(action), self.steps % 5 == 0, False, {}
        return result[:4] if fault == "old gym" else result


class Simulator:
    """For a worker to host. It starts a process, writes its id to a file, and never ends it."""

    def __init__(self, file, heartbeat):
        file.write_text(str(subprocess.Popen(["sleep", "600"]).pid))

    def close(self):
        pass
