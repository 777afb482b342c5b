"""Parquet. The original columns are copied as Arrow data, so their types are preserved."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from uuid import UUID

from arro3 import io as arrow_io
from arro3.core import Array, DataType, Field, RecordBatch, RecordBatchReader, Schema

from antmoot.core.errors import InputError
from antmoot.tables.json_rows import flatten_value
from antmoot.tables.sheet import OutputRows, Record, Sheet, build_unique_keys, skip_blank_records
from antmoot.tables.spool import Spool, create_temporary_file

BATCH_ROWS = 1024
UUID_BYTES = 16


class ParquetSnapshot:
    """A temporary copy of a Parquet file, made when it is opened."""

    suffix = ".parquet"

    def __init__(self, path: Path) -> None:
        self._file = create_temporary_file(self)
        with path.open("rb") as original:
            shutil.copyfileobj(original, self._file)
        self.schema = self._read_batches().schema

    def iter_records(self) -> Iterator[Record]:
        keys = build_unique_keys(self.schema.names)
        rows = (
            row
            for batch in self._read_batches()
            for row in zip(*map(_convert_column, batch.columns), strict=True)
        )
        return (
            Record(zip(keys, row, strict=True), source_number) for source_number, row in enumerate(rows, 1)
        )

    def write(self, path: Path, rows: OutputRows, added_columns: Mapping[str, set[type]]) -> None:
        fields = [Field(name, _choose_arrow_type(types)) for name, types in added_columns.items()]
        original_fields = (_get_writable_field(self.schema.field(index)) for index in range(len(self.schema)))
        schema = Schema([*original_fields, *fields], metadata=self.schema.metadata_str)
        batches = RecordBatchReader.from_batches(schema, self._iter_output_batches(rows, fields, schema))
        try:
            # A row group is buffered until it is complete.
            arrow_io.write_parquet(batches, path, compression="snappy", max_row_group_size=BATCH_ROWS)
        except Exception as error:  # arro3 raises a plain Exception, even for a full disk.
            raise OSError(str(error)) from error

    def _iter_output_batches(
        self, rows: OutputRows, added_fields: Sequence[Field], schema: Schema
    ) -> Iterator[RecordBatch]:
        remaining_rows = iter(rows)
        row = next(remaining_rows, None)
        first_row_number = 1
        for batch in self._read_batches():
            row_indexes, new_cells = [], []
            while row and row[0].source_number < first_row_number + batch.num_rows:
                row_indexes.append(row[0].source_number - first_row_number)
                new_cells.append(row[1])
                row = next(remaining_rows, None)
            first_row_number += batch.num_rows
            if row_indexes:
                selected_rows = batch.take(Array(row_indexes, DataType.int64()))
                columns = map(Array.cast, selected_rows.columns, schema.types, strict=False)
                added_columns = [
                    _build_array([cells.get(field.name) for cells in new_cells], field.type)
                    for field in added_fields
                ]
                yield RecordBatch.from_arrays([*columns, *added_columns], schema=schema)

    def _read_batches(self) -> RecordBatchReader:
        return arrow_io.read_parquet(self._file, batch_size=BATCH_ROWS)


def read_parquet(path: Path) -> Sheet:
    try:
        snapshot = ParquetSnapshot(path)
        return Sheet(snapshot.schema.names, Spool(skip_blank_records(snapshot.iter_records())), snapshot)
    except InputError, OSError:
        raise
    except Exception as error:  # arro3 has no exception type of its own.
        raise InputError(f"not a readable Parquet file ({' '.join(str(error).split())})") from error


def _convert_column(column: Array) -> list[object]:
    try:
        values = list(column.to_pylist())
    except ValueError, OverflowError:
        # Python's datetime cannot represent years after 9999.
        return list(column.cast(DataType.string()).to_pylist())
    if column.type == DataType.binary(UUID_BYTES):  # arro3 does not expose Parquet's logical type UUID.
        return [value and UUID(bytes=value) for value in values]
    return values


def _get_writable_field(field: Field) -> Field:
    """Replace date64, which arro3 would store as integers that other readers do not recognize as dates."""
    return field.with_type(DataType.date32()) if field.type == DataType.date64() else field


def _choose_arrow_type(types: set[type]) -> DataType:
    if types == {bool}:
        return DataType.bool()
    if types == {int}:
        return DataType.int64()
    return DataType.float64() if types and types <= {int, float} else DataType.string()


def _build_array(values: list[object], arrow_type: DataType) -> Array:
    if arrow_type == DataType.string():
        values = [
            None if value is None else str(flatten_value(value)).encode(errors="backslashreplace").decode()
            for value in values
        ]
    return Array(values, arrow_type)
