"""An ASGI response that waits in the queue, sends a body or a stream, and is cancelled on disconnect."""

import asyncio
import logging
import traceback
from collections.abc import Awaitable, Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from fastapi import Response
from fastapi.sse import format_sse_event
from starlette.types import Receive, Scope, Send

from antmoot.core.errors import AntmootError
from antmoot.server.context import RequestContext
from antmoot.server.errors import ApiError
from antmoot.server.queue import FairQueue, QueueSlot

KEEP_ALIVE_SECONDS = 10.0
SEND_TIMEOUT_SECONDS = 60.0
CANCELLED_STATUS = 499
STREAM_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),
]

logger = logging.getLogger("antmoot.server")

Observer = Callable[[RequestContext, int], None]
"""Called with the context and the HTTP status of each request that has ended."""
_Worker = asyncio.Task[str | ApiError]


@dataclass
class EventStream:
    """The server-sent events that are waiting to be written. None marks the end of the stream."""

    keep_alive_event: bytes
    emit_error: Callable[[ApiError], None]
    """Writes the last events of a stream that failed."""
    events: asyncio.Queue[bytes | None] = field(default_factory=asyncio.Queue)

    def emit_event(self, data: str, event: str | None = None) -> None:
        self.events.put_nowait(format_sse_event(data_str=data, event=event))


@dataclass(eq=False)
class QueuedResponse(Response):
    context: RequestContext
    produce_body: Callable[[], Awaitable[str]]
    """Returns the JSON body, which is not sent if there is a stream."""
    stream: EventStream | None
    client_key: Hashable
    queue: FairQueue
    observers: Sequence[Observer]
    background = None
    _worker: _Worker | None = None
    _is_cancelled_by_client: bool = False

    def cancel(self) -> None:
        """Cancel the work, and end the response with an error after the calls that were in flight."""
        if self._worker:
            self._is_cancelled_by_client = True
            _cancel_once(self._worker)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            slot = self.queue.acquire_slot(self.client_key)
        except ApiError as error:
            self._notify_observers(error.status)
            return await error.to_response(scope["path"])(scope, receive, send)
        worker = self._worker = asyncio.create_task(self._run_when_admitted(slot))
        worker.add_done_callback(lambda _: self._finish_request(worker, slot))
        disconnect_watcher = asyncio.create_task(_cancel_on_disconnect(worker, receive))
        try:
            if self.stream:
                await send({"type": "http.response.start", "status": 200, "headers": STREAM_HEADERS})
            try:
                await self._send_response(worker, scope, receive, send)
            except asyncio.CancelledError:  # The server is stopping, so the client gets a 503.
                _cancel_once(worker)
                await self._send_response(worker, scope, receive, send)
        finally:
            disconnect_watcher.cancel()
            _cancel_once(worker)
            self._worker = None

    async def _send_response(self, worker: _Worker, scope: Scope, receive: Receive, send: Send) -> None:
        if self.stream:
            with suppress(TimeoutError):  # The client has stopped reading.
                await _send_stream(self.stream, send)
            return
        await asyncio.wait([worker])
        outcome = self._get_outcome(worker)
        if isinstance(outcome, ApiError):
            await outcome.to_response(scope["path"])(scope, receive, send)
        else:
            await Response(outcome, media_type="application/json")(scope, receive, send)

    async def _run_when_admitted(self, slot: QueueSlot) -> str | ApiError:
        try:
            await asyncio.wait([slot], timeout=self.context.remaining_seconds)
            if not slot.done():
                return ApiError(504, "timeout", "the time limit was reached in the server's queue")
            return await self.produce_body() if slot.result() else ApiError.for_full_queue()
        except ApiError as error:
            return error
        except AntmootError as error:
            return ApiError.from_error(error)
        except Exception as error:
            # The exception's message is omitted, because it may contain a prompt.
            logger.error("%s\n%s", type(error).__name__, "".join(traceback.format_tb(error.__traceback__)))
            return ApiError(500, "internal_error", "internal server error: see the server's log")

    def _finish_request(self, worker: _Worker, slot: QueueSlot) -> None:
        self.queue.release_slot(self.client_key, slot)
        outcome = self._get_outcome(worker)
        if self.stream:
            if isinstance(outcome, ApiError):
                self.stream.emit_error(outcome)
            self.stream.events.put_nowait(None)
        status = outcome.status if isinstance(outcome, ApiError) else 200
        self._notify_observers(CANCELLED_STATUS if worker.cancelled() else status)

    def _notify_observers(self, status: int) -> None:
        for observer in self.observers:
            observer(self.context, status)

    def _get_outcome(self, worker: _Worker) -> str | ApiError:
        if not worker.cancelled():
            return worker.result()
        if self._is_cancelled_by_client:
            return ApiError(CANCELLED_STATUS, "cancelled", "the client cancelled the request")
        return ApiError(503, "shutting_down", "the server is stopping", retry_after=1)


async def _cancel_on_disconnect(worker: _Worker, receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
    _cancel_once(worker)


def _cancel_once(worker: _Worker) -> None:
    # A second cancellation would interrupt the task while it records its usage.
    if not worker.cancelling():
        worker.cancel()


async def _send_stream(stream: EventStream, send: Send) -> None:
    event: bytes | None = b""
    while event is not None:
        try:
            async with asyncio.timeout(KEEP_ALIVE_SECONDS):
                event = await stream.events.get()
        except TimeoutError:
            event = stream.keep_alive_event
        async with asyncio.timeout(SEND_TIMEOUT_SECONDS):
            await send({"type": "http.response.body", "body": event or b"", "more_body": event is not None})
