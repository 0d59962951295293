"""What goes into a model and what comes out: tensors `[T, B, ...]` in a model, arrays `[B, ...]` in an agent."""

from typing import Any, NamedTuple


class Inputs(NamedTuple):
    observation: Any  # one array, or a dict of them
    first: Any  # bool: this observation starts an episode
    previous_action: Any = None  # zero where `first`
    previous_reward: Any = None  # unclipped; zero where `first`
    action_mask: Any = None  # bool, one for each logit; None if the environment has no mask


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
    action: Any
    policy: Any
    value: Any
