"""The input of a comparison: one graded outcome per strategy and question."""

import hashlib
from array import array
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

from pydantic import BaseModel

from antmoot.batch.results import Grade, ResultStore, RowResult, get_min_cached_tokens
from antmoot.core.question import Kind, Question, compute_question_id
from antmoot.core.usage import Usage
from antmoot.tables import Table


class Outcome(BaseModel, frozen=True):
    """One strategy's graded answer to one question. A row that a stopped run never reached has none."""

    index: int
    """The row's index in the source, by which the strategies' outcomes are paired."""
    question: str
    choices: tuple[str, ...] = ()
    kind: Kind | None = None
    question_hash: int | None = None
    """Equal for copies of a question. None means that the row has no copy."""
    gold: str
    answer: str | None
    correct: bool
    exact_match: float | None = None
    f1: float | None = None
    confidence: float | None = None
    calibrated: bool = False
    """Whether `confidence` is a probability."""
    stop: str = ""
    error: str | None = None
    """The failure that ended the row early. Such a row counts as incorrect."""
    usage: Usage = Usage()
    seconds: float = 0.0
    reasoning: str = ""

    @classmethod
    def from_row_result(cls, row: RowResult, question: Question, usage: Usage) -> Self:
        """Convert a stored result, and charge it `usage`."""
        result = row.result
        return cls(
            index=row.index,
            question=question.text,
            choices=tuple(question.choices),
            kind=result.question.kind or question.kind,
            question_hash=_hash_question(question),
            gold=row.gold or "",
            answer=result.answer_with_unit,
            confidence=result.confidence,
            calibrated=result.is_calibrated,
            stop=result.stop,
            error=row.error,
            usage=usage,
            seconds=result.seconds,
            reasoning=result.reasoning,
            **dict(row.grade or Grade(correct=False)),
        )

    @property
    def failed(self) -> bool:
        return self.error is not None

    @property
    def is_correct(self) -> bool:
        """Whether the answer is correct and the row did not fail."""
        return self.correct and not self.failed


def _hash_question(question: Question) -> int:
    """Return a non-negative 63-bit hash of the question and its conversation."""
    turns = [turn.content for turn in (*question.history, *question.tool_turns)]
    digest = hashlib.blake2b(ascii([compute_question_id(question), turns]).encode(), digest_size=8)
    return int.from_bytes(digest.digest()) >> 1


@dataclass(frozen=True)
class OutcomeReader:
    """One strategy's outcomes, in row order. Every iteration reads them from disk again."""

    table: Table
    results: ResultStore
    strategy_name: str
    min_cached_tokens: Sequence[int]
    """The value of `get_min_cached_tokens` for each row of `table`."""

    def __iter__(self) -> Iterator[Outcome]:
        for row, min_cached_tokens in zip(self.table, self.min_cached_tokens, strict=True):
            stored = self.results.get(row.index, self.strategy_name)
            if stored and stored.grade:
                yield Outcome.from_row_result(
                    stored, row.question, stored.get_charged_usage(min_cached_tokens)
                )


def read_outcomes(
    table: Table, results: ResultStore, strategy_names: Collection[str]
) -> dict[str, OutcomeReader]:
    """Return a reader of each strategy's stored outcomes. The readers are valid while `results` is open."""
    min_cached_tokens = array(
        "q", (get_min_cached_tokens(results.get(row.index, name) for name in strategy_names) for row in table)
    )
    return {name: OutcomeReader(table, results, name, min_cached_tokens) for name in strategy_names}
