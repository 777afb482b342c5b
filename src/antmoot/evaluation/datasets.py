"""Opens the questions for an evaluation or a training run: a benchmark, a file or an iterable."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from antmoot.core.errors import InputError
from antmoot.evaluation.benchmarks import (
    BENCHMARKS,
    TRAINING_SETS,
    identify_benchmark,
    locate_benchmark,
    open_benchmark,
)
from antmoot.tables import QuestionSource, Row, Table, slice_rows
from antmoot.tables.gradability import has_gradable_gold


def open_questions(
    source: QuestionSource, *, training: bool = False, graded: bool = True, solution_column: str | None = None
) -> Table:
    """Open `source` and select `source.rows`. The caller applies `source.limit`, after its own filters.

    With `training`, a benchmark name means its training set. Test questions are then used only if the user
    selects them explicitly, by file or by `rows`. With `graded=False`, a file needs no gold answers.
    `solution_column` names a column of worked solutions, which is therefore not mistaken for a passage.
    """
    path = source.path
    if path and not path.is_file():
        table = _open_named_benchmark(source, path, training=training)
    elif source.data is not None:
        raise InputError(
            f"--data {source.data} is a local copy of a benchmark, so it needs a benchmark's name"
        )
    elif graded and path and source.has_default_format:
        table = _open_graded_file(source, path, solution_column)
    else:
        table = source.prepare_table(source.read_table(graded=graded), solution_column)
    return slice_rows(table, source.rows)


def uses_f1(table: Table) -> bool:
    """Return whether `table` is a benchmark that is also scored by exact match and token F1."""
    return table.name in BENCHMARKS and BENCHMARKS[table.name].f1


def filter_gradable_rows(table: Table) -> Table:
    """Return the rows that have a question, and a gold answer or a check. A row of totals has no question."""

    def is_row_gradable(row: Row) -> bool:
        return bool(row.question.text.strip()) and (bool(row.check) or has_gradable_gold(row))

    if all(map(is_row_gradable, table)):
        return table
    if not (filtered := table.with_rows(filter(is_row_gradable, table))):
        raise InputError(f"none of the chosen rows of {table.name} has a gold answer and a question")
    return filtered


def _open_named_benchmark(source: QuestionSource, path: Path, *, training: bool) -> Table:
    name, local_path = locate_benchmark(path, source.data)
    if not source.has_default_format:
        raise InputError(
            f"{name} has a fixed format: columns, encoding, sheet, kind, template, labels and output"
            " apply only to files"
        )
    if not training or (local_path and local_path.expanduser().is_file()):
        return _open_with_task(source, name, local_path)
    if name not in TRAINING_SETS and source.rows is None:
        raise InputError(
            f"{name} has only test questions: choose some with --rows, and evaluate on the others"
        )
    return _open_with_task(source, name, local_path, training=name in TRAINING_SETS)


def _open_with_task(source: QuestionSource, name: str, path: Path | None, *, training: bool = False) -> Table:
    """Open a benchmark, and add the source's system prompt to its questions."""
    table = open_benchmark(name, path=path, training=training)
    if not source.system:
        return table
    return table.with_rows(replace(row, question=source.task.apply_to(row.question)) for row in table)


def _open_graded_file(source: QuestionSource, path: Path, solution_column: str | None) -> Table:
    """Open a file as a benchmark if its columns identify one, and otherwise as an ordinary table."""
    try:
        table = source.read_table(graded=True)
    except InputError:
        # The Game of 24 file has neither a question column nor a gold column.
        with suppress(InputError):
            if identify_benchmark((puzzles := _open_with_task(source, "game24", path)).columns) == "game24":
                return puzzles
        raise
    name = identify_benchmark(table.columns)
    return _open_with_task(source, name, path) if name else source.prepare_table(table, solution_column)
