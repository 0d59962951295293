"""Records one game as a GIF or an MP4. Frames go to the file as they are drawn, so memory stays flat."""

import contextlib
import importlib.util
import itertools
import logging
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from ale_py.vector_env import AtariVectorEnv
from PIL import GifImagePlugin, Image, ImageChops

from parlzoo import runs
from parlzoo.common import spaces, storage, tree
from parlzoo.common.sources import Source
from parlzoo.common.tree import Tree
from parlzoo.common.types import Decision
from parlzoo.distributed.heartbeat import Heartbeat
from parlzoo.envs import EnvSpec, Step, VecEnv, open_envs, seeds_for
from parlzoo.envs.atari import FRAME_SKIP, emulator_options
from parlzoo.envs.gym import GymVecEnv
from parlzoo.errors import TrainingError, UserError, summarize
from parlzoo.evaluation import EVALUATION_SEEDS
from parlzoo.exports.metadata import atari_meanings, gym_meanings
from parlzoo.policy import Policy, load
from parlzoo.video.dashboard import Dashboard, draw_observation

DEFAULT_STEPS = 2_000
GLIMPSE_STEPS = 500  # for someone who named no file, and is waiting to see the game
MAX_STEPS = 100_000
_UNCHANGED = 255  # the transparent entry of a GIF's palette
_log = logging.getLogger("parlzoo")


class Recording(NamedTuple):
    path: Path
    steps: int
    score: float
    finished: bool  # False if `max_steps` cut the game short


def play(
    source: str | Path | runs.Run,
    out: str | Path | None = None,
    *,
    seed: int = 0,
    greedy: bool = False,
    max_steps: int | None = None,
    model: Source | None = None,
    env: Source | None = None,
) -> Recording:
    """Record a game to `out`, a `.gif` or `.mp4` file. `model` and `env` replace the recorded ones.

    Without `out`, it goes to a new GIF in the working directory, named after `source`. `max_steps` is then 500
    by default, and otherwise 2,000.
    """
    if max_steps is None:
        max_steps = GLIMPSE_STEPS if out is None else DEFAULT_STEPS
    wanted = _default_out(source) if out is None else Path(out).expanduser()
    write = _write_gif if out is None else _choose_writer(wanted)
    if not 1 <= max_steps <= MAX_STEPS or seed < 0:
        raise UserError(f"Ask for 1 to {MAX_STEPS:,} steps, and a seed of 0 or more.")
    policy = load(source, model=model, seed=seed)
    screen = _open_screen(policy.env_spec(env), seed)
    with contextlib.closing(screen.envs):
        game = _Game(policy, screen, greedy, max_steps)
        storage.make_room(wanted)
        _log.info("Recording a game of up to %s steps...", f"{max_steps:,}")
        # It keeps the suffix, from which ffmpeg takes the format.
        partial = wanted.with_name(f".{wanted.stem}.{os.getpid()}{storage.PARTIAL}{wanted.suffix.lower()}")
        try:
            write(partial, game.frames(), screen.rate)
            path = partial.replace(_claim(wanted) if out is None else wanted)
        finally:
            partial.unlink(missing_ok=True)
    return Recording(path, game.steps, game.score, game.finished)


def pictures(policy: Policy, max_steps: int) -> list[Image.Image]:
    """The opening of the game that `play` records with a policy just loaded, without the panels."""
    screen = _open_screen(policy.env_spec(), 0)
    with contextlib.closing(screen.envs):
        return [picture for picture, _, _ in _Game(policy, screen, False, max_steps).moments()]


def _default_out(source: str | Path | runs.Run) -> Path:
    path = source.path if isinstance(source, runs.Run) else Path(source).expanduser()
    return Path(f"{path.resolve().name or 'game'}.gif")


def _claim(wanted: Path) -> Path:
    """Make an empty file called `wanted`, or with the first free number after its stem."""
    path, number = wanted, 1
    while True:
        try:
            path.touch(exist_ok=False)
        except FileExistsError:
            number += 1
            path = wanted.with_stem(f"{wanted.stem}-{number}")
        else:
            return path


def _open_screen(env_spec: EnvSpec, seed: int) -> "_AtariScreen | _GymScreen":
    # The seeds of `parlzoo eval`, so that the two play the same game.
    return (_AtariScreen if env_spec.is_atari else _GymScreen)(env_spec, seeds_for(1, EVALUATION_SEEDS, seed)[0])


class _AtariScreen:
    """The vector environment can't render, so a second one, in colour and at full size, plays the same game."""

    rate = 60 / FRAME_SKIP

    def __init__(self, env_spec: EnvSpec, seed: int) -> None:
        self.envs: VecEnv = open_envs(env_spec, [seed])
        self.meanings = atari_meanings(env_spec.config)
        looks = {"grayscale": False, "img_height": 210, "img_width": 160, "stack_num": 1}
        self._twin = AtariVectorEnv(num_envs=1, num_threads=1, **{**emulator_options(env_spec.config), **looks})
        self._pixels = self._twin.reset(seed=np.array([seed]))[0]

    def advance(self, slots: np.ndarray, action: np.ndarray) -> Step:
        self.envs.send(slots, action)
        step = self.envs.receive()
        self._pixels, reward, terminated, truncated, _ = self._twin.step(action.astype(np.int32))
        if reward[0] != step.reward[0] or (terminated | truncated)[0] != step.first[0]:
            raise TrainingError("The emulator that draws the game fell out of step. Check env.kwargs.")
        return step

    def picture(self) -> Image.Image | None:
        return Image.fromarray(self._pixels[0, 0])


