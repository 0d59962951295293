"""The gRPC server that Unity calls. Each call brings Unity's message, and waits for ours as its answer.

mlagents-envs' own server listens on every interface, shares its port with any other, and takes 4 MB at most.
"""

import os
import queue
import socket
import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import Any

import grpc
from mlagents_envs.communicator_objects import unity_to_external_pb2_grpc as service
from mlagents_envs.communicator_objects.unity_message_pb2 import UnityMessageProto

from parlzoo.errors import UserError

OK, QUIT = 200, 400
_HOST = "127.0.0.1"
_POLL_SECONDS = 0.05


class Link(service.UnityToExternalProtoServicer):
    def __init__(self, port: int) -> None:
        """With port 0, the system picks a free one."""
        self._calls: queue.SimpleQueue = queue.SimpleQueue()
        self._answer: queue.SimpleQueue | None = None
        self._closed = False
        options = [("grpc.so_reuseport", 0), ("grpc.max_receive_message_length", -1)]
        self._server = grpc.server(_DaemonThreads(), options=options)
        service.add_UnityToExternalProtoServicer_to_server(self, self._server)
        try:
            with socket.socket() as trial:  # gRPC would print a page about a port that is taken
                if os.name == "posix":
                    trial.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                trial.bind((_HOST, port))
            self.port = self._server.add_insecure_port(f"{_HOST}:{port}")
        except (OSError, RuntimeError) as error:
            raise UserError(
                f"Can't listen for Unity on port {port} ({getattr(error, 'strerror', 'it is in use')}). Stop the other "
                "trainer, or set env.kwargs.port and the Editor's port in its ML-Agents settings."
            ) from None
        self._server.start()

    def Exchange(self, request: Any, context: Any) -> Any:
        answer: queue.SimpleQueue = queue.SimpleQueue()
        self._calls.put((request, answer))
        return _message(QUIT) if self._closed or request.header.status == QUIT else answer.get()

    def receive(self, watch: Callable[[], None]) -> Any:
        """Unity's next message. `watch` is called while there is none, and raises to end the wait."""
        while True:
            try:
                request, self._answer = self._calls.get(timeout=_POLL_SECONDS)
            except queue.Empty:
                watch()
            else:
                return request

    def answer(self, unity_input: Any) -> None:
        assert self._answer is not None
        self._answer.put(_message(OK, unity_input))

    def close(self) -> None:
        """Tell Unity to quit: a player exits, and the Editor leaves Play mode."""
        self._closed = True
        if self._answer is not None:
            self._answer.put(_message(QUIT))
        while not self._calls.empty():
            self._calls.get()[1].put(_message(QUIT))
        self._server.stop(grace=0.5).wait()


class _DaemonThreads(Executor):
    """A pool's threads are joined at exit, so a script that left its environment open would never end."""

    def submit(self, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Future:
        future: Future = Future()
        threading.Thread(target=lambda: future.set_result(function(*arguments, **keywords)), daemon=True).start()
        return future


def _message(status: int, unity_input: Any = None) -> Any:
    return UnityMessageProto(header={"status": status}, unity_input=unity_input)
