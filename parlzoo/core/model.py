"""The network and the shape of its memory."""

import numpy as np
import paddle
from paddle import nn

from parlzoo.common import Inputs, Output, Tree, tree
from parlzoo.common.actions import MASKED_LOGIT
from parlzoo.core.tensors import device_of, on_device
from parlzoo.errors import ModelError, listed
from parlzoo.layers import cores, over_time
from parlzoo.layers.heads import ActionRange
from parlzoo.layers.kernels import to_float

Weights = dict[str, np.ndarray]


class Model(nn.Layer):
    """Declare `encoder`, `core` (optional) and `head`, or override `initial_state` and `forward`.

    - `encoder`: float32 `[N, *observation]` to `[N, features]`.
    - `core`: `parlzoo.layers.LSTM`, `GRU` or `Stack`, or any Paddle RNN cell.
    - `head`: `parlzoo.layers.ActorCritic`, or a Sequential that ends in one.
    """

    def initial_state(self, batch_size: int) -> Tree:
        """The memory of `batch_size` fresh episodes: float tensors `[B, ...]`, nested in any way."""
        core = getattr(self, "core", None)
        return () if core is None else cores.initial_state(core, batch_size)

    def forward(self, inputs: Inputs, state: Tree) -> tuple[Output, Tree]:
        """Run over time-major inputs `[T, B, ...]`, from the state before the first step."""
        for part in ("encoder", "head"):
            if getattr(self, part, None) is None:
                raise ModelError(f"{type(self).__name__} has no `{part}`. Set self.{part}, or override forward.")
        features = over_time(self.encoder, inputs.observation)
        if getattr(self, "core", None) is not None:
            features, state = cores.unroll(self.core, features, inputs, state)
        return Output(*over_time(self.head, features)), state

    def get_weights(self) -> Weights:
        """A copy of every parameter and statistic, by its path in the model."""
        return {name: tensor.numpy() for name, tensor in self.state_dict().items()}

    def set_weights(self, weights: Weights) -> None:
        """Take all the weights, or none: unlike `set_state_dict`, this rejects a mismatch."""
        own = self.state_dict()
        weights = weights if own.keys() <= weights.keys() else {**self._stand_ins(), **weights}
        problems = [f"{name} is missing" for name in own if name not in weights]
        problems += [f"{name} is not in the model" for name in weights if name not in own]
        for name in sorted(own.keys() & weights.keys()):
            if list(weights[name].shape) != list(own[name].shape):
                problems.append(f"{name} is {list(weights[name].shape)}, but the model's is {list(own[name].shape)}")
        if problems:
            shown = listed(problems, separator="; ")
            raise ModelError(f"The weights don't fit the model: {shown}. Use the model that they were trained with.")
        with on_device(device_of(self)):  # set_value moves a tensor to the process-wide device
            for name, tensor in own.items():
                tensor.set_value(np.asarray(weights[name], order="C"))

    def sync_weights_to(self, target: "Model", decay: float = 0.0) -> None:
        """Set the target's weights to `decay` times its own plus `1 - decay` times these."""
        weights = self.get_weights()
        if decay:
            weights = tree.apply(lambda new, old: decay * old + (1 - decay) * new, weights, target.get_weights())
        target.set_weights(weights)

    def _stand_ins(self) -> Weights:
        """What a layer takes for the entries that weights from an earlier release lack."""
        return {
            f"{path}.{name}": np.full_like(getattr(layer, name).numpy(), value)
            for path, layer in self.named_sublayers()
            if isinstance(layer, ActionRange)
            for name, value in layer.if_missing.items()
        }


def run_model(model: Model, inputs: Inputs, state: Tree) -> tuple[Output, Tree]:
    """Call a model as the library always does: pixels become float32, and masked actions are ruled out."""
    if type(model).forward is not Model.forward:  # the built-in one converts later, a few frames at a time
        inputs = inputs._replace(observation=to_float(inputs.observation))
    output, state = model(inputs, state)
    policy = output.policy
    if inputs.action_mask is not None:
        policy = paddle.where(inputs.action_mask, policy, paddle.full_like(policy, MASKED_LOGIT))
    return Output(policy, output.value), state
