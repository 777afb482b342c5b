"""Reports on standard error that no reply is arriving, as with a rate limit or a hung server."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from antmoot.batch.progress import print_notices
from antmoot.core.errors import ModelError
from antmoot.core.ports import ModelWrapper, Reply, Request

INITIAL_INTERVAL_SECONDS, MAX_INTERVAL_SECONDS = 5.0, 60.0


class StallMonitor:
    """Tracks the time since the last reply. The interval doubles after each report."""

    def __init__(self) -> None:
        self._last_reply_time = time.monotonic()
        self._last_error: str | None = None

    def record_call(self, error: str | None = None) -> None:
        """Record a call that ended with a reply, or with `error`."""
        self._last_error = error
        if error is None:
            self._last_reply_time = time.monotonic()

    @contextmanager
    def report_stalls(self) -> Iterator[None]:
        """Print reports from a thread for the duration of the block."""
        self._last_reply_time = time.monotonic()
        stopped = threading.Event()
        thread = threading.Thread(target=self._watch_replies, args=[stopped], daemon=True)
        thread.start()
        try:
            yield
        finally:
            stopped.set()
            thread.join()

    def _watch_replies(self, stopped: threading.Event) -> None:
        interval = delay = INITIAL_INTERVAL_SECONDS
        while not stopped.wait(delay):
            idle_seconds = time.monotonic() - self._last_reply_time
            if idle_seconds < interval:
                delay = interval - idle_seconds
                continue
            interval = delay = min(2 * interval, MAX_INTERVAL_SECONDS)
            error = self._last_error
            # On a terminal, the progress display shows a wait, but not its cause.
            if error or not sys.stderr.isatty():
                cause = f" (last error: {' '.join(error.split())})" if error else ""
                print_notices([f"Waiting for the model: no reply for {idle_seconds:.0f} s{cause}"])


@dataclass
class StallMonitoredModel(ModelWrapper):
    """Records the end of each call in `monitor`."""

    monitor: StallMonitor

    async def complete(self, request: Request) -> Reply:
        try:
            reply = await self.model.complete(request)
        except ModelError as error:
            self.monitor.record_call(str(error))
            raise
        self.monitor.record_call()
        return reply
