"""Parses the error responses of any provider, and classifies them as `ModelError` subclasses."""

import math
import re
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any, Self

from pydantic_core import from_json

from antmoot.backends.remote.endpoint import Endpoint
from antmoot.core.errors import ContextOverflowError, FatalError, ModelError, TransientError
from antmoot.core.retries import MAX_RETRY_DELAY

MAX_MESSAGE_LENGTH = 400
MAX_ERROR_BODY_LENGTH = 1_000_000
"""The number of characters of an error body that are parsed."""
HTML_BODY_MESSAGE = "the response is HTML, not JSON"
MALFORMED_BODY_MESSAGE = "the response cannot be parsed"

INVALID_KEY_PATTERN = r"invalid.api.key|api.key.(is )?(not valid|invalid)|valid api key|authentication_error"
NO_CREDIT_PATTERN = r"insufficient.(quota|balance|credit|funds)|credit.balance|spend.limit|billing.hard.limit"
UNKNOWN_MODEL_PATTERN = (
    r"model_not_found|model\b.{0,120}(not found|not exist)|(invalid|unknown|not a valid) model\b"
)
OVERFLOW_PATTERN = (
    r"context.(length|size|window)|(prompt|input) is too long|request too large|maximum model length"
    r"|exceeds the maximum number of tokens|greater than max_model_len"
)
FULL_CACHE_PATTERN = r"context size has been exceeded"
"""llama.cpp sends this to every running request when their shared KV cache is full."""
REQUEST_DENIED_PATTERN = "flagged|moderation|guardrail|logprobs"
RETRY_DELAY_PATTERN = re.compile(
    r"(?:try again|retry) (?:in|after) ((?:[\d.]+ ?(?:ms|[hms]))+)", re.IGNORECASE
)
SECONDS_PER_UNIT = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}


class TransportError(Exception):
    """The connection could not be opened, or failed before the end of the response."""


@dataclass(frozen=True)
class ErrorResponse:
    """The fields of an error response, in a form that is independent of the provider."""

    status: int
    """The HTTP status. For an error inside an HTTP 200 response, the status in the body, if it has one."""
    message: str
    """A single printable line, with secrets redacted."""
    type: str
    code: str
    param: str
    retry_after: float | None

    @classmethod
    def parse(cls, status: int, body: str, headers: Mapping[str, str], endpoint: Endpoint) -> Self:
        fields = _extract_error_fields(body[:MAX_ERROR_BODY_LENGTH])
        if status == 200 and re.fullmatch(r"[45]\d\d", str(fields.get("code"))):
            status = int(fields["code"])
        # OpenRouter's message is generic. The upstream provider's error is in `metadata.raw`.
        metadata = fields.get("metadata")
        if isinstance(metadata, dict) and isinstance(upstream_body := metadata.get("raw"), str):
            fields |= {key: value for key, value in _extract_error_fields(upstream_body).items() if value}

        def read_field(name: str) -> str:
            return sanitize_message(endpoint.redact_secrets(str(fields.get(name) or "")))

        message = read_field("message" if fields.get("message") else "detail")
        return cls(
            status,
            message=message,
            type=read_field("type"),
            code=read_field("code"),
            param=read_field("param"),
            retry_after=_parse_retry_after(headers, message),
        )

    def matches_pattern(self, pattern: str) -> bool:
        """Return whether the error's type, code or message matches `pattern`, ignoring case."""
        return bool(re.search(pattern, f"{self.type} {self.code} {self.message}", re.IGNORECASE))

    @property
    def is_rate_limit(self) -> bool:
        if self.status == 402:  # OpenRouter sends a delay if the credit is only reserved by calls in flight.
            return self.retry_after is not None
        return self.status == 429 or (self.status == 200 and self.matches_pattern("rate.limit"))

    @property
    def _is_credit_exhausted(self) -> bool:
        # Gemini uses OpenAI's "current quota" message for a rate limit, but adds a delay.
        if self.retry_after is None and (self.status == 402 or self.matches_pattern("current quota")):
            return True
        return self.matches_pattern(NO_CREDIT_PATTERN) and not (self.status == 402 and self.is_rate_limit)

    def to_error(self, endpoint: Endpoint, model: str) -> ModelError:
        """Return the exception for this response. Its class determines whether the call is retried."""
        url, delay = endpoint.url, self.retry_after
        detail = f"HTTP {self.status}: {self.message}".removesuffix(": ")
        if self.status == 401 or self.matches_pattern(INVALID_KEY_PATTERN):
            # The server's message is omitted because it may quote part of the key.
            reason = "refused the key: check" if endpoint.authorization else "needs a key: set"
            return FatalError(f"{url} {reason} {endpoint.key_source}")
        if self._is_credit_exhausted:
            return FatalError(f"the quota or credit at {url} is exhausted ({detail})")
        if self.status == 413 or self.matches_pattern(OVERFLOW_PATTERN):
            return ContextOverflowError(f"the prompt is too long for {model} ({detail})")
        if model and self.status < 500 and self.matches_pattern(UNKNOWN_MODEL_PATTERN):
            return FatalError(f"{url} has no model {model!r} ({detail})")
        if self.status in (404, 405) or 300 <= self.status < 400:
            return FatalError(f"nothing is served at {url}: check the URL and the model name ({detail})")
        # A firewall may block a single prompt, which must not abort the other requests.
        is_firewall = self.status == 403 and self.message == HTML_BODY_MESSAGE
        if self.status == 403 and not is_firewall and not self.matches_pattern(REQUEST_DENIED_PATTERN):
            return FatalError(f"{url} denied access: check {endpoint.key_source} ({detail})")
        if delay is not None and delay > MAX_RETRY_DELAY:
            return FatalError(f"{url} requests a retry delay of {delay:,.0f} seconds ({detail})")
        if is_firewall or self.status in (200, 402, 408, 409, 425, 429) or self.status >= 500:
            reason = "is limiting the rate" if self.is_rate_limit else "failed"
            return TransientError(f"{url} {reason} ({detail})", retry_after=delay)
        return ModelError(f"{url} refused the request ({detail})")


