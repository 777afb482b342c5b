"""Reads JSON request bodies within limits on their size, their upload time and their total memory."""

import asyncio
import codecs
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from pydantic_core import from_json
from starlette.requests import Request

from antmoot.core.text import exceeds_json_value_limit
from antmoot.server.errors import ApiError

MAX_JSON_VALUES = 200_000
"""The limit on the values in a body, because parsing blocks the event loop."""
SMALL_BODY_BYTES = 64 << 10
"""A body of up to this size needs no reservation, so it never waits for large ones."""
MAX_FULL_BODIES = 4
"""The total size of the large bodies in memory, as a multiple of the limit on one body."""
READ_TIMEOUT_SECONDS = 10.0
UPLOAD_TIMEOUT_SECONDS = 120.0


class BodyReader:
    """Makes a large body wait, unread, until the requests that hold others have ended."""

    def __init__(self, max_bytes: int, wait_seconds: float | None) -> None:
        self._max_bytes, self._wait_seconds = max_bytes, wait_seconds
        self._free_bytes = MAX_FULL_BODIES * max_bytes
        self._waiter_lock, self._release_event = asyncio.Lock(), asyncio.Event()

    async def read_json(self, request: Request, resources: AsyncExitStack) -> bytes:
        """Return the body, which is valid JSON. Its memory is reserved until `resources` is closed."""
        # Browsers send other content types cross-origin without a preflight request.
        if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
            raise ApiError(415, "unsupported_media_type", "send the body as Content-Type: application/json")
        is_chunked = "transfer-encoding" in request.headers
        declared_size = self._max_bytes if is_chunked else int(request.headers.get("content-length", 0))
        self._check_size(declared_size)
        body, chunks = bytearray(), request.stream()
        if not await self._read_chunks(chunks, body, SMALL_BODY_BYTES):
            await resources.enter_async_context(self._reserve_bytes(declared_size))
            await self._read_chunks(chunks, body, self._max_bytes)
        return _validate_json(bytes(body).removeprefix(codecs.BOM_UTF8))

    async def _read_chunks(self, chunks: AsyncIterator[bytes], body: bytearray, size: int) -> bool:
        """Append to `body` until it exceeds `size`, and return whether the stream ended first."""
        try:
            async with asyncio.timeout(UPLOAD_TIMEOUT_SECONDS):
                while len(body) <= size:
                    async with asyncio.timeout(READ_TIMEOUT_SECONDS):
                        if not (chunk := await anext(chunks, b"")):
                            return True
                    body += chunk
                    self._check_size(len(body))
        except TimeoutError:
            raise ApiError(
                408, "request_timeout", "the body was not received in time", retry_after=1
            ) from None
        return False

    def _check_size(self, size: int) -> None:
        if size > self._max_bytes:
            raise ApiError(
                413, "request_too_large", f"the body exceeds the limit of {self._max_bytes:,} bytes"
            )

    @asynccontextmanager
    async def _reserve_bytes(self, size: int) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(self._wait_seconds), self._waiter_lock:
                while self._free_bytes < size:
                    self._release_event.clear()
                    await self._release_event.wait()
        except TimeoutError:
            raise ApiError.for_full_queue() from None
        self._free_bytes -= size
        try:
            yield
        finally:
            self._free_bytes += size
            self._release_event.set()


def _validate_json(payload: bytes) -> bytes:
    try:
        if exceeds_json_value_limit(payload.decode(), MAX_JSON_VALUES):
            raise ApiError(
                413, "request_too_large", f"the body has more than {MAX_JSON_VALUES:,} JSON values"
            )
        # This is stricter than FastAPI's parser, which accepts NaN, lone surrogates and any depth.
        from_json(payload, allow_inf_nan=False)
    except ValueError as error:
        raise ApiError(400, "invalid_json", f"the body is not valid JSON in UTF-8: {error}") from None
    return payload
