"""The status of a batch run, and its progress display on standard error."""

import sys
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from antmoot.batch.results import RowResult
from antmoot.core.terminal import escape_control_characters, format_percent
from antmoot.core.usage import Usage

LOG_INTERVAL_SECONDS = 60


@dataclass
class Status:
    """The progress of a batch run. It counts results, of which there is one per row and strategy."""

    directory: Path
    """The run directory."""
    planned: int
    finished: int = 0
    failed: int = 0
    """The number of finished results that have an error."""
    spent: Usage = field(default_factory=Usage)
    """The usage over all resumptions, including those before an edit of the input.

    A shared call counts once, and one from `replay` does not count.
    """
    stopped: str | None = None
    """The reason that some results are unfinished."""
    warnings: set[str] = field(default_factory=set)
    graded_counts: Counter[str] = field(default_factory=Counter, repr=False)
    correct_counts: Counter[str] = field(default_factory=Counter, repr=False)
    first_error: str | None = None

    @property
    def unfinished(self) -> int:
        return self.planned - self.finished

    def count_result(self, row: RowResult, weight: int = 1) -> None:
        """Add `row` to the counts. `weight=-1` removes a failed result that a retry has replaced."""
        self.finished += weight
        self.failed += weight * bool(row.error)
        if row.grade:
            self.graded_counts[row.strategy] += weight
            self.correct_counts[row.strategy] += weight * row.grade.correct


@contextmanager
def show_progress(status: Status, *, enabled: bool) -> Iterator[Callable[[], None]]:
    """Yield a function that refreshes the progress bar. Without a terminal, it logs one line a minute."""
    console = Console(stderr=True)
    is_live = enabled and (console.is_terminal or console.is_jupyter)
    start_time = last_log_time = time.monotonic()
    initial_successes = status.finished - status.failed
    columns = BarColumn(bar_width=16), TextColumn("{task.description}", markup=False)
    bar = Progress(*columns, console=console, transient=True, refresh_per_second=2, redirect_stdout=False)
    task = bar.add_task("", total=status.planned)

    def refresh_progress() -> None:
        nonlocal last_log_time
        now = time.monotonic()
        if not (is_live or (enabled and now - last_log_time >= LOG_INTERVAL_SECONDS)):
            return
        successes = status.finished - status.failed - initial_successes
        remaining_seconds = (now - start_time) / successes * status.unfinished if successes > 0 else None
        line = _format_status(status, remaining_seconds)
        if is_live:
            bar.update(task, completed=status.finished, description=line)
        else:
            last_log_time = now
            console.out(line, highlight=False)

    if is_live:
        refresh_progress()
        bar.start()
    try:
        yield refresh_progress
    finally:
        if is_live:
            bar.stop()


def print_notices(lines: Iterable[str]) -> None:
    """Print `lines` on standard error, with control characters escaped."""
    for line in lines:
        print(escape_control_characters(line), file=sys.stderr, flush=True)


def format_usage(usage: Usage) -> str:
    """Format the token count, followed by the cost if it is known."""
    return f"{usage.tokens:,} tokens" + ("" if usage.cost is None else f" (${usage.cost:,.4f})")


def _format_status(status: Status, remaining_seconds: float | None) -> str:
    fields = [f"{status.finished:,}/{status.planned:,}", format_usage(status.spent)]
    if remaining_seconds is not None:
        fields.append(f"{timedelta(seconds=round(remaining_seconds))} left")
    if status.failed:
        fields.append(f"{status.failed:,} failed")
    fields += [
        f"{name} {format_percent(status.correct_counts[name] / count)}"
        for name, count in status.graded_counts.items()
        if count
    ]
    return "  ".join(fields)
