"""A bounded request queue that serves clients in round-robin order."""

import asyncio
from collections import deque
from collections.abc import Hashable

from antmoot.server.errors import ApiError

QueueSlot = asyncio.Future[bool]
"""Resolves to True when the request is admitted, and to False if it is evicted."""


class FairQueue:
    def __init__(self, max_active: int, max_waiting: int) -> None:
        self._max_active, self._max_waiting = max_active, max_waiting
        self._slots_by_client: dict[Hashable, deque[QueueSlot]] = {}
        """The waiting slots, with the clients in the order in which they will be served."""
        self.active_count = self.waiting_count = 0

    def acquire_slot(self, client: Hashable) -> QueueSlot:
        """Enqueue a request. The slot must be passed to `release_slot`, and must not be cancelled."""
        if self.active_count >= self._max_active and self.waiting_count >= self._max_waiting:
            self._evict_for(client)
        slot: QueueSlot = asyncio.get_running_loop().create_future()
        self._slots_by_client.setdefault(client, deque()).append(slot)
        self.waiting_count += 1
        self._admit_waiting()
        return slot

    def release_slot(self, client: Hashable, slot: QueueSlot) -> None:
        if not slot.done():
            self._remove_slot(client, slot)
        elif slot.result():
            self.active_count -= 1
            self._admit_waiting()

    def _admit_waiting(self) -> None:
        while self._slots_by_client and self.active_count < self._max_active:
            client = next(iter(self._slots_by_client))
            self._slots_by_client[client] = slots = self._slots_by_client.pop(client)
            self._remove_slot(client, slots[0]).set_result(True)
            self.active_count += 1

    def _evict_for(self, new_client: Hashable) -> None:
        """Evict the newest request of the client with the most waiting, so that it cannot starve others."""
        slots = self._slots_by_client
        largest_client = max(slots, key=lambda client: len(slots[client]), default=new_client)
        if len(slots.get(largest_client, ())) <= len(slots.get(new_client, ())) + 1:
            raise ApiError.for_full_queue()
        self._remove_slot(largest_client, slots[largest_client][-1]).set_result(False)

    def _remove_slot(self, client: Hashable, slot: QueueSlot) -> QueueSlot:
        self._slots_by_client[client].remove(slot)
        if not self._slots_by_client[client]:
            del self._slots_by_client[client]
        self.waiting_count -= 1
        return slot
