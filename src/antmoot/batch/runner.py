"""The scheduling loop of a batch run."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

from antmoot.backends.journal import Journal, JournaledModel
from antmoot.batch.concurrency import ConcurrencyController
from antmoot.batch.options import RunOptions
from antmoot.batch.progress import Status, show_progress
from antmoot.batch.results import Grade, ResultStore, RowResult, count_precached_tokens
from antmoot.batch.solver import SolveOutcome, Solver
from antmoot.batch.stalls import StallMonitor, StallMonitoredModel
from antmoot.core.errors import AntmootError, FatalError
from antmoot.core.ports import Model
from antmoot.core.sampling_check import IDENTICAL_SAMPLES_WARNING, BatchDuplicateDetector
from antmoot.core.strategy import Strategy
from antmoot.tables import Row, Table

Grader = Callable[[Row, str | None], Awaitable[Grade]]
type PendingStrategies = dict[str, RowResult | None]
"""The strategies that a row still needs, each with its failed result if it is a retry."""

MAX_CONSECUTIVE_FAILED_ROWS = 20
MAX_WARNINGS = 5


@dataclass
class Runner:
    """Solves every row with every strategy, several rows at a time, and skips the stored results."""

    options: RunOptions
    solver: Solver
    table: Table
    strategies: Mapping[str, Strategy]
    grader: Grader | None
    journal: Journal
    results: ResultStore
    directory: Path

    def __post_init__(self) -> None:
        self.status = Status(self.directory, len(self.table) * len(self.strategies))
        self._concurrency = ConcurrencyController(self.options, self.solver, self.journal)
        self._consecutive_failures: Counter[str] = Counter()
        self._stall_monitor = StallMonitor()
        self._duplicate_detector = BatchDuplicateDetector()
        for name in self.strategies:
            for row in self.table:
                if stored := self.results.get(row.index, name):
                    self._count_result(stored)

    async def solve_rows(self) -> None:
        """Solve the pending rows. Return early at a limit of `options.total`, and raise any other cause."""
        try:
            with (
                show_progress(self.status, enabled=self.options.progress) as refresh_progress,
                self._stall_monitor.report_stalls() if self.options.progress else nullcontext(),
            ):
                await self._schedule_rows(refresh_progress)
        except BaseException as error:
            self.status.stopped = str(error) or "the run was interrupted"
            if isinstance(error, AntmootError) and self.journal.budget_tracker.spent.tokens:
                error.add_note(f"the work so far is in {self.directory}: run it again to resume")
            raise
        finally:
            self.status.spent = self.journal.budget_tracker.spent
            if self._duplicate_detector.collapsed:
                self.status.warnings.add(IDENTICAL_SAMPLES_WARNING)

    async def _schedule_rows(self, refresh_progress: Callable[[], None]) -> None:
        pending_rows, in_flight = self._iter_pending_rows(), set[asyncio.Task[None]]()
        try:
            while True:
                while len(in_flight) < self._concurrency.get_max_rows() and not self.status.stopped:
                    if not (pending := next(pending_rows, None)):
                        break
                    in_flight.add(asyncio.create_task(self._solve_row(*pending)))
                self.status.spent = self.journal.budget_tracker.spent
                if not in_flight:
                    return
                done, _ = await asyncio.wait(in_flight, timeout=1, return_when=asyncio.FIRST_COMPLETED)
                for task in done:
                    in_flight.remove(task)
                    task.result()
                refresh_progress()
        finally:
            for task in in_flight:
                task.cancel()
            await asyncio.gather(*in_flight, return_exceptions=True)

    def _iter_pending_rows(self) -> Iterator[tuple[Row, PendingStrategies]]:
        names = list(self.strategies)
        for position, row in enumerate(self.table):
            # The first strategy warms the server's prefix cache for the others, so the order rotates.
            offset = position % len(names)
            stored = {name: self.results.get(row.index, name) for name in names[offset:] + names[:offset]}
            if pending := {name: result for name, result in stored.items() if not result or result.error}:
                yield row, pending

    async def _solve_row(self, row: Row, pending: PendingStrategies) -> None:
        outcomes = []
        for name, previous in pending.items():
            outcome = await self.solver.solve(name, row.question, row.check, self._wrap_model)
            if outcome.budget_error:
                self.status.stopped = outcome.budget_error
                return
            self._store_result(await self._build_row_result(row, name, outcome), previous)
            outcomes.append(outcome)
            # A row that failed before may be the cause itself, and must not block the rows after it.
            if not previous and not outcome.is_row_error:
                self._check_for_outage(name, outcome.error)
        self._concurrency.record_row(outcomes)

    def _wrap_model(self, model: Model) -> Model:
        has_timeout = self.options.budget.seconds is not None
        get_slot = self._concurrency.create_slot_getter(model)
        return StallMonitoredModel(
            JournaledModel(model, self.journal, has_timeout, get_slot), self._stall_monitor
        )

    async def _build_row_result(self, row: Row, name: str, outcome: SolveOutcome) -> RowResult:
        # A row's own check takes the bare answer. A comparison with a gold answer needs the unit.
        answer = outcome.result.answer if row.check else outcome.result.answer_with_unit
        return RowResult(
            index=row.index,
            strategy=name,
            error=outcome.error,
            gold=row.gold and row.gold.encode(errors="replace").decode(),
            aliases=tuple(alias.encode(errors="replace").decode() for alias in row.aliases),
            grade=await self.grader(row, None if outcome.error else answer) if self.grader else None,
            result=outcome.result,
            found_cached=count_precached_tokens(outcome.result),
        )

    def _store_result(self, row: RowResult, previous: RowResult | None) -> None:
        self.results.add(row)
        self._duplicate_detector.add(row.result.trace.calls)
        if previous:
            self.status.count_result(previous, -1)
        self._count_result(row)
        self.status.first_error = self.status.first_error or row.error

    def _count_result(self, row: RowResult) -> None:
        self.status.count_result(row)
        if not row.error and len(self.status.warnings) < MAX_WARNINGS:
            self.status.warnings.update(row.result.warnings)

    def _check_for_outage(self, name: str, error: str | None) -> None:
        self._consecutive_failures[name] = self._consecutive_failures[name] + 1 if error else 0
        if self._consecutive_failures[name] >= MAX_CONSECUTIVE_FAILED_ROWS:
            raise FatalError(f"stopped after {MAX_CONSECUTIVE_FAILED_ROWS} consecutive rows failed: {error}")
