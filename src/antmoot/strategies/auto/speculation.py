"""Speculative execution for `auto`: starts attempts before the scheduler asks for them.

Attempts are recorded in the scheduler's order, whichever finishes first. The search therefore makes the
decisions of a sequential one, and a gate's calibration and bounds still hold.
"""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count, takewhile

from antmoot.core.errors import BudgetExceededError, ModelError
from antmoot.core.ports import is_merging_allowed
from antmoot.core.usage import Usage
from antmoot.strategies.auto.methods import Attempt
from antmoot.strategies.auto.scheduler import AttemptScheduler
from antmoot.strategies.auto.search import AttemptId, get_last_attempt_id

DEFAULT_SPECULATION_WIDTH = 4
"""Enough for a lead of two votes after one disagreement."""


@dataclass
class SpeculativeExecutor:
    """Runs a search in waves of one scheduled attempt and its predicted successors."""

    scheduler: AttemptScheduler
    width: int
    """The maximum number of attempts in a wave."""
    record_attempt: Callable[[int, Attempt], None]
    """Called with the action index and the result of each scheduled attempt, in order."""
    _launched: list[AttemptId] = field(default_factory=list)
    _completed: dict[AttemptId, Attempt | None] = field(default_factory=dict)
    """The value is None if the attempt failed."""
    _cancel_scopes: set[asyncio.Timeout] = field(default_factory=set)
    _is_finished: bool = False

    async def run_search(self) -> None:
        """Run until the scheduler stops, and cancel the attempts that are still in flight."""
        search, run = self.scheduler.search, self.scheduler.search.run
        if not self.scheduler.schedule_wave(1):
            return
        # A merged request would change the seeds, and wait for its longest sample.
        with is_merging_allowed.set(False):
            await run.map(
                self._run_attempt,
                takewhile(lambda index: index < len(self._launched), count()),
                until=lambda _: bool(run.exceeded_limit),
                wave=lambda _: self._launch_wave(),
            )
        # An unused reply must not vote when paraphrases are merged or field confidences are computed.
        run.candidates[:] = [attempt.solution for attempt in search.attempts]

    def _launch_wave(self) -> int:
        """Append the next wave to `_launched`, and return its size."""
        if self._is_finished:
            return 0
        search, run = self.scheduler.search, self.scheduler.search.run
        remaining_calls = run.budget.count_affordable_calls(run.trace.usage, Usage(calls=1), Usage())
        schedule = self.scheduler.predict_schedule(int(min(self.width, remaining_calls)) - 1)
        attempt_ids = (
            get_last_attempt_id(schedule[:length])
            for length in range(len(search.scheduled), len(schedule) + 1)
        )
        wave = [attempt_id for attempt_id in attempt_ids if attempt_id not in self._completed]
        self._launched += wave
        return len(wave)

    async def _run_attempt(self, launch_index: int) -> None:
        if self._is_finished:  # A journal replayed the previous attempts before this one started.
            return
        attempt_id, cancel_scope = self._launched[launch_index], asyncio.timeout(None)
        try:
            async with cancel_scope:
                self._cancel_scopes.add(cancel_scope)
                try:
                    attempt = await self.scheduler.search.run_action(attempt_id)
                finally:
                    self._cancel_scopes.discard(cancel_scope)
        except TimeoutError:
            if not cancel_scope.expired():
                raise
        except ModelError, BudgetExceededError:
            self._complete_attempt(attempt_id, None)
            raise
        else:
            self._complete_attempt(attempt_id, attempt)

    def _complete_attempt(self, attempt_id: AttemptId, result: Attempt | None) -> None:
        """Store `result`, and advance the search for as long as its scheduled attempt is complete."""
        search = self.scheduler.search
        self._completed[attempt_id] = result
        while not self._is_finished and (next_id := get_last_attempt_id(search.scheduled)) in self._completed:
            if attempt := self._completed[next_id]:
                self.record_attempt(next_id.action_index, attempt)
            self._is_finished = bool(search.best_solution.verified) or not self.scheduler.schedule_wave(1)
        while self._is_finished and self._cancel_scopes:
            self._cancel_scopes.pop().reschedule(0)
