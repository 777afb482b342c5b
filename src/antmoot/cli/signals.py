"""Handling of SIGTERM."""

import asyncio
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from antmoot.core.blocking import is_loop_running


@contextmanager
def interrupt_on_sigterm(terminated: threading.Event) -> Iterator[None]:
    """Handle SIGTERM like Ctrl-C, so that a run writes its output, and set `terminated`."""

    def handle_sigterm(_signal_number: int, frame: FrameType | None) -> None:
        terminated.set()
        # asyncio's SIGINT handler cancels the main task. A background job has none: it ignores SIGINT.
        if callable(handler := signal.getsignal(signal.SIGINT)):
            handler(signal.SIGINT, frame)
        elif is_loop_running():  # An exception here could interrupt a task in the middle of a write.
            asyncio.get_running_loop().call_soon_threadsafe(signal.default_int_handler, signal.SIGINT, None)
        else:
            raise KeyboardInterrupt

    if threading.current_thread() is not threading.main_thread():  # Only it may set a handler.
        yield
        return
    previous_handler = signal.signal(signal.SIGTERM, handle_sigterm)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
