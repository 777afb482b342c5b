"""Tables of questions, and their subsets."""

import hashlib
import heapq
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Literal

from antmoot.core.errors import InputError
from antmoot.core.question import Check, Question
from antmoot.tables.layout import Layout
from antmoot.tables.sheet import Writer
from antmoot.tables.spool import Spool


@dataclass(frozen=True)
class Row:
    """One question of a table, with its gold answer and original cells."""

    index: int
    """The zero-based index in the source. Blank rows are not counted."""
    question: Question
    gold: str | None
    """The gold answer. For a question with choices, it is the letter of the correct choice."""
    cells: Mapping[str, object]
    """The original cells, in column order."""
    check: Check | None = None
    """A grading function, for a question that has several correct answers."""
    aliases: Sequence[str] = ()
    """Other correct answers: synonyms of `gold`, or the letters of other correct choices."""
    has_table_kind: bool = False
    """Whether `question.kind` was inferred from the table. The fingerprint omits such a kind."""

    @property
    def accepted_answers(self) -> list[str]:
        """The gold answer, followed by its aliases."""
        return [self.gold, *self.aliases] if self.gold else []


class Table:
    """A snapshot of a source's rows, so that editing the file during a run cannot misalign the answers."""

    def __init__(
        self,
        name: str,
        columns: Sequence[str],
        rows: Iterable[Row],
        writer: Writer,
        files: Sequence[Path] = (),
        layout: Layout | None = None,
    ) -> None:
        self.name = name
        self.columns = tuple(columns)
        self.writer = writer
        self.layout = layout or Layout()
        self.files = tuple(file.absolute() for file in files)
        digest = hashlib.sha256()

        # An output type may be a local class, which cannot be pickled, so it is stored by reference.
        self._annotations: dict[int, object] = {}

        def store_row(row: Row) -> tuple[Row, int | None]:
            digest.update(_encode_for_fingerprint(row))
            if (annotation := row.question.output_annotation) is None:
                return row, None
            self._annotations[id(annotation)] = annotation
            return _set_annotation(row, None), id(annotation)

        self._rows = Spool(map(store_row, rows))
        self.fingerprint = digest.hexdigest()
        """A hash of the questions and gold answers, independent of the file format and other columns."""

    def __len__(self) -> int:
        return len(self._rows)

    def __iter__(self) -> Iterator[Row]:
        for row, annotation_id in self._rows:
            yield row if annotation_id is None else _set_annotation(row, self._annotations[annotation_id])

    def with_rows(self, rows: Iterable[Row]) -> Table:
        return Table(self.name, self.columns, rows, self.writer, self.files, self.layout)


def _set_annotation(row: Row, annotation: object) -> Row:
    return replace(row, question=replace(row.question, output_annotation=annotation))


def _encode_for_fingerprint(row: Row) -> bytes:
    """Serialize a row. Stored runs resume only if this is unchanged, so unset optional fields are omitted."""
    question = row.question
    fields: dict[str, object] = {
        "text": question.text,
        "choices": question.choices,
        "context": question.context,
        "history": [{"role": message.role, "content": message.content} for message in question.history],
        "kind": None if row.has_table_kind else question.kind,
    }
    optional_fields = {
        "labels": question.labels,
        "json_schema": question.json_schema,
        "tools": list(map(asdict, question.tools)),
        "tool_choice": question.tool_choice != "auto" and question.tool_choice,
        "tool_turns": list(map(asdict, question.tool_turns)),
        "tool_history": [asdict(turn) for turn in question.history if turn.tool_calls or turn.tool_call_id],
        "is_prompt_fixed": question.is_prompt_fixed,
        "aliases": row.aliases,
    }
    fields |= {name: value for name, value in optional_fields.items() if value}
    return json.dumps([row.index, fields, row.gold], default=str).encode()


def slice_rows(table: Table, rows: slice | None) -> Table:
    """Return the rows in the zero-based range `rows`, or all if None. An empty range raises InputError."""
    if rows is None:
        return table
    selected_indexes = range(len(table))[rows]
    if not selected_indexes:
        raise InputError(f"{table.name} has {len(table):,} rows, and none is in that range")
    return table.with_rows(row for row in table if row.index in selected_indexes)


def sample(table: Table, limit: int, seed: int = 0) -> Table:
    """Select a deterministic random sample of rows.

    Args:
        table: The table to sample.
        limit: The maximum row count. With the same seed, a larger sample contains a smaller one.
        seed: The random seed.

    Returns:
        The selected rows, in source order.

    Raises:
        InputError: If `limit` is less than 1.
    """
    if limit < 1:
        raise InputError(f"`limit` must be at least 1, got {limit}")
    if limit >= len(table):
        return table
    selected_indexes = _sample_indexes(table, limit, f"sample {seed}")
    return table.with_rows(row for row in table if row.index in selected_indexes)


def split(table: Table, part: Literal["train", "test"], share: float = 0.2, seed: int = 0) -> Table:
    """Return one side of a deterministic, disjoint train/test split.

    Args:
        table: The table to split.
        part: "train" or "test".
        share: The fraction of rows in the training split.
        seed: The random seed.

    Returns:
        The rows of `part`, in source order.

    Raises:
        InputError: If `part` is invalid, `share` is not in (0, 1), or the result would be empty.
    """
    if part not in ("train", "test"):
        raise InputError(f"`part` must be 'train' or 'test', got {part!r}")
    if not 0 < share < 1:
        raise InputError(f"`share` must be between 0 and 1, got {share}")
    training_indexes = _sample_indexes(table, round(share * len(table)), f"split {seed}")
    subset = table.with_rows(row for row in table if (row.index in training_indexes) == (part == "train"))
    if not subset:
        raise InputError(f"{table.name} has too few rows ({len(table)}) for a {part} split")
    return subset


def _sample_indexes(table: Table, count: int, salt: str) -> set[int]:
    # Unlike `random`, a hash gives the same order in every Python version.
    def compute_rank(index: int) -> bytes:
        return hashlib.blake2b(f"{salt} {index}".encode(), digest_size=8).digest()

    return set(heapq.nsmallest(count, (row.index for row in table), key=compute_rank))
