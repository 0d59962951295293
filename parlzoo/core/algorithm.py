"""The loss, the optimizer, and one update from one batch."""

import math
from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
import paddle
from gymnasium import Space
from paddle import Tensor

from parlzoo.common import Inputs, Output, Tree, tree
from parlzoo.common.runtime import keep_freed_memory
from parlzoo.config import algorithm_config
from parlzoo.core import schedules
from parlzoo.core.batch import Batch, Minibatch
from parlzoo.core.model import Model, Weights, run_model
from parlzoo.core.optimizer import Optimizer
from parlzoo.core.static_graph import Compiled
from parlzoo.core.tensors import device_of, on_device, to_tensors
from parlzoo.errors import TrainingError, UserError
from parlzoo.layers import ActorCritic, reset_state

Metrics = dict[str, Tensor]


class Algorithm:
    """Cuts a batch into whole sequences, and descends `loss` on them. A subclass writes `targets` and `loss`.

    `settings` are the keys of the config's `algorithm` section. Without `total_steps`, the
    `linear` and `cosine` schedules stay at their start.
    """

    name: ClassVar[str] = "a2c"  # whose defaults apply
    lookahead: ClassVar[int] = 0  # how many steps past each sequence the model is run
    off_policy: ClassVar[bool] = False  # actors may collect the next batch while this one is learnt

    def __init__(
        self,
        model: Model,
        action_space: Space,
        *,
        graph: str = "dynamic",
        seed: int = 0,
        total_steps: int | None = None,
        **settings: Any,
    ) -> None:
        if graph not in ("dynamic", "static"):
            raise UserError(f"graph is {graph!r}, but should be 'dynamic' or 'static'.")
        keep_freed_memory()
        self.model, self.action_space, self.device = model, action_space, device_of(model)
        self.config = algorithm_config(self.name, settings)
        self.optimizer = Optimizer(model, self.config.max_grad_norm, muon=self.config.optimizer == "muon")
        self.rng = np.random.default_rng(seed)
        self.steps, self.total_steps = 0, total_steps
        self._heads = [layer for layer in model.sublayers() if isinstance(layer, ActorCritic)]
        self._forward = Compiled(self._run) if graph == "static" else self._run
        # A program is traced with the parameters that are frozen at the time.
        self.objective = (
            Compiled(self._objective, lambda: self.optimizer.frozen) if graph == "static" else self._objective
        )

    def targets(self, batch: Batch) -> dict[str, np.ndarray]:
        """Arrays `[T, B]` that the loss needs, worked out once from the whole rollout."""
        return {}

    def loss(self, output: Output, minibatch: Minibatch) -> tuple[Tensor, Metrics]:
        """The scalar to descend, and scalars to log, given the model's output on the minibatch."""
        raise UserError(f"{type(self).__name__} has no loss. Write loss(self, output, minibatch).")

    @property
    def value_scale(self) -> Tensor | float:
        """The usual size of a return. Dividing by it makes a loss independent of the reward's unit."""
        return self._heads[0].value_scale if self._heads else 1.0

    @property
    def state_stride(self) -> int:
        """A batch must hold the state from before every step that is a multiple of this."""
        return math.gcd(self.config.length, self.config.burn_in)

    def predict(self, inputs: Inputs, state: Tree) -> tuple[Output, Tree]:
        """Run the model over tensors `[T, B, ...]`, without gradients."""
        with paddle.no_grad():
            return self._forward(inputs, state)

    def learn(self, batch: Batch) -> dict[str, float]:
        """One update. Returns each metric's mean over the minibatches."""
        config = self.config
        rate = config.learning_rate * schedules.factor(config.learning_rate_schedule, self.steps, self.total_steps)
        rows = []
        with on_device(self.device):
            for minibatch in self.minibatches(batch):
                loss, metrics = self.objective(minibatch)
                if not math.isfinite(loss.item()):
                    raise TrainingError(
                        "The loss is not finite. Lower algorithm.learning_rate, or run `parlzoo check`."
                    )
                loss.backward()
                row = {"loss": loss, **metrics, "entropy_weight": minibatch.entropy_weight}
                rows.append({**tree.apply(lambda scalar: scalar.item(), row), "grad_norm": self.optimizer.step(rate)})
        self.steps += batch.reward.size
        return {**{key: float(np.mean([row[key] for row in rows])) for key in rows[0]}, "learning_rate": rate}

    def minibatches(self, batch: Batch) -> Iterator[Minibatch]:
        """Every epoch's minibatches. Sequences are shuffled; the steps inside one never are."""
        config = self.config
        steps, slots = batch.reward.shape
        if steps != config.rollout_length:
            raise UserError(f"The batch has {steps} steps, but rollout_length is {config.rollout_length}.")
        targets = self.targets(batch)
        weight = config.entropy_weight * schedules.factor(config.entropy_schedule, self.steps, self.total_steps)
        count = steps // config.length * slots
        for _ in range(config.epochs):
            for chosen in np.array_split(self.rng.permutation(count), min(config.minibatches, count)):
                starts, columns = chosen // slots * config.length, chosen % slots
                times = starts + np.arange(config.length + self.lookahead)[:, None]
                inputs = to_tensors(tree.take(batch.inputs, (times, columns)))
                rest = tree.take((batch.action, batch.policy, targets), (times[: config.length], columns))
                action, policy, target_tensors = to_tensors(rest)
                state = self._starting_state(batch, starts, columns)
                yield Minibatch(inputs, state, action, policy, target_tensors, to_tensors(np.array(weight, "float32")))

    def get_weights(self) -> Weights:
        return self.model.get_weights()

    def set_weights(self, weights: Weights) -> None:
        self.model.set_weights(weights)

    def sync_weights_to(self, target: "Algorithm", decay: float = 0.0) -> None:
        self.model.sync_weights_to(target.model, decay)

    def _run(self, inputs: Inputs, state: Tree) -> tuple[Output, Tree]:
        return run_model(self.model, inputs, state)

    def _objective(self, minibatch: Minibatch) -> tuple[Tensor, Metrics]:
        output, _ = self._run(minibatch.inputs, minibatch.state)
        loss, metrics = self.loss(output, minibatch)
        as_tensors = {key: paddle.full([], v) if isinstance(v, int | float) else v for key, v in metrics.items()}
        return loss, {key: value.detach() for key, value in as_tensors.items()}

    def _starting_state(self, batch: Batch, starts: np.ndarray, columns: np.ndarray) -> Tree:
        """The stored state; or, with burn-in, an earlier one brought up to date by today's weights."""
        stored = to_tensors(tree.take(batch.state, (starts // self.state_stride, columns)))
        if not self.config.burn_in:
            return stored
        earlier = np.maximum(starts - self.config.burn_in, 0)
        times = earlier + np.arange(self.config.burn_in)[:, None]
        state = tree.take(batch.state, (earlier // self.state_stride, columns))
        _, fresh = self.predict(*to_tensors((tree.take(batch.inputs, (times, columns)), state)))
        # A rollout's first sequence has no steps before it.
        return reset_state(tree.apply(Tensor.detach, fresh), to_tensors(starts == 0), stored)
