"""The errors that antmoot raises deliberately. Each message is one line that a user can act on."""

# Lets inspect.signature work without the slow imports under TYPE_CHECKING.
from __future__ import annotations

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError

    from antmoot.core.result import Result
    from antmoot.core.usage import Usage


class AntmootError(Exception):
    """The base class of antmoot's errors."""

    exit_status = 1
    result: Result | None = None
    """The usage and trace so far, if the error ended a question."""


class InputError(AntmootError, ValueError):
    """The question, file, option or setting cannot be used as given."""

    exit_status = 2

    @classmethod
    def from_validation_error(cls, error: ValidationError, subject: str) -> InputError:
        """Describe the first validation failure in one line that begins with `subject`."""
        detail = error.errors()[0]
        field = ".".join(str(part) for part in detail["loc"])
        unknown = detail["type"] in ("extra_forbidden", "unexpected_keyword_argument")
        reason = "unknown key" if unknown else detail["msg"].removeprefix("Value error, ")
        return cls(": ".join(part for part in (subject, field, reason) if part))


class CheckError(InputError):
    """A function that the user supplied, such as `check`, raised or returned a value of the wrong type."""


class ModelError(AntmootError):
    """One call failed. Its branch is dropped, and the rest of the search continues."""

    def __init__(self, message: str, *, usage: Usage | None = None) -> None:
        super().__init__(message)
        self.usage = usage
        """The usage of the failed call, or None if it never reached the model."""


class TransientError(ModelError):
    """The same call may succeed if it is sent again."""

    def __init__(
        self,
        message: str,
        *,
        usage: Usage | None = None,
        retry_after: float | None = None,
        extended_retries: bool = False,
    ) -> None:
        super().__init__(message, usage=usage)
        self.retry_after = retry_after
        self.extended_retries = extended_retries
        """Whether to allow more attempts, because the server has worked before or the request will differ."""


class ContextOverflowError(ModelError):
    """The prompt is longer than the model's context."""


class FatalError(ModelError):
    """No further call can succeed, as with a rejected key, an exhausted quota or a corrupt file."""


class BudgetExceededError(AntmootError):
    """Another call does not fit in the budget. `limit` is one of `LIMIT_STOP_REASONS`."""

    def __init__(self, limit: str) -> None:
        super().__init__(f"the {limit.replace('_', '-')} cap was reached")
        self.limit = limit


class CallCancelled(asyncio.CancelledError):
    """A cancellation that carries the usage of the interrupted call."""

    def __init__(self, usage: Usage) -> None:
        super().__init__()
        self.usage = usage


@contextmanager
def require_extra(extra: str, purpose: str) -> Iterator[None]:
    """Raise a failed import as a one-line error that names the extra to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise AntmootError(
            f"{purpose} need the [{extra}] extra: in antmoot's source directory, run pip install '.[{extra}]'"
        ) from error
