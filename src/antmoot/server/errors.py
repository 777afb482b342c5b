"""Maps every failure to an HTTP status and a body in OpenAI's or Anthropic's error format."""

import math
from typing import Literal, Self

from fastapi import Response
from pydantic import BaseModel

from antmoot.backends.remote.proxy import UpstreamError
from antmoot.core.errors import (
    AntmootError,
    BudgetExceededError,
    ContextOverflowError,
    InputError,
    TransientError,
)

ERROR_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
ANTHROPIC_ERROR_TYPES = ERROR_TYPES | {404: "not_found_error", 413: "request_too_large", 504: "timeout_error"}
ANTHROPIC_PATH = "/v1/messages"
"""The prefix of the routes whose errors have Anthropic's format."""
QUEUE_RETRY_SECONDS = 2


class ErrorDetail(BaseModel):
    message: str
    type: str
    param: str | None
    code: str


class ErrorBody(BaseModel):
    error: ErrorDetail


class AnthropicErrorBody(ErrorBody):
    type: Literal["error"] = "error"


class ApiError(Exception):
    """An error response.

    The client is told to retry only if `retry_after` is set. By default an SDK would repeat a search twice.
    """

    def __init__(
        self, status: int, code: str, message: str, param: str | None = None, retry_after: float | None = None
    ) -> None:
        super().__init__(message)
        self.status, self.code, self.param, self.retry_after = status, code, param, retry_after

    @classmethod
    def from_error(cls, error: AntmootError) -> Self:
        match error:
            case InputError():
                return cls(400, "invalid_request", str(error))
            case ContextOverflowError():
                return cls(400, "context_length_exceeded", str(error), "messages")
            case BudgetExceededError():
                return cls(400, "cap_reached", f"{error} before there was an answer")
            case UpstreamError():
                code = error.code or "backend_refused"
                return cls(error.status, code, str(error), error.param or None, error.retry_after)
            case TransientError():
                return cls(503, "backend_unavailable", str(error))
        return cls(502, "backend_failed", str(error))

    @classmethod
    def for_timeout(cls) -> Self:
        return cls(504, "timeout", "the time limit was reached before there was an answer")

    @classmethod
    def for_full_queue(cls) -> Self:
        return cls(
            429, "queue_full", "the server's queue is full: retry later", retry_after=QUEUE_RETRY_SECONDS
        )

    @classmethod
    def for_unsupported(cls, param: str, message: str) -> Self:
        return cls(400, "unsupported_parameter", message, param)

    def to_body(self, path: str = "") -> ErrorBody:
        """Return the error in the format of the API at `path`, which is OpenAI's by default."""
        body_class, error_types, server_error_type = (
            (AnthropicErrorBody, ANTHROPIC_ERROR_TYPES, "api_error")
            if path.startswith(ANTHROPIC_PATH)
            else (ErrorBody, ERROR_TYPES, "server_error")
        )
        default_type = server_error_type if self.status >= 500 else "invalid_request_error"
        error_type = error_types.get(self.status, default_type)
        return body_class(
            error=ErrorDetail(message=str(self), type=error_type, param=self.param, code=self.code)
        )

    def to_response(self, path: str) -> Response:
        headers = {"x-should-retry": "false"}
        if self.retry_after is not None:
            headers = {"x-should-retry": "true", "retry-after": str(math.ceil(self.retry_after))}
        if self.status == 401:
            headers["www-authenticate"] = "Bearer"
        return Response(self.to_body(path).model_dump_json(), self.status, headers, "application/json")
