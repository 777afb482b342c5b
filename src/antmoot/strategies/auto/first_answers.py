"""Learns, from an engine's previous questions, which first answers of a reasoning model need no second."""

from collections import deque
from itertools import accumulate

from antmoot.core.run import Run

MAX_OVERTURN_RATE = 0.02
"""The highest estimated rate at which the first answers below the length limit may be overturned."""
LIMIT_QUANTILE = 0.9
"""Overturned answers are mostly the longest, so the limit is this quantile of the qualifying lengths."""
MAX_OBSERVATIONS = 1000
AUDIT_INTERVAL = 10
"""One in this many short answers is confirmed anyway, so that a change in the questions is noticed."""


class FirstAnswerStatistics:
    """The length of each confirmed first reply, and whether further attempts overturned its answer."""

    def __init__(self) -> None:
        self._observations: deque[tuple[int, bool]] = deque(maxlen=MAX_OBSERVATIONS)
        self._length_limit = 0
        self._short_answer_count = 0

    def should_accept(self, token_count: int) -> bool:
        """Return whether a first reply of `token_count` tokens is final. Call it once for each question."""
        if token_count >= self._length_limit:
            return False
        self._short_answer_count += 1
        return self._short_answer_count % AUDIT_INTERVAL != 0

    def record_outcome(self, token_count: int, is_overturned: bool) -> None:
        self._observations.append((token_count, is_overturned))
        ordered = sorted(self._observations)
        overturn_counts = accumulate(is_overturned for _, is_overturned in ordered)
        # The extra overturned answer means that nothing is accepted before 1 / MAX_OVERTURN_RATE questions.
        qualifying_count = max(
            (size for size, count in enumerate(overturn_counts, 1) if count + 1 <= MAX_OVERTURN_RATE * size),
            default=0,
        )
        self._length_limit = ordered[int(LIMIT_QUANTILE * qualifying_count)][0] if qualifying_count else 0


def get_first_answer_statistics(run: Run) -> FirstAnswerStatistics:
    """Return the statistics of the run's model, reasoning effort and question kind."""
    key = FirstAnswerStatistics, run.model().identity, run.reasoning_effort, run.question.kind
    statistics: FirstAnswerStatistics = run.engine_state.setdefault(key, FirstAnswerStatistics())
    return statistics
