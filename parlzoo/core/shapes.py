"""Runs a model once before training, so that a wrong shape is named by its layer and not by a C++ stack."""

import logging
from typing import Any, NamedTuple

import paddle
from gymnasium.spaces import Dict
from paddle import Tensor, nn

from parlzoo.common import Output, Tree, paddle_compat, tree
from parlzoo.common.actions import policy_size
from parlzoo.common.spaces import Spaces
from parlzoo.core.model import Model, run_model
from parlzoo.core.tensors import device_of, on_device, to_tensors
from parlzoo.errors import ModelError, UserError, summarize
from parlzoo.layers import Core, Normalize
from parlzoo.layers.heads import Head

_STEPS, _ROWS = 3, 7  # sizes that are easy to tell from a layer's own
_LEADING = {_STEPS * _ROWS: "N", _ROWS: "B", _STEPS: "T"}


class LayerShapes(NamedTuple):
    name: str
    kind: str
    input: str
    output: str


def trace_shapes(model: Model, spaces: Spaces) -> list[LayerShapes]:
    """Each layer's shapes, in the order of their calls. Raises `ModelError` at the first that is wrong."""
    tracer = _Tracer(model)
    try:
        with on_device(device_of(model)), paddle.no_grad():
            state = model.initial_state(_ROWS)
            _check_initial_state(model, state)
            output, new_state = run_model(model, to_tensors(spaces.zeros_inputs(_STEPS, _ROWS)), state)
    except UserError:
        raise
    except Exception as error:
        where = "{} failed on an input of shape {}".format(*tracer.entered[-1]) if tracer.entered else "It failed"
        raise ModelError(f"{type(model).__name__} can't run. {where}.\n{summarize(error)}") from None
    finally:
        tracer.remove()
    _check_output(output, spaces)
    before, after = (tree.apply(_show, each) for each in (state, new_state))
    if before != after:
        raise ModelError(f"forward returned a state of {after}, but initial_state gives {before}. Make them alike.")
    return list(tracer.rows.values())


def check_privileged(model: Model, spaces: Spaces) -> None:
    known = list(spaces.observation) if isinstance(spaces.observation, Dict) else []
    if missing := [key for key in model.privileged if key not in known]:
        raise ModelError(f"The model's `privileged` names {missing[0]!r}, but the observation's entries are {known}.")
    try:
        if model.privileged:
            trace_shapes(model, model.acting_spaces(spaces))
    except ModelError as error:
        raise ModelError(f"The policy must work without the privileged entries, but: {error}") from None


def warn_of_noise(model: Model) -> None:
    """Acting and learning must compute the same thing, and these layers don't while in training mode."""
    for name, layer in model.named_sublayers():
        if layer.training and any(kind in type(layer).__name__ for kind in ("Dropout", "BatchNorm")):
            message = "%s (%s) makes the learner's outputs differ from the actor's. Remove it."
            logging.getLogger("parlzoo").warning(message, name, type(layer).__name__)


def reads_previous_reward(model: Model, spaces: Spaces) -> bool:
    """Whether a model that works stops working without that input."""
    trace_shapes(model, spaces)
    with on_device(device_of(model)), paddle.no_grad():
        inputs = to_tensors(spaces.zeros_inputs(1, 1)._replace(previous_reward=None))
        try:
            run_model(model, inputs, model.initial_state(1))
        except Exception:
            return True
    return False


class _Tracer:
    def __init__(self, model: Model) -> None:
        self.rows: dict[str, LayerShapes] = {}
        self.entered: list[tuple[str, str]] = []
        self._declared = type(model).forward is Model.forward
        self._names = {id(layer): name for name, layer in model.named_sublayers()}
        self._hooks = [model.register_forward_post_hook(self._check_pair)]
        for layer in model.sublayers():
            self._hooks += [layer.register_forward_pre_hook(self._enter), layer.register_forward_post_hook(self._leave)]

    def remove(self) -> None:
        for hook in self._hooks:
            hook.remove()

    def _enter(self, layer: nn.Layer, arguments: tuple) -> None:
        label, x = f"{self._names[id(layer)]} ({type(layer).__name__})", arguments[0] if arguments else None
        self.entered.append((label, _show_all(x)))
        if layer.forward.__module__.partition(".")[0] not in ("paddle", "parlzoo"):
            return  # a subclass's own forward may take other shapes than its base
        if isinstance(x, Tensor) and (misfit := _misfit(layer, list(x.shape))):
            raise ModelError(f"The layer {label} expects {misfit[0]}, but received {_show(x)}.\n{misfit[1]}")
        if isinstance(x, dict) and isinstance(layer, nn.Linear | nn.Conv2D | nn.Flatten | Normalize):
            raise ModelError(f"The layer {label} received a Dict observation. Use parlzoo.layers.DictEncoder.")

    def _leave(self, layer: nn.Layer, _: tuple, result: Any) -> None:
        name, (_label, received) = self._names[id(layer)], self.entered.pop()
        if not isinstance(layer, nn.Sequential):
            self.rows.setdefault(name, LayerShapes(name, type(layer).__name__, received, _show_all(result)))
        if not self._declared:
            return
        if name == "encoder" and not (isinstance(result, Tensor) and result.shape[:-1] == [_STEPS * _ROWS]):
            raise ModelError(
                f"The encoder must return [N, features], but returned {_show_all(result)}.\n"
                "End it with paddle.nn.Flatten(), and leave the first axis alone."
            )
        if name == "head" and not (
            isinstance(result, tuple | list) and (len(result) == 2 or hasattr(result, "policy"))
        ):
            raise ModelError("The head must return a policy and a value. End it with parlzoo.layers.ActorCritic.")

    @staticmethod
    def _check_pair(model: Model, _: tuple, result: Any) -> None:
        output = result[0] if isinstance(result, tuple | list) and len(result) == 2 else None
        if not hasattr(output, "policy") or not hasattr(output, "value"):
            raise ModelError(f"{type(model).__name__}.forward must return (parlzoo.Output(policy, value), state).")


