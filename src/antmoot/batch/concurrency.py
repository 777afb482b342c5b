"""Decides how many rows and calls are in flight."""

import math
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext

from antmoot.backends.journal import Journal
from antmoot.backends.remote.merging import can_merge
from antmoot.batch.options import RunOptions
from antmoot.batch.slots import Slot, SlotPool
from antmoot.batch.solver import SolveOutcome, Solver
from antmoot.core.ports import Capacity, Model, Request, get_capacity

MIN_EMBEDDED_ROWS = 4
MAX_EMBEDDED_ROWS = 32
"""On a CPU, a larger batch does not reduce the time per token."""
GPU_INITIAL_BATCH_FRACTION = 0.25
KV_CACHE_UTILIZATION = 0.75


class ConcurrencyController:
    """Derives the number of rows in flight from the models' capacity and the remaining total budget."""

    def __init__(self, options: RunOptions, solver: Solver, journal: Journal) -> None:
        self._options, self._solver, self._journal = options, solver, journal
        self._slot_pools: dict[Hashable, SlotPool] = {}
        self._initial_used_fraction = self._get_used_fraction()
        self._finished_rows = self._computed_tokens = 0
        self._peak_concurrency = 1
        """The largest number of calls that one row has had in flight."""

    def record_row(self, outcomes: Sequence[SolveOutcome]) -> None:
        """Update the per-row estimates with the outcomes of one finished row."""
        self._finished_rows += 1
        self._computed_tokens += sum(outcome.result.usage.computed_tokens for outcome in outcomes)
        self._peak_concurrency = max(
            self._peak_concurrency, *(outcome.peak_concurrency for outcome in outcomes)
        )

    def create_slot_getter(self, model: Model) -> Callable[[Request], AbstractAsyncContextManager[object]]:
        """Return the function that gives each request a slot at the model's server.

        Calls wait here instead of in the backend, so that the journal's timings exclude queueing.
        """
        capacity = get_capacity(model)
        if capacity.max_concurrent_requests is None:
            return nullcontext
        pool = self._slot_pools.setdefault(
            capacity.server_key, SlotPool(int(capacity.max_concurrent_requests))
        )
        return lambda request: Slot(pool, request.affinity_key if can_merge(model, request) else None)

    def get_max_rows(self) -> int:
        """Return the number of rows that may be in flight at present."""
        if self._options.parallel:
            return self._options.parallel
        return max(1, int(min(self._count_servable_rows(), self._count_rows_within_budget())))

    def _count_servable_rows(self) -> float:
        """Return the rows that fill the backends or, under a timeout, that run without queueing."""
        has_timeout = self._options.budget.seconds is not None
        capacities = [model.capacity for model in self._solver.pool]
        server_limits = {
            capacity.server_key: capacity.max_concurrent_requests
            for capacity in capacities
            if capacity.max_concurrent_requests is not None
        }
        if any(capacity.is_in_process for capacity in capacities):
            return self._solver.engine_count * (1 if has_timeout else self._count_cached_rows(capacities))
        if not has_timeout:
            return sum(server_limits.values())
        return min(server_limits.values()) / self._peak_concurrency if self._finished_rows else 1

    def _count_cached_rows(self, capacities: Sequence[Capacity]) -> float:
        """Return the rows that fit in the KV cache. Larger batches are faster until rows evict each other."""
        gpu_batch_size = min(capacity.gpu_batch_size for capacity in capacities)
        if not self._computed_tokens:
            return max(MIN_EMBEDDED_ROWS, GPU_INITIAL_BATCH_FRACTION * gpu_batch_size)
        cache_tokens = min(capacity.kv_cache_tokens for capacity in capacities)
        row_count = KV_CACHE_UTILIZATION * cache_tokens * self._finished_rows / self._computed_tokens
        return min(max(row_count, MIN_EMBEDDED_ROWS), gpu_batch_size or MAX_EMBEDDED_ROWS)

    def _count_rows_within_budget(self) -> float:
        """Return the rows that the total budget is likely to finish, so that few are left half solved."""
        total = self._options.total
        if not (total.tokens or total.cost or total.calls):
            return math.inf
        if not self._finished_rows:
            return 1
        used_fraction = self._get_used_fraction()
        recent_fraction = max(used_fraction - self._initial_used_fraction, 1e-12)
        return (1 - used_fraction) * self._finished_rows / recent_fraction

    def _get_used_fraction(self) -> float:
        return self._options.total.get_used_fraction(self._journal.budget_tracker.spent)
