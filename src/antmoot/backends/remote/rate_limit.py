"""The state that all models at one server share: a concurrency limit, a rate-limit pause, and health."""

import asyncio
import math
import random
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import ClassVar

from antmoot.core.errors import TransientError
from antmoot.core.retries import deadline

DEFAULT_CONCURRENCY = 16
INITIAL_PAUSE, MAX_PAUSE = 1.0, 30.0
INITIAL_COOLDOWN, MAX_COOLDOWN = 1.0, 30.0
OUTAGE_FAILURE_COUNT = 4
"""The number of connection failures, with no success between them, that indicates an outage."""
OUTAGE_GRACE_SECONDS = 6.0
"""The time that a server which has succeeded before is given to recover."""
COOLDOWN_FAILURE_COUNT = 4
"""The number of consecutive failures that starts a cooldown."""
FAILOVER_PAUSE = 5.0
"""A rate-limit pause longer than this many seconds moves calls to another replica."""


class RateLimiter:
    """Admits requests to one server. There is one instance for each event loop and URL.

    HTTP 429 pauses all requests and halves the concurrency limit, which then recovers additively (AIMD).
    Repeated failures start a cooldown, during which other replicas are preferred.
    """

    _instances: ClassVar[dict[tuple[asyncio.AbstractEventLoop, str], RateLimiter]] = {}

    def __init__(self, key: tuple[asyncio.AbstractEventLoop, str]) -> None:
        self.in_flight = self._waiting_count = 0
        self.was_reached = False
        self.has_succeeded = False
        self.is_down = False
        """True from a fatal error until the next success."""
        self._key = key
        self._configured_limits: list[int | None] = []
        self._lowest_limit = DEFAULT_CONCURRENCY
        self._congestion_window = math.inf
        self._admission_lock = asyncio.Lock()
        self._slot_released = asyncio.Event()
        self._paused_until = self._throttled_at = self._cooldown_until = self._failing_since = -math.inf
        self._next_pause, self._next_cooldown = INITIAL_PAUSE, INITIAL_COOLDOWN
        self._connection_failures = self._consecutive_failures = 0

    @classmethod
    def register(cls, url: str, limit: int | None) -> RateLimiter:
        """Add a client with concurrency `limit` to the shared limiter of `url`, and return that limiter."""
        key = (asyncio.get_running_loop(), url)
        limiter = cls._instances.setdefault(key, cls(key))
        limiter._configured_limits.append(limit)
        limiter._update_lowest_limit()
        return limiter

    def unregister(self, limit: int | None) -> None:
        self._configured_limits.remove(limit)
        self._update_lowest_limit()
        if not self._configured_limits:
            del self._instances[self._key]

    @property
    def limit(self) -> float:
        """The lowest limit that a client configured, temporarily reduced after an HTTP 429."""
        return min(self._congestion_window, self._lowest_limit)

    @property
    def load(self) -> float:
        return (self.in_flight + self._waiting_count) / self.limit

    @property
    def is_cooling_down(self) -> bool:
        """Whether calls should go to another replica at present."""
        return time.monotonic() < max(self._cooldown_until, self._paused_until - FAILOVER_PAUSE)

    @asynccontextmanager
    async def acquire_slot(
        self, is_needed: Callable[[], bool] = lambda: True, sample_count: int = 1
    ) -> AsyncIterator[bool]:
        """Wait for a request slot in FIFO order. Yield False if `is_needed` becomes false first.

        A merged request needs one free slot, and then occupies `sample_count`.
        """
        self._check_pause()
        self._waiting_count += sample_count
        try:
            async with self._admission_lock:
                while (is_granted := is_needed()) and (
                    (pause := self._check_pause()) > 0 or self.in_flight + 1 > self.limit
                ):
                    self._slot_released.clear()
                    await (asyncio.sleep(pause) if pause > 0 else self._slot_released.wait())
                self.in_flight += sample_count
        finally:
            self._waiting_count -= sample_count
        try:
            yield is_granted
        finally:
            self.in_flight -= sample_count
            self._slot_released.set()

    def record_success(self) -> None:
        self.has_succeeded, self.is_down = True, False
        self._connection_failures = self._consecutive_failures = 0
        self._next_pause, self._next_cooldown = INITIAL_PAUSE, INITIAL_COOLDOWN
        self._cooldown_until = -math.inf
        self._congestion_window += 1 / self.limit

    def throttle(self, seconds: float | None, sent_at: float | None = None) -> float:
        """Pause all requests, and return the pause in seconds. A burst of 429s halves the limit once."""
        now = time.monotonic()
        if now >= self._paused_until and (sent_at or now) >= self._throttled_at:
            self._congestion_window, self._throttled_at = max(1, self.limit / 2), now
            if seconds is None:
                seconds, self._next_pause = self._next_pause, min(2 * self._next_pause, MAX_PAUSE)
        self._paused_until = max(self._paused_until, now + (seconds or 0) * random.uniform(1, 1.1))
        return self._paused_until - now

    def reduce_concurrency(self) -> None:
        """Halve the number of requests in flight, because they exhausted the server's KV cache."""
        self._congestion_window = max(1, min(self.limit, self.in_flight / 2))

    def record_failure(self) -> None:
        self._consecutive_failures += 1
        if self._consecutive_failures >= COOLDOWN_FAILURE_COUNT:
            self.start_cooldown()

    def record_connection_failure(self) -> bool:
        """Record a failed connection, and return whether the failures amount to an outage."""
        self.record_failure()
        now = time.monotonic()
        if not self._connection_failures:
            self._failing_since = now
        self._connection_failures += 1
        grace_seconds = OUTAGE_GRACE_SECONDS if self.has_succeeded else 0
        return (
            self._connection_failures >= OUTAGE_FAILURE_COUNT and now - self._failing_since >= grace_seconds
        )

    def mark_down(self) -> None:
        self.is_down = True
        self.start_cooldown()

    def start_cooldown(self) -> None:
        """Start a cooldown unless one is active. The duration doubles each time until a request succeeds."""
        if (now := time.monotonic()) >= self._cooldown_until:
            self._cooldown_until = now + self._next_cooldown
            self._next_cooldown = min(2 * self._next_cooldown, MAX_COOLDOWN)

    def start_probe(self) -> None:
        """Renew an expired cooldown, so that only the current call tries the server until it succeeds."""
        if self._cooldown_until > -math.inf:
            self.start_cooldown()

    def _update_lowest_limit(self) -> None:
        self._lowest_limit = min(filter(None, self._configured_limits), default=DEFAULT_CONCURRENCY)

    def _check_pause(self) -> float:
        """Return the remaining pause in seconds, or raise `TransientError` if it exceeds the deadline."""
        pause = self._paused_until - time.monotonic()
        if pause > 0 and self._paused_until > deadline.get():
            message = f"{self._key[1]} is limiting the rate for {pause:,.0f} seconds, past the timeout"
            raise TransientError(message, retry_after=pause)
        return pause
