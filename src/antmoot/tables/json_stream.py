"""Incremental JSON decoding, one row at a time.

It uses the standard decoder because ijson reports no line numbers, rejects NaN, and replaces lone surrogates.
"""

import json
import re
from collections import Counter
from collections.abc import Iterator
from decimal import Decimal
from typing import IO

from antmoot.core.errors import InputError
from antmoot.tables.limits import (
    MAX_ROW_CHARACTERS,
    build_depth_error,
    build_row_length_error,
    reject_nul_bytes,
)
from antmoot.tables.sheet import BYTE_ORDER_MARK

CHUNK_CHARACTERS = 1 << 16
MAX_TOKEN_LENGTH = len(r"\ud83d\ude00")
NON_WHITESPACE = re.compile(rf"[^\s{BYTE_ORDER_MARK}]")


class JsonStream:
    """Yields each JSON value of a file with the number of the line on which it starts."""

    def __init__(self, file: IO[str]) -> None:
        self._file = file
        self._decoder = json.JSONDecoder(parse_float=_parse_exact_float, object_pairs_hook=_build_object)
        self._buffer = ""
        self._offset = 0
        self._line_number = 1

    def peek_character(self) -> str:
        """Return the next non-whitespace character, or "" at the end of the file."""
        while not (match := NON_WHITESPACE.search(self._buffer, self._offset)):
            self._advance_to(len(self._buffer))
            if not self._read_chunk():
                return ""
        self._advance_to(match.start())
        return match[0]

    def iter_values(self) -> Iterator[tuple[int, object]]:
        while self.peek_character():
            yield self._line_number, self._decode_value()
            self._skip_character(",")

    def iter_array(self) -> Iterator[tuple[int, object]]:
        self._skip_character("[")
        while not self._skip_character("]"):
            yield self._line_number, self._decode_value()
            if not self._skip_character(",") and self.peek_character() != "]":
                raise InputError(f"line {self._line_number} is not valid JSON (expecting ',' or ']')")
        if self.peek_character():
            raise InputError(f"line {self._line_number} is not valid JSON (extra data after the array)")

    def _decode_value(self) -> object:
        while True:
            try:
                value, end = self._decoder.raw_decode(self._buffer, self._offset)
            except json.JSONDecodeError as error:
                may_be_truncated = (
                    error.msg.startswith("Unterminated") or len(error.doc) - error.pos <= MAX_TOKEN_LENGTH
                )
                if not (may_be_truncated and self._read_chunk()):
                    line_number = self._line_number + error.doc.rstrip().count("\n", self._offset, error.pos)
                    raise InputError(
                        f"line {line_number} is not valid JSON ({error.msg.removesuffix(' at')})"
                    ) from error
            except RecursionError as error:
                raise build_depth_error(f"line {self._line_number}") from error
            except (ValueError, ArithmeticError) as error:
                raise InputError(f"line {self._line_number} cannot be read: {error}") from error
            else:
                self._advance_to(end)
                return value

    def _skip_character(self, character: str) -> bool:
        if is_match := self.peek_character() == character:
            self._advance_to(self._offset + 1)
        return is_match

    def _advance_to(self, offset: int) -> None:
        self._line_number += self._buffer.count("\n", self._offset, offset)
        self._offset = offset

    def _read_chunk(self) -> bool:
        pending = self._buffer[self._offset :]
        if len(pending) > MAX_ROW_CHARACTERS:
            raise build_row_length_error(self._line_number)
        # Doubling the buffer keeps the decoding time of a long row linear.
        chunk_size = min(max(CHUNK_CHARACTERS, len(pending)), MAX_ROW_CHARACTERS + 1 - len(pending))
        if chunk := reject_nul_bytes(self._file.read(chunk_size)):
            self._buffer, self._offset = pending + chunk, 0
        return bool(chunk)


def _parse_exact_float(number: str) -> float | Decimal:
    return float(number) if repr(float(number)) == number else Decimal(number)


def _build_object(pairs: list[tuple[str, object]]) -> dict[str, object]:
    cells = dict(pairs)
    if len(cells) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {key[:40]!r} appears twice in one object")
    return cells
