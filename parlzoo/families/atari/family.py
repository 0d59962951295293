"""What the rest of parlzoo asks of Atari."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from parlzoo.config import Config, EnvConfig, EnvName, Key, Kind, Values, merge
from parlzoo.config.defaults import defaults
from parlzoo.distributed import Heartbeat
from parlzoo.envs import EnvSpec
from parlzoo.families.atari import names, report, scores
from parlzoo.families.atari.screen import AtariScreen, atari_meanings
from parlzoo.families.atari.vec_env import FRAME_SKIP, AtariEnv, AtariVecEnv, emulator_options
from parlzoo.families.base import Family, Section

if TYPE_CHECKING:
    from parlzoo.reports.groups import Group

_KWARGS = ("noop_max", "use_fire_reset", "full_action_space")


class Atari(Family):
    title, usage = "Atari games", "an Atari game"
    own_keys = ("sticky_actions", "image_size", "frame_stack", "flicker", "life_loss_ends_return")
    protocol_keys = ("frame_skip", *own_keys, *_KWARGS, "max_frames")
    screen, has_time_limit, env_bytes = AtariScreen, True, 2**19

    def claims(self, name: str) -> bool:
        return names.rom_of(name) is not None

    def canonical(self, name: str) -> str:
        return names.parse(name).name

    def implied_settings(self, name: str) -> Values:
        return names.parse(name).settings

    def known_names(self) -> list[str]:
        return names.atari_games()

    def defaults(self, algorithm: str, kind: Kind, env: EnvName) -> Values:
        return merge(
            defaults(algorithm, "image"), {"algorithm": {"scale_values": False}}
        )  # rewards are clipped instead

    def conflicts(self, config: Config, given: Values) -> Iterator[tuple[Key, str]]:
        if config.env.wrappers:
            yield ("env", "wrappers"), "can't wrap Atari's C++ environment. Build the game in a FILE.py:FACTORY."
        fix = "An Atari game takes full_action_space and use_fire_reset (true or false) and noop_max (0 to 1000)."
        for key, value in config.env.kwargs.items():
            if key not in _KWARGS or not isinstance(value, int) or not 0 <= value <= 1000:
                yield ("env", "kwargs", key), f"is {repr(value)[:60]}, which is not usable. {fix}"

    def make(self, spec: EnvSpec) -> AtariEnv:
        return AtariEnv(spec.config)

    def open(self, spec: EnvSpec, seeds: Sequence[int], heartbeat: Heartbeat | None) -> AtariVecEnv:
        return AtariVecEnv(spec.config, seeds)

    def trusts(self, spec: EnvSpec) -> bool:
        return True

    def action_meanings(self, spec: EnvSpec) -> list[str]:
        return atari_meanings(spec.config)

    def preprocessing(self, config: EnvConfig) -> Values:
        return {"atari": emulator_options(config)}

    def human_normalized(self, name: str, score: float) -> float | None:
        return scores.human_normalized(names.rom_of(name) or "", score)

    def protocol_values(self, config: EnvConfig) -> Values:
        options = emulator_options(config)
        flags = {key: bool(options.get(key)) for key in ("use_fire_reset", "full_action_space")}
        frames = {"frame_skip": FRAME_SKIP, "max_frames": options["max_num_frames_per_episode"]}
        return {**config.model_dump(), **options, **flags, **frames}

    def report(self, groups: list["Group"], draw: bool) -> Section:
        return report.section(groups)
