"""Limits a run's calls to one server, without dividing the samples that share a request."""

import asyncio
from collections import deque
from collections.abc import Hashable
from dataclasses import dataclass


class SlotPool:
    """A FIFO semaphore. Consecutive calls with one merge key are admitted together, once a slot is free."""

    def __init__(self, slot_count: int) -> None:
        self._free_count = slot_count
        self._waiters: deque[tuple[Hashable, asyncio.Future[None]]] = deque()
        self._admitted_key: Hashable = None
        """The merge key that was last admitted in this iteration of the event loop."""

    async def acquire_slot(self, merge_key: Hashable) -> None:
        """Wait for a slot. A `merge_key` of None marks a call that is sent alone."""
        if self._can_admit(merge_key):
            self._take_slot(merge_key)
            return
        waiter = asyncio.get_running_loop().create_future()
        self._waiters.append((merge_key, waiter))
        try:
            await waiter
        except asyncio.CancelledError:
            if not waiter.cancelled():
                self.release_slot()
            raise

    def release_slot(self) -> None:
        self._free_count += 1
        while self._waiters and self._can_admit(self._waiters[0][0]):
            merge_key, waiter = self._waiters.popleft()
            if not waiter.cancelled():
                self._take_slot(merge_key)
                waiter.set_result(None)

    def _can_admit(self, merge_key: Hashable) -> bool:
        return self._free_count > 0 or (merge_key is not None and merge_key == self._admitted_key)

    def _take_slot(self, merge_key: Hashable) -> None:
        self._free_count -= 1
        if merge_key is not None and self._admitted_key is None:
            asyncio.get_running_loop().call_soon(setattr, self, "_admitted_key", None)
        self._admitted_key = merge_key


@dataclass(slots=True)
class Slot:
    """Holds a slot of `pool` for the duration of an `async with` block."""

    pool: SlotPool
    merge_key: Hashable

    async def __aenter__(self) -> None:
        await self.pool.acquire_slot(self.merge_key)

    async def __aexit__(self, error_type: object, *_: object) -> None:
        if error_type:  # The error may stop the run, which cancels the next call before it is sent.
            asyncio.get_running_loop().call_soon(self.pool.release_slot)
        else:
            self.pool.release_slot()
