"""Assembles a batch run, and implements `antmoot.run` with it."""

from collections import Counter
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Unpack

from antmoot.backends.journal import Journal
from antmoot.batch.inputs import has_user_code
from antmoot.batch.options import BatchKeywords, RunOptions, apply_verifier, create_engine, parse_keywords
from antmoot.batch.output_columns import build_output_cells
from antmoot.batch.output_file import write_output_table
from antmoot.batch.previous_runs import find_run_directories, load_total_usage
from antmoot.batch.progress import Status, format_usage, print_notices
from antmoot.batch.results import RESULTS_FILE, ResultStore, RowResult, load_results
from antmoot.batch.run_directory import check_run_settings, load_settings, lock_directory
from antmoot.batch.runner import Grader, Runner
from antmoot.batch.settings import add_default_options, build_settings, restore_judges
from antmoot.batch.solver import LocalSolver, Solver
from antmoot.core.blocking import run_blocking
from antmoot.core.budget import LIMIT_STOP_REASONS
from antmoot.core.errors import InputError, require_extra
from antmoot.core.strategy import Strategy
from antmoot.core.usage import Usage
from antmoot.strategies import build_strategy
from antmoot.tables import Table, describe_table, sample, slice_rows
from antmoot.tables.source import TableInput


@asynccontextmanager
async def open_session(
    options: RunOptions,
    table: Table,
    strategies: Mapping[str, Strategy],
    grader: Grader | None = None,
    *,
    describes_input: bool = False,
    allows_merging: bool = True,
) -> AsyncIterator[Runner]:
    """Open the models, the run directory, its journal and its results, and yield a runner over them.

    Await `Runner.solve_rows` inside the block. With a `grader`, each result is stored with its grade.
    With `describes_input`, the table's columns and output type are printed as part of the progress.
    Without `allows_merging`, each sample is a request of its own, so that its cost is known.
    """
    if options.check and any(row.check for row in table):
        raise InputError(f"check cannot be set, because the rows of {table.name} define their own check")
    engine = create_engine(options)
    strategies = {name: engine.resolve_strategy(strategy) for name, strategy in strategies.items()}
    strategies = apply_verifier(strategies, options)
    async with AsyncExitStack() as stack:
        # An unusable directory is refused before a model is downloaded.
        directory = None if options.out is None else stack.enter_context(lock_directory(options.out))
        if directory:
            strategies = restore_judges(strategies, load_settings(directory) or {})
        # Strategies that share calls need the cost of each sample alone.
        merges_samples = allows_merging and len(strategies) == 1
        solver: Solver
        if options.ray:
            with require_extra("ray", "runs on a cluster"):
                from antmoot.batch.ray.cluster import Cluster
            solver = await stack.enter_async_context(
                Cluster.open(options, engine.config, strategies, len(table), merges_samples=merges_samples)
            )
        else:
            solver = LocalSolver(options, await stack.enter_async_context(engine), strategies, merges_samples)
        settings = build_settings(options, engine.config, solver.pool, table, strategies, graded=bool(grader))
        migrate = partial(add_default_options, strategies)
        previous_directories: list[Path] = []
        if directory is None:
            directory, previous_directories = find_run_directories(table, settings, migrate)
            stack.enter_context(lock_directory(directory))
        replay = [options.replay] if isinstance(options.replay, str | Path) else options.replay
        journal = stack.enter_context(
            Journal(directory, replay=[*replay, *previous_directories], total_budget=options.total)
        )
        check_run_settings(
            directory,
            settings,
            has_started=bool(journal.budget_tracker.spent.tokens) or (directory / RESULTS_FILE).exists(),
            migrate=migrate,
            remedy=f"choose another --out, and add --replay {directory} to reuse its calls",
        )
        notices = describe_table(table) if describes_input and options.progress else []
        notices += _charge_previous_runs(journal, previous_directories)
        usage = journal.budget_tracker.spent
        if options.total.cost and usage.tokens and usage.cost is None:
            raise InputError(f"the calls in {directory} have no price, so their total cost cannot be limited")
        if options.progress:
            print_notices(notices)
        # The user's code may have changed, so its rows are recomputed from the journal.
        runs_user_code = bool(options.check or options.key) or any(map(has_user_code, strategies.values()))
        results = stack.enter_context(closing(ResultStore(directory, ignore_existing=runs_user_code)))
        yield Runner(options, solver, table, strategies, grader, journal, results, directory)