def _misfit(layer: nn.Layer, shape: list[int]) -> tuple[str, str] | None:
    """What the layer expects and the fix, if `shape` doesn't fit it."""
    if isinstance(layer, nn.Conv2D) and (conv := paddle_compat.conv_options(layer)).data_format == "NCHW":
        expected = f"[N, {conv.in_channels}, height, width]"
        if len(shape) != 4:
            return expected, "It takes images, channels first. For vectors, use paddle.nn.Linear."
        if shape[1] != conv.in_channels:
            return expected, f"Set its in_channels to {shape[1]}. In Atari, env.frame_stack is the frames' channels."
        sides = zip(shape[2:], conv.kernel_size, strict=True)
        if isinstance(conv.padding, int) and any(side + 2 * conv.padding < kernel for side, kernel in sides):
            fix = "Shrink the kernel, or raise env.image_size."
            return f"images no smaller than its kernel, {conv.kernel_size}", fix
    if isinstance(layer, Normalize) and shape[len(shape) - len(layer.shape) :] != layer.shape:
        return f"[N, {', '.join(map(str, layer.shape))}]", "Put it first, and give it the observation space."
    if isinstance(layer, nn.Linear):
        width, argument = layer.weight.shape[0], "in_features"
    elif isinstance(layer, Core | Head | nn.LSTMCell | nn.GRUCell | nn.SimpleRNNCell):
        width, argument = layer.input_size, "input_size"
    else:
        return None
    if shape[-1] == width:
        return None
    if len(shape) == 4:
        flat = shape[1] * shape[2] * shape[3]
        return f"[N, {width}]", f"Put paddle.nn.Flatten() before it, which gives {flat} features."
    return (f"{width} features", f"Set its {argument} to {shape[-1]}, or make the layer before it give {width}.")


def _check_initial_state(model: Model, state: Tree) -> None:
    for leaf in tree.leaves(state):
        if not isinstance(leaf, Tensor) or list(leaf.shape[:1]) != [_ROWS]:
            raise ModelError(f"initial_state must return tensors [batch_size, ...], but gave {_show_all(state)}.")
    if type(model).forward is Model.forward:
        own, from_core = (tree.apply(lambda leaf: leaf.tolist(), s) for s in (state, Model.initial_state(model, _ROWS)))
        if tree.leaves(own) != tree.leaves(from_core):
            raise ModelError("The core starts each episode from its own state. Override initial_state on the core.")


def _check_output(output: Output, spaces: Spaces) -> None:
    size = policy_size(spaces.action)
    if list(output.policy.shape) != [_STEPS, _ROWS, size]:
        raise ModelError(
            f"The policy must be [T, B, {size}] for the actions {spaces.action}, but is {_show(output.policy)}.\n"
            "Give ActorCritic the action_space that the model received."
        )
    if list(output.value.shape) != [_STEPS, _ROWS]:
        raise ModelError(f"The value must be [T, B], but is {_show(output.value)}.\nSqueeze its last axis.")


def _show(value: Any) -> str:
    if not isinstance(value, Tensor):
        return type(value).__name__
    sizes: list[Any] = list(value.shape)
    leading = 2 if sizes[:2] == [_STEPS, _ROWS] else 1
    sizes[:leading] = [_LEADING.get(size, size) for size in sizes[:leading]]
    return f"[{', '.join(map(str, sizes))}]"


def _show_all(values: Tree) -> str:
    return " ".join(map(_show, tree.leaves(values)))
