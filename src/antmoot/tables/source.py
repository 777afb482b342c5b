"""Question sources, and the loading of a file or an iterable as a table."""

import csv
import gzip
import io
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TypedDict

from antmoot.core.errors import InputError
from antmoot.core.question import Kind, Question
from antmoot.tables.columns import Columns, format_column_names
from antmoot.tables.delimited import read_delimited, read_text
from antmoot.tables.json_rows import read_items, read_json
from antmoot.tables.kinds import infer_table_kind
from antmoot.tables.passages import find_unsent_inputs
from antmoot.tables.rows import RowParser
from antmoot.tables.sheet import Sheet
from antmoot.tables.table import Table
from antmoot.tables.task import TableTask

TableInput = str | Path | Iterable[str | Question | Mapping[str, object]]

DEFAULT_COLUMNS = Columns()


@dataclass(frozen=True)
class QuestionSource:
    """A source of questions, with the options that select and parse its rows."""

    source: TableInput
    """A file path, a benchmark name, or an iterable of questions or mappings."""
    columns: Columns = DEFAULT_COLUMNS
    """Column names that override automatic detection."""
    encoding: str = "utf-8"
    """The encoding of a text file."""
    sheet: str | None = None
    """The name of the worksheet in an xlsx workbook."""
    kind: Kind | None = None
    """The answer kind of every question. None infers it from the gold answers and a sample of rows."""
    data: str | Path | None = None
    """The path of a local copy of the benchmark that `source` names."""
    rows: slice | None = None
    """The zero-based range of rows to use."""
    limit: int | None = None
    """The maximum number of rows to sample."""
    system: str | None = None
    """The system prompt of every question."""
    template: str | None = None
    """The text of every question, in which `{column}` is replaced by the row's cell."""
    labels: Sequence[str] = ()
    """The closed set of answers to every question."""
    output: object = None
    """The type of every answer: a JSON Schema, a pydantic model, a `Literal` or an `Enum`."""

    @property
    def path(self) -> Path | None:
        """`source` as a path with `~` expanded, or None if it is an iterable."""
        return Path(self.source).expanduser() if isinstance(self.source, str | Path) else None

    @property
    def has_default_format(self) -> bool:
        """Whether no option says how to parse the rows or what to ask about them."""
        options = (self.columns, self.encoding, self.sheet, self.kind, self.template, self.output)
        return options == (DEFAULT_COLUMNS, "utf-8", None, None, None, None) and not self.labels

    @cached_property
    def task(self) -> TableTask:
        """The validated prompt and output type of every row."""
        return TableTask.parse(self.kind, self.system, self.template, self.labels, self.output)

    def open_table(self, *, graded: bool = False) -> Table:
        """Read and prepare every row of the source. The caller applies `data`, `rows` and `limit`."""
        return self.prepare_table(self.read_table(graded=graded))

    def read_table(self, *, graded: bool) -> Table:
        """Read every row of the source, without `prepare_table`."""
        task, columns = self.task, self.columns
        # The header is the row that has the template's columns.
        header_columns = (
            replace(columns, question=task.template.column_names[0]) if task.template else columns
        )
        with wrap_read_errors(self.path or "questions"):
            if isinstance(self.source, str | Path):
                sheet = read_file(Path(self.source).expanduser(), header_columns, self.encoding, self.sheet)
            else:
                sheet = read_items(self.source)
            parser = RowParser(sheet, columns, task, graded=graded)
            name, files = (self.path.name, [self.path]) if self.path else ("questions", [])
            return Table(name, sheet.header, parser.parse_rows(), sheet.writer, files, parser.layout)

    def prepare_table(self, table: Table, solution_column: str | None = None) -> Table:
        """Infer the table's output type. Raise InputError if its questions need a column that is not sent."""
        is_input_explicit = self.columns.context is not None or self.template is not None
        if not is_input_explicit and (keys := find_unsent_inputs(table, solution_column)):
            raise InputError(
                f"{self.path or table.name}: the questions appear to need the text in"
                f" {format_column_names(keys)}, which would not be sent: send it with --context-column"
                f' {",".join(keys)[:80]!r} or --template, or omit it with --context-column ""'
            )
        return infer_table_kind(table, self.task)


