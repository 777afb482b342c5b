"""The HTTP client: sends one request without retries, and records whether it reached the server."""

import asyncio
import codecs
import logging
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, ValidationError

from antmoot.backends.remote.endpoint import Endpoint
from antmoot.backends.remote.errors import FULL_CACHE_PATTERN, ErrorResponse, TransportError, sanitize_message
from antmoot.backends.remote.rate_limit import RateLimiter
from antmoot.core.errors import FatalError, InputError, ModelError, TransientError
from antmoot.core.text import exceeds_json_value_limit

if TYPE_CHECKING:
    from antmoot.backends.remote.transport import Response

MODEL_LIST_TIMEOUT = 10.0
MAX_BODY_SIZE = 64 * 2**20
"""The limit in bytes on a document, or on each choice of a stream, which takes about 250 per token."""

logger = logging.getLogger(__name__)


class InvalidResponseError(Exception):
    """The response body is not the expected document. The message is the body, or the reason."""


@dataclass
class RequestProgress:
    """The progress of one request, which determines the usage that it is charged."""

    stall_timeout: float | None = None
    """The current limit on the time without progress, in seconds."""
    sent_at: float | None = None
    status: int | None = None
    concurrency_limit: float = 1
    """The server's limit when the request was sent."""
    error_response: ErrorResponse | None = None
    stall_timer: asyncio.Timeout | None = None
    _next_reschedule_at: float = 0.0

    def reset_stall_timer(self, stall_timeout: float) -> None:
        # Rescheduling a timer costs as much as parsing a token, so a 5% margin is used to do it rarely.
        is_due = stall_timeout != self.stall_timeout or time.monotonic() > self._next_reschedule_at
        if self.stall_timer and is_due:
            margin = stall_timeout / 20
            self.stall_timeout, self._next_reschedule_at = stall_timeout, time.monotonic() + margin
            self.stall_timer.reschedule(asyncio.get_running_loop().time() + stall_timeout + margin)

    def mark_sent(self) -> None:
        self.sent_at = self.sent_at or time.monotonic()


class Connection:
    """An HTTP client for one endpoint, which reports each outcome to the server's `RateLimiter`."""

    def __init__(self, endpoint: Endpoint, concurrency: int | None = None) -> None:
        from antmoot.backends.remote.transport import HttpClient

        self.endpoint = endpoint
        self._client = HttpClient(endpoint)
        self._concurrency = concurrency
        self.limiter = RateLimiter.register(endpoint.url, concurrency)

    async def send_request[Document: BaseModel](
        self, path: str, body: Mapping[str, Any] | None, schema: type[Document], *, seconds: float
    ) -> Document:
        """Send a request as `open_response` does, and parse the response body as `schema`."""
        async with self.open_response(path, body, timeout_seconds=seconds) as response:
            return await read_document(response, schema)

    @asynccontextmanager
    async def open_response(
        self,
        path: str,
        body: Mapping[str, Any] | None,
        *,
        timeout_seconds: float,
        progress: RequestProgress | None = None,
    ) -> AsyncIterator[Response]:
        """POST `body`, or GET if it is None, and yield the unread HTTP 200 response.

        Every failure, including one while the caller reads the response, is raised as a `ModelError`.
        """
        progress = progress or RequestProgress()
        progress.concurrency_limit = self.limiter.limit
        try:
            async with (
                asyncio.timeout(timeout_seconds) as request_timer,
                asyncio.timeout(progress.stall_timeout) as progress.stall_timer,
            ):
                response = await self._client.send_request(path, body, progress.mark_sent)
                try:
                    logger.debug("%s%s: HTTP %d", self.endpoint.url, path, response.status)
                    self.limiter.was_reached = True
                    progress.status = response.status
                    progress.mark_sent()  # A server can respond before it has read the complete request.
                    if response.status != 200:
                        raise InvalidResponseError(await _read_text(response))
                    yield response
                finally:
                    response.release()
        except InvalidResponseError as error:
            progress.error_response = ErrorResponse.parse(
                response.status, str(error), response.headers, self.endpoint
            )
            model = body["model"] if body else ""
            raise self._handle_error_response(progress, progress.error_response, model) from None
        except TransportError as error:
            raise self._handle_transport_error(progress, error) from None
        except TimeoutError:
            if request_timer.expired():
                self.limiter.start_cooldown()
                message = f"{self.endpoint.url} sent no complete reply within {timeout_seconds:g} seconds"
                raise ModelError(message) from None
            message = f"{self.endpoint.url} sent no token for {progress.stall_timeout:g} seconds"
            raise self._handle_connection_failure(message) from None
        self.limiter.record_success()

    async def aclose(self) -> None:
        if not self._client.is_closed:
            self.limiter.unregister(self._concurrency)
            await self._client.aclose()

    def _handle_error_response(
        self, progress: RequestProgress, error_response: ErrorResponse, model: str
    ) -> ModelError:
        if progress.concurrency_limit >= 2 and error_response.matches_pattern(FULL_CACHE_PATTERN):
            self.limiter.reduce_concurrency()
            message = f"the KV cache at {self.endpoint.url} is full: raise the server's context size"
            return TransientError(message, extended_retries=True)
        error = error_response.to_error(self.endpoint, model)
        if not isinstance(error, TransientError):
            return error
        error.extended_retries = self.limiter.has_succeeded
        if error_response.is_rate_limit:
            error.retry_after = self.limiter.throttle(error_response.retry_after, progress.sent_at)
        elif progress.status == 502:  # A gateway reports a failed upstream connection as 502.
            return self._handle_connection_failure(str(error), retry_after=error.retry_after)
        else:
            self.limiter.record_failure()
        return error

    def _handle_transport_error(self, progress: RequestProgress, error: TransportError) -> ModelError:
        was_sent = progress.sent_at is not None
        self.limiter.was_reached |= was_sent
        reason = sanitize_message(self.endpoint.redact_secrets(str(error)))
        if was_sent:
            return self._handle_connection_failure(f"{self.endpoint.url} dropped the connection ({reason})")
        self.limiter.start_cooldown()
        return self._handle_connection_failure(
            f"cannot reach {self.endpoint.url}: is the server running? ({reason})", was_sent=False
        )

    def _handle_connection_failure(
        self, message: str, *, was_sent: bool = True, retry_after: float | None = None
    ) -> ModelError:
        """Record the failure, and return a fatal error if the server is down or was never reached.

        A server that accepts connections counts as down only when no other request is in flight.
        """
        is_outage = self.limiter.record_connection_failure()
        is_down = is_outage and (not was_sent or self.limiter.in_flight <= 1)
        if is_down or not (was_sent or self.limiter.was_reached):
            return FatalError(message)
        return TransientError(message, retry_after=retry_after, extended_retries=self.limiter.has_succeeded)


