"""From a config to a scene: a player that is started for it, or the Editor, which a whole run shares."""

import contextlib
import importlib
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING

from parlzoo.config import EnvConfig
from parlzoo.distributed import Heartbeat
from parlzoo.errors import UserError
from parlzoo.families.unity.builds import find_program
from parlzoo.families.unity.names import UNITY, UNITY_EDITOR

if TYPE_CHECKING:
    from parlzoo.families.unity.scene import Scene

_INSTALL = 'Run `pip install "parlzoo[unity]"`.'
_editor: ContextVar[list["Scene"] | None] = ContextVar("parlzoo_editor", default=None)


@contextlib.contextmanager
def one_play() -> Iterator[None]:
    """Within this the Editor stays connected, however often it is opened, so Play is pressed once."""
    held: list[Scene] = []
    token = _editor.set(held)
    try:
        yield
    finally:
        _editor.reset(token)
        for scene in held:
            scene.kept = False
            scene.close()


def open_scene(
    config: EnvConfig, seed: int, heartbeat: Heartbeat | None = None, preferred: Sequence[str] = ()
) -> "Scene":
    program, problems = None, _missing_extra()
    if config.name != UNITY_EDITOR:
        try:
            program = find_program(Path(config.name.removeprefix(UNITY)))
        except UserError as error:
            problems.insert(0, str(error))
    if problems:
        raise UserError("\n".join(problems))
    from parlzoo.families.unity.scene import Scene

    held = _editor.get() if program is None else None
    if held:
        return held[0]
    scene = Scene(config, program, seed, heartbeat or Heartbeat(), preferred)
    if held is not None:
        scene.kept = True
        held.append(scene)
    return scene


def _missing_extra() -> list[str]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # one for each field of its messages
            importlib.import_module("mlagents_envs.communicator_objects.unity_to_external_pb2_grpc")
    except ImportError:
        return [f"Unity needs mlagents-envs. {_INSTALL}"]
    except TypeError:  # how a newer protobuf rejects its messages
        found = getattr(sys.modules.get("google.protobuf"), "__version__", "a newer one")
        return [f"mlagents-envs needs protobuf 3.20, but this is {found}. {_INSTALL}"]
    return []
