"""JSON, JSON Lines and Python iterables, in which each row has its own keys."""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal
from itertools import chain, islice
from pathlib import Path
from typing import IO

from antmoot.core.errors import InputError
from antmoot.core.question import Question
from antmoot.tables.columns import Columns, format_column_names
from antmoot.tables.json_stream import JsonStream
from antmoot.tables.limits import check_column_count, check_nesting
from antmoot.tables.sheet import OutputRows, Record, Sheet, skip_blank_records
from antmoot.tables.spool import Spool

NumberedItems = Iterator[tuple[int, object]]

_encode = json.JSONEncoder(ensure_ascii=False, default=str).encode


@dataclass(frozen=True)
class JsonWriter:
    suffix: str = ".jsonl"

    def write(self, path: Path, rows: OutputRows, added_columns: Mapping[str, set[type]]) -> None:
        lines = (encode_json({**record, **new_cells}) for record, new_cells in rows)
        # Escaping a lone surrogate with a backslash gives valid JSON.
        with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
            if self.suffix == ".json":
                file.writelines(f"{',' if index else '['}\n{line}" for index, line in enumerate(lines))
                file.write("\n]\n")
            else:
                file.writelines(f"{line}\n" for line in lines)


def encode_json(value: object) -> str:
    """Serialize like `json.dumps`, but write a Decimal as an exact number."""
    match value:
        case Decimal():
            return str(value)
        case Mapping():
            return (
                "{"
                + ", ".join(f"{_encode(str(key))}: {encode_json(item)}" for key, item in value.items())
                + "}"
            )
        case list() | tuple():
            return "[" + ", ".join(map(encode_json, value)) + "]"
    return _encode(value)


def flatten_value(value: object) -> object:
    """Return a container as JSON text, for formats without nesting, and any other value unchanged."""
    return encode_json(value) if isinstance(value, Mapping | list | tuple) else value


def read_items(items: Iterable[object]) -> Sheet:
    """Read an iterable of strings, questions or mappings as a sheet."""
    # Iterating over a mapping or a data frame would yield its column names as questions.
    if isinstance(items, Mapping) or hasattr(items, "columns"):
        raise InputError(f"expected a list of rows, got a {type(items).__name__}")
    return _build_sheet(enumerate(items, 1), JsonWriter(), "row")


def read_json(file: IO[str], columns: Columns, suffix: str) -> Sheet:
    """Read an array of rows, a sequence of rows, or an object with one array, regardless of `suffix`."""
    stream = JsonStream(file)
    if stream.peek_character() == "[":
        return _build_sheet(stream.iter_array(), JsonWriter(suffix), "line")
    values = stream.iter_values()
    first_values = list(islice(values, 2))
    match first_values:
        case [(_, dict(document))] if list_keys := _find_row_lists(document, columns):
            if len(list_keys) > 1:
                raise InputError(
                    f"the file has several lists of rows ({format_column_names(list_keys)}): keep one"
                )
            return _build_sheet(enumerate(document[list_keys[0]], 1), JsonWriter(suffix), "row")
    return _build_sheet(
        chain(first_values, values), JsonWriter(".jsonl" if suffix == ".json" else suffix), "line"
    )


def _find_row_lists(document: Mapping[str, object], columns: Columns) -> list[str]:
    def contains_rows(key: str, value: object) -> bool:
        match value:
            case [dict(row), *_]:
                return "question" in columns.detect_roles(row)
            case [str(), *_]:
                return len(document) == 1 and "question" in columns.detect_roles([key])
        return False

    return [key for key, value in document.items() if contains_rows(key, value)]


def _build_sheet(items: NumberedItems, writer: JsonWriter, number_label: str) -> Sheet:
    header: dict[str, None] = {}

    def build_record(source_number: int, item: object) -> Record:
        if isinstance(item, str | Question):
            item = {"question": item}
        if not isinstance(item, Mapping | None):
            raise InputError(
                f"{number_label} {source_number}:"
                f" a row must be a string or a mapping, got {type(item).__name__}"
            )
        cells = Record(((str(key), cell) for key, cell in (item or {}).items()), source_number)
        check_column_count(len(cells), f"{number_label} {source_number}")
        check_nesting(cells, f"{number_label} {source_number}")
        header.update(dict.fromkeys(cells))
        return cells

    records = Spool(skip_blank_records(build_record(source_number, item) for source_number, item in items))
    return Sheet(list(header), records, writer, number_label)
