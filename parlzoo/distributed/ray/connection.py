"""Starts an embedded Ray or joins a cluster, and keeps Ray from contacting anyone else."""

import contextlib
import importlib.util
import logging
import os
import secrets
import signal
import site
import socket
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from parlzoo.common import sources
from parlzoo.config import Config
from parlzoo.distributed.ray.files import Bundle, gather
from parlzoo.distributed.ray.relay import Relay
from parlzoo.errors import ConfigError, UserError

# Without the second, Ray finds its own address by aiming a socket at a public resolver, and listens there.
_QUIET = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
_TOKEN = secrets.token_hex(32)  # one for the process, as Ray caches the first that it reads
_CONNECT_SECONDS = 10


class Cluster:
    def __init__(self, ray: Any, bundle: Bundle, embedded: bool) -> None:
        self.ray, self.embedded = ray, embedded
        self.relay, self.bundle = ray.remote(Relay), ray.put(bundle)

    def broadcast(self, value: Any) -> Any:
        """Store a value once, for any number of workers. Each node fetches one copy."""
        return self.ray.put(sources.pack(value))

    def cpus_by_node(self) -> list[int]:
        counts = [int(node["Resources"].get("CPU", 0)) for node in self.ray.nodes() if node["Alive"]]
        return [count for count in counts if count]


def check_settings(config: Config, whole_runs: bool = False) -> None:
    """Reject what can't work, before anything starts. A sweep sends `whole_runs` to the nodes, not actors."""
    actors = config.actors
    if actors.backend != "ray":
        if actors.address:
            raise ConfigError("actors.address is a Ray cluster's. Set actors.backend to ray, or remove it.")
        return
    if actors.address and actors.address != "auto":
        _host_and_port(actors.address)
    if not actors.count and not whole_runs:
        raise ConfigError("actors.count is 0, which leaves no actor for Ray. Raise it, or set actors.backend to local.")
    if importlib.util.find_spec("ray") is None:
        raise UserError('actors.backend: ray needs Ray. In a clone of parlzoo, run `pip install -e ".[ray]"`.')


@contextlib.contextmanager
def connect(configs: Sequence[Config], embedded_cpus: int) -> Iterator[Cluster]:
    """Ray, as the first config asks for it, with the files that any of them needs."""
    address = configs[0].actors.address or None
    with contextlib.ExitStack() as stack:
        with _variables(_QUIET):
            import ray
        if ray.is_initialized():  # the caller's own, which we leave running
            yield Cluster(ray, gather(configs), embedded=False)
            return
        if address is None:
            scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True))
            bundle = Bundle({}, [], Path.cwd(), home=Path.home())
            stack.callback(ray.shutdown)
            _start(ray, Path(scratch), embedded_cpus)
        else:
            bundle = gather(configs)
            stack.callback(ray.shutdown)
            _join(ray, address)
        yield Cluster(ray, bundle, embedded=address is None)


def _start(ray: Any, scratch: Path, cpus: int) -> None:
    # Unless this file is in its home, a head node asks the clouds' metadata addresses where it is.
    (scratch / "ray_bootstrap_config.yaml").write_text("{}")
    variables = {"HOME": str(scratch), "PYTHONUSERBASE": site.getuserbase(), "PYTHONPATH": os.pathsep.join(sys.path)}
    if not {"RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH"} & os.environ.keys():
        stored = Path.home() / ".ray" / "auth_token"
        variables |= {"RAY_AUTH_TOKEN_PATH": str(stored)} if stored.is_file() else {"RAY_AUTH_TOKEN": _TOKEN}
    with _variables(variables):
        _init(ray, address="local", num_cpus=cpus, num_gpus=0, include_dashboard=False, _temp_dir=str(scratch))


def _join(ray: Any, address: str) -> None:
    if address != "auto":
        try:  # Ray itself would keep trying for minutes
            socket.create_connection(_host_and_port(address), _CONNECT_SECONDS).close()
        except OSError as error:
            raise UserError(
                f"No Ray cluster answers at {address} ({error.strerror or error}). "
                "Check actors.address against what `ray start --head` printed."
            ) from None
    try:
        _init(ray, address=address)
    except ray.exceptions.AuthenticationError:
        raise UserError(
            f"The Ray cluster at {address} and this process don't agree on a token. Set RAY_AUTH_MODE=token and "
            "RAY_AUTH_TOKEN to the cluster's; or, if it was started with RAY_AUTH_MODE=disabled, set that here too."
        ) from None
    except (ConnectionError, RuntimeError) as error:
        raise UserError(
            f"Can't join the Ray cluster at {address}: {' '.join(str(error).split())[:300]}\n"
            "Train on one of its nodes: on this machine, run `ray start --address HOST:PORT` first."
        ) from None


def _init(ray: Any, **options: Any) -> None:
    # Ray read this from the environment on its import, which may have come before ours.
    ray._private.ray_constants.ENABLE_RAY_CLUSTER = False
    on_sigterm = signal.getsignal(signal.SIGTERM)
    try:
        with _variables(_QUIET):
            ray.init(logging_level=logging.ERROR, **options)
    finally:
        if threading.current_thread() is threading.main_thread():  # Ray's handler would end a run without saving it
            signal.signal(signal.SIGTERM, signal.SIG_DFL if on_sigterm is None else on_sigterm)


def _host_and_port(address: str) -> tuple[str, int]:
    with contextlib.suppress(ValueError):
        parts = urlsplit(f"//{address}")
        if parts.hostname and parts.port and parts.netloc == address:
            return parts.hostname, parts.port
    raise ConfigError(f"actors.address is {address[:80]!r}, but should be the head node's HOST:PORT, or auto.")


@contextlib.contextmanager
def _variables(values: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value