class SourceKeywords(TypedDict, total=False):
    """The fields of `QuestionSource` other than `source`, as keyword arguments."""

    columns: Columns
    encoding: str
    sheet: str | None
    kind: Kind | None
    data: str | Path | None
    rows: slice | None
    limit: int | None
    system: str | None
    template: str | None
    labels: Sequence[str]
    output: object


def open_table(
    source: TableInput,
    *,
    columns: Columns = DEFAULT_COLUMNS,
    encoding: str = "utf-8",
    sheet: str | None = None,
    kind: Kind | None = None,
    graded: bool = False,
) -> Table:
    """Read a whole source into a table, so that input errors are raised before any model call.

    Args:
        source: A file path, or an iterable of strings, questions or mappings.
        columns: Column names that override automatic detection.
        encoding: The encoding of a text file.
        sheet: The name of the worksheet in an xlsx workbook.
        kind: The answer kind of every question. None classifies each question separately.
        graded: Whether a valid gold column is required.

    Returns:
        A snapshot of the source's non-blank rows.

    Raises:
        InputError: If the source is unreadable, malformed, ambiguous or over a size limit.
    """
    return QuestionSource(source, columns, encoding, sheet, kind).read_table(graded=graded)


def read_file(path: Path, columns: Columns, encoding: str = "utf-8", sheet: str | None = None) -> Sheet:
    """Read the raw records of `path`, in the format that its suffix indicates."""
    if path.is_dir():
        raise InputError("expected a file, got a directory")
    is_gzipped = path.suffix.lower() == ".gz"
    suffix = (Path(path.stem) if is_gzipped else path).suffix.lower()
    if suffix in (".xlsx", ".xlsm") and not is_gzipped:
        from antmoot.tables.xlsx import read_workbook

        return read_workbook(path, columns, sheet)
    if sheet is not None:
        raise InputError(f"--sheet applies only to xlsx workbooks, got {sheet!r}")
    if suffix == ".parquet" and not is_gzipped:
        from antmoot.tables.parquet import read_parquet

        return read_parquet(path)
    with (
        (gzip.open if is_gzipped else open)(path, "rb") as binary_file,
        _decode_stream(binary_file, encoding) as file,
    ):
        match suffix:
            case ".csv" | ".tsv" | ".tab":
                return read_delimited(file, columns, suffix)
            case ".json" | ".jsonl" | ".ndjson":
                return read_json(file, columns, suffix)
            case ".txt" | ".text" | "":
                return read_text(file, columns)
    raise InputError(f"{suffix} files cannot be read: save it as csv, tsv, json, jsonl, parquet, xlsx or txt")


@contextmanager
def wrap_read_errors(source: object) -> Iterator[None]:
    """Convert a read error to a one-line InputError that names `source`."""
    try:
        yield
    except (InputError, csv.Error) as error:
        raise InputError(f"{source}: {error}") from error
    except UnicodeError as error:
        raise InputError(
            f"{source}: the file is not valid {getattr(error, 'encoding', 'encoded')} text:"
            " set its encoding with --encoding, such as cp1252 or utf-16"
        ) from error
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{source}: the gzip file is truncated or invalid ({error})") from error
    except OSError as error:
        raise InputError(f"{source}: {error.strerror or error}") from error


def _decode_stream(binary_file: io.BufferedReader | gzip.GzipFile, encoding: str) -> io.TextIOWrapper:
    try:
        return io.TextIOWrapper(binary_file, encoding, newline="")
    except LookupError as error:
        raise InputError(f"--encoding {encoding} is not a known text encoding") from error
