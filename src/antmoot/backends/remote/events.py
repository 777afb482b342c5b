"""Reads a stream of server-sent events."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from pydantic import ValidationError

from antmoot.backends.remote.client import InvalidResponseError, iterate_text
from antmoot.backends.remote.errors import TransportError
from antmoot.backends.remote.schema import Chunk

if TYPE_CHECKING:
    from antmoot.backends.remote.transport import Response

DONE_MARKER = "[DONE]"
INCOMPLETE_STREAM_MESSAGE = "the stream ended before its finish_reason"
MAX_EVENT_LENGTH = 2**20


def is_event_stream(response: Response) -> bool:
    return response.headers.get("content-type", "").lower().startswith("text/event-stream")


async def read_events(
    response: Response,
    on_events: Callable[[list[str]], None],
    is_finished: Callable[[], bool],
    choice_count: int = 1,
) -> None:
    """Read a stream to its end, which lets the connection be reused.

    Args:
        response: A response whose body is an event stream.
        on_events: Receives the data of the events that arrive together, up to and including `DONE_MARKER`.
        is_finished: Returns whether the reply is complete, in which case a transport error is ignored.
        choice_count: The request's `n`, by which the limit on the stream's size is multiplied.

    Raises:
        InvalidResponseError: An event reports an error, or the stream is too large.
    """
    decoder = EventDecoder()
    try:
        async for text in iterate_text(response, choice_count):
            on_events(decoder.decode_text(text))
            if decoder.error:
                raise decoder.error
    except TransportError:
        if not is_finished():
            raise


def parse_chunk(data: str) -> Chunk:
    """Validate the data of an event. Raise `InvalidResponseError` if it is malformed or reports an error."""
    try:
        chunk = Chunk.model_validate_json(data)
    except ValidationError:
        raise InvalidResponseError(data) from None
    if chunk.object == "error":
        raise InvalidResponseError(data)
    return chunk


class EventDecoder:
    """Splits the fragments of a stream into events."""

    def __init__(self) -> None:
        self.error: InvalidResponseError | TransportError | None = None
        """Set by an error event or an oversized event, either of which ends the stream."""
        self._incomplete_event = ""
        self._ends_with_carriage_return = self._is_done = False

    def decode_text(self, text: str) -> list[str]:
        """Return the stripped data of each event that `text` completes, except keep-alive events."""
        if self._ends_with_carriage_return:
            text = text.removeprefix("\n")
        self._ends_with_carriage_return = text.endswith("\r")
        if "\r" in text:
            text = text.replace("\r\n", "\n").replace("\r", "\n")
        events = (self._incomplete_event + text).split("\n\n")
        if max(map(len, events)) > MAX_EVENT_LENGTH:
            self.error = TransportError(f"an event is longer than {MAX_EVENT_LENGTH:,} characters")
            return []
        self._incomplete_event = events.pop()
        payloads: list[str] = []
        for event in events:
            if event[:5] == "data:" and "\n" not in event:
                data = event[5:].strip()
            else:
                event_type, data = _parse_fields(event)
                if event_type == "error":
                    self.error = InvalidResponseError(data)
                    break
                data = "" if event_type == "ping" else data
            if data and not self._is_done:
                self._is_done = data == DONE_MARKER
                payloads.append(data)
        return payloads


def _parse_fields(event: str) -> tuple[str, str]:
    event_type, data_lines = "", []
    for line in event.split("\n"):
        name, _, value = line.partition(":")
        if name == "event":
            event_type = value.strip()
        elif name == "data":
            data_lines.append(value.removeprefix(" "))
    return event_type, "\n".join(data_lines).strip()
