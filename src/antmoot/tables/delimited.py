"""CSV, TSV and plain text. Cells are read as strings, without type conversion."""

import codecs
import csv
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import TextIO

from antmoot.core.errors import InputError
from antmoot.tables.columns import MAX_HEADER_SEARCH_ROWS, Columns, build_missing_header_error, find_header
from antmoot.tables.json_rows import flatten_value
from antmoot.tables.limits import MAX_COLUMNS, MAX_ROW_CHARACTERS, check_column_count, read_lines
from antmoot.tables.sheet import (
    BYTE_ORDER_MARK,
    OutputRows,
    Record,
    Sheet,
    build_unique_keys,
    skip_blank_records,
)
from antmoot.tables.spool import Spool

SEPARATORS = ",;\t|"
NO_SEPARATOR = "\x1f"
MMLU_HEADER = ["question", "A", "B", "C", "D", "answer"]
NUMBER = re.compile(r"[+-]?(\d[\d,]*(\.\d*)?|\.\d+)([eE][+-]?\d+|/\d+|%)?")

NumberedRows = Iterator[tuple[int, list[str]]]


@dataclass(frozen=True)
class DelimitedWriter:
    header: Sequence[str]
    suffix: str = ".csv"
    separator: str = ","
    encoding: str = "utf-8"
    from_plain_text: bool = False
    """Whether the source was plain text, whose cells also need escaping against formula injection."""

    def write(self, path: Path, rows: OutputRows, added_columns: Mapping[str, set[type]]) -> None:
        format_original = _escape_formula if self.from_plain_text else str
        with path.open("w", encoding=self.encoding, errors="backslashreplace", newline="") as file:
            writer = csv.writer(file, delimiter=self.separator)
            writer.writerow([*self.header, *added_columns])
            for record, new_cells in rows:
                writer.writerow(
                    [
                        *map(format_original, record.values()),
                        *(_escape_formula(new_cells.get(name)) for name in added_columns),
                    ]
                )


def read_text(file: TextIO, columns: Columns) -> Sheet:
    """Read one question per line, or a delimited table if the first line is a header."""
    lines = read_lines(file)
    first_line = next(lines, "")
    lines = chain([first_line], lines)
    names = re.split(f"[{SEPARATORS}]", first_line, maxsplit=MAX_COLUMNS)
    roles = columns.detect_roles(names)
    if "question" in roles and (len(roles) > 1 or len(names) == 1 or "\t" in first_line):
        return _read_grid(lines, file.encoding, columns, ".tsv" if "\t" in first_line else ".csv")
    records = (
        Record([("question", line.lstrip(BYTE_ORDER_MARK).rstrip("\r\n"))], line_number)
        for line_number, line in enumerate(lines, 1)
    )
    writer = DelimitedWriter(["question"], from_plain_text=True)
    return Sheet(writer.header, Spool(skip_blank_records(records)), writer, "line")


def read_delimited(file: TextIO, columns: Columns, suffix: str) -> Sheet:
    return _read_grid(read_lines(file), file.encoding, columns, suffix)


def _read_grid(lines: Iterator[str], encoding: str, columns: Columns, suffix: str) -> Sheet:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARACTERS))
    leading_lines = list(islice(lines, MAX_HEADER_SEARCH_ROWS)) or [""]
    # A BOM or a legacy encoding indicates Excel, which needs a BOM to read the output as UTF-8.
    needs_bom = leading_lines[0].startswith(BYTE_ORDER_MARK) or codecs.lookup(encoding).name != "utf-8"
    leading_lines[0] = leading_lines[0].lstrip(BYTE_ORDER_MARK)
    separators = SEPARATORS
    if declaration := re.fullmatch(r'"?sep=([^"\r\n])"?\s*', leading_lines[0], re.IGNORECASE):
        separators, leading_lines[0] = declaration[1], "\n"
    separator, header, start_index = _detect_layout(leading_lines, separators, columns)
    check_column_count(len(header), "the header")

    is_padded = len(header) > 1 and all(name.startswith(" ") for name in header[1:] if name)
    rows = _parse_rows(
        chain(leading_lines[start_index:], lines), separator, first_line=start_index + 1, is_padded=is_padded
    )
    if len(header) == 1:
        separator = "," if suffix == ".csv" else "\t"
    return Sheet(
        header,
        Spool(skip_blank_records(_build_records(rows, header))),
        DelimitedWriter(header, suffix, separator, "utf-8-sig" if needs_bom else "utf-8"),
        "line",
        "no" if separator == "," else "likely" if separator == ";" else "possible",
    )


