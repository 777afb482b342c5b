import asyncio

import pytest

from antmoot.backends.remote import rate_limit
from antmoot.core import retries
from tests.support.remote import wait_until


@pytest.fixture(autouse=True)
def shorten_backoff(monkeypatch):
    monkeypatch.setattr(retries, "INITIAL_BACKOFF", 0.001)


@pytest.fixture(autouse=True)
async def assert_no_leaks():
    yield
    current_task = asyncio.current_task()
    await wait_until(
        lambda: asyncio.all_tasks() == {current_task}
    )  # Async generators are finalized in a task.
    assert not rate_limit.RateLimiter._instances
