"""Retries of failed calls, with exponential backoff and a retry budget."""

import asyncio
import math
import random
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Hashable
from contextvars import ContextVar

from antmoot.core.errors import ContextOverflowError, ModelError, TransientError

MAX_ATTEMPTS, EXTENDED_MAX_ATTEMPTS = 4, 10
BASE_RETRY_BUDGET, RETRIES_PER_CALL = 16, 3
INITIAL_BACKOFF, MAX_DOUBLINGS = 0.25, 3
MAX_RETRY_DELAY = 120.0
MAX_CONSECUTIVE_FAILURES = 2

deadline: ContextVar[float] = ContextVar("deadline", default=math.inf)
"""The monotonic time at which the current question times out. A backend need not wait beyond it."""


class RetryPolicy:
    """The retry policy of one question.

    Its calls share a retry budget of `BASE_RETRY_BUDGET` plus `RETRIES_PER_CALL` per call, so that a
    failing server is not flooded.
    """

    def __init__(self) -> None:
        self._retry_budget = BASE_RETRY_BUDGET

    async def call[T](self, send: Callable[[], Awaitable[T]], max_seconds: float = math.inf) -> T:
        """Await `send()`, and retry it after a `TransientError` for at most `max_seconds`."""
        self._retry_budget += RETRIES_PER_CALL
        token = deadline.set(time.monotonic() + max_seconds)
        try:
            attempt = 1
            while True:
                try:
                    return await send()
                except TransientError as error:
                    if (delay := self._get_retry_delay(error, attempt)) is None:
                        raise
                await asyncio.sleep(delay)
                attempt += 1
        finally:
            deadline.reset(token)

    def _get_retry_delay(self, error: TransientError, attempt: int) -> float | None:
        """Return the seconds to wait before the next attempt, or None to give up."""
        delay = error.retry_after
        if delay is None:
            delay = INITIAL_BACKOFF * 2 ** min(attempt - 1, MAX_DOUBLINGS) * random.uniform(0.5, 1)
        exceeds_deadline = delay > min(MAX_RETRY_DELAY, deadline.get() - time.monotonic())
        if exceeds_deadline or attempt >= (EXTENDED_MAX_ATTEMPTS if error.extended_retries else MAX_ATTEMPTS):
            return None
        # A request that was never sent put no load on the server, and Retry-After sets its own rate.
        if error.usage and error.retry_after is None:
            if not self._retry_budget:
                return None
            self._retry_budget -= 1
        return delay


class FailedPromptCache:
    """Blocks prompts that keep failing within one question, since another sample would amount to a retry."""

    def __init__(self) -> None:
        self._errors: defaultdict[Hashable, list[ModelError]] = defaultdict(list)

    def raise_if_blocked(self, prompt: Hashable) -> None:
        """Raise the last error of `prompt` if it must not be sent again."""
        errors = self._errors.get(prompt)
        if errors and (
            len(errors) >= MAX_CONSECUTIVE_FAILURES or isinstance(errors[-1], ContextOverflowError)
        ):
            raise type(errors[-1])(str(errors[-1]))

    def record_failure(self, prompt: Hashable, error: ModelError) -> None:
        self._errors[prompt].append(error)

    def record_success(self, prompt: Hashable) -> None:
        self._errors.pop(prompt, None)