async def read_document[Document: BaseModel](
    response: Response, schema: type[Document], max_json_values: int | None = None
) -> Document:
    """Read the complete body and validate it as `schema`, or raise `InvalidResponseError`."""
    text = await _read_text(response)
    if max_json_values and exceeds_json_value_limit(text, max_json_values):
        raise InvalidResponseError(f"the response has over {max_json_values:,} JSON values")
    try:
        return schema.model_validate_json(text)
    except ValidationError:
        raise InvalidResponseError(text) from None


async def iterate_text(response: Response, choice_count: int = 1) -> AsyncIterator[str]:
    """Yield the body as it arrives, or raise `InvalidResponseError` beyond `MAX_BODY_SIZE` per choice."""
    max_size = MAX_BODY_SIZE * choice_count
    decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
    while fragment := await response.read_fragment():
        if response.size > max_size:
            raise InvalidResponseError(f"the response is larger than {max_size // 2**20} MiB")
        yield decoder.decode(fragment)


async def _read_text(response: Response) -> str:
    return "".join([text async for text in iterate_text(response)])


class _ListedModel(BaseModel, defer_build=True):
    id: str


class _ModelListing(BaseModel, defer_build=True):
    data: list[_ListedModel] | None


async def fetch_only_model(endpoint: Endpoint) -> str:
    """Return the name of the server's only model, or raise `InputError` if it lists none or several."""
    match await _fetch_model_names(endpoint):
        case [name]:
            return name
        case []:
            raise InputError(f"{endpoint.url} lists no model: name one with -m")
        case names:
            name_list = sanitize_message(", ".join(names))
            raise InputError(f"{endpoint.url} has {len(names)} models, so choose one with -m: {name_list}")


async def is_model_served(endpoint: Endpoint, model: str) -> bool:
    return model in await _fetch_model_names(endpoint)


async def _fetch_model_names(endpoint: Endpoint) -> list[str]:
    async with aclosing(Connection(endpoint)) as connection:
        listing = await connection.send_request("/models", None, _ModelListing, seconds=MODEL_LIST_TIMEOUT)
    return [entry.id for entry in listing.data or ()]
