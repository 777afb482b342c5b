"""Terminal output: status lines and the progress indicator."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import typer

from antmoot.core.terminal import escape_control_characters

if TYPE_CHECKING:
    from pathlib import Path

    from antmoot.batch.progress import Status
    from antmoot.core.run import TraceCallback
    from antmoot.core.trace import Call, Note
    from antmoot.core.usage import Usage


def print_status(message: str) -> None:
    """Print `message` on standard error, with control characters escaped."""
    typer.echo(escape_control_characters(message), err=True)


def print_warnings(warnings: Iterable[str]) -> None:
    for warning in warnings:
        print_status(f"warning: {warning}")


def format_detailed_usage(usage: Usage) -> str:
    """Format `usage` with separate counts of prompt, cached and generated tokens."""
    fields = [
        f"{usage.calls:,} call{'' if usage.calls == 1 else 's'}",
        f"{usage.prompt_tokens:,} prompt tokens ({usage.cached_tokens:,} cached)",
        f"{usage.completion_tokens:,} generated",
    ]
    if usage.cost is not None:
        fields.append(f"${usage.cost:.5f}")
    return ", ".join(fields) + (" (partly estimated)" if usage.estimated else "")


def report_run_status(status: Status, output_path: Path) -> None:
    """Print the summary of a run, and exit with status 1 if any answer failed or is unfinished."""
    from antmoot.batch.progress import format_usage

    print_warnings(sorted(status.warnings))
    print_status(f"Wrote {output_path}. Total usage: {format_usage(status.spent)}.")
    if status.failed:
        cause = f" (first error: {' '.join(status.first_error.split())})" if status.first_error else ""
        print_status(
            f"{status.failed:,} of {status.planned:,} answers failed{cause}: rerun the command to retry them."
        )
    if status.unfinished:
        print_status(
            f"{status.unfinished:,} of {status.planned:,} answers are unfinished because {status.stopped}:"
            " raise the limit and rerun the command to resume."
        )
    if status.failed or status.unfinished:
        raise typer.Exit(1)


@contextmanager
def show_question_progress() -> Iterator[TraceCallback]:
    """Yield a callback that reports stalls on standard error, and on a terminal updates a spinner."""
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    from antmoot.batch.stalls import StallMonitor
    from antmoot.core.trace import Call
    from antmoot.core.usage import Usage

    console, stall_monitor = Console(stderr=True), StallMonitor()
    columns = SpinnerColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    progress = Progress(*columns, console=console, transient=True, refresh_per_second=4)
    task_id, total_usage = progress.add_task("thinking"), Usage()

    def handle_event(event: Call | Note) -> None:
        nonlocal total_usage
        # Starting at the first event leaves the terminal to the progress bar of a download or conversion.
        if console.is_terminal:
            progress.start()
        if isinstance(event, Call):
            stall_monitor.record_call(event.error)
            total_usage += event.usage
            progress.update(task_id, description=f"{event.purpose}: {format_detailed_usage(total_usage)}")

    try:
        with stall_monitor.report_stalls():
            yield handle_event
    finally:
        if console.is_terminal:
            progress.stop()
