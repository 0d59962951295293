"""A trained agent, loaded to act in one environment."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from parlzoo import runs, spaces, storage, tree
from parlzoo.config import Config, EnvConfig
from parlzoo.envs import Blueprint
from parlzoo.errors import ModelError, UserError
from parlzoo.evaluation import Evaluation, play_games
from parlzoo.player import Player
from parlzoo.runtime import require_paddle
from parlzoo.signals import Decision, Inputs
from parlzoo.sources import Source, anchor


class Policy:
    """Acts on one observation at a time, and keeps its own memory. Call `reset` when an episode starts."""

    def __init__(self, player: Player, its_spaces: spaces.Spaces, env_config: EnvConfig, needs_reward: bool) -> None:
        self.player, self.spaces, self.env_config, self.needs_reward = (
            player,
            its_spaces,
            env_config,
            needs_reward,
        )
        self.reset()

    def reset(self) -> None:
        self.player.reset()
        self.last_decision: Decision | None = None

    def act(
        self, observation: Any, *, reward: float | None = None, info: dict | None = None, greedy: bool = False
    ) -> Any:
        """The action for the environment's `step`. `reward` and `info` are those that came with `observation`."""
        last, action_space = self.last_decision, self.spaces.action
        if self.needs_reward and last is not None and reward is None:
            raise UserError("This model reads the previous reward. Call act(observation, reward=reward).")
        seen = spaces.read_observation(self.spaces.observation, observation)
        mask = spaces.read_mask(action_space, observation, info)
        if self.spaces.masked and mask is None:
            raise UserError(f"This model was trained with an {spaces.MASK}. Call act(observation, info=info).")
        inputs = Inputs(
            observation=seen,
            first=np.array(last is None),
            previous_action=spaces.blank_action(action_space, ()) if last is None else last.action,
            previous_reward=np.float32(0 if last is None or reward is None else reward),
            action_mask=mask,
        )
        choose = self.player.predict if greedy else self.player.sample
        self.last_decision = decision = tree.take(choose(tree.apply(lambda x: np.asarray(x)[None], inputs)), 0)
        return spaces.to_env_action(action_space, decision.action)

    def evaluate(
        self,
        episodes: int = 10,
        *,
        seed: int = 0,
        greedy: bool = False,
        wipe_memory: bool = False,
        env: Callable[..., Any] | None = None,
    ) -> Evaluation:
        """Play whole games. `wipe_memory` clears the memory before every step. `env` replaces the recorded factory."""
        try:
            return play_games(self.player, Blueprint.of(self.env_config, env), episodes, seed, greedy, wipe_memory)
        finally:
            self.reset()


def load(source: str | Path | runs.Run, *, model: Source | None = None, device: str = "cpu", seed: int = 0) -> Policy:
    """Load a run (its newest checkpoint) or a checkpoint.

    If it was trained with a model of your own, the file that it names is imported, unless you give `model`.
    """
    path = source.path if isinstance(source, runs.Run) else Path(source).expanduser()
    return _load_checkpoint(runs.find_checkpoint(path), model, device, seed)


def _load_checkpoint(folder: Path, model: Source | None, device: str, seed: int) -> Policy:
    require_paddle()
    from parlzoo.building import Recipe
    from parlzoo.core.shapes import reads_previous_reward
    from parlzoo.core.tensors import choose_device

    record = storage.read_record(folder)
    if "config" not in record:
        raise UserError(f"{folder} was written by Agent.save, outside a run. Build the agent and call restore.")
    config = Config.model_validate({**record["config"], "graph": "dynamic"})
    its_spaces = spaces.Spaces.from_json(record["spaces"])
    # Acting needs the model alone, so a user's Algorithm or Agent is not imported.
    recipe = Recipe(
        config, its_spaces, anchor(model, Path()) if isinstance(model, str) else model or config.model.source
    )
    device = choose_device(device)
    try:
        agent = recipe.build_agent(device, seed)
    except UserError as error:
        if model or isinstance(error, ModelError):
            raise
        raise UserError(f"{error}\nGive the model's class: --model FILE.py:CLASS, or load(..., model=...).") from None
    agent.set_weights(storage.read_arrays(folder, "weights"))
    return Policy(agent, its_spaces, config.env, reads_previous_reward(agent.algorithm.model, its_spaces))
