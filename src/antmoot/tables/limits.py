"""Size limits on input rows, and text reading that enforces them."""

from collections.abc import Iterator
from typing import IO

from antmoot.core.errors import InputError

MAX_COLUMNS = 16_384
"""Excel's column limit."""
MAX_DEPTH = 100
"""The maximum nesting depth. It is low enough for recursive serialization."""
MAX_VALUES = 1_000_000
MAX_ROW_CHARACTERS = 20_000_000


def check_column_count(column_count: int, location: str) -> None:
    if column_count > MAX_COLUMNS:
        raise InputError(f"{location} has more than {MAX_COLUMNS:,} columns, the limit")


def check_nesting(value: object, location: str) -> None:
    """Raise InputError if `value` exceeds `MAX_DEPTH` levels or `MAX_VALUES` nested values."""
    level, value_count = [value], 0
    for _ in range(MAX_DEPTH + 1):
        containers = [item for item in level if isinstance(item, dict | list | tuple) and item]
        if not containers:
            return
        if (value_count := value_count + sum(map(len, containers))) > MAX_VALUES:
            raise InputError(f"{location} holds more than {MAX_VALUES:,} values, the limit")
        level = [
            child
            for container in containers
            for child in (container.values() if isinstance(container, dict) else container)
        ]
    raise build_depth_error(location)


def build_depth_error(location: str) -> InputError:
    return InputError(f"{location} is nested more than {MAX_DEPTH} deep, the limit")


def read_lines(file: IO[str]) -> Iterator[str]:
    """Yield the lines of `file`, never buffering more than `MAX_ROW_CHARACTERS` + 1 characters."""
    for line_number, line in enumerate(iter(lambda: file.readline(MAX_ROW_CHARACTERS + 1), ""), 1):
        if len(line) > MAX_ROW_CHARACTERS:
            raise build_row_length_error(line_number)
        yield reject_nul_bytes(line)


def reject_nul_bytes(text: str) -> str:
    if "\0" in text:
        raise InputError(
            "the file contains NUL bytes: if it is text, set its encoding, such as --encoding utf-16-le"
        )
    return text


def build_row_length_error(line_number: int) -> InputError:
    return InputError(
        f"line {line_number} starts a row of more than {MAX_ROW_CHARACTERS:,} characters, the limit"
    )