def sanitize_message(text: str) -> str:
    """Reduce a server's text to one printable line of bounded length, which is safe for a terminal."""
    characters = (character if character.isprintable() else " " for character in text[:MAX_MESSAGE_LENGTH])
    return " ".join("".join(characters).split())


def _extract_error_fields(body: str) -> dict[str, Any]:
    """Return the error object of a response body.

    Generated text is never returned: it may mention a credit balance or a context window, and be
    misclassified.
    """
    try:
        value = from_json(body)  # Unlike json.loads, it rejects nesting that is too deep to print.
    except ValueError:
        if body.lstrip().startswith("<"):
            return {"message": HTML_BODY_MESSAGE}
        return {"message": MALFORMED_BODY_MESSAGE if '"choices"' in body else body}
    for wrapper_key in ("choices", "error", None):
        if isinstance(value, list) and value:
            value = value[0]
        if isinstance(value, dict) and (wrapper_key == "error" or not value.get("error")):
            value = value.get(wrapper_key) or value
    if not isinstance(value, dict):
        return {"message": value}
    is_choice = isinstance(message := value.get("message"), dict) and "content" in message
    return {"message": MALFORMED_BODY_MESSAGE} if is_choice else value


def _parse_retry_after(headers: Mapping[str, str], message: str) -> float | None:
    """Return the retry delay in seconds, from the first header or message that has a valid one."""

    def parse_message() -> float:
        duration = RETRY_DELAY_PATTERN.findall(message)[0].lower()
        terms = re.findall(r"([\d.]+) ?(ms|[hms])", duration)
        return sum(float(amount) * SECONDS_PER_UNIT[unit] for amount, unit in terms)

    parsers: tuple[Callable[[], float], ...] = (
        lambda: float(headers["retry-after-ms"]) / 1000,
        lambda: float(headers["retry-after"]),
        lambda: parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time(),
        parse_message,
    )
    for parser in parsers:
        with suppress(LookupError, ValueError, OverflowError):
            if math.isfinite(seconds := parser()) and seconds >= 0:
                return seconds
    return None