def _detect_layout(
    leading_lines: Sequence[str], separators: str, columns: Columns
) -> tuple[str, list[str], int]:
    """Return the separator, the header, and the number of lines before the data.

    Only the header determines the separator, because questions contain commas and semicolons.
    """
    grids = {separator: _parse_preview(leading_lines, separator) for separator in separators}
    if _is_mmlu([cells for _, cells in grids.get(",", []) if cells]):
        return ",", MMLU_HEADER, 0
    layouts = []
    for separator, rows in grids.items():
        header_index = find_header([cells for _, cells in rows], columns)
        if header_index is not None:
            start_index, header = rows[header_index]
            layouts.append((separator, header, start_index))
    if len(layouts) < len(grids):
        # A one-column header is valid only if it matches under every separator.
        layouts = [layout for layout in layouts if len(layout[1]) > 1]
    if not layouts:
        widest_grid = max(grids.values(), key=lambda rows: sum(len(cells) > 1 for _, cells in rows))
        raise build_missing_header_error([cells for _, cells in widest_grid], columns)
    separator, header, start_index = max(
        layouts, key=lambda layout: (len(columns.detect_roles(layout[1])), len(layout[1]))
    )
    return separator if len(header) > 1 else NO_SEPARATOR, header, start_index


def _parse_preview(leading_lines: Sequence[str], separator: str) -> list[tuple[int, list[str]]]:
    """Parse the leading rows leniently. Return each with the number of its last line."""
    reader = csv.reader(leading_lines, delimiter=separator)
    return [(reader.line_num, cells[: MAX_COLUMNS + 1]) for cells in reader]


def _is_mmlu(rows: Sequence[Sequence[str]]) -> bool:
    """Return whether `rows` have the layout of MMLU's CSV files, which have no header."""
    # The preview may end in the middle of the last row.
    complete_rows = rows[:-1] or rows
    has_answer_keys = all(
        len(cells) == len(MMLU_HEADER) and cells[-1] in ("A", "B", "C", "D") for cells in complete_rows
    )
    return bool(rows) and has_answer_keys and list(rows[0][2:]) != ["A", "B", "C", "D"]


def _parse_rows(lines: Iterable[str], separator: str, *, first_line: int, is_padded: bool) -> NumberedRows:
    consumed_lines: list[str] = []

    def record_line(line: str) -> str:
        consumed_lines.append(line)
        return line

    reader = csv.reader(map(record_line, lines), delimiter=separator, strict=True, skipinitialspace=is_padded)
    while True:
        consumed_lines.clear()
        line_number = first_line + reader.line_num
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            if len(consumed_lines) > 1 or consumed_lines[0].count('"') % 2:
                cause = str(error).replace("\t", r"\t")
                raise InputError(
                    f"line {line_number}: a quoted cell is not closed properly ({cause})"
                ) from error
            # An unquoted cell that starts with a quotation: "Hamlet" is by whom?
            cells = consumed_lines[0].rstrip("\r\n").split(separator)
        yield line_number, cells


def _build_records(rows: NumberedRows, header: list[str]) -> Iterator[Record]:
    keys, names = build_unique_keys(header), [name.strip() for name in header]
    for line_number, cells in rows:
        if any(cell.strip() for cell in cells[len(keys) :]):
            raise InputError(
                f"line {line_number} has {len(cells)} cells and the header has {len(keys)}:"
                " put double quotes around a cell that contains the separator"
            )
        # Skip the repeated header of concatenated files, and a closing Markdown fence.
        if [cell.strip(BYTE_ORDER_MARK + " ") for cell in cells] not in (names, ["```"]):
            yield Record(zip_longest(keys, cells[: len(keys)], fillvalue=""), line_number)


def _escape_formula(value: object) -> object:
    """Escape `value` so that a spreadsheet does not evaluate it as a formula."""
    if isinstance(value, str) and value.lstrip()[:1] in ("=", "+", "-", "@") and not NUMBER.fullmatch(value):
        return f"'{value}"
    return flatten_value(value)
