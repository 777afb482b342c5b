"""Excel workbooks. Cell types and number formats are preserved."""

import math
import re
import warnings
import zipfile
import zlib
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import islice, pairwise, zip_longest
from pathlib import Path
from typing import Any

import openpyxl
from openpyxl.cell import WriteOnlyCell
from openpyxl.cell.read_only import EMPTY_CELL
from openpyxl.utils.escape import unescape

from antmoot.core.errors import InputError
from antmoot.tables.cells import Formula, Percentage, is_blank
from antmoot.tables.columns import (
    MAX_HEADER_SEARCH_ROWS,
    Columns,
    build_missing_header_error,
    find_header,
    format_column_names,
)
from antmoot.tables.json_rows import flatten_value
from antmoot.tables.sheet import OutputRows, Record, Sheet, build_unique_keys, skip_blank_records
from antmoot.tables.spool import Spool

MAX_UNZIPPED_BYTES = 1_000_000_000
MAX_EMPTY_COLUMNS = 8
"""A longer run of entirely empty columns is removed, so that a distant cell does not widen every row."""
GENERAL_FORMAT = "General"
NEEDS_XML_ESCAPE = re.compile(r"[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")
CORRUPT_FILE_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    LookupError,
    SyntaxError,
    TypeError,
    ValueError,
)

Cell = tuple[object, str]
"""A pair of a value and its number format."""
SparseRow = tuple[int, dict[int, Cell]]
"""A one-based row number, and the row's non-empty cells by column index."""


class FormattedRecord(Record):
    formats: Sequence[str] = ()


@dataclass(frozen=True)
class WorkbookWriter:
    title: str
    header: Sequence[object]
    suffix: str = ".xlsx"

    def write(self, path: Path, rows: OutputRows, added_columns: Mapping[str, set[type]]) -> None:
        workbook = openpyxl.Workbook(write_only=True)
        worksheet = workbook.create_sheet(self.title)
        worksheet.append([_build_cell(worksheet, name) for name in (*self.header, *added_columns)])
        for record, new_cells in rows:
            formats = record.formats if isinstance(record, FormattedRecord) else ()
            cells = zip_longest(
                [*record.values(), *(flatten_value(new_cells.get(name)) for name in added_columns)], formats
            )
            worksheet.append([_build_cell(worksheet, value, number_format) for value, number_format in cells])
        workbook.save(path)


def read_workbook(path: Path, columns: Columns, title: str | None) -> Sheet:
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_UNZIPPED_BYTES:
                raise InputError(
                    f"the uncompressed size is more than {MAX_UNZIPPED_BYTES:,} bytes, the limit"
                )
        # openpyxl warns about each unsupported feature, such as data validation.
        with (
            warnings.catch_warnings(action="ignore"),
            closing(_load_workbook(path, data_only=True)) as workbook,
        ):
            worksheet, header_index = _find_worksheet(workbook, columns, title)
            rows = Spool(row for row in _read_rows(worksheet, path) if row[0] > header_index)
    except InputError:
        raise
    except CORRUPT_FILE_ERRORS as error:
        raise InputError(f"the file is corrupt, encrypted or not an xlsx workbook ({error})") from error
    return _build_sheet(worksheet.title, rows)


def _load_workbook(path: Path, *, data_only: bool) -> Any:
    return openpyxl.load_workbook(path, read_only=True, data_only=data_only, keep_links=False)


def _iter_cell_rows(worksheet: Any) -> Iterator[Any]:
    # Some programs store incorrect dimensions, which would truncate the rows.
    worksheet.reset_dimensions()
    yield from worksheet.iter_rows()


def _find_worksheet(workbook: Any, columns: Columns, title: str | None) -> tuple[Any, int]:
    """Return the only worksheet that contains questions, and the index of its header row."""
    if title is None:
        worksheets = [worksheet for worksheet in workbook.worksheets if worksheet.sheet_state == "visible"]
    elif not (
        worksheets := [
            worksheet for worksheet in workbook.worksheets if worksheet.title.casefold() == title.casefold()
        ]
    ):
        raise InputError(
            f"no sheet is named {title!r}: the sheets are {format_column_names(workbook.sheetnames)}"
        )
    previews = {
        worksheet: [
            [cell.value for cell in row] for row in islice(_iter_cell_rows(worksheet), MAX_HEADER_SEARCH_ROWS)
        ]
        for worksheet in worksheets
    }
    matches = [
        (worksheet, index)
        for worksheet, preview in previews.items()
        if (index := find_header(preview, columns)) is not None
    ]
    if len(matches) > 1:
        titles = format_column_names([worksheet.title for worksheet, _ in matches])
        raise InputError(f"several sheets contain questions ({titles}): name one with --sheet")
    if not matches:
        raise build_missing_header_error([row for preview in previews.values() for row in preview], columns)
    return matches[0]


