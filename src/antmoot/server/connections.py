"""Accepts connections within the limit on open files, and closes idle ones to free capacity for new ones."""

import asyncio
import socket
import sys
import time
from collections.abc import Callable, Collection
from typing import Any

from uvicorn.protocols.http.h11_impl import H11Protocol

MAX_CONNECTIONS = 4096
FIRST_REQUEST_TIMEOUT_SECONDS = 30
MIN_EVICTION_AGE_SECONDS = 1.0
"""The time that a connection has to send a request before another connection can evict it."""
RETRY_INTERVAL_SECONDS = 0.05


class HttpConnection(H11Protocol):
    """A connection that records since when it has been waiting for a request."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.idle_since = time.monotonic()
        self._request_timer = self.loop.call_later(FIRST_REQUEST_TIMEOUT_SECONDS, self._close_if_unused)

    def connection_lost(self, exc: Exception | None) -> None:
        self._request_timer.cancel()
        super().connection_lost(exc)

    def on_response_complete(self) -> None:
        self.idle_since = time.monotonic()
        super().on_response_complete()

    @property
    def is_awaiting_request(self) -> bool:
        """Whether the client has yet to send the headers or the rest of the body of its next request."""
        if self.cycle is None or self.cycle.response_complete:
            return not self.transport.get_write_buffer_size()
        return self.cycle.more_body and not self.flow.read_paused

    def _close_if_unused(self) -> None:
        if self.cycle is None:
            self.transport.abort()


def get_connection_limit() -> int:
    """Return half of the limit on open files. The other half is for the backends' connections and files."""
    if sys.platform == "win32":
        return MAX_CONNECTIONS
    import resource

    file_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return min(file_limit // 2, MAX_CONNECTIONS) if file_limit > 0 else MAX_CONNECTIONS


async def accept_connections(
    listener: socket.socket, create_connection: Callable[[], HttpConnection], connections: Collection[Any]
) -> None:
    """Accept from `listener` until cancelled. `connections` is the live collection of open connections.

    asyncio's own loop accepts until the process has no descriptor left, and then logs every failure.
    """
    loop, connection_limit = asyncio.get_running_loop(), get_connection_limit()
    listener.setblocking(False)
    while True:
        while len(connections) >= connection_limit:
            await _evict_idle_connection(connections)
        try:
            client_socket, _ = await loop.sock_accept(listener)
            await loop.connect_accepted_socket(create_connection, client_socket)
        except ConnectionError:
            continue
        except OSError:  # No descriptor is free.
            await _evict_idle_connection(connections)


async def _evict_idle_connection(connections: Collection[HttpConnection]) -> None:
    """Close the connection that has been idle longest, or wait briefly if none can be closed."""
    idle_connections = (connection for connection in connections if connection.is_awaiting_request)
    oldest = min(idle_connections, key=lambda connection: connection.idle_since, default=None)
    if oldest and time.monotonic() - oldest.idle_since >= MIN_EVICTION_AGE_SECONDS:
        oldest.transport.abort()
        await asyncio.sleep(0)
    else:
        await asyncio.sleep(RETRY_INTERVAL_SECONDS)
