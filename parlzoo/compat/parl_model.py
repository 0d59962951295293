"""Lets a model written for PARL train here as it is. PARL itself is never imported."""

import inspect
from collections.abc import Callable
from typing import Any

import paddle
from gymnasium.spaces import Box, Dict, Discrete, Tuple
from paddle import Tensor, nn

from parlzoo.common import Inputs, Output, Tree, actions, observations, paddle_compat, spaces, tree
from parlzoo.core import Model
from parlzoo.errors import ModelError


class ParlModel(Model):
    """A layer with the methods `policy(obs)` and `value(obs)`, as a `Model` with no memory."""

    def __init__(self, model: nn.Layer, env_spaces: spaces.Spaces) -> None:
        super().__init__()
        paddle_compat.adopt_parts(self, model)
        self._original = (model,)  # in a tuple, or Paddle would list it as a sublayer too
        self._continuous = isinstance(env_spaces.action, Box)

    def initial_state(self, batch_size: int) -> Tree:
        return ()

    def forward(self, inputs: Inputs, state: Tree) -> tuple[Output, Tree]:
        (model,), steps = self._original, inputs.first.shape[0]
        observation = tree.apply(lambda leaf: leaf.reshape([-1, *leaf.shape[2:]]), inputs.observation)
        if _has_method(model, "policy_and_value"):
            policy, value = model.policy_and_value(observation)
        else:
            policy, value = model.policy(observation), model.value(observation)
        policy, name = self._as_one_tensor(policy), type(model).__name__
        if policy.ndim != 2:
            raise ModelError(f"{name}.policy must return [N, actions], but gave {list(policy.shape)}. Flatten it.")
        if list(value.shape[1:]) not in ([], [1]):
            raise ModelError(f"{name}.value must return [N] or [N, 1], but gave {list(value.shape)}. Give one value.")
        return Output(policy.reshape([steps, -1, policy.shape[-1]]), value.reshape([steps, -1])), state

    def _as_one_tensor(self, policy: Any) -> Tensor:
        is_pair = isinstance(policy, tuple | list) and len(policy) == 2
        if is_pair != self._continuous:
            kind, wanted = ("continuous", "(mean, std)") if self._continuous else ("discrete", "logits")
            raise ModelError(
                f"The actions are {kind}, so {type(self._original[0]).__name__}.policy must return {wanted}."
            )
        if not is_pair:
            return policy
        mean, std = policy
        return paddle.concat([mean, paddle.zeros_like(mean) + std.log()], axis=-1)


def is_parl_model(model: Any) -> bool:
    return isinstance(model, nn.Layer) and _has_method(model, "policy") and _has_method(model, "value")


def arguments_by_name(factory: Callable[..., Any], env_spaces: spaces.Spaces) -> dict[str, Any]:
    """The arguments whose names say plainly what they want: PARL has no rule for a model's constructor."""
    observation, action, _ = env_spaces
    known: dict[tuple[str, ...], Any] = {
        ("obs_space", "observation_space"): observation,
        ("act_space", "action_space"): action,
        ("act_dim", "action_dim", "num_actions", "n_actions"): actions.output_size(action),
    }
    if not isinstance(observation, Dict | Tuple | Discrete):
        known["obs_shape", "observation_shape"] = observation.shape
        known["obs_dim", "observation_dim", "state_dim"] = observations.width(observation)
    asked = inspect.signature(factory).parameters
    return {name: value for names, value in known.items() for name in names if name in asked}


def _has_method(model: nn.Layer, name: str) -> bool:
    # On the class, because a sublayer may be called `policy` or `value` too.
    return callable(getattr(type(model), name, None))
