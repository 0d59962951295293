"""Each algorithm's settings and defaults. They stand apart from its class, so that reading a config needs no Paddle."""

import functools
from typing import Annotated, Any, ClassVar, Literal

from pydantic import ConfigDict, Field

from parlzoo.config.values import Amount, Count, Fraction, Positive, Schedule, Section, Whole, Word
from parlzoo.errors import suggest


class AlgorithmSettings(Section):
    """The keys of the config's `algorithm` section that every algorithm has. A subclass adds typed fields."""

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
    min_advantage_std: Amount = 0.0
    scale_values: bool = True
    collect_ahead: bool = False
    schedules: dict[str, Schedule] = {}

    recipes: ClassVar[
        dict[str, dict[str, Any]]
    ] = {}  # the config's defaults on `vectors`, `continuous` ones and `pixels`

    @classmethod
    def own_defaults(cls) -> dict[str, Any]:
        """The defaults that a user's subclass declares, which win over any recipe."""
        own = (
            key
            for base in cls.__mro__
            if base.__module__ != __name__ and issubclass(base, AlgorithmSettings)
            for key in vars(base).get("__annotations__", ())
        )
        fields = {key: cls.model_fields[key] for key in own if key in cls.model_fields}
        return {
            key: field.get_default(call_default_factory=True)
            for key, field in fields.items()
            if not field.is_required()
        }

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
        if self.collect_ahead and self.name in ("impala", "a2c"):
            found.append(("collect_ahead", "is for PPO: IMPALA always does it, and A2C's loss can't. Remove it."))
        numbers = [key for key, value in self if isinstance(value, float)]
        for key in self.schedules.keys() - numbers:
            hint = suggest(key, numbers) or f" Choose from {', '.join(numbers)}."
            found.append(("schedules", f"names {key!r}, which is no setting with a fractional value.{hint}"))
        return found


class IMPALASettings(AlgorithmSettings):
    clip_rho: Positive = 1.0
    clip_pg_rho: Positive = 1.0

    recipes = {
        "vectors": {"algorithm": {"rollout_length": 32, "minibatches": 2, "learning_rate": 0.002}},
        "pixels": {
            "steps": 1_400_000,
            "algorithm": {"minibatches": 2, "learning_rate": 0.0015, "entropy_weight": 0.0025},
        },
    }


class A2CSettings(AlgorithmSettings):
    recipes = {
        "vectors": {"env": {"num_envs": 16}, "algorithm": {"rollout_length": 32, "learning_rate": 0.002}},
        "pixels": {
            "steps": 1_200_000,
            "env": {"num_envs": 16},
            "model": {"previous_action": True},
            "actors": {"count": 2},
            "algorithm": {
                "gamma": 0.97,
                "trace_lambda": 0.95,
                "rollout_length": 32,
                "learning_rate": 0.0025,
                "entropy_weight": 0.002,
            },
        },
    }


class PPOSettings(A2CSettings):
    clip_range: Positive = 0.2
    target_kl: Positive | None = None

    recipes = {
        "vectors": {
            "env": {"num_envs": 16},
            "algorithm": {
                "rollout_length": 32,
                "epochs": 4,
                "minibatches": 2,
                "normalize_advantages": True,
                "min_advantage_std": 0.1,
            },
        },
        # The value's errors are small beside standardised advantages, so they get a large weight.
        "continuous": {
            "algorithm": {
                "gamma": 0.95,
                "trace_lambda": 0.8,
                "value_weight": 40.0,
                "optimizer": "muon",
                "learning_rate": 2e-3,
                "min_advantage_std": 0.0,
            }
        },
        "pixels": {
            "steps": 700_000,
            "env": {"num_envs": 16},
            "model": {"previous_action": True},
            "algorithm": {
                "epochs": 3,
                "collect_ahead": True,
                "learning_rate": 0.0015,
                "clip_range": 0.1,
                "entropy_weight": 0.001,
            },
        },
    }


BUILT_IN: dict[str, type[AlgorithmSettings]] = {"impala": IMPALASettings, "a2c": A2CSettings, "ppo": PPOSettings}


class AlgorithmConfig(PPOSettings, IMPALASettings):
    """The settings of all the built-in algorithms. Any algorithm takes them, so that one file can serve several."""


class AlgorithmSection(AlgorithmConfig):
    """As a config holds it. The resolver checks any further keys, as only the algorithm's class knows them."""

    model_config = ConfigDict(extra="allow")


def recipe_name(name: str, settings: type[AlgorithmSettings]) -> str:
    """Whose recipes apply: a subclass with a name of its own still gets those of the algorithm that it extends."""
    extended = (key for base in settings.__mro__ for key, built_in in BUILT_IN.items() if base is built_in)
    return name if name in BUILT_IN else next(extended, name)


@functools.cache
def with_built_in_keys(settings: type[AlgorithmSettings]) -> type[AlgorithmConfig]:
    if issubclass(AlgorithmConfig, settings):
        return AlgorithmConfig
    return type(settings.__name__, (settings, AlgorithmConfig), {"__module__": __name__})
