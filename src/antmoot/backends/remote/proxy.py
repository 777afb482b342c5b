"""Forwards a client's request to the server, for tools, images and other features that `Request` lacks."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from pydantic import RootModel, ValidationError
from pydantic_core import from_json, to_json

from antmoot.backends.remote.billing import is_outcome_unknown
from antmoot.backends.remote.client import InvalidResponseError, RequestProgress, read_document
from antmoot.backends.remote.endpoint import CHAT_PATH
from antmoot.backends.remote.events import (
    DONE_MARKER,
    INCOMPLETE_STREAM_MESSAGE,
    is_event_stream,
    parse_chunk,
    read_events,
)
from antmoot.backends.remote.extra_fields import merge_fields
from antmoot.backends.remote.model import RemoteModel
from antmoot.backends.remote.output_limit import MAX_TOKENS_FIELDS
from antmoot.backends.remote.schema import Completion, WireUsage
from antmoot.backends.remote.tokens import estimate_max_tokens
from antmoot.core.errors import ContextOverflowError, FatalError, ModelError, TransientError
from antmoot.core.question import Message
from antmoot.core.usage import Usage

if TYPE_CHECKING:
    from antmoot.backends.remote.transport import Response

Document = dict[str, Any]
ChunkCallback = Callable[[Document], None]
_JsonObject = RootModel[Document]


class UpstreamError(ModelError):
    """The server rejected or failed a forwarded request, which the client must correct or retry."""

    def __init__(
        self, message: str, status: int, retry_after: float | None, param: str = "", code: str = ""
    ) -> None:
        super().__init__(message)
        self.param, self.code = param, code
        """The fields of those names in the server's error, or empty strings."""
        self.status, self.retry_after = status, retry_after


class ProxyRequest:
    """One forwarded request, which is sent once and never retried."""

    def __init__(self, model: RemoteModel, body: Document) -> None:
        self._model, self._body = model, body
        self._progress = RequestProgress()
        self._reported_usage = WireUsage()
        self._generated_texts: list[str] = []
        self._is_lost = False
        limits = (body[field] for field in MAX_TOKENS_FIELDS if body.get(field))
        self.max_tokens: int | None = min(limits, default=None)
        """The limit on each choice's output tokens. It may be lowered before the request is sent."""
        message_texts = [_extract_text(message) for message in body["messages"]]
        tool_texts = [to_json(body[field]).decode() for field in ("tools", "functions") if body.get(field)]
        self.prompt = tuple(Message("user", text) for text in message_texts + tool_texts)
        """The request's text, for token estimates. An image's tokens are known only from the response."""

    @property
    def usage(self) -> Usage | None:
        """The usage so far, or None if the request has not reached the server."""
        if self._progress.sent_at is None:
            return None
        if self._progress.status not in (None, 200):
            return Usage(calls=1).with_cost(self._model.price)
        prompt_texts = [message.content for message in self.prompt]
        billing = self._model.billing
        if self._is_lost and self.max_tokens:
            output_tokens = self.max_tokens * (self._body.get("n") or 1)
            return billing.compute_max_usage(estimate_max_tokens(prompt_texts), output_tokens)
        return billing.compute_usage(self._reported_usage, prompt_texts, self._generated_texts, math.inf)

    async def send_request(self, timeout_seconds: float, on_chunk: ChunkCallback | None = None) -> Document:
        """Return the server's response. For a stream, pass each chunk to `on_chunk` and return the usage."""
        affinity_key = hash(self.prompt[:2])  # Keeps a conversation on the replica that cached its prefix.
        try:
            async with (
                self._model.replicas.acquire_connection(affinity_key) as connection,
                connection.open_response(
                    CHAT_PATH, self._build_body(), timeout_seconds=timeout_seconds, progress=self._progress
                ) as response,
            ):
                if on_chunk and is_event_stream(response):
                    return await self._forward_stream(response, on_chunk)
                return await self._read_completion(response)
        except ContextOverflowError, FatalError:
            raise
        except ModelError as error:
            self._is_lost = is_outcome_unknown(self._progress)
            error_response = self._progress.error_response
            status = error_response.status if error_response and 400 <= error_response.status < 500 else 502
            retry_after = error.retry_after or 1 if isinstance(error, TransientError) else None
            fields = (error_response.param, error_response.code) if error_response else ()
            raise UpstreamError(str(error), status, retry_after, *fields) from None

    def _build_body(self) -> Document:
        endpoint = self._model.replicas.connections[0].endpoint
        # Ollama ignores `max_completion_tokens` and OpenAI rejects `max_tokens`, so the client's choice of
        # field is kept only if the provider is unknown.
        client_fields = [
            field for field in MAX_TOKENS_FIELDS if self._body.get(field) and not endpoint.prefix
        ]
        limit_fields = client_fields or [endpoint.provider.max_tokens_field]
        limits = dict.fromkeys(limit_fields, self.max_tokens) if self.max_tokens else {}
        body = {field: value for field, value in self._body.items() if field not in MAX_TOKENS_FIELDS}
        if body.get("stream") and self._model.supports_field("stream_options"):
            # The budget needs the usage even if the client did not request it.
            body["stream_options"] = {**(body.get("stream_options") or {}), "include_usage": True}
        body = {**body, **limits, **endpoint.provider.extra_fields, "model": self._model.served_name}
        return merge_fields(body, self._model.extra_body)

    async def _read_completion(self, response: Response) -> Document:
        document = (await read_document(response, _JsonObject)).root
        try:
            completion = Completion.model_validate(document)
        except ValidationError:
            raise InvalidResponseError(to_json(document).decode()) from None
        self._reported_usage = completion.usage or self._reported_usage
        self._generated_texts = [_extract_text(choice["message"]) for choice in document["choices"]]
        return document

    async def _forward_stream(self, response: Response, on_chunk: ChunkCallback) -> Document:
        usage = None
        finished_by_index: dict[int, bool] = {}

        def is_finished() -> bool:
            return set(finished_by_index.values()) == {True}

        def handle_events(payloads: list[str]) -> None:
            for data in payloads:
                if data != DONE_MARKER:
                    forward_chunk(data)

        def forward_chunk(data: str) -> None:
            nonlocal usage
            chunk, document = parse_chunk(data), from_json(data)
            # Some servers repeat the usage in every chunk, and clients would sum those values.
            usage = document.pop("usage", None) or usage
            self._reported_usage = chunk.usage or self._reported_usage
            for choice in chunk.choices or ():
                index = choice.index or 0
                finished_by_index[index] = finished_by_index.get(index) or bool(choice.finish_reason)
            if choices := document.get("choices"):
                self._generated_texts += [_extract_text(choice.get("delta") or {}) for choice in choices]
                on_chunk(document)

        await read_events(response, handle_events, is_finished)
        if not is_finished():
            raise InvalidResponseError(INCOMPLETE_STREAM_MESSAGE)
        return {"usage": usage}


def _extract_text(message: Document) -> str:
    """Return a message's text, followed by its tool calls as JSON."""
    content, tool_calls = message.get("content") or "", message.get("tool_calls")
    text = content if isinstance(content, str) else "".join(part.get("text") or "" for part in content)
    return text + (to_json(tool_calls).decode() if tool_calls else "")
