"""Writes a table in its source's format, with answer columns appended."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, count
from pathlib import Path
from typing import cast

from antmoot.core.errors import AntmootError
from antmoot.core.files import write_atomically
from antmoot.tables.sheet import Record
from antmoot.tables.spool import Spool
from antmoot.tables.table import Table


def write_table(table: Table, added_cells: Iterable[Mapping[str, object]], output_directory: Path) -> Path:
    """Atomically write `answers.<ext>`, with each row's original cells followed by its new cells.

    Args:
        table: The rows to write.
        added_cells: One mapping of column name to value for each row.
        output_directory: The destination, which is created if necessary.

    Returns:
        The file's path. It is `antmoot_answers.<ext>` if `answers.<ext>` is the input file.

    Raises:
        ValueError: If `added_cells` and `table` differ in length.
        AntmootError: If the file cannot be written.
    """
    try:
        output_directory.mkdir(parents=True, exist_ok=True)
        output_path = _choose_output_path(table, output_directory)
        with write_atomically(output_path) as temporary_path:
            _write_rows(table, Spool(map(dict, added_cells)), temporary_path)
        return output_path
    except OSError as error:
        raise AntmootError(
            f"the answers cannot be written to {output_directory}: {error.strerror or error}"
        ) from error


def _write_rows(table: Table, added_cells: Spool[dict[str, object]], path: Path) -> None:
    if len(added_cells) != len(table):
        raise ValueError(
            f"`added_cells` has {len(added_cells)} items, expected {len(table)}: one for each row"
        )
    types_by_name: dict[str, set[type]] = {}
    for cells in added_cells:
        for name, value in cells.items():
            types_by_name.setdefault(name, set()).update(() if value is None else (type(value),))
    names = _choose_column_names(list(types_by_name), table.columns)
    rows = (
        (cast(Record, row.cells), {names[name]: value for name, value in cells.items()})
        for row, cells in zip(table, added_cells, strict=True)
    )
    table.writer.write(path, rows, {names[name]: value_types for name, value_types in types_by_name.items()})


def _choose_column_names(requested_names: Sequence[str], columns: Sequence[str]) -> dict[str, str]:
    """Map each requested name to one that is unique among all columns, ignoring case."""
    used_names = {name.strip().casefold() for name in columns}
    names = {}
    for name in requested_names:
        candidates = chain(
            [name, f"antmoot_{name}"], (f"antmoot_{name}_{suffix_number}" for suffix_number in count(2))
        )
        names[name] = next(candidate for candidate in candidates if candidate.casefold() not in used_names)
        used_names.add(names[name].casefold())
    return names


def _choose_output_path(table: Table, output_directory: Path) -> Path:
    output_path = output_directory / f"answers{table.writer.suffix}"
    if output_path.exists() and any(file.exists() and file.samefile(output_path) for file in table.files):
        return output_path.with_stem("antmoot_answers")
    return output_path
