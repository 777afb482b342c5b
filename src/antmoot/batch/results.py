"""`results.jsonl`: one record per row and strategy, in completion order. The last record of each wins."""

import base64
import zlib
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import IO, Literal, Self

from pydantic import BaseModel, Field

from antmoot.backends.jsonl import DiskIndex, JsonlWriter, read_records
from antmoot.core.errors import InputError
from antmoot.core.result import Result
from antmoot.core.trace import Trace
from antmoot.core.usage import Usage

RESULTS_FILE = "results.jsonl"


class Grade(BaseModel, frozen=True):
    """An answer's scores against the gold answer or the row's check."""

    correct: bool
    exact_match: float | None = None
    f1: float | None = None


class RowResult(BaseModel, frozen=True):
    """One strategy's result on one row."""

    version: Literal[1] = 1
    index: int
    """The row's zero-based index in the source."""
    strategy: str
    """The strategy's name in this run, such as `sc[samples=4]`."""
    error: str | None = None
    """The failure that ended the row or degraded its answer. A resumed run retries such a row."""
    gold: str | None = None
    aliases: tuple[str, ...] = Field(default=(), exclude_if=lambda value: not value)
    """The other correct answers."""
    grade: Grade | None = None
    result: Result
    found_cached: int | None = None
    """The number of tokens of the first prompt that were cached before this strategy sent it."""

    @property
    def accepted_answers(self) -> list[str]:
        """The gold answer and its aliases."""
        return [self.gold, *self.aliases] if self.gold else []

    def get_charged_usage(self, min_cached_tokens: int) -> Usage:
        """Return the usage without the cache hits that another strategy's run on this row provided."""
        usage = self.result.usage
        shared_tokens = max((self.found_cached or 0) - min_cached_tokens, 0)
        return usage.model_copy(update={"cached_tokens": usage.cached_tokens - shared_tokens})


def get_min_cached_tokens(rows: Iterable[RowResult | None]) -> int:
    """Return the prompt tokens that were cached before the first strategy ran, given one row's results."""
    return min((row.found_cached for row in rows if row and row.found_cached is not None), default=0)


def count_precached_tokens(result: Result) -> int | None:
    """Return the value of `RowResult.found_cached`, or None if no call succeeded."""
    calls = [call for call in result.trace.calls if call.model in result.models[-1:] and not call.error]
    # Of the samples that share a request, only the first has prompt tokens.
    usages = [call.usage for call in calls if call.messages == calls[0].messages]
    return min((usage.cached_tokens for usage in usages if usage.prompt_tokens), default=0 if calls else None)


def compress_text(text: str) -> str:
    """Compress `text` with zlib, and encode it as base64."""
    return base64.b64encode(zlib.compress(text.encode())).decode()


class _PackedRowResult(RowResult, frozen=True):
    """The stored form. A trace repeats the question in every prompt, and most readers do not need it."""

    packed_trace: str = Field(repr=False)

    @classmethod
    def from_row_result(cls, row: RowResult) -> Self:
        packed_trace = compress_text(row.result.trace.model_dump_json())
        result = row.result.model_copy(update={"trace": Trace()})
        return cls(**{**dict(row), "result": result}, packed_trace=packed_trace)

    def to_row_result(self) -> RowResult:
        trace = Trace.model_validate_json(zlib.decompress(base64.b64decode(self.packed_trace)))
        return RowResult(**{**dict(self), "result": self.result.model_copy(update={"trace": trace})})


class ResultStore:
    """An append-only store of row results with an on-disk index. Iteration yields them with their traces."""

    def __init__(self, directory: Path, *, ignore_existing: bool = False) -> None:
        self._writer, self._index = JsonlWriter(directory / RESULTS_FILE), DiskIndex()
        self._reader: IO[bytes] | None = None
        if self._writer.path.exists() and not ignore_existing:
            for offset, row in read_records(self._writer.path, _PackedRowResult):
                self._index.add(_build_key(row.index, row.strategy), offset)

    def add(self, row: RowResult) -> None:
        """Store `row`, which supersedes any previous result of its row and strategy."""
        offset = self._writer.append(_PackedRowResult.from_row_result(row).model_dump_json().encode())
        self._index.add(_build_key(row.index, row.strategy), offset)
        self._close_reader()  # Its buffer may hold a truncated record that the append has overwritten.

    def get(self, index: int, strategy: str) -> RowResult | None:
        """Return the result of a row and strategy without its trace, or None if there is none."""
        offsets = self._index.get(_build_key(index, strategy))
        return self._read_record(offsets[0]) if offsets else None

    def __iter__(self) -> Iterator[RowResult]:
        return (record.to_row_result() for record in self._iter_records())

    def iter_packed(self) -> Iterator[tuple[RowResult, str]]:
        """Yield each result without its trace, paired with the trace as `compress_text` encoded it."""
        return ((record, record.packed_trace) for record in self._iter_records())

    def close(self) -> None:
        self._close_reader()
        self._index.close()
        self._writer.close()

    def _iter_records(self) -> Iterator[_PackedRowResult]:
        return map(self._read_record, self._index.iterate_latest_values())

    def _read_record(self, offset: int) -> _PackedRowResult:
        self._reader = self._reader or self._writer.path.open("rb")
        self._reader.seek(offset)
        return _PackedRowResult.model_validate_json(self._reader.readline())

    def _close_reader(self) -> None:
        if self._reader:
            self._reader.close()
            self._reader = None


def load_results(directory: str | Path) -> Iterator[RowResult]:
    """Read the results that a run has stored so far.

    Args:
        directory: The run directory, which `out` named.

    Yields:
        Each result with its trace, ordered by row and then by strategy name.

    Raises:
        InputError: `directory` holds no results, or they are in an unsupported format.
    """
    directory = Path(directory).expanduser()
    if not (directory / RESULTS_FILE).is_file():
        raise InputError(f"{directory} holds no results of a run")
    with closing(ResultStore(directory)) as results:
        yield from results


def _build_key(index: int, strategy: str) -> str:
    return f"{index:012} {strategy}"
