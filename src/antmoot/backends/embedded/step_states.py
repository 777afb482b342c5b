"""Pools the hidden states and statistics of a reply's tokens into `Reply.step_states`."""

from bisect import bisect_right
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from antmoot.core.errors import FatalError
from antmoot.core.ports import STEP_STATISTICS, Projection


@dataclass
class StepRecorder:
    """Collects one record per reply token."""

    projection: Projection
    hidden_size: int
    _start_offsets: list[int] = field(default_factory=list)
    _end_offsets: list[int] = field(default_factory=list)
    _statistics: list[tuple[float, float]] = field(default_factory=list)
    _hidden_states: list[NDArray[np.float32]] = field(default_factory=list)

    def __post_init__(self) -> None:
        if (matrix := self.projection.matrix) is not None and len(matrix) != self.hidden_size:
            raise FatalError(
                f"the projection expects hidden size {len(matrix)}, but the model's is {self.hidden_size}"
            )

    def add_token(
        self, start: int, end: int, entropy: float, logprob: float, hidden_state: NDArray[np.float32]
    ) -> None:
        """Record the token whose text is `text[start:end]`, with the hidden state that predicted it."""
        self._start_offsets.append(start)
        # An end token or an incomplete UTF-8 sequence has no text, and belongs to the line at `start`.
        self._end_offsets.append(max(end, start + 1))
        self._statistics.append((entropy, logprob))
        self._hidden_states.append(hidden_state)

    def clear(self) -> None:
        for records in (self._start_offsets, self._end_offsets, self._statistics, self._hidden_states):
            records.clear()

    def pool_lines(self, text: str) -> NDArray[np.float32]:
        """Return one row per non-blank line of `text`. A token that spans two lines counts in both."""
        rows, line_start = [], 0
        for line in text.split("\n"):
            line_end = line_start + len(line)
            if line.strip():
                first = bisect_right(self._end_offsets, line_start)
                last = bisect_right(self._start_offsets, line_end)
                statistics = np.mean(self._statistics[first:last], axis=0)
                hidden_state = np.mean(self._hidden_states[first:last], axis=0)
                rows.append(np.concatenate([[last - first], statistics, hidden_state]))
            line_start = line_end + 1
        statistic_count = len(STEP_STATISTICS)
        states = np.array(rows, np.float32).reshape(-1, statistic_count + self.hidden_size)
        if (matrix := self.projection.matrix) is None:
            return states
        # Unlike `@`, einsum starts no BLAS threads, which would compete with llama.cpp's.
        projected = np.einsum("lh,ho->lo", states[:, statistic_count:], matrix)
        return np.hstack([states[:, :statistic_count], projected], dtype=np.float32)
