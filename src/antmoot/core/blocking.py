"""Bridges between blocking code and the asynchronous core."""

import asyncio
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any


def run_blocking[T](coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine like `asyncio.run`, also where an event loop is running, as in a notebook."""
    if not is_loop_running():
        return asyncio.run(coroutine)
    loop = asyncio.new_event_loop()
    task = loop.create_task(coroutine)

    def run_loop() -> T:
        with asyncio.Runner(loop_factory=lambda: loop):
            return loop.run_until_complete(task)

    with ThreadPoolExecutor(1) as executor:
        try:
            return executor.submit(run_loop).result()
        except KeyboardInterrupt:
            with suppress(RuntimeError):  # The loop may have closed already.
                loop.call_soon_threadsafe(task.cancel)
            raise


def run_in_daemon_thread[T](function: Callable[[], T]) -> Future[T]:
    """Call `function` in a daemon thread, so that Ctrl-C does not wait for a download or a model load."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def resolve_future() -> None:
        try:
            future.set_result(function())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=resolve_future, daemon=True).start()
    return future


def is_loop_running() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True
