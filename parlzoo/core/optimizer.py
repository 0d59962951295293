"""Adam and Muon, with clipping by the global norm.

Paddle's optimizers key their state by process-wide generated names, so it can't be restored into a
second model, and their clipping costs several times the update. Here state is keyed by parameter path.
"""

import contextlib
import math
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
import paddle
from paddle import Tensor, nn

from parlzoo.common import tree
from parlzoo.errors import ModelError, TrainingError
from parlzoo.layers.heads import Head
from parlzoo.layers.kernels.parallel import in_threads

_BETA1, _BETA2, _EPSILON = 0.9, 0.999, 1e-5


class Optimizer:
    """Adam (Kingma and Ba, 2015), with clipping by the global norm.

    Args:
        model: Any layer.
        max_grad_norm: A longer gradient is scaled down to this.
        muon: Whether hidden matrices take Muon's step (Jordan et al., 2024) instead.
    """

    def __init__(self, model: nn.Layer, max_grad_norm: float, muon: bool = False) -> None:
        self.max_grad_norm = max_grad_norm
        self.parameters = dict(model.named_parameters())  # frozen ones too, which may thaw at any time
        self._built_frozen, self._missed = self.frozen, Counter[str]()  # the steps that each sat out, frozen
        heads = {
            id(p) for layer in model.sublayers() if isinstance(layer, Head | nn.Embedding) for p in layer.parameters()
        }
        self._matrices = {name for name, p in self.parameters.items() if muon and p.ndim > 1 and id(p) not in heads}
        self._layers = [layer for layer in model.sublayers() if isinstance(layer, nn.Linear | nn.Conv2D)]
        self._moments: dict[str, Tensor] = {}  # made at the first step: an actor never needs them
        self.steps = 0

    @property
    def frozen(self) -> frozenset[str]:
        return frozenset(name for name, parameter in self.parameters.items() if parameter.stop_gradient)

    def find_output_layers(self, forward: Callable[[], Any]) -> None:
        """Before the first step, leave to Adam each layer that reaches the result of `forward` through no other."""
        if self.steps or not self._matrices:
            return
        cuts: list[tuple[nn.Layer, Tensor]] = []

        def cut(layer: nn.Layer, _: Any, result: Tensor) -> Tensor:
            cuts.append((layer, result.detach()))
            cuts[-1][1].stop_gradient = False
            return cuts[-1][1]

        with contextlib.ExitStack() as stack:
            for layer in self._layers:
                stack.callback(layer.register_forward_post_hook(cut).remove)
            results = [result.sum() for result in tree.leaves(forward()) if not result.stop_gradient]
        reached = paddle.grad(results, [x for _, x in cuts], allow_unused=True) if results and cuts else []
        last = {id(layer.weight) for (layer, _), grad in zip(cuts, reached, strict=False) if grad is not None}
        self._matrices = {name for name in self._matrices if id(self.parameters[name]) not in last}

    def step(self, learning_rate: float) -> float:
        """Apply and clear the gradients of the parameters that are not frozen.

        Args:
            learning_rate: For this step.

        Returns:
            The gradient's norm before clipping.
        """
        thawed = {name: p for name, p in self.parameters.items() if not p.stop_gradient}
        grads = {name: p.grad.detach() for name, p in thawed.items() if p.grad is not None}
        if not grads:
            raise ModelError("No gradient reaches a parameter that is not frozen. Set stop_gradient = False on some.")
        with paddle.no_grad():
            flat = [grad.reshape([-1]) for grad in grads.values()]
            norm = math.sqrt(float(paddle.add_n([paddle.matmul(grad, grad) for grad in flat])))
            if math.isfinite(norm):
                self.steps += 1
                self._missed.update(self.parameters.keys() - thawed)
                clip = min(1.0, self.max_grad_norm / (norm + 1e-6))
                largest_first = sorted(grads, key=lambda name: -math.prod(grads[name].shape))
                spread = in_threads if flat[0].place.is_cpu_place() else map
                changes = spread(
                    lambda name: self._change(name, grads[name].scale_(clip), learning_rate), largest_first
                )
                for name, change in zip(largest_first, changes, strict=True):
                    self.parameters[name].subtract_(change)
        for parameter in self.parameters.values():
            parameter.clear_gradient(False)
        if not math.isfinite(norm):
            raise TrainingError("The gradient is not finite, so it was not applied. Lower algorithm.learning_rate.")
        return norm

    def get_state(self) -> dict[str, np.ndarray]:
        counts = {"steps": self.steps, **{f"missed/{name}": count for name, count in self._missed.items()}}
        counts |= {f"frozen/{name}": int(name in self.frozen) for name in self.frozen ^ self._built_frozen}
        arrays = {key: np.array([count]) for key, count in counts.items()}
        return {**arrays, **{key: moment.numpy() for key, moment in self._moments.items()}}

    def set_state(self, state: dict[str, np.ndarray]) -> None:
        moments = {key: array for key, array in state.items() if not key.startswith(("steps", "missed/", "frozen/"))}
        if any(key.startswith("momentum/") for key in moments):  # a run keeps the choice that it began with
            self._matrices -= {key.partition("/")[2] for key in moments if not key.startswith("momentum/")}
        for key, array in moments.items():
            kind, _, name = key.partition("/")
            fits = name in self.parameters and list(array.shape) == list(self.parameters[name].shape)
            if not fits or (kind == "momentum") != (name in self._matrices):
                raise ModelError(f"The saved optimizer state {key} doesn't fit. Use the same model and optimizer.")
        self._moments = {key: paddle.to_tensor(array) for key, array in moments.items()}
        self.steps, self._missed = int(state["steps"][0]), Counter()
        for name, parameter in self.parameters.items():
            self._missed += Counter({name: int(state.get(f"missed/{name}", [0])[0])})
            parameter.stop_gradient = bool(state.get(f"frozen/{name}", [parameter.stop_gradient])[0])

    def _moment(self, kind: str, name: str) -> Tensor:
        key = f"{kind}/{name}"
        if key not in self._moments:
            self._moments[key] = paddle.zeros(self.parameters[name].shape)
        return self._moments[key]

    def _change(self, name: str, grad: Tensor, rate: float) -> Tensor:
        return (self._muon if name in self._matrices else self._adam)(name, grad, rate)

    def _adam(self, name: str, grad: Tensor, rate: float) -> Tensor:
        # The moments are plain decayed sums; their weights, 1 - beta, fold into the two scalars.
        mean = self._moment("sum", name).scale_(_BETA1).add_(grad)
        square = self._moment("sum_of_squares", name).scale_(_BETA2).add_(grad * grad)
        steps = self.steps - self._missed[name]
        mean_weight, square_weight = ((1 - beta) / (1 - beta**steps) for beta in (_BETA1, _BETA2))
        return (mean / square.sqrt().scale_(math.sqrt(square_weight), _EPSILON)).scale_(rate * mean_weight)

    def _muon(self, name: str, grad: Tensor, rate: float) -> Tensor:
        momentum = self._moment("momentum", name).scale_(_BETA1).add_(grad)
        matrix = momentum.scale(_BETA1).add_(grad).reshape([grad.shape[0], -1])
        # This size matches a typical Adam step (Liu et al., 2025), so one learning rate serves both.
        return orthogonalize(matrix).scale_(rate * 0.2 * math.sqrt(max(matrix.shape))).reshape(grad.shape)


def orthogonalize(matrix: Tensor) -> Tensor:
    """The matrix with its singular values brought near 1, by five Newton-Schulz steps.

    The steps run on the Gram matrix of the short side, so the long side costs only two products.
    """
    tall = matrix.shape[0] > matrix.shape[1]
    gram = paddle.matmul(matrix, matrix, transpose_x=tall, transpose_y=not tall)
    size = math.sqrt(float(gram.trace())) + 1e-7
    gram, identity = gram.scale_(size**-2), paddle.eye(gram.shape[0]).scale_(3.4445)
    product = None
    for remaining in reversed(range(5)):
        factor = paddle.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315).add_(identity)
        product = factor.scale(1 / size) if product is None else factor @ product
        if remaining:
            gram = factor @ gram @ factor
    return paddle.matmul(matrix, product, transpose_y=True) if tall else product @ matrix
