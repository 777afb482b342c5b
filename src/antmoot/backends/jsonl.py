"""Crash-tolerant, append-only JSON Lines files, and a disk-backed index for their records."""

import gzip
import json
import os
import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import suppress
from io import FileIO
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, ValidationError

from antmoot.core.errors import AntmootError, InputError
from antmoot.core.files import wrap_write_errors

BUCKET_COUNT = 2**19


class JsonlWriter:
    """The single writer of a JSON Lines file. The file is not opened or created until the first append."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._file: FileIO | None = None
        self._size = 0

    def append(self, line: bytes) -> int:
        """Write `line` and a newline without buffering, and return its offset. A failure is rolled back."""
        try:
            file = self._file or self._open_repaired()
            offset, unwritten = self._size, line + b"\n"
            try:
                while unwritten:
                    unwritten = unwritten[file.write(unwritten) :]
                self._size += len(line) + 1
            except BaseException:
                self._size = file.truncate(offset)
                raise
        except OSError:
            with wrap_write_errors(self.path):
                raise
        return offset

    def close(self) -> None:
        if self._file:
            with wrap_write_errors(self.path), self._file:
                os.fsync(self._file.fileno())

    def _open_repaired(self) -> FileIO:
        """Open the file to append. An unterminated last line is terminated if complete, or else removed."""
        with self.path.open("ab+") as file:
            file.seek(0)
            for line in file:
                if line.endswith(b"\n"):
                    continue
                if _parse_version(line) is None:
                    file.truncate(file.tell() - len(line))
                else:
                    file.write(b"\n")
        self._file = self.path.open("ab", buffering=0)
        self._size = self._file.seek(0, os.SEEK_END)
        return self._file


def read_records[Record: BaseModel](path: Path, record_type: type[Record]) -> Iterator[tuple[int, Record]]:
    """Yield each record with its byte offset. Truncated and corrupt lines are skipped.

    Raises:
        InputError: The file is unreadable, or a line has another `version` than `record_type`.
    """
    offset = 0
    try:
        with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file:
            for line in file:
                try:
                    yield offset, record_type.model_validate_json(line)
                except ValidationError:
                    known_versions = get_args(record_type.model_fields["version"].annotation)
                    if (version := _parse_version(line)) not in (None, *known_versions):
                        raise InputError(f"{path} is in format {version}: upgrade antmoot") from None
                offset += len(line)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from error


class DiskIndex:
    """A multimap in a temporary SQLite database, so that memory use does not grow with a run."""

    def __init__(self) -> None:
        self._database = sqlite3.connect("", check_same_thread=False)
        self._used_buckets = bytearray(BUCKET_COUNT)
        """A Bloom filter with one hash, which answers most lookups of absent keys without a query."""
        self._execute("CREATE TABLE items (key TEXT, value)")
        self._execute("CREATE INDEX by_key ON items (key)")

    def add(self, key: str, value: int | bytes) -> None:
        self._used_buckets[hash(key) % BUCKET_COUNT] = True
        self._execute("INSERT INTO items VALUES (?, ?)", key, value)

    def get(self, key: str) -> list[Any]:
        """Return the values of `key`, latest first."""
        if not self._used_buckets[hash(key) % BUCKET_COUNT]:
            return []
        rows = self._execute("SELECT value FROM items WHERE key = ? ORDER BY rowid DESC", key)
        return [value for (value,) in rows]

    def iterate_latest_values(self) -> Iterator[Any]:
        """Yield the latest value of each key, in key order."""
        rows = self._execute("SELECT value, max(rowid) FROM items GROUP BY key ORDER BY key")
        return (value for value, _ in rows)

    def close(self) -> None:
        self._database.close()

    def _execute(self, statement: str, *values: object) -> sqlite3.Cursor:
        try:
            return self._database.execute(statement, values)
        except sqlite3.OperationalError as error:
            raise AntmootError(f"cannot write a temporary file: {error}") from error


def _parse_version(line: bytes) -> object:
    """Return the `version` of a JSON object, or None if `line` is not an object that has one."""
    with suppress(ValueError, AttributeError):
        return json.loads(line).get("version")
    return None
