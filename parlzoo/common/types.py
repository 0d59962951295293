"""What goes into a model, and what comes out."""

from typing import Any, NamedTuple


class Inputs(NamedTuple):
    """What a model reads: tensors `[T, B, ...]`. An agent takes the same as arrays `[B, ...]`.

    Attributes:
        observation: One array, or dicts and tuples of them, nested like the space.
        first: Bool: this observation starts an episode.
        previous_action: Zero where `first`.
        previous_reward: Unclipped, and zero where `first`.
        action_mask: Bool, one for each entry of the policy. None if the environment has no mask.
    """

    observation: Any
    first: Any
    previous_action: Any = None
    previous_reward: Any = None
    action_mask: Any = None


class _Pair(NamedTuple):
    policy: Any
    value: Any


class Output(_Pair):
    """What a model returns. It unpacks as `policy, value`, whatever else it carries.

    Args:
        policy: `[T, B, P]`: the logits of each choice, then the amounts' means, then their log standard deviations.
        value: `[T, B]`, in reward units.
        **extras: Further tensors for the loss, which reads them as `output.NAME` or `output.extras["NAME"]`.
            Acting and exports ignore them.
    """

    extras: dict[str, Any] = {}  # noqa: RUF012  (never changed)

    def __new__(cls, policy: Any, value: Any, **extras: Any) -> "Output":
        output = super().__new__(cls, policy, value)
        output.extras = extras
        return output

    @classmethod
    def of(cls, result: Any) -> "Output":
        """From a pair, or from any named tuple with a `policy` and a `value`, whose other fields become extras."""
        if not hasattr(result, "policy"):
            return cls(*result)
        fields = result._asdict() if hasattr(result, "_asdict") else vars(result)
        return cls(**fields, **result.extras) if isinstance(result, Output) else cls(**fields)

    def _replace(self, **changes: Any) -> "Output":
        return Output(**{**self._asdict(), **self.extras, **changes})

    def __getattr__(self, name: str) -> Any:
        if name not in self.extras:
            raise AttributeError(f"This Output has no {name!r}, only {', '.join([*self._fields, *self.extras])}.")
        return self.extras[name]


class Decision(NamedTuple):
    """What an agent returns for each row.

    Attributes:
        action: `[B]` for a Discrete. Otherwise `[B, n]`: every choice, counted from 0, and then every amount.
        policy: `[B, P]`: what it was drawn from.
        value: `[B]`, in reward units.
    """

    action: Any
    policy: Any
    value: Any
