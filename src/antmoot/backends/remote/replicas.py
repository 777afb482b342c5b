"""Load balancing and failover across servers that serve the same model."""

import hashlib
from collections import OrderedDict
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from functools import partial

from antmoot.backends.remote.client import Connection
from antmoot.backends.remote.endpoint import Endpoint
from antmoot.core.errors import FatalError, ModelError, TransientError
from antmoot.core.ports import Capacity

MAX_ASSIGNMENTS = 2**14


class Replicas:
    """One or more servers. An affinity key is assigned to the least loaded one until that server fails."""

    def __init__(self, endpoint: Endpoint | Sequence[Endpoint], concurrency: int | None = None) -> None:
        self._is_single = isinstance(endpoint, Endpoint)
        endpoints = [endpoint] if isinstance(endpoint, Endpoint) else endpoint
        self.connections = [Connection(replica, concurrency) for replica in endpoints]
        self._assignments: OrderedDict[int, Connection] = OrderedDict()

    @property
    def limit(self) -> float:
        """The sum of the concurrency limits of the available replicas."""
        return sum([connection.limiter.limit for connection in self._get_available_replicas()])

    @property
    def capacity(self) -> Capacity:
        limiter = self.connections[0].limiter if self._is_single else self
        return Capacity(max_concurrent_requests=limiter.limit, server_key=limiter)

    def describe_model(self, name: str, served_name: str) -> str:
        """Return a model's identity. That of a list has no URL, so that a journal survives a change of it."""
        if self._is_single:
            return f"{self.connections[0].endpoint.identity} {served_name}"
        return f"replicas of {name}: {served_name}"

    @property
    def warnings(self) -> list[str]:
        return [
            f"the replica at {connection.endpoint.url} is down, so its calls go to the other replicas"
            for connection in self.connections
            if connection.limiter.is_down
        ]

    @asynccontextmanager
    async def acquire_connection(
        self, affinity_key: int = 0, sample_count: int = 1
    ) -> AsyncIterator[Connection]:
        """Yield a connection with a slot for one request. A failure of one replica is made retryable."""
        while True:
            connection = self._assign_replica(affinity_key)
            is_available = partial(self._is_available, connection)
            async with connection.limiter.acquire_slot(is_available, sample_count) as is_granted:
                if not is_granted:  # The replica failed while the call was queued.
                    continue
                connection.limiter.start_probe()
                try:
                    yield connection
                except ModelError as error:
                    raise self._handle_failure(connection, error) from None
                return

    async def aclose(self) -> None:
        for connection in self.connections:
            await connection.aclose()

    def _get_available_replicas(self) -> list[Connection]:
        if len(self.connections) == 1:
            return self.connections
        return (
            [connection for connection in self.connections if not connection.limiter.is_cooling_down]
            or [connection for connection in self.connections if not connection.limiter.is_down]
            or self.connections
        )

    def _is_available(self, connection: Connection) -> bool:
        return connection in self._get_available_replicas()

    def _assign_replica(self, affinity_key: int) -> Connection:
        """Return the key's replica if it is available, or else assign the least loaded one to the key."""
        if len(self.connections) == 1:
            return self.connections[0]

        def get_sort_key(connection: Connection) -> tuple[float, bytes]:
            # A hash breaks ties, so that separate processes also spread their questions.
            digest = hashlib.sha256(f"{affinity_key} {connection.endpoint.url}".encode()).digest()
            return connection.limiter.load, digest

        replica, candidates = self._assignments.pop(affinity_key, None), self._get_available_replicas()
        replica = replica if replica in candidates else min(candidates, key=get_sort_key)
        self._assignments[affinity_key] = replica
        if len(self._assignments) > MAX_ASSIGNMENTS:
            self._assignments.popitem(last=False)
        return replica

    def _handle_failure(self, connection: Connection, error: ModelError) -> ModelError:
        """Return the error to raise: an immediately retryable one if another replica can take the call."""
        if len(self.connections) == 1:
            return error
        if isinstance(error, FatalError):
            connection.limiter.mark_down()
        is_replica_failure = (
            isinstance(error, FatalError | TransientError) or connection.limiter.is_cooling_down
        )
        if is_replica_failure and not self._is_available(connection):
            return TransientError(str(error), usage=error.usage, retry_after=0, extended_retries=True)
        return error
