"""A running Unity scene, seen through the one behaviour that is trained."""

import contextlib
import itertools
import logging
import time
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from parlzoo.common.spaces import Spaces
from parlzoo.config import EnvConfig
from parlzoo.distributed import Heartbeat
from parlzoo.errors import TrainingError, UserError, suggest
from parlzoo.families.unity import messages
from parlzoo.families.unity.link import QUIT, Link
from parlzoo.families.unity.options import UnityOptions, base_name
from parlzoo.families.unity.process import PlayerProcess
from parlzoo.families.unity.vec_env import Report

# Unity names a behaviour only when one of its agents first asks for an action.
LOOK_STEPS = 20  # to see what there is to choose from
SEARCH_STEPS = 1000  # to find the one that was named
_LONGEST_GAP = 1.0  # seconds; a longer one means that the job was suspended, which is not Unity's fault
_log = logging.getLogger("parlzoo")


class Scene:
    """`program` is a built player, or None for the Editor. Of several behaviours, a `preferred` one is chosen."""

    spaces: Spaces

    def __init__(
        self, config: EnvConfig, program: Path | None, seed: int, heartbeat: Heartbeat, preferred: Sequence[str] = ()
    ) -> None:
        self._config, self._options, self._heartbeat = config, UnityOptions.model_validate(config.kwargs), heartbeat
        self._name = "The Unity Editor" if program is None else f"The Unity player {program}"
        self.behavior = self._options.behavior
        self.user: object = None
        self.kept = False  # whether `close` leaves it running, for its next user
        self._brains: dict[str, Any] = {}
        self._behaviors: dict[str, messages.Behavior] = {}
        self._checked: set[str] = set()
        self._agents: dict[str, list[Any]] = {}  # of the last message, by behaviour
        self._connected = self._started = self._closed = False
        self._troubled_at: float | None = None
        self._player: PlayerProcess | None = None
        self._link = Link(self._options.port if program is None else 0)
        try:
            if program is None:
                _log.warning("Press Play in the Unity Editor now. Waiting for it on 127.0.0.1:%d.", self._link.port)
            else:
                self._player = PlayerProcess(program, self._link.port, self._options)
            self._start_clock()
            self._greet(seed)
            self._opening: list[Report] | None = self._find_behavior(preferred)
            self._started = True
        except BaseException:
            self.close()
            raise

    @property
    def others(self) -> list[str]:
        """The behaviours, of those seen so far, that are not trained."""
        return [name for name in self._behaviors if not self._is_ours(name)]

    def reset(self, user: object) -> list[Report]:
        self.user, opening, self._opening = user, self._opening, None
        return opening or self._run(messages.reset(self._options))

    def step(self, actions: dict[Hashable, np.ndarray]) -> list[Report]:
        return self._run(self._actions(actions))

    def close(self) -> None:
        if not self.kept and not self._closed:
            self._closed = True
            with contextlib.ExitStack() as stack:
                if self._player is not None:
                    stack.callback(self._player.close, self._connected)
                self._link.close()

    def _greet(self, seed: int) -> None:
        hello = self._receive().rl_initialization_output
        self._connected, self._package_version = True, hello.package_version
        if hello.communication_version.partition(".")[0] != messages.PROTOCOL.partition(".")[0]:
            raise UserError(
                f"{self._name} speaks version {hello.communication_version!r} of ML-Agents' protocol, and parlzoo "
                f"{messages.PROTOCOL}. Use a com.unity.ml-agents package whose protocol is 1.x."
            )
        self._link.answer(messages.greeting(seed))
        self._receive()  # an empty call, whose answer is the first command

    def _find_behavior(self, preferred: Sequence[str]) -> list[Report]:
        self._exchange(messages.reset(self._options))
        for steps in itertools.count():
            if self.behavior is None and self._behaviors and steps >= LOOK_STEPS:
                self.behavior = self._choose(preferred)
            if len(self.others) < len(self._behaviors):
                # Agents that were given idle actions meanwhile start again.
                return self._run(messages.reset(self._options) if steps else None)
            if self._behaviors and steps >= SEARCH_STEPS:
                self._reject_behavior()
            self._exchange(self._actions({}))
            self._watch()
        raise AssertionError

    def _choose(self, preferred: Sequence[str]) -> str:
        names = sorted(set(map(base_name, self._behaviors)))
        liked = [name for name in names if name in map(base_name, preferred)]
        if len(names) > 1 and len(liked) != 1:
            raise UserError(
                f"The scene has several behaviours: {', '.join(sorted(self._behaviors))}. "
                "Choose one with --set env.kwargs.behavior=NAME."
            )
        return (liked or names)[0]

    def _reject_behavior(self) -> NoReturn:
        hint = suggest(str(self.behavior), [*self._behaviors, *map(base_name, self._behaviors)])
        raise UserError(
            f"No agent of the behaviour {self.behavior!r} asked for an action, only those of "
            f"{', '.join(sorted(self._behaviors))}. Check env.kwargs.behavior.{hint}"
        )

    def _is_ours(self, name: str) -> bool:
        return self.behavior in (name, base_name(name))

    def _run(self, command: Any) -> list[Report]:
        """Run until an agent of ours asks for an action. With no command, begin from the last message."""
        if self._started:
            self._start_clock()
        ended: list[Report] = []
        while True:
            if command is not None:
                self._exchange(command)
            reports = self._read()
            ended += [report for report in reports if report.done]
            if asking := {report.agent: report for report in reports if not report.done}:
                return [*ended, *asking.values()]
            self._watch()
            command = self._actions({})

    def _read(self) -> list[Report]:
        reports: list[Report] = []
        try:
            for name in filter(self._is_ours, self._agents):
                if name not in self._checked:
                    env_spaces = self._behaviors[name].read_spaces()
                    if self._checked and env_spaces != self.spaces:
                        raise UserError(f"The teams of {self.behavior} differ in their spaces. Name one, as in {name}.")
                    self.spaces = env_spaces
                    self._checked.add(name)
                reports += map(self._behaviors[name].report, self._agents[name])
        except UserError as error:
            if self._started:
                raise TrainingError(f"the environment gave a bad value. {error}") from None
            raise
        return reports

    def _actions(self, chosen: dict[Hashable, np.ndarray]) -> Any:
        """Unity pairs actions with the agents that asked by their order."""
        actions = {
            name: [self._behaviors[name].action(a, chosen.get((name, a.id))) for a in agents if not a.done]
            for name, agents in self._agents.items()
        }
        return messages.step({name: some for name, some in actions.items() if some})

    def _exchange(self, command: Any) -> None:
        self._link.answer(command)
        infos = self._receive().rl_output.agentInfos
        self._agents = {name: list(infos[name].value) for name in sorted(infos) if infos[name].value}
        for name in self._agents.keys() - self._behaviors.keys():
            if name not in self._brains:
                self._fail(f"sent agents of {name!r} without describing that behaviour.")
            self._behaviors[name] = messages.Behavior(self._brains[name], self._agents[name][0], self._package_version)

    def _receive(self) -> Any:
        message = self._link.receive(self._watch)
        self._heartbeat.beat()
        if message.header.status == QUIT:
            self._fail("left Play mode." if self._player is None else "quit.")
        output = message.unity_output
        self._brains |= {brain.brain_name: brain for brain in output.rl_initialization_output.brain_parameters}
        return output

    def _start_clock(self) -> None:
        self._waited, self._watched_at = 0.0, time.monotonic()

    def _watch(self) -> None:
        """Raise as soon as it is clear that what we wait for won't come."""
        self._heartbeat.beat()  # a worker's own time-out would say less than these errors
        now = time.monotonic()
        self._waited, self._watched_at = self._waited + min(now - self._watched_at, _LONGEST_GAP), now
        limit = self._config.timeout if self._started else self._config.startup_timeout
        if self._player is not None:
            if how := self._player.exit():
                self._connected, connected = False, self._connected
                hint = "" if connected or self._options.no_graphics else " With no display, set env.kwargs.no_graphics."
                self._fail(f"{how}{'' if connected else ' before it connected'}.{hint}")
            if not self._behaviors:
                self._watch_log(self._player, limit / 10)
        if self._waited > limit:
            self._time_out(limit)

    def _watch_log(self, player: PlayerProcess, grace: float) -> None:
        line, gave_up = player.trouble()
        if gave_up and not self._connected:
            self._fail("is running, but failed to connect.")
        if line is not None:  # many a scene throws one and still works, so it gets a little longer
            self._troubled_at = self._waited if self._troubled_at is None else self._troubled_at
            if self._waited - self._troubled_at > grace:
                fix = "Fix it, or if it is harmless, raise env.startup_timeout."
                self._fail(f"threw an exception, and had not started {grace:g} s later. {fix}")

    def _time_out(self, limit: float) -> NoReturn:
        more = f"If it is only slow, raise env.{'timeout' if self._started else 'startup_timeout'}."
        if self._started:
            self._fail(f"asked for no action of {self.behavior} within {limit:g} s. {more}")
        if self.behavior is not None and self._behaviors and len(self.others) == len(self._behaviors):
            self._reject_behavior()
        if self._connected:
            fix = "Give each agent a Decision Requester, and the Behavior Type Default."
            self._fail(f"connected, but no agent asked for an action within {limit:g} s. {fix} {more}")
        fix = "Press Play after parlzoo asks for it." if self._player is None else "Its scene must hold an agent."
        self._fail(f"did not connect within {limit:g} s. {fix} {more}")

    def _fail(self, problem: str) -> NoReturn:
        raise TrainingError(f"{self._name} {problem}{self._player.excerpt() if self._player else ''}")
