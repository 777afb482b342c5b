"""Finds the default directories in which the same command ran before."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from antmoot.answers import recognise
from antmoot.backends.journal import JOURNAL_FILE, Journal
from antmoot.backends.jsonl import read_records
from antmoot.batch.results import RESULTS_FILE, RowResult
from antmoot.batch.run_directory import DIGEST_LENGTH, Settings, get_default_directory, load_settings
from antmoot.batch.settings import omit_input_settings
from antmoot.core.errors import InputError
from antmoot.core.question import Question, compute_question_id
from antmoot.core.usage import Usage
from antmoot.tables import Table

MAX_COMPARED_RESULTS = 200


def find_run_directories(
    table: Table, settings: Settings, migrate: Callable[[Settings], Settings]
) -> tuple[Path, list[Path]]:
    """Return the default directory of a run, and those of its runs on other revisions of the input.

    A directory is matched by its stored settings, because an option that is added to a strategy changes
    the hash in the name. A revision has the same settings, and most of its answered questions are in `table`.
    """
    directory = get_default_directory(table.name, settings)
    similar_directories = []
    for candidate, stored in _iter_stored_settings(directory):
        if (stored := migrate(stored)) == settings and not directory.exists():
            directory = candidate
        elif candidate != directory and omit_input_settings(stored) == omit_input_settings(settings):
            similar_directories.append(candidate)
    return directory, _select_revisions(table, list(filter(_has_calls, similar_directories)))


def load_total_usage(directory: Path) -> Usage:
    """Return the usage that is charged to the run in `directory`."""
    with Journal(directory) as journal:
        return journal.budget_tracker.spent


def _iter_stored_settings(directory: Path) -> Iterator[tuple[Path, Settings]]:
    """Yield each run whose name differs from that of `directory` at most in its hash."""
    for candidate in sorted(directory.parent.glob(directory.name[:-DIGEST_LENGTH] + "?" * DIGEST_LENGTH)):
        with suppress(InputError):  # A run in a newer format cannot be reused.
            if stored := load_settings(candidate):
                yield candidate, stored


def _has_calls(directory: Path) -> bool:
    journal_path = directory / JOURNAL_FILE
    return journal_path.is_file() and journal_path.stat().st_size > 0


def _select_revisions(table: Table, directories: list[Path]) -> list[Path]:
    keys_by_directory = {directory: _load_question_keys(directory) for directory in directories}
    missing_keys = set[Hashable]().union(*keys_by_directory.values())
    for row in table:
        if not missing_keys:
            break
        missing_keys.discard(_build_question_key(recognise(row.question)))
    # One missing question is always allowed: a limit may have stopped the run after the edited row.
    return [
        directory
        for directory, keys in keys_by_directory.items()
        if len(keys & missing_keys) <= max(1, len(keys) // 2)
    ]


def _load_question_keys(directory: Path) -> set[Hashable]:
    if not (path := directory / RESULTS_FILE).is_file():
        return set()
    records = islice(read_records(path, RowResult), MAX_COMPARED_RESULTS)
    return {_build_question_key(row.result.question) for _, row in records}


def _build_question_key(question: Question) -> Hashable:
    return compute_question_id(question), tuple(question.history)
