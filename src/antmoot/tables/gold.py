"""Parsing of gold answers. Ambiguous values, such as 1,250 or 2, are resolved over the whole column."""

import re
from collections.abc import Callable, Iterable
from string import ascii_uppercase

from antmoot.answers.boxes import extract_braced_text
from antmoot.core.errors import InputError
from antmoot.tables.cells import LETTERED_OPTION, Choices, format_cell

AMOUNT = re.compile(r"([^\d\\(\[{.,]{0,5})(\d[\d.,\s]{0,40}\d)([^\d)\]}]{0,20})")
DECIMAL_POINT_NUMBER = re.compile(r"(\d+|[1-9]\d{0,2}(,\d{3})+|\d{1,3}(\s\d{3})+)(\.\d+)?")
DECIMAL_COMMA_NUMBER = re.compile(r"(\d+|[1-9]\d{0,2}(\.\d{3})+|\d{1,3}(\s\d{3})+)(,\d+)?")
ACCOUNTING_NEGATIVE = re.compile(
    rf"\((?:{DECIMAL_POINT_NUMBER.pattern})\)|(?:{DECIMAL_POINT_NUMBER.pattern})-"
)
INTEGER = re.compile(r"(\d{1,4})(?:\.0*)?")
BOXED = re.compile(r"\\(?:boxed|fbox)\s*(?:\{|([^\s$]+))")

FROM_ZERO, FROM_ONE, BY_TEXT = "a position from 0", "a position from 1", "the choice's text"


def parse_gold(cell: object) -> str:
    """Return the final answer in `cell`, which may contain a worked solution."""
    if isinstance(cell, list | tuple):
        if len(cell) > 1:
            raise InputError(f"the gold answer is a list of {len(cell)} values, expected one")
        cell = cell[0] if cell else None
    text = format_cell(cell)
    if marker := re.search(r"(?:^|\s)####[ \t]*([^\s#].*)\Z", text[-200:]):
        return marker[1]
    return _extract_last_box(text) or text


def _extract_last_box(text: str) -> str | None:
    boxes = list(BOXED.finditer(text))
    if not boxes:
        return None
    return boxes[-1][1] or (extract_braced_text(text[boxes[-1].end() :]) or "").strip()


def uses_decimal_comma(golds: Iterable[str], *, is_likely: bool) -> bool:
    """Return whether the column writes 2.5 as 2,5. If `is_likely`, ambiguity raises InputError."""
    examples: dict[tuple[bool, bool], str] = {}
    for gold in golds:
        if (amount := AMOUNT.fullmatch(gold)) and re.search("[.,]", amount[2]):
            formats = (
                bool(DECIMAL_POINT_NUMBER.fullmatch(amount[2])),
                bool(DECIMAL_COMMA_NUMBER.fullmatch(amount[2])),
            )
            examples.setdefault(formats, gold)
    point_example, comma_example, ambiguous_example = (
        examples.get(formats) for formats in [(True, False), (False, True), (True, True)]
    )
    if is_likely and point_example and comma_example:
        raise InputError(
            f"the gold answers mix decimal commas ({comma_example!r}) and points ({point_example!r}): use one"
        )
    if is_likely and ambiguous_example and not point_example and not comma_example:
        raise InputError(
            f"the gold answer {ambiguous_example!r} could have a decimal mark or a thousands separator:"
            " remove the separator, or add a 0 to the decimals"
        )
    return bool(comma_example and not point_example)


def convert_decimal_comma(gold: str) -> str:
    amount = AMOUNT.fullmatch(gold)
    if not amount or not DECIMAL_COMMA_NUMBER.fullmatch(amount[2]):
        return gold
    return amount[1] + re.sub(r"[.\s]", "", amount[2]).replace(",", ".") + amount[3]


def uses_accounting_negatives(golds: Iterable[str]) -> bool:
    """Return whether (5) and 5- mean -5, which requires all other answers to be plain numbers."""
    plain_number_flags = {
        bool(DECIMAL_POINT_NUMBER.fullmatch(gold.lstrip("-")))
        for gold in golds
        if gold and not ACCOUNTING_NEGATIVE.fullmatch(gold)
    }
    return plain_number_flags == {True}


def convert_accounting_negative(gold: str) -> str:
    return f"-{gold.strip('()-')}" if ACCOUNTING_NEGATIVE.fullmatch(gold) else gold


def detect_key_format(keyed_choices: Iterable[tuple[str, Choices]], *, prefers_zero_based: bool) -> str:
    """Return how the column's integers identify a choice: the format that is valid for every row."""
    valid_formats = {FROM_ZERO, FROM_ONE, BY_TEXT}
    conflicts: dict[frozenset[str], str] = {}
    for key, choices in keyed_choices:
        if not INTEGER.fullmatch(key) or _find_index_by_label(key, choices) is not None:
            continue
        indexes = {
            key_format: index
            for key_format in valid_formats
            if (index := KEY_RESOLVERS[key_format](key, choices)) is not None
        }
        # A key that matches no format is reported later, with its row number.
        valid_formats = set(indexes) or valid_formats
        for first_format in indexes:
            conflicts |= {
                frozenset((first_format, second_format)): key
                for second_format in indexes
                if indexes[first_format] != indexes[second_format]
            }
    if prefers_zero_based and FROM_ZERO in valid_formats:
        valid_formats.discard(FROM_ONE)
    for format_pair, key in sorted(conflicts.items(), key=lambda conflict: sorted(conflict[0])):
        if format_pair <= valid_formats:
            raise InputError(
                f"the gold answer {key!r} could be {' or '.join(sorted(format_pair))}: use letters"
            )
    return min(valid_formats)


def resolve_choice_letter(key: str, choices: Choices, key_format: str) -> str:
    index = _find_index_by_label(key, choices)
    if index is None:
        index = KEY_RESOLVERS[key_format if INTEGER.fullmatch(key) else BY_TEXT](key, choices)
    if index is None and (label_match := LETTERED_OPTION.fullmatch(key)):
        index = _find_index_by_label(label_match[1], choices)
    if index is None or index >= len(ascii_uppercase):
        raise InputError(f"the gold answer {key[:40]!r} is none of the {len(choices.texts)} choices")
    return ascii_uppercase[index]


def _find_index_by_label(key: str, choices: Choices) -> int | None:
    name = _normalize_key(key).strip("().")
    for labels in (choices.labels, ascii_uppercase[: len(choices.texts)]):
        if name in (names := list(map(_normalize_key, labels))):
            return names.index(name)
    return None


def _find_index_by_text(key: str, choices: Choices) -> int | None:
    for normalize in (str, _normalize_key):
        if normalize(key) in (texts := list(map(normalize, choices.texts))):
            return texts.index(normalize(key))
    return None


def _make_index_resolver(first_index: int) -> Callable[[str, Choices], int | None]:
    def resolve_index(key: str, choices: Choices) -> int | None:
        index = int(_normalize_key(key)) - first_index
        return index if 0 <= index < len(choices.texts) else None

    return resolve_index


def _normalize_key(text: str) -> str:
    return str(int(integer[1])) if (integer := INTEGER.fullmatch(text)) else text.casefold()


KEY_RESOLVERS = {
    FROM_ZERO: _make_index_resolver(0),
    FROM_ONE: _make_index_resolver(1),
    BY_TEXT: _find_index_by_text,
}


def strip_gsm8k_markup(solution: str) -> str:
    """Remove GSM8K's calculator annotations and final "####" line, which a model would imitate."""
    return re.sub(r"<<[^<>]{0,200}>>|^####[^\n]*\Z", "", solution, flags=re.MULTILINE).strip()