def _read_rows(worksheet: Any, path: Path) -> Iterator[SparseRow]:
    # A formula without a cached value reads as an empty cell. A second pass over the formulas detects it.
    with closing(_read_formula_rows(path, worksheet.title)) as formula_rows:
        for row_index, row in enumerate(_iter_cell_rows(worksheet)):
            cells = {index: cell for index, cell in enumerate(row) if cell is not EMPTY_CELL}
            values = {index: _read_value(cell) for index, cell in cells.items()}
            if empty_indexes := [index for index, cell in cells.items() if _is_unset(cell)]:
                formulas = next(
                    formulas for formula_row_index, formulas in formula_rows if formula_row_index == row_index
                )
                for index in empty_indexes:
                    if formulas[index].data_type == "f":
                        values[index] = Formula(getattr(formulas[index].value, "text", formulas[index].value))
            if filled_cells := {
                index: (value, cells[index].number_format or GENERAL_FORMAT)
                for index, value in values.items()
                if value is not None
            }:
                yield row_index + 1, filled_cells


def _read_formula_rows(path: Path, title: str) -> Generator[tuple[int, Any]]:
    with closing(_load_workbook(path, data_only=False)) as workbook:
        yield from enumerate(_iter_cell_rows(workbook[title]))


def _is_unset(cell: Any) -> bool:
    return cell.value is None and cell.data_type == "n"


def _read_value(cell: Any) -> object:
    if isinstance(cell.value, str):
        return unescape(cell.value)
    if type(cell.value) in (int, float) and cell.number_format.endswith("%"):
        return Percentage(cell.value)
    return cell.value


def _select_column_indexes(rows: Spool[SparseRow]) -> list[int]:
    filled_indexes = sorted({index for _, cells in rows for index in cells})
    return [
        index
        for previous, current in pairwise([-1, *filled_indexes])
        for index in range(
            previous + 1 if current - previous <= MAX_EMPTY_COLUMNS + 1 else current, current + 1
        )
    ]


def _build_sheet(title: str, rows: Spool[SparseRow]) -> Sheet:
    indexes = _select_column_indexes(rows)

    def pad_row(cells: Mapping[int, Cell]) -> tuple[Any, ...]:
        """Return the row's values and its number formats."""
        return tuple(zip(*(cells.get(index, (None, GENERAL_FORMAT)) for index in indexes), strict=True))

    padded_rows = ((row_number, pad_row(cells)) for row_number, cells in rows)
    _, (header_values, _) = next(padded_rows)
    header = ["" if is_blank(name) else str(name) for name in header_values]
    keys = build_unique_keys(header)

    def build_records() -> Iterator[Record]:
        for row_number, (values, formats) in padded_rows:
            if values != header_values:
                record = FormattedRecord(zip(keys, values, strict=True), row_number)
                record.formats = formats
                yield record

    return Sheet(
        header,
        Spool(skip_blank_records(build_records())),
        WorkbookWriter(title, header_values),
        decimal_comma="possible",
    )


def _build_cell(worksheet: Any, value: Any, number_format: str | None = None) -> Any:
    """Build a cell with an explicit type: openpyxl would treat "=..." as a formula and round to 16 digits."""
    if isinstance(value, str):
        cell = WriteOnlyCell(worksheet, NEEDS_XML_ESCAPE.sub(lambda match: f"_x{ord(match[0]):04X}_", value))
        cell.data_type = "s"
    elif isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value):
        cell = WriteOnlyCell(worksheet, repr(value))
        cell.data_type = "n"
    else:
        cell = WriteOnlyCell(worksheet, value)
    if number_format not in (None, GENERAL_FORMAT):
        cell.number_format = number_format
    return cell
