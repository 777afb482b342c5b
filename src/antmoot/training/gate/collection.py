"""The replies that a gate is fitted to: runs in one directory that share their calls and one budget."""

import json
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

from antmoot.backends.journal import JOURNAL_FILE, Journal
from antmoot.batch.options import RunOptions
from antmoot.batch.progress import Status
from antmoot.batch.results import ResultStore, RowResult
from antmoot.batch.run_directory import check_run_settings, get_default_directory, lock_directory
from antmoot.batch.session import open_session
from antmoot.core.budget import Budget
from antmoot.core.files import wrap_write_errors, write_atomically
from antmoot.core.strategy import Strategy
from antmoot.core.usage import Usage
from antmoot.engine import Engine
from antmoot.tables import Table


class Collection:
    """Runs one batch for each stage of training.

    A run's directory is named by a hash of its settings, and replays the journals of the other runs, so
    additional rows or changed options pay only for new calls.
    """

    def __init__(self, directory: Path, options: RunOptions, model_settings: object) -> None:
        """`model_settings` is a JSON value of everything about the models that affects a stored result."""
        self.directory, self.options, self._model_settings = directory, options, model_settings
        self.statuses: dict[str, Status] = {}
        """The status of each stage that this object has collected."""
        self._usage_by_run: dict[Path, Usage] = {}
        for run_directory in self._list_runs():
            with Journal(run_directory) as journal:
                self._usage_by_run[run_directory] = journal.budget_tracker.spent

    @property
    def total_usage(self) -> Usage:
        """The usage of every run in the directory, including those of previous trainings."""
        return Usage.total(self._usage_by_run.values())

    def get_remaining_budget(self, stage: str) -> Budget:
        """Return the total budget, less the usage of the stages other than `stage`."""
        return self.options.total.subtract_runs(
            [usage for directory, usage in self._usage_by_run.items() if not directory.name.startswith(stage)]
        )

    def has_started(self, stage: str) -> bool:
        return any(directory.name.startswith(stage) for directory in self._usage_by_run)

    async def collect_stage(self, stage: str, table: Table, strategy: Strategy) -> None:
        """Run or resume `strategy` on `table`, within the remaining budget."""
        options = self.options
        settings = [table.fingerprint, strategy.model_dump(mode="json"), options.seed, self._model_settings]
        run_directory = self.directory / get_default_directory(stage, {"settings": settings}).name
        user_replays = [options.replay] if isinstance(options.replay, str | Path) else options.replay
        other_runs = [directory for directory in self._list_runs() if directory != run_directory]
        budget = options.total.subtract_runs([self._usage_by_run[directory] for directory in other_runs])
        options = replace(options, out=run_directory, replay=[*user_replays, *other_runs], total=budget)
        async with open_session(options, table, {stage: strategy}, allows_merging=False) as runner:
            await runner.solve_rows()
        self._usage_by_run[run_directory], self.statuses[stage] = runner.status.spent, runner.status

    def read_results(self, stage: str, indexes: Iterable[int] | None = None) -> Iterator[RowResult]:
        return read_successful_results(self.statuses[stage].directory, stage, indexes)

    def _list_runs(self) -> list[Path]:
        return sorted(path.parent for path in self.directory.glob(f"*/{JOURNAL_FILE}") if path.stat().st_size)


@contextmanager
def open_collection(directory: Path, engine: Engine, options: RunOptions) -> Iterator[Collection]:
    """Lock `directory`, and yield a collection that calls the models of `engine`."""
    # Ray workers open their own models. Local runs reuse those that are open.
    options = replace(options, model=options.model if options.ray else engine.pool, config=engine.config)
    model_settings = [
        [model.identity for model in engine.pool],
        [repr(model.price) for model in engine.pool],
        engine.config.model_dump(mode="json"),
    ]
    with lock_directory(directory) as locked_directory:
        check_run_settings(locked_directory, {"collection": "gate"}, has_started=False)
        yield Collection(locked_directory, options, model_settings)


def read_successful_results(
    run_directory: Path, stage: str, indexes: Iterable[int] | None = None
) -> Iterator[RowResult]:
    """Yield the results without a failed call, which would count against an expert.

    With `indexes`, only those rows are read, without their traces, which is much faster.
    """
    with closing(ResultStore(run_directory)) as results:
        rows = results if indexes is None else (results.get(index, stage) for index in sorted(indexes))
        yield from (row for row in rows if row and not row.error)


def write_file(path: Path, content: bytes) -> None:
    """Write `content` to `path` atomically."""
    with wrap_write_errors(path), write_atomically(path) as partial_path:
        partial_path.write_bytes(content)


def encode_json_lines(records: Iterable[dict[str, object]]) -> bytes:
    return "".join(json.dumps(record) + "\n" for record in records).encode()
