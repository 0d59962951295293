"""NumPy in and out, and the recurrent state between steps."""

from pathlib import Path
from typing import Any

from gymnasium import Space

from parlzoo.common import Inputs, Output, Tree, actions, storage, tree
from parlzoo.common.base_agent import BaseAgent
from parlzoo.common.moments import Statistics
from parlzoo.common.spaces import Spaces
from parlzoo.core.algorithm import Algorithm
from parlzoo.core.batch import Batch
from parlzoo.core.inference import compile_step
from parlzoo.core.model import Weights
from parlzoo.core.tensors import on_device, to_arrays, to_tensors
from parlzoo.errors import UserError


class Agent(BaseAgent):
    """Acts (`sample`, `predict`) and learns (`learn`) through an algorithm."""

    spaces: Spaces | None = None  # set by whoever knows the environment, as `parlzoo.load` does

    def __init__(self, algorithm: Algorithm, seed: int = 0) -> None:
        super().__init__(algorithm.action_space, seed)
        self.algorithm, self._action_type = algorithm, actions.zeros(algorithm.action_space, ()).dtype
        self.env_statistics: Statistics = {}  # of the environment's wrappers, such as NormalizeObservation
        self.layer_statistics: Statistics = {}  # behind each Normalize layer that the trainer keeps up to date

    def initial_state(self, batch_size: int) -> Tree:
        with on_device(self.algorithm.device):
            return to_arrays(self.algorithm.model.initial_state(batch_size))

    def step(self, inputs: Inputs, state: Tree) -> tuple[Output, Tree]:
        # Acting is the learner's own computation with T = 1.
        previous_action = tree.apply(lambda x: x.astype(self._action_type, copy=False)[None], inputs.previous_action)
        inputs = tree.apply(lambda x: (x.astype("float32") if x.dtype == "float64" else x)[None], inputs)
        inputs = inputs._replace(previous_action=previous_action)
        with on_device(self.algorithm.device):
            output, state = to_arrays(self.algorithm.predict(*to_tensors((inputs, state))))
        return tree.take(output, 0), state

    def learn(self, batch: Batch) -> dict[str, float]:
        return self.algorithm.learn(batch)

    def get_weights(self) -> Weights:
        return self.algorithm.get_weights()

    def set_weights(self, weights: Weights) -> None:
        self.algorithm.set_weights(weights)

    def sync_weights_to(self, target: "Agent", decay: float = 0.0) -> None:
        self.algorithm.sync_weights_to(target.algorithm, decay)

    def save(self, path: str | Path, extra: dict[str, Any] | None = None) -> None:
        """Write all that learning depends on to the folder `path`. `extra` joins its JSON record."""
        algorithm = self.algorithm
        generators = {"agent": self.rng.bit_generator.state, "algorithm": algorithm.rng.bit_generator.state}
        parts = {"weights": self.get_weights(), "optimizer": algorithm.optimizer.get_state()}
        for part, statistics in zip(storage.STATISTICS, (self.env_statistics, self.layer_statistics), strict=True):
            parts |= {part: {key: each.to_array() for key, each in statistics.items()}} if statistics else {}
        storage.write_checkpoint(Path(path), parts, {**(extra or {}), "step": algorithm.steps, "rng": generators})

    def restore(self, path: str | Path) -> dict[str, Any]:
        """Take up what `save` wrote, with cleared memory, and return its JSON record."""
        folder, algorithm = Path(path), self.algorithm
        record = storage.read_record(folder)
        weights, moments = (storage.read_arrays(folder, part) for part in ("weights", "optimizer"))
        self.set_weights(weights)
        with on_device(algorithm.device):
            algorithm.optimizer.set_state(moments)
        self.env_statistics, self.layer_statistics = (storage.read_statistics(folder, p) for p in storage.STATISTICS)
        algorithm.steps = record["step"]
        algorithm.rng.bit_generator.state = record["rng"]["algorithm"]
        self.rng.bit_generator.state = record["rng"]["agent"]
        self.reset()
        return record

    def save_inference_model(
        self, path: str | Path, observation_space: Space | None = None, *, masked: bool = False
    ) -> None:
        """Write one step of the model for Paddle Inference: `path.json` (Paddle 2.6: `.pdmodel`) and `path.pdiparams`.

        `masked` adds an `action_mask` input. `parlzoo.export` writes the same program, checked and with a manifest.
        """
        spaces = self.spaces if observation_space is None else Spaces(observation_space, self.action_space)
        if spaces is None or not isinstance(spaces.observation, Space):
            raise UserError("The agent must know what it observes. Call save_inference_model(path, observation_space).")
        _, files = compile_step(self.algorithm.model, spaces._replace(masked=masked or spaces.masked))
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        for suffix, data in files.items():
            storage.write_file(Path(f"{path}{suffix}"), data)
