"""Finds the strings of an extracted record that have no basis in the input, and may be invented."""

import re
import unicodedata
from collections.abc import Iterator, Set
from functools import lru_cache
from typing import Any

from antmoot.answers.json_values import join_pointer
from antmoot.answers.languages import LETTER, UNSPACED_SCRIPTS
from antmoot.answers.records import iterate_members
from antmoot.core.question import Question

_DIACRITIC = re.compile("[\u0300-\u036f]")
_DIGIT_SEPARATOR = re.compile(r"(?<=\d)[-.,:/'() ]{1,2}(?=\d)")
_TERM = re.compile(rf"\d+|[{UNSPACED_SCRIPTS}]|(?:(?![{UNSPACED_SCRIPTS}]){LETTER})+")


def find_ungrounded_fields(value: Any, question: Question) -> set[str]:
    """Return the JSON Pointers of the strings in `value` that share no word or number with the input.

    A string that the schema names is exempt. If no string comes from the input, the task is not an
    extraction, and the set is empty.
    """
    input_terms = extract_input_terms(question)
    schema_strings = {text for _, text in _iterate_strings(question.json_schema or {})}
    is_grounded = {
        pointer: not terms.isdisjoint(input_terms)
        for pointer, text in _iterate_strings(value)
        if text not in schema_strings and (terms := extract_terms(text))
    }
    if not any(is_grounded.values()):
        return set()
    return {pointer for pointer in is_grounded if not is_grounded[pointer]}


def extract_input_terms(question: Question) -> Set[str]:
    """Return the terms of every text but the system prompt, whose examples a model may copy."""
    turns = (turn.content for turn in (*question.history, *question.tool_turns) if turn.role != "system")
    return _extract_cached_terms("\n".join([*turns, *question.context, question.text]))


def _iterate_strings(value: Any, pointer: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(value, str):
        yield pointer, value
    for token, item in iterate_members(value):
        yield from _iterate_strings(item, join_pointer(pointer, token))


def extract_terms(text: str) -> set[str]:
    """Return the words of `text` without accents, and its numbers with and without their separators.

    In a script without spaces, each character is a word.
    """
    text = unicodedata.normalize("NFC", _DIACRITIC.sub("", unicodedata.normalize("NFKD", text))).casefold()
    terms = _TERM.findall(text) + _TERM.findall(_DIGIT_SEPARATOR.sub("", text))
    return {term.lstrip("0") or "0" for term in terms}


# A question's input is needed after each attempt, and can be a long document.
_extract_cached_terms = lru_cache(16)(extract_terms)
