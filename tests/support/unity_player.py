"""A stand-in for a Unity player: a process that takes a player's flags and speaks ML-Agents' gRPC protocol.

Each agent sees one of two cues, then nothing for 1 to 4 decisions, then a prompt to name the cue, for 1 or -1.
Agents join late, decide every 1, 2 or 3 ticks, and now and then leave to be replaced by one with a new id.
"""

import argparse
import io
import itertools
import json
import random
import shlex
import sys
import time
from pathlib import Path

HEIGHT, WIDTH = 16, 20
ACTIONS = {"discrete": (0, [3]), "branches": (0, [3, 2]), "continuous": (2, []), "hybrid": (1, [3])}
GRPC_FAILURE = (
    "Unexpected exception when trying to initialize communication: System.IO.IOException: "
    'Error loading native library "/Game.app/Contents/Plugins/libgrpc_csharp_ext.x64.bundle"'
)


def command(*flags):
    return [sys.executable, __file__, *map(str, flags)]


def build(folder, *flags, script=None, name="Recall.x86_64"):
    """The name of an environment whose player is this one, or else a shell script that finds its log in $LOG."""
    body = f'exec {shlex.join(command(*flags))} "$@"' if script is None else f'LOG="$4"\n{script}'
    (path := folder / name).write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return f"unity/{path}"


def picture(light):
    """`[H, W, 3]`, and different along each axis."""
    import numpy as np

    rows, columns, colours = np.indices((HEIGHT, WIDTH, 3))
    return (rows * 7 + columns + colours * 40 + light * 9).astype(np.uint8)


class Agent:
    ids = itertools.count(100)

    def __init__(self, behavior, rng, tick):
        self.behavior, self.rng, self.id = behavior, rng, next(self.ids)
        self.period, self.due = rng.choice([1, 1, 2, 3]), tick
        self.begin()

    def begin(self):
        self.cue, self.time, self.reward = self.rng.randrange(2), 0, None
        self.prompt_at = self.rng.randint(2, 5)

    @property
    def light(self):
        return self.cue if self.time == 0 else 2 if self.time == self.prompt_at else 3

    @property
    def forbidden(self):
        """The choice of the first branch that is masked."""
        return 2 if self.time == self.prompt_at else self.time % 3

    def act(self, action):
        if action.discrete_actions:
            assert action.discrete_actions[0] != self.forbidden, "a masked action"
        assert all(abs(number) <= 1 for number in action.continuous_actions), "an action out of bounds"
        answer = action.discrete_actions[0] if action.discrete_actions else int(action.continuous_actions[0] > 0)
        if self.time == self.prompt_at:
            self.reward = 1.0 if answer == self.cue else -1.0
        self.time += 1


