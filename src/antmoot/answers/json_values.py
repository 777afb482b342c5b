"""Parsing and formatting of JSON values whose numbers are exact."""

import json
import re
import sys
import unicodedata
from collections.abc import Iterator, Mapping
from decimal import Decimal
from itertools import islice
from typing import Any, NoReturn

MAX_DEPTH = 64
"""The nesting limit of a value or a schema, in objects and arrays."""
_MAX_EMBEDDED_VALUES = 16
_FENCED_BLOCK = re.compile(r"```[a-zA-Z]*+\s*+(.*?)```", re.DOTALL)
_SCALAR_TYPES, _SEQUENCE_TYPES = (str, int, Decimal), (list, tuple)
_CONTAINER_START = re.compile(r"[{\[]")


def _parse_decimal(text: str) -> Decimal:
    number = Decimal(text)
    if abs(number.adjusted()) >= sys.float_info.max_10_exp:
        raise ValueError(f"the number {text} is out of range")
    return number


def _reject_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a JSON value")


_DECODER = json.JSONDecoder(parse_float=_parse_decimal, parse_constant=_reject_constant)
_ENCODER = json.JSONEncoder(ensure_ascii=False)


def parse_json(text: str) -> Any:
    """Parse JSON text, with `Decimal` for non-integers. Raise `ValueError` if it is invalid or too deep."""
    try:
        value = _DECODER.decode(text)
    except (RecursionError, ArithmeticError) as error:
        raise ValueError("the JSON text is too deeply nested, or has a number out of range") from error
    if any(depth > MAX_DEPTH for depth, _ in enumerate(iterate_levels(value))):
        raise ValueError(f"the JSON text is nested more than {MAX_DEPTH} levels deep")
    json.dumps(value, ensure_ascii=False, default=str).encode()  # An unpaired surrogate could not be stored.
    return value


def find_json_texts(reply: str) -> Iterator[str]:
    """Yield the parts of `reply` that may be JSON: all of it, then fenced and inline values, last first."""
    yield reply
    yield from (block.strip() for block in reversed(_FENCED_BLOCK.findall(reply)))
    yield from reversed(list(islice(_find_inline_values(reply), _MAX_EMBEDDED_VALUES)))


def _find_inline_values(reply: str) -> Iterator[str]:
    """Yield each outermost bracketed span. A part of a malformed or truncated value is never yielded."""
    position = 0
    while start := _CONTAINER_START.search(reply, position):
        depth = 0
        for token in re.compile(r'"(?:[^"\\]|\\.)*+"?|([{\[])|([}\]])').finditer(reply, start.start()):
            depth += bool(token[1]) - bool(token[2])
            if not depth:
                break
        if depth:
            return
        position = token.end()
        yield reply[start.start() : position]


def iterate_levels(value: object) -> Iterator[list[Any]]:
    """Yield the values at each depth of `value`, starting with `value` itself, without recursion."""
    level: list[Any] = [value]
    while level:
        yield level
        parents, level = level, []
        for node in parents:
            if isinstance(node, _SCALAR_TYPES):  # The test for `Mapping` is several times slower.
                continue
            if isinstance(node, _SEQUENCE_TYPES):
                level += node
            elif isinstance(node, Mapping):
                level += node.values()


def format_json(value: Any) -> str:
    """Format a value from `parse_json`, retaining its key order and its digits."""
    if isinstance(value, dict):
        return (
            "{" + ", ".join(f"{format_json(name)}: {format_json(item)}" for name, item in value.items()) + "}"
        )
    if isinstance(value, list):
        return "[" + ", ".join(map(format_json, value)) + "]"
    return str(value) if isinstance(value, Decimal) else _ENCODER.encode(value)


def compute_json_key(value: Any) -> str:
    """Return a string shared by values that differ only in key order, number notation or Unicode form."""
    if type(value) is int:
        return f"{value:x}/1"
    if isinstance(value, dict):
        return "{" + ",".join([f"{name!r}:{compute_json_key(value[name])}" for name in sorted(value)]) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(compute_json_key, value)) + "]"
    if isinstance(value, str):
        return repr(unicodedata.normalize("NFC", value))
    if isinstance(value, bool) or value is None:
        return str(value)
    number = value if isinstance(value, Decimal) else Decimal(str(value))
    return "{:x}/{:x}".format(*number.as_integer_ratio())


def join_pointer(pointer: str, token: str | int) -> str:
    """Append an object's key or an array's index to a JSON Pointer (RFC 6901)."""
    return f"{pointer}/{str(token).replace('~', '~0').replace('/', '~1')}"
