"""Parsing of a gold cell that is more than one value: aliases, correct options, a label or a record."""

import json
import re
import unicodedata
from collections.abc import Mapping, Sequence

from antmoot.core.errors import InputError
from antmoot.tables.cells import Choices, decode_container, format_cell, is_blank
from antmoot.tables.columns import format_column_names, normalize_column_name
from antmoot.tables.gold import parse_gold, resolve_choice_letter
from antmoot.tables.json_rows import encode_json

ALIAS_FIELDS = ("value", "text", "answer", "aliases", "normalizedaliases")
"""The fields of a gold mapping that hold answers, as in SQuAD and TriviaQA. The first is the main answer."""
LETTER_LIST = re.compile(r"[A-Z]{2,26}|[A-Za-z](?:\s*[,;|/、\s]\s*[A-Za-z]){1,25}")


def parse_aliases(cell: object, *, has_choices: bool) -> list[str]:
    """Return the distinct answers that `cell` accepts. Text is decoded if it is a list of answers."""
    value = decode_container(cell)
    leaves = _collect_answers(value)
    # Without choices, [1, 2] is an interval or a list of solutions, and no part of it is correct alone.
    if leaves is None or not (
        has_choices or len(leaves) < 2 or any(isinstance(leaf, str) for leaf in leaves)
    ):
        if isinstance(cell, Mapping):
            raise InputError("the gold answer is a record: declare its fields with --schema")
        leaves = [cell]
    elif isinstance(cell, str) and not has_choices and not any(isinstance(leaf, str) for leaf in leaves):
        leaves = [cell]
    return list(dict.fromkeys(filter(None, map(parse_gold, leaves))))


def _collect_answers(value: object) -> list[object] | None:
    """Return the scalars in `value` that are answers, or None if it contains a record of another shape."""
    if isinstance(value, Mapping):
        fields = {normalize_column_name(str(name)): item for name, item in value.items()}
        if not (value := [fields[name] for name in ALIAS_FIELDS if name in fields]):
            return None
    if not isinstance(value, list | tuple):
        return [value]
    leaves = []
    for item in value:
        if (item_leaves := _collect_answers(item)) is None:
            return None
        leaves += item_leaves
    return leaves


def resolve_choice_letters(keys: Sequence[str], choices: Choices, key_format: str) -> list[str]:
    """Return the letters of the correct choices. A key such as "A, C" names several."""
    letters = []
    for key in keys:
        try:
            letters.append(resolve_choice_letter(key, choices, key_format))
        except InputError:
            if not LETTER_LIST.fullmatch(key):
                raise
            letters += [resolve_choice_letter(part, choices, key_format) for part in key if part.isalpha()]
    return list(dict.fromkeys(letters))


def parse_labels(cell: object, labels: Sequence[str]) -> list[str]:
    """Return the correct labels in `cell`, spelled as in `labels`."""
    if isinstance(cell, str) and cell.strip() in labels:
        return [cell.strip()]
    value = decode_container(cell)
    texts = filter(None, map(format_cell, value if isinstance(value, list | tuple) else [cell]))
    return [_find_label(text, labels) for text in texts]


def _find_label(text: str, labels: Sequence[str]) -> str:
    if text in labels:
        return text
    matches = [label for label in labels if _normalize_label(label) == _normalize_label(text)]
    if len(matches) != 1:
        raise InputError(
            f"the gold answer {text[:40]!r} is none of the labels: {format_column_names(labels)}"
        )
    return matches[0]


def _normalize_label(text: str) -> list[str]:
    return unicodedata.normalize("NFKC", text).casefold().split()


def parse_record(cell: object) -> list[str]:
    """Return the JSON text of `cell` as the only gold answer, or no answer if it is blank."""
    if is_blank(cell):
        return []
    if not isinstance(cell, str):
        return [encode_json(decode_container(cell))]
    try:
        json.loads(text := format_cell(cell))
    except (ValueError, RecursionError) as error:
        # A data frame writes a mapping to CSV as a Python literal.
        if isinstance(value := decode_container(cell), str):
            raise InputError(f"the gold answer {cell[:40]!r} is not JSON ({error})") from error
        return [encode_json(value)]
    return [text]
