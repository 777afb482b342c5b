"""Parsing of one cell as text, a list of choices, or passages."""

import ast
import json
import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, time
from decimal import Decimal
from string import ascii_uppercase
from typing import Any

from antmoot.core.errors import InputError
from antmoot.core.question import MAX_CHARACTERS
from antmoot.tables.limits import check_nesting

MAX_PLAIN_DIGITS = 400
LETTERED_OPTION = re.compile(r"\(?([A-Za-z])\s?[.):]\s+(.+)", re.DOTALL)


class Formula(str):
    """A spreadsheet formula that was saved without its value."""


class Percentage(float):
    """A fraction that has a percentage number format in a spreadsheet."""


@dataclass(frozen=True)
class Choices:
    """The options of a multiple-choice question."""

    texts: Sequence[str] = ()
    labels: Sequence[str] = ()
    """The options' labels in the source, if it has any."""


def is_blank(cell: object) -> bool:
    if isinstance(cell, str):
        return not cell.strip()
    return cell is None or (isinstance(cell, float) and math.isnan(cell))


def format_cell(cell: object) -> str:
    """Format a scalar cell as text. Raise InputError for a container or a formula without a value."""
    match cell:
        case Formula():
            raise InputError("a formula has no saved value: open the workbook and save it again")
        case _ if is_blank(cell):
            return ""
        case str():
            return cell.replace("\r\n", "\n").replace("\N{NO-BREAK SPACE}", " ").strip()
        case bool():
            return str(cell).lower()
        case Percentage():
            return f"{format_cell(cell * 100)}%"
        case float():
            # Digits after the 15th are binary rounding error, as in 0.1 + 0.2.
            return format_cell(Decimal(repr(float(cell)) if cell.is_integer() else f"{cell:.15g}"))
        case Decimal() if abs(cell.adjusted()) < MAX_PLAIN_DIGITS:
            return re.sub(r"\.0*$", "", f"{cell:f}")
        case datetime() if cell.time() == time():
            return cell.date().isoformat()
        case list() | tuple() | Mapping() | bytes():
            raise InputError(f"a cell contains a {type(cell).__name__}, expected a string or a number")
    return str(cell)


def parse_choices(cell: object) -> Choices:
    match decode_container(cell):
        case blank if is_blank(blank):
            return Choices()
        case {"text": [*texts], "label": [*labels]}:
            return _build_choices(texts, labels)
        case [*options] if all(isinstance(option, Mapping) and "text" in option for option in options):
            return _build_choices(
                [option["text"] for option in options], [option.get("label") for option in options]
            )
        case [*texts]:
            return _build_choices(texts)
        case Mapping() as texts_by_label:
            return _build_choices(list(texts_by_label.values()), list(texts_by_label))
        case str(text) if separator := next(
            (candidate for candidate in "\n|;" if candidate in text.strip()), None
        ):
            return _build_choices(text.strip().split(separator))
    raise InputError('the choices are not a list: write ["a", "b"] or a|b, or pass --choices-column ""')


def parse_passages(cell: object) -> list[str]:
    match decode_container(cell):
        case {"title": [*titles], "sentences": [*bodies]} if len(titles) == len(bodies):
            passages = list(map(_format_passage, zip(titles, bodies, strict=True)))
        case [*items]:
            passages = list(map(_format_passage, items))
        case value:
            passages = [_format_passage(value)]
    return [passage for passage in passages if passage]


def _format_passage(item: object) -> str:
    match item:
        case [title, [*sentences]]:
            return f"{format_cell(title)}: {' '.join(filter(None, map(format_cell, sentences)))}"
        case [title, text] | {"title": title, "text": text}:
            return f"{format_cell(title)}: {format_cell(text)}"
        case Mapping():
            return json.dumps(item, ensure_ascii=False, default=str)
    return format_cell(item)


def _build_choices(cells: Sequence[object], labels: Sequence[object] = ()) -> Choices:
    texts = list(map(format_cell, cells))
    while texts and not texts[-1]:
        texts.pop()
    if len(texts) == 1:
        raise InputError(
            "there is only one choice: separate the choices with commas inside a list, or with |"
        )
    # Strip labels, or "A) Paris" would appear in the prompt as "A. A) Paris".
    label_matches = [match for text in texts if (match := LETTERED_OPTION.fullmatch(text))]
    if "".join(match[1] for match in label_matches).upper() == ascii_uppercase[: len(texts)]:
        texts = [match[2] for match in label_matches]
    return Choices(texts, list(map(format_cell, labels[: len(texts)])))


def decode_container(cell: object) -> Any:
    """Decode a list or mapping stored as JSON or a Python literal. Return other cells unchanged."""
    if isinstance(cell, str) and cell.lstrip()[:1] in ("[", "{") and len(cell) <= MAX_CHARACTERS:
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                check_nesting(value := parse(cell.strip()), "a cell")
                json.dumps(value, default=str)  # Reject Python keys and integers that cannot be serialized.
                return value
    # A data frame's rows contain arrays instead of lists.
    return cell.tolist() if hasattr(cell, "tolist") else cell
