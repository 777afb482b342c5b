"""Opens the listening socket and runs the application on it."""

import asyncio
import socket
from functools import partial
from types import FrameType

import uvicorn
from fastapi import FastAPI

from antmoot.core.errors import AntmootError, InputError
from antmoot.server.connections import HttpConnection, accept_connections
from antmoot.server.middleware import is_loopback

BACKLOG = 2048
SHUTDOWN_TIMEOUT_SECONDS = 3
IDLE_TIMEOUT_SECONDS = 75
"""It exceeds clients' keep-alive timeouts, so that no client sends a request on a closing connection."""


def open_listener(host: str, port: int, key: str | None) -> socket.socket:
    """Bind to `host` and `port`. A host that is not a loopback address requires `key`."""
    if not key and not is_loopback(host):
        raise InputError(f"host {host!r} is not a loopback address: set a key in ANTMOOT_SERVER_KEY")
    if key and not (key.isascii() and key.isprintable()):
        raise InputError(
            "the key in ANTMOOT_SERVER_KEY must be printable ASCII, because it is sent in a header"
        )
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=BACKLOG)
    except OSError as error:
        raise AntmootError(f"cannot listen on {host} port {port}: {error.strerror}") from error
    # Accepted connections inherit the option. Without it, a response's body follows its headers by 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def get_listener_url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def create_http_server(app: FastAPI) -> uvicorn.Server:
    """Create a server for `app`. Run it with `await server.serve([listener])`."""
    config = uvicorn.Config(
        app,
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,  # It logs query strings, where some clients put their key.
        timeout_keep_alive=IDLE_TIMEOUT_SECONDS,
        timeout_graceful_shutdown=SHUTDOWN_TIMEOUT_SECONDS,
    )
    return _DrainingServer(config)


class _DrainingServer(uvicorn.Server):
    """A server that stops only after every request has a response, so that the models can then be closed."""

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup([])
        state = self.server_state
        create_connection = partial(HttpConnection, self.config, state, self.lifespan.state)
        self._accept_tasks = [
            asyncio.create_task(accept_connections(listener, create_connection, state.connections))
            for listener in sockets or ()
        ]

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        # uvicorn would raise the signal again while the models are being closed.
        self.should_exit = True

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        for task in self._accept_tasks:
            task.cancel()
        await asyncio.gather(*self._accept_tasks, return_exceptions=True)
        await super().shutdown(sockets)
        if cancelled_tasks := self.server_state.tasks:
            await asyncio.wait(cancelled_tasks, timeout=SHUTDOWN_TIMEOUT_SECONDS)
