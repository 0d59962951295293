"""Every config key. docs/config.md describes them, and `defaults.py` has what differs by algorithm."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, PrivateAttr, field_validator

from parlzoo.common.moments import Statistics
from parlzoo.config import registry
from parlzoo.config.values import Amount, Count, Device, Fraction, Kwargs, Positive, Schedule, Whole, Word, one_of


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, ser_json_inf_nan="constants")


class Wrapper(Section):
    source: str
    kwargs: Kwargs = {}


class EnvConfig(Section):
    name: str = "Pong"
    num_envs: Count = 32
    kwargs: Kwargs = {}
    wrappers: list[Wrapper] = []
    max_episode_steps: Count | None = None
    timeout: Positive = 60.0
    startup_timeout: Positive = 120.0
    image_size: Annotated[Count, Field(ge=16, le=256)] = 42
    frame_stack: Annotated[Count, Field(le=64)] = 1
    sticky_actions: Fraction = 0.0
    flicker: Fraction = 0.0
    life_loss_ends_return: bool = True
    _statistics: Statistics = PrivateAttr(default={})

    @property
    def statistics(self) -> Statistics:
        """What wrappers such as NormalizeObservation gathered in training. It is stored beside the weights."""
        return self._statistics

    def with_statistics(self, statistics: Statistics) -> "EnvConfig":
        config = self.model_copy()
        config._statistics = dict(statistics)
        return config

    @field_validator("wrappers", mode="before")
    @classmethod
    def _allow_bare_names(cls, value: Any) -> Any:
        entries = [] if value is None else [value] if isinstance(value, str) else value
        return [{"source": w} if isinstance(w, str) else w for w in entries] if isinstance(entries, list) else entries


class ModelConfig(Section):
    source: str | None = None
    kwargs: Kwargs = {}
    encoder: Annotated[str, Word, one_of(registry.ENCODERS)] = "small"
    core: Annotated[str, Word, one_of(registry.CORES, "none")] = "lstm"
    hidden_size: Annotated[Count, Field(le=8192)] = 128
    num_layers: Annotated[Count, Field(le=16)] = 1
    normalize: bool = True
    join_input: bool = True
    previous_action: bool = False
    previous_reward: bool = False
    detect_layout: bool = False  # training turns it on where it matters


BUILT_IN_MODEL_KEYS = tuple(key for key in ModelConfig.model_fields if key not in ("source", "kwargs"))


class AlgorithmConfig(Section):
    name: Annotated[str, Word] = "impala"
    source: str | None = None
    gamma: Fraction = 0.99
    trace_lambda: Fraction = 0.9
    rollout_length: Count = 16
    sequence_length: Count | None = None
    burn_in: Whole = 0
    epochs: Annotated[Count, Field(le=1000)] = 1
    minibatches: Count = 1
    optimizer: Annotated[Literal["adam", "muon"], Word] = "adam"
    learning_rate: Amount = 1e-3
    learning_rate_schedule: Schedule = "linear"
    entropy_weight: Amount = 0.01
    entropy_schedule: Schedule = "constant"
    value_weight: Amount = 0.5
    max_grad_norm: Positive = 0.5
    normalize_advantages: bool = False
    scale_values: bool = True
    clip_range: Positive = 0.2
    collect_ahead: bool = False
    clip_rho: Positive = 1.0
    clip_pg_rho: Positive = 1.0

    @property
    def length(self) -> int:
        """The steps in one sequence."""
        return self.sequence_length or self.rollout_length

    def problems(self) -> list[tuple[str, str]]:
        """The keys that don't fit the others, each with the reason."""
        found = []
        if self.rollout_length % self.length:
            reason = f"is {self.length}, but must divide algorithm.rollout_length ({self.rollout_length})"
            found.append(("sequence_length", f"{reason}. Change either."))
        if self.burn_in and (self.burn_in > self.length or self.length == self.rollout_length):
            fix = "Set sequence_length below rollout_length, and burn_in to no more than sequence_length."
            found.append(("burn_in", f"replays the end of the sequence before, in the same rollout. {fix}"))
        if self.collect_ahead and self.name != "ppo":
            found.append(("collect_ahead", "is for PPO: IMPALA always does it, and A2C's loss can't. Remove it."))
        return found


class AgentConfig(Section):
    source: str | None = None


class ActorsConfig(Section):
    count: Annotated[Whole, Field(le=4096)] = 1
    backend: Annotated[Literal["local", "ray"], Word] = "local"
    address: str | None = None
    files: list[str] = []
    max_lag: Annotated[Count, Field(ge=2)] = 8


class RunConfig(Section):
    checkpoint_interval: Count = 100_000
    keep_checkpoints: Count = 5
    log_interval: Annotated[Count, Field(le=5000)] = 5000
    eval_interval: Whole = 0
    eval_episodes: Annotated[Whole, Field(le=100_000)] = 10


class Config(Section):
    steps: Count = 1_000_000
    seed: Annotated[Whole, Field(lt=2**32)] = 1
    graph: Annotated[Literal["dynamic", "static"], Word] = "dynamic"
    device: Device = "auto"
    env: EnvConfig = EnvConfig()
    model: ModelConfig = ModelConfig()
    algorithm: AlgorithmConfig = AlgorithmConfig()
    agent: AgentConfig = AgentConfig()
    actors: ActorsConfig = ActorsConfig()
    run: RunConfig = RunConfig()

    @property
    def batch_steps(self) -> int:
        """The environment steps in one update."""
        return self.env.num_envs * self.algorithm.rollout_length

    def keys_of_other_algorithms(self) -> dict[str, str]:
        """The dotted keys that only another built-in algorithm reads, each with its name."""
        readers = {"clip_range": "ppo", "clip_rho": "impala", "clip_pg_rho": "impala"}
        is_built_in = not self.algorithm.source and self.algorithm.name in ("impala", "a2c", "ppo")
        others = {f"algorithm.{key}": name for key, name in readers.items()} | {"actors.max_lag": "impala"}
        return {key: name for key, name in others.items() if is_built_in and name != self.algorithm.name}

    def to_json(self) -> dict[str, Any]:
        values = self.model_dump(mode="json")
        for key in BUILT_IN_MODEL_KEYS if self.model.source else ("source", "kwargs"):
            del values["model"][key]
        return values

    def flat(self, depth: int = 1) -> dict[str, Any]:
        """Every value by its dotted key. Dicts are opened `depth` deep: 1 for sections, and 2 for `kwargs` too."""
        flat = self.to_json()
        for _ in range(depth):
            parts = ({f"{k}.{i}": x for i, x in v.items()} if isinstance(v, dict) else {k: v} for k, v in flat.items())
            flat = {key: value for part in parts for key, value in part.items()}
        return flat


SECTIONS: dict[str, type[Section]] = {
    key: type(field.default) for key, field in Config.model_fields.items() if isinstance(field.default, Section)
}