def _charge_previous_runs(journal: Journal, directories: Sequence[Path]) -> list[str]:
    """Add the usage of the runs in `directories` to the journal's total, and return a notice of it."""
    if not directories:
        return []
    usage = Usage.total(map(load_total_usage, directories))
    journal.budget_tracker.spent += usage
    return [
        f"Reusing the calls in {', '.join(map(str, directories))}, whose {format_usage(usage)} count towards"
        " the total. To start anew, pass --out."
    ]


@dataclass(frozen=True)
class BatchResult:
    """The outcome of `run`. Iterating over it yields the results of the finished rows, in row order."""

    path: Path
    """The output table: the input's columns, followed by the answers."""
    status: Status

    def __iter__(self) -> Iterator[RowResult]:
        return load_results(self.status.directory) if self.status.finished else iter(())


def run(
    source: TableInput, strategy: Strategy | str | None = None, **keywords: Unpack[BatchKeywords]
) -> BatchResult:
    """Answer every row of a file or an iterable, and write the table back with the answers.

    Repeating the call resumes the run. Without `out`, it also reuses the calls that were made before an edit
    of the source, and `total` covers them. An output table that was edited by hand is not replaced.

    Args:
        source: A file path, or an iterable of questions or mappings.
        strategy: A strategy or its name. None selects the default strategy.
        **keywords: How to read `source` (`columns`, `encoding`, `sheet`, `kind`, `rows`, `limit`), the task
            (`system`, `template`, `labels`, `output`), and the fields of `RunOptions` (`out`, `model`,
            `base_url`, `config`, `concurrency`, `parallel`, `budget`, `total`, `check`, `key`, `verifier`,
            `seed`, `replay`, `progress`, `ray`).

    Returns:
        The path of the output table and the run's status. If the run reached a limit in `total`,
        `status.stopped` names it.

    Raises:
        InputError: The source or an option is invalid, or `out` holds a run with other settings.
        AntmootError: A failure stopped the run. The rows that finished are stored.
    """
    questions, options = parse_keywords(source, keywords)
    if questions.data is not None:
        raise InputError(f"data={questions.data} names a copy of a benchmark, which run does not read")
    resolved = strategy if isinstance(strategy, Strategy) else build_strategy(strategy)
    table = slice_rows(questions.open_table(), questions.rows)
    if questions.limit is not None:
        table = sample(table, questions.limit, options.seed)
    return run_blocking(_answer_table(options, table, resolved))


async def _answer_table(options: RunOptions, table: Table, strategy: Strategy) -> BatchResult:
    async with open_session(options, table, {strategy.name: strategy}, describes_input=True) as runner:
        try:
            await runner.solve_rows()
        except BaseException:
            path = _write_answers(runner, strategy.name)
            if options.progress and runner.status.finished:
                warnings = (f"warning: {warning}" for warning in sorted(runner.status.warnings))
                print_notices([*warnings, f"Wrote the answers so far to {path}."])
            raise
        return BatchResult(_write_answers(runner, strategy.name), runner.status)


def _write_answers(runner: Runner, strategy_name: str) -> Path:
    cells = _iter_output_cells(runner, strategy_name)
    return write_output_table(runner.table, cells, runner.directory, runner.status.warnings)


def _iter_output_cells(runner: Runner, strategy_name: str) -> Iterator[dict[str, object]]:
    """Yield each row's added cells, then warn about incomplete rows, which no exit status reports."""
    incomplete_counts: Counter[str] = Counter()
    for row in runner.table:
        stored = runner.results.get(row.index, strategy_name)
        if stored and not stored.error:
            if stored.result.answer is None:
                incomplete_counts[f"rows with no answer ({stored.result.stop})"] += 1
            elif stored.result.stop in (*LIMIT_STOP_REASONS, "timeout"):
                incomplete_counts[f"rows whose search was cut short ({stored.result.stop})"] += 1
        yield build_output_cells(row.question, stored, runner.status.stopped)
    runner.status.warnings.update(f"{label}: {count:,}" for label, count in incomplete_counts.items())
