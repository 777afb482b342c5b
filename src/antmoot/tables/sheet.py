"""The format-independent representation of a file: a header and uninterpreted records."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol

from antmoot.tables.cells import is_blank
from antmoot.tables.spool import Spool

BYTE_ORDER_MARK = "\ufeff"


class Record(dict[str, object]):
    """The cells of one row, by column key."""

    def __init__(self, cells: Iterable[tuple[str, object]], source_number: int) -> None:
        super().__init__(cells)
        self.source_number = source_number
        """The one-based line or row number in the source."""


OutputRows = Iterable[tuple[Record, Mapping[str, object]]]
"""Pairs of an original record and the cells to append to it."""


class Writer(Protocol):
    """Writes rows in the format of their source."""

    @property
    def suffix(self) -> str: ...

    def write(self, path: Path, rows: OutputRows, added_columns: Mapping[str, set[type]]) -> None:
        """Write `rows` to `path`. `added_columns` maps each new column's name to its value types."""


@dataclass(frozen=True)
class Sheet:
    """The header and records of a source, with the writer for its format."""

    header: Sequence[str]
    """The column names as in the source. They may be duplicated or empty."""
    records: Spool[Record]
    writer: Writer
    number_label: str = "row"
    """What `Record.source_number` counts in error messages: "row" or "line"."""
    decimal_comma: Literal["no", "possible", "likely"] = "no"

    @property
    def keys(self) -> dict[str, str]:
        """A mapping from each column's record key to its name in the header."""
        return dict(zip(build_unique_keys(self.header), self.header, strict=True))


def build_unique_keys(header: Sequence[str]) -> list[str]:
    """Return the names in `header`, with the column number appended to each duplicate."""
    header_names = set(header)
    keys: dict[str, None] = {}
    for column_number, name in enumerate(header, 1):
        key = name
        while key in keys or (key != name and key in header_names):
            key = f"{key} ({column_number})"
        keys[key] = None
    return list(keys)


def skip_blank_records(records: Iterable[Record]) -> Iterator[Record]:
    return (record for record in records if not all(map(is_blank, record.values())))