class _GymScreen:
    def __init__(self, env_spec: EnvSpec, seed: int) -> None:
        self._env_spec = env_spec
        self.envs: VecEnv = GymVecEnv(self._make, [seed], Heartbeat())
        self.meanings = gym_meanings(self._env)
        self._renders = self._env.render_mode == "rgb_array"
        self.rate = float(np.clip(self._env.metadata.get("render_fps") or 4, 1, 50))  # a GIF can go no faster

    def advance(self, slots: np.ndarray, action: np.ndarray) -> Step:
        self.envs.send(slots, action)
        return self.envs.receive()

    def picture(self) -> Image.Image | None:
        if self._renders:
            try:
                return Image.fromarray(np.asarray(self._env.render(), np.uint8)).convert("RGB")
            except Exception as error:
                self._renders = False
                _log.warning("The environment can't render, so its observation is drawn. %s", summarize(error))
        return None

    def _make(self) -> gymnasium.Env:
        env_spec = self._env_spec
        self._env = env_spec.make()
        if "rgb_array" in self._env.metadata.get("render_modes", ()) and self._env.render_mode != "rgb_array":
            config = env_spec.config.model_copy(
                update={"kwargs": {**env_spec.config.kwargs, "render_mode": "rgb_array"}}
            )
            try:
                plain, self._env = self._env, env_spec._replace(config=config).make()
                plain.close()
            except (UserError, TypeError):  # its factory takes no render_mode, but most read it only as they render
                self._env.unwrapped.render_mode = "rgb_array"
        return self._env


class _Game:
    def __init__(self, policy: Policy, screen: _AtariScreen | _GymScreen, greedy: bool, max_steps: int) -> None:
        self._policy, self._screen, self._greedy, self._max_steps = policy, screen, greedy, max_steps
        self.steps, self.score, self.finished = 0, 0.0, False
        policy.spaces.check_fits(screen.envs.spaces)

    def moments(self) -> Iterator[tuple[Image.Image, Decision, Tree]]:
        """For each step: the game's picture, the decision taken there, and the memory after it."""
        player, env_spaces, screen = self._policy.player, self._policy.spaces, self._screen
        step, action = screen.envs.receive(), spaces.zeros_action(env_spaces.action, (1,))
        while not self.finished and self.steps < self._max_steps:
            decision = (player.predict if self._greedy else player.sample)(step.inputs(action), step.slots)
            picture = screen.picture() or draw_observation(tree.take(step.observation, 0), env_spaces.observation)
            yield picture, tree.take(decision, 0), tree.take(player.state(step.slots), 0)
            action = decision.action
            step = screen.advance(step.slots, action)
            self.steps, self.finished = self.steps + 1, bool(step.episodes)
            self.score = step.episodes[0].score if self.finished else self.score + float(step.reward[0])

    def frames(self) -> Iterator[Image.Image]:
        """One for each step, and a last one with the final score."""
        dashboard = Dashboard(self._policy.spaces.action, self._screen.meanings)
        for moment in self.moments():
            frame = dashboard.draw(*moment)
            yield dashboard.caption(frame, f"Step {self.steps}    Score {self.score:g}")
        yield dashboard.caption(
            frame, f"Step {self.steps}    {'Final score' if self.finished else 'Score'} {self.score:g}"
        )


def _choose_writer(out: Path) -> Callable[[Path, Iterator[Image.Image], float], None]:
    suffix = out.suffix.lower()
    if suffix not in (".gif", ".mp4") or out.is_dir():
        raise UserError(f"Can't record to {out}. Name a file that ends in .gif or .mp4.")
    if blocker := next((parent for parent in out.parents if parent.is_file()), None):
        raise UserError(f"{blocker} is a file, so {out} can't be made. Record under another name.")
    if suffix == ".mp4" and not all(importlib.util.find_spec(name) for name in ("imageio", "imageio_ffmpeg")):
        raise UserError('An MP4 needs imageio and its ffmpeg. Run `pip install "parlzoo[video]"`, or record a .gif.')
    return _write_gif if suffix == ".gif" else _write_mp4


def _write_gif(path: Path, frames: Iterator[Image.Image], rate: float) -> None:
    """Frame by frame, because `Image.save` would hold them all. Each stores only the pixels that changed."""
    with path.open("wb") as file:
        before = None
        for frame, following in itertools.pairwise(itertools.chain(frames, [None])):
            assert frame is not None
            indexed = frame.quantize(_UNCHANGED, Image.Quantize.FASTOCTREE)
            indexed.putpalette(bytes(indexed.getpalette() or []).ljust(768, b"\0"))
            if before is None:
                file.writelines(GifImagePlugin.getheader(indexed.copy(), info={"loop": 0})[0])
            else:
                red, green, blue = ImageChops.difference(frame, before).split()
                changed = ImageChops.lighter(ImageChops.lighter(red, green), blue)
                indexed.paste(_UNCHANGED, mask=changed.point([255] + [0] * 255))
            milliseconds = 1500 if following is None else round(100 / rate) * 10  # time to read the score
            options: dict[str, Any] = {"duration": milliseconds, "disposal": 1, "transparency": _UNCHANGED}
            file.writelines(chunks := GifImagePlugin.getdata(indexed, include_color_table=True, **options))
            chunks.clear()  # Pillow keeps the list in a class, which only the cycle collector frees
            before = frame
        file.write(b";")


def _write_mp4(path: Path, frames: Iterator[Image.Image], rate: float) -> None:
    import imageio.v2

    with imageio.v2.get_writer(path, fps=rate, ffmpeg_log_level="error") as writer:
        for frame in frames:
            writer.append_data(np.asarray(frame))  # type: ignore[attr-defined]