class Scene:
    def __init__(self, options, seed):
        self.options, self.rng, self.described = options, random.Random(seed), set()
        self.continuous, self.branches = ACTIONS[options.actions]

    def reset(self):
        self.tick, self.asking = 0, {}
        behaviors = enumerate(self.options.behaviors)
        self.agents = [Agent(b, self.rng, 2 * k + n) for k, b in behaviors for n in range(self.options.agents)]

    def act(self, actions):
        for behavior, agents in self.asking.items():
            for agent, action in zip(agents, actions[behavior].value, strict=True):
                agent.act(action)

    def advance(self, output):
        """Run until some agent has something to say."""
        self.asking = {}
        while not output.rl_output.agentInfos:
            for index, agent in enumerate(self.agents):
                if agent.due > self.tick:
                    continue
                agent.due = self.tick + agent.period
                cut = agent.time == self.options.max_step
                if agent.reward is not None or cut:
                    self.tell(output, agent, done=True, max_step_reached=cut, reward=agent.reward or 0.0)
                    if self.rng.random() < 0.2:
                        self.agents[index] = Agent(agent.behavior, self.rng, self.tick + self.rng.randint(1, 6))
                        continue
                    agent.begin()
                mask = [choice == agent.forbidden for choice in range(3)] + [False] * sum(self.branches[1:])
                self.tell(output, agent, action_mask=mask if self.branches else [])
                self.asking.setdefault(agent.behavior, []).append(agent)
            self.tick += 1

    def tell(self, output, agent, **fields):
        info = output.rl_output.agentInfos[agent.behavior].value.add(id=agent.id, **fields)
        if self.options.camera:
            self.film(info.observations.add(name="Camera"), agent.light)
        lights = [float(agent.light == light) for light in range(3)]
        if self.options.fault == "nan" and self.tick > 60:
            lights[0] = float("nan")
        for part in (lights[:2], lights[2:]):
            info.observations.add(name="Vector", shape=[len(part)], float_data={"data": part})
        if agent.behavior not in self.described:
            self.described.add(agent.behavior)
            spec = {
                "num_continuous_actions": self.continuous,
                "num_discrete_actions": len(self.branches),
                "discrete_branch_sizes": self.branches,
            }
            output.rl_initialization_output.brain_parameters.add(brain_name=agent.behavior, action_spec=spec)

    def film(self, sensor, light):
        from PIL import Image

        pixels, first = picture(light), self.options.camera == "chw"
        sensor.shape.extend([3, HEIGHT, WIDTH] if first else [HEIGHT, WIDTH, 3])
        sensor.dimension_properties.extend([1, 2, 2] if first else [2, 2, 1])
        Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
        sensor.compression_type, sensor.compressed_data = 1, file.getvalue()


def play(options):
    import grpc
    from mlagents_envs.communicator_objects.command_pb2 import RESET
    from mlagents_envs.communicator_objects.unity_message_pb2 import UnityMessageProto
    from mlagents_envs.communicator_objects.unity_output_pb2 import UnityOutputProto
    from mlagents_envs.communicator_objects.unity_to_external_pb2_grpc import UnityToExternalProtoStub

    channel = grpc.insecure_channel(f"127.0.0.1:{options.mlagents_port}", [("grpc.enable_http_proxy", 0)])
    stub, record = UnityToExternalProtoStub(channel), {"argv": sys.argv[1:], "resets": 0}

    def exchange(output=None, status=200):
        answer = stub.Exchange(UnityMessageProto(header={"status": status}, unity_output=output))
        if answer.header.status != 200:
            if options.record:
                options.record.write_text(json.dumps(record))
            sys.exit(0)
        return answer.unity_input

    hello = {"communication_version": options.protocol, "package_version": "2.2.1-exp.1"}
    greeting = exchange({"rl_initialization_output": {**hello, "capabilities": {"baseRLCapabilities": True}}})
    scene, order = Scene(options, greeting.rl_initialization_input.seed), exchange().rl_input
    for count in itertools.count():
        if options.fault == "silent" or (options.fault == "stall" and count == 60):
            time.sleep(600)
        if options.fault == "crash" and count == 60:
            Path(options.logFile).write_text("Loading\nIndexOutOfRangeException: Index was outside\n  at Agent.Act\n")
            sys.exit(3)
        if options.fault == "stop" and count == 60:
            exchange(status=400)
        if order.command == RESET:
            record |= {"resets": record["resets"] + 1, "side_channel": order.side_channel.hex()}
            scene.reset()
        else:
            scene.act(order.agent_actions)
        scene.advance(output := UnityOutputProto())
        order = exchange(output).rl_input


if __name__ == "__main__":
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--mlagents-port", required=True)
    parser.add_argument("-logFile")
    parser.add_argument("--behaviors", nargs="+", default=["Recall?team=0"])
    parser.add_argument("--agents", type=int, default=6, help="of each behaviour")
    parser.add_argument("--actions", choices=ACTIONS, default="discrete")
    parser.add_argument("--camera", choices=["hwc", "chw"])
    parser.add_argument("--max-step", type=int)
    parser.add_argument("--protocol", default="1.5.0")
    parser.add_argument("--fault", choices=["silent", "stall", "crash", "stop", "nan"])
    parser.add_argument("--record", type=Path, help="where to write what it was told, when it is told to quit")
    play(parser.parse_known_args()[0])
