"""From a run or a checkpoint to its agent, ready to act or to be exported."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING

from parlzoo import runs
from parlzoo.common import storage
from parlzoo.common.runtime import require_paddle
from parlzoo.common.sources import Source, anchor
from parlzoo.common.spaces import Spaces
from parlzoo.config import Config, EnvConfig
from parlzoo.errors import ModelError, UserError

if TYPE_CHECKING:
    from parlzoo.core import Agent


def restore(source: Path, model: Source | None, device: str, seed: int) -> tuple["Agent", Spaces, EnvConfig]:
    folder = runs.find_checkpoint(source)
    require_paddle()
    from parlzoo.core.tensors import choose_device
    from parlzoo.factory import AgentSpec

    record = storage.read_record(folder)
    if "config" not in record:
        raise UserError(f"{folder} was written by Agent.save, outside a run. Build the agent and call restore.")
    config = Config.model_validate({**record["config"], "graph": "dynamic"})
    spaces = Spaces.from_json(record["spaces"])
    # Acting needs the model alone, so a user's Algorithm or Agent is not imported.
    if config.agent.source:
        message = "This run was trained with the agent %s. Only its model is loaded, so it may act otherwise."
        logging.getLogger("parlzoo").warning(message, config.agent.source)
    agent_spec = AgentSpec(
        config, spaces, anchor(model, Path()) if isinstance(model, str) else model or config.model.source
    )
    device = choose_device(device)
    try:
        agent = agent_spec.build_agent(device, seed)
    except UserError as error:
        if model or isinstance(error, ModelError):
            raise
        raise UserError(f"{error}\nGive the model's class: --model FILE.py:CLASS, or load(..., model=...).") from None
    agent.set_weights(storage.read_arrays(folder, "weights"))
    return agent, spaces, config.env
