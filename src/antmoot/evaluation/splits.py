"""Keeps training questions apart from held-out ones, and out of evaluations."""

import hashlib
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal, Self

from pydantic import BaseModel

from antmoot.answers import recognise
from antmoot.core.errors import InputError
from antmoot.core.files import load_document
from antmoot.core.question import Question, compute_question_id
from antmoot.core.strategy import Strategy
from antmoot.reasoning.prompts import format_question
from antmoot.tables import Row, Table
from antmoot.tables.gradability import has_gradable_gold

TRAINED_ON_FILE = "trained_on.json"
MIN_TRAINING_QUESTIONS = 10
MAX_DEFAULT_HELD_OUT = 1000
MIN_GATE_ROWS = 20
GATE_HELD_OUT_INTERVAL = 4


class TrainingSetHashes(BaseModel, frozen=True):
    """The contents of `trained_on.json`: the questions that a gate or a network was trained on."""

    version: Literal[1] = 1
    questions: list[str]
    """The `compute_question_id` of each question."""

    @classmethod
    def from_rows(cls, rows: Iterable[Row]) -> Self:
        return cls(questions=sorted({compute_question_id(row.question) for row in rows}))


def exclude_training_rows(table: Table, strategies: Iterable[Strategy]) -> Table:
    """Drop the questions that a strategy's gate or network was trained on, which would inflate its score."""
    files = {
        path.expanduser() / TRAINED_ON_FILE
        for strategy in strategies
        for path in strategy.get_input_paths().values()
    }
    training_ids = {
        question_id
        for file in files
        if file.is_file()
        for question_id in load_document(TrainingSetHashes, file).questions
    }
    if not training_ids:
        return table
    filtered = table.with_rows(row for row in table if compute_question_id(row.question) not in training_ids)
    if not filtered:
        raise InputError(
            f"the gate or network was trained on every chosen row of {table.name}: choose other rows"
        )
    return filtered


def hold_out(table: Table, count: int | None, seed: int) -> tuple[Table, Table]:
    """Return the training rows and the held-out rows. All copies of a question go to the same side.

    `count` is the number of distinct questions to hold out. None means a tenth, up to `MAX_DEFAULT_HELD_OUT`.
    """
    question_ids = _rank_questions(table, seed)
    if len(question_ids) < MIN_TRAINING_QUESTIONS:
        raise InputError(
            f"training needs {MIN_TRAINING_QUESTIONS} different questions,"
            f" and {table.name} gives {len(question_ids)}"
        )
    count = count or min(len(question_ids) // 10, MAX_DEFAULT_HELD_OUT)
    if count >= len(question_ids):
        raise InputError(f"held_out is {count:,}, which leaves none of the {len(question_ids):,} questions")
    held_out = _find_indexes(table, question_ids[:count])
    return (
        table.with_rows(row for row in table if row.index not in held_out),
        table.with_rows(row for row in table if row.index in held_out),
    )


@dataclass(frozen=True)
class DatasetSplit:
    """The rows that a gate is trained and evaluated on."""

    table: Table
    """Shuffled, so that a collection that stops at a budget limit is still an unbiased sample."""
    held_out: frozenset[int]
    """The indexes of the held-out rows."""
    left_out: dict[str, int]
    """The number of excluded rows, by reason."""

    @property
    def training(self) -> list[Row]:
        """The rows that are not held out."""
        return [row for row in self.table if row.index not in self.held_out]

    @property
    def omissions(self) -> str:
        """The excluded rows' counts and reasons, as text."""
        return ", ".join(f"{count:,} {reason}" for reason, count in self.left_out.items())


def split_dataset(table: Table, seed: int, limit: int | None = None) -> DatasetSplit:
    """Select up to `limit` distinct, gradable rows, and hold out a quarter of each kind, with its copies."""
    if limit is not None and limit < MIN_GATE_ROWS:
        raise InputError(f"a gate needs at least {MIN_GATE_ROWS} questions, and the limit is {limit}")
    rows, excluded_counts = _shuffle_usable_rows(table, seed)
    rows = rows[:limit]
    held_out_ids = []
    for kind in {row.question.kind for row in rows}:
        # By position in the shuffle, so that a collection that a limit stops early still has held-out rows.
        question_ids = list(
            dict.fromkeys(compute_question_id(row.question) for row in rows if row.question.kind == kind)
        )
        held_out_ids += question_ids[GATE_HELD_OUT_INTERVAL - 1 :: GATE_HELD_OUT_INTERVAL]
    split = DatasetSplit(table.with_rows(rows), _find_indexes(rows, held_out_ids), excluded_counts)
    if len(rows) < MIN_GATE_ROWS:
        raise InputError(
            f"a gate needs at least {MIN_GATE_ROWS} gradable questions, and {table.name} has {len(rows)}"
            + (f"; left out: {split.omissions}" if excluded_counts else "")
        )
    if len({(row.gold or "").casefold() for row in rows}) == 1:
        raise InputError(
            f"every gold answer in {table.name} is {rows[0].gold!r}, so a gate would learn only"
            " which expert gives that answer: add other questions, or check --gold-column"
        )
    return split


def _rank_questions(rows: Iterable[Row], seed: int) -> list[str]:
    """Return the distinct question IDs, in the pseudorandom order in which they are held out."""

    def compute_rank(question: Question) -> bytes:
        # A stored training run resumes only if this encoding is unchanged.
        words = " ".join([*question.context, question.text, *sorted(question.choices)]).casefold().split()
        return hashlib.blake2b(f"{seed} {words}".encode(), digest_size=8).digest()

    ranks = {compute_question_id(row.question): compute_rank(row.question) for row in rows}
    return sorted(ranks, key=ranks.__getitem__)


def _find_indexes(rows: Iterable[Row], question_ids: Iterable[str]) -> frozenset[int]:
    selected_ids = set(question_ids)
    return frozenset(row.index for row in rows if compute_question_id(row.question) in selected_ids)


def _shuffle_usable_rows(table: Table, seed: int) -> tuple[list[Row], dict[str, int]]:
    """Return the classified rows that a gate can use, and the number of the other rows by reason."""
    rows_by_key, excluded_counts = dict[bytes, Row](), Counter[str]()
    for row in table:
        try:
            row.question.validate()
            row = replace(row, question=recognise(row.question), has_table_kind=False)
        except InputError:
            excluded_counts["that cannot be asked"] += 1
            continue
        if not has_gradable_gold(row):
            excluded_counts["with no gold answer"] += 1
        elif row.question.kind == "open":
            excluded_counts["open-ended (if they have short answers, give --kind)"] += 1
        elif rows_by_key.setdefault(_hash_prompt(row.question, seed), row) is not row:
            excluded_counts["repeated"] += 1
    return [rows_by_key[key] for key in sorted(rows_by_key)], dict(excluded_counts)


def _hash_prompt(question: Question, seed: int) -> bytes:
    """Return a row's shuffle key. The resulting order is part of the fingerprint of a stored gate run."""
    history = [message.content for message in question.history]
    text = " ".join([str(seed), *history, *question.context, format_question(question)])
    return hashlib.sha256(" ".join(text.casefold().split()).encode()).digest()
