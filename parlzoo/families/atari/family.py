"""What the rest of parlzoo asks of Atari."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import gymnasium

from parlzoo.config import Config, EnvConfig, Key, Kind, Layer, Values, merge
from parlzoo.config.defaults import defaults
from parlzoo.distributed import Heartbeat
from parlzoo.envs import EnvSpec, VecEnv
from parlzoo.envs.screen import Screen
from parlzoo.families.atari import names, python_game, report, scores
from parlzoo.families.atari.python_game import PythonGame, PythonGames
from parlzoo.families.atari.screen import AtariScreen, atari_meanings
from parlzoo.families.atari.vec_env import FRAME_SKIP, AtariEnv, AtariVecEnv, emulator_options
from parlzoo.families.base import Family, Section

if TYPE_CHECKING:
    from parlzoo.reports.groups import Group

_KWARGS = ("noop_max", "use_fire_reset", "full_action_space")
# The protocol of the published scores: 10M frames, and no use of lives (Machado et al., 2018).
_V5: Values = {"steps": 2_500_000, "env": {"life_loss_ends_return": False}}


class Atari(Family):
    title, usage = "Atari games", "an Atari game"
    own_keys = ("sticky_actions", "image_size", "frame_stack", "flicker", "life_loss_ends_return")
    protocol_keys = ("frame_skip", *own_keys, *_KWARGS, "max_frames")
    has_time_limit, normalizes_once, env_bytes = True, True, 2**19

    def claims(self, name: str) -> bool:
        return names.is_subset(name) or names.rom_of(name) is not None

    def canonical(self, name: str) -> str:
        return names.parse(name).name

    def implied_settings(self, name: str) -> Values:
        return names.parse(name).settings

    def known_names(self) -> list[str]:
        return names.atari_games()

    def expand(self, name: str) -> list[str]:
        return names.expand(name)

    def defaults(self, algorithm: str, kind: Kind, env: Values) -> Values:
        encoder = {"encoder": "mlp"} if env.get("kwargs", {}).get("obs_type") == "ram" else {}
        # Its rewards are clipped, and so need no scale.
        return merge(defaults(algorithm, "image"), {"algorithm": {"scale_values": False}, "model": encoder})

    def version_defaults(self, name: str, algorithm: str) -> Values:
        return _V5 if names.is_v5(name) else {}

    def versioned_name(self, config: EnvConfig) -> str:
        return names.v5_id(config.name) if config.sticky_actions == names.STICKY_ACTIONS else config.name

    def remarks(self, layers: Sequence[Layer], config: Config) -> Iterator[str]:
        game = config.env.name
        stored = any("versions" in layer.values for layer in layers)  # a run's own config, as on a resume
        if self.claims(game) and not config.env.sticky_actions and not stored:
            yield (
                f"{game} is deterministic, so an agent can learn it by heart. "
                f"For sticky actions, and scores that compare with published ones, use {names.v5_id(game)}."
            )

    def conflicts(self, config: Config, given: Values) -> Iterator[tuple[Key, str]]:
        fix = (
            "An Atari game takes full_action_space and use_fire_reset (true or false), noop_max, mode and "
            "difficulty (0 to 1000), and obs_type (grayscale or ram)."
        )
        for key, value in config.env.kwargs.items():
            is_number = key in (*_KWARGS, "mode", "difficulty") and isinstance(value, int) and 0 <= value <= 1000
            if not is_number and not (key == "obs_type" and value in ("grayscale", "ram")):
                yield ("env", "kwargs", key), f"is {repr(value)[:60]}, which is not usable. {fix}"

    def create(self, spec: EnvSpec) -> PythonGame:
        return PythonGame(spec.config)

    def make(self, spec: EnvSpec) -> gymnasium.Env:
        return super().make(spec) if python_game.is_needed(spec.config) else AtariEnv(spec.config)

    def open(self, spec: EnvSpec, seeds: Sequence[int], heartbeat: Heartbeat | None) -> VecEnv:
        if not python_game.is_needed(spec.config):
            return AtariVecEnv(spec.config, seeds, own_flicker=spec.training)
        games = PythonGames(spec.make, seeds, heartbeat or Heartbeat())
        games.life_loss_ends_return = spec.config.life_loss_ends_return
        return games

    def screen(self, spec: EnvSpec, seed: int) -> Screen:
        return (Screen if python_game.is_needed(spec.config) else AtariScreen)(spec, seed)

    def trusts(self, spec: EnvSpec) -> bool:
        return not spec.wrappers

    def action_meanings(self, spec: EnvSpec) -> list[str]:
        return super().action_meanings(spec) if spec.wrappers else atari_meanings(spec.config)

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
        return report.section(groups, draw)
