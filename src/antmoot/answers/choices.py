"""Multiple choice: parses the options in a question's text, and the option that a reply selects."""

import re
from collections.abc import Sequence
from functools import lru_cache
from string import ascii_uppercase
from typing import NamedTuple

from antmoot.answers.languages import UNSPACED_SCRIPTS, split_words
from antmoot.answers.normalization import convert_to_plain_text, normalize_text
from antmoot.answers.quantities import parse_quantity
from antmoot.answers.wording import is_abstention, normalize_words

MAX_OPTION_LENGTH = 2000
"""The number of leading characters of an option that are compared with a reply."""

_LABEL_PATTERNS = [
    re.compile(pattern, re.MULTILINE)
    for pattern in (
        r"^[ \t*-]{0,8}[(\[]?([A-Za-z])(?:[)\]]|[.:](?=\s)|(?<=[A-Z])\.(?![A-Z]\.))\**",
        r"(?<![^\s?:,;])\(([A-Za-z])\)",
        r"(?<![^\s?:,;])([A-Za-z])\)",
        r"(?:(?<=[?:] )|(?<=\s)(?![Aa]))([A-Za-z])\.(?=\s)",
    )
]
_SUB_TASK = re.compile(
    r"(?:find|compute|calculate|evaluate|determine|solve|show|prove|explain|describe) ", re.IGNORECASE
)
_SELECTION_REQUEST = re.compile(r"(?<!, )\bwhich\b|\b(?:pick|choose|select)\b(?! \d)", re.IGNORECASE)
_NUMBER_REQUEST = re.compile(
    r"\bhow (?:many|much)\b|\bcount\b|\bsuch that\b|\b(?:number of|total|sum of)\b"
    r"|\b(?:conditions|rules|constraints|facts)\b",
    re.IGNORECASE,
)
_ALPHABETS = ("أبجده", "ابجده", "甲乙丙丁戊", "가나다라마", "アイウエオ", "กขคงจ", "אבגדה", "①②③④⑤")
"""The symbols that other scripts use for the options A to E."""
_SCRIPT_BOUNDARY = re.compile(rf"(?<=[{UNSPACED_SCRIPTS}。、])(?=[A-Z])|(?<=[A-Z])(?=[{UNSPACED_SCRIPTS}])")
_MULTIPLE_SELECTION = re.compile(
    r"all that apply|separated by commas|how many of the (?:following|above)"
    r"|\b(?:each|both) of the following[:.]",
    re.IGNORECASE,
)
_LABEL = re.compile(
    r"""(?<!\w)[(\[]([A-Za-z])[)\]] | (?i:option|choice|letter)\ ([A-Z]\b|[b-z]\b)
    | ^([A-Za-z])(?=$|[):,]|\.(?!\w))
    | (?<![\w'°.-])(?!A\ (?!is\b|and\b|or\b|because|since|as\b)[a-z]|I(?:'|\ (?!is\b|and\b|or\b)[a-z]))
      ([A-Z])(?![\w'+-]|\.\w)""",
    re.VERBOSE,
)
_ANOTHER_LABEL = re.compile(
    r"\)?(?:,? (?:and|or|&) |, ?|/)(?:[Oo]ption )?\(?[A-Z](?:$|[).,]| and | or | are )"
)
_NEGATION = re.compile(r"\b(?:not|neither|wrong|incorrect|except)\b|n't\b", re.IGNORECASE)


class _NormalizedForms(NamedTuple):
    """The forms in which two texts are compared, in descending order of strictness."""

    text: str
    words: str
    value: object


def split_choices(text: str, *, is_declared: bool = False) -> tuple[str, tuple[str, ...]] | None:
    """Split `text` into the question stem and its lettered options. Return None if it has no options."""
    for pattern in _LABEL_PATTERNS:
        labels = _find_label_sequence(pattern, text)
        if len(labels) < 2:
            continue
        end_offsets = [label.start() for label in labels[1:]]
        options = [text[label.end() : end] for label, end in zip(labels, end_offsets, strict=False)]
        last_option, _, suffix = text[labels[-1].end() :].strip().partition("\n")
        options = [re.sub(r"[,;]? or$|[,;]$", "", option.strip()) for option in (*options, last_option)]
        prefix = re.sub(r"(?i)(?:answer )?(?:options|choices):$", "", text[: labels[0].start()].rstrip())
        if "?" not in prefix:  # For example, "Is it (a) red or (b) blue?"
            options[-1] = options[-1].removesuffix("?") if len(last_option.split()) < 5 else options[-1]
        stem = f"{prefix.strip()}\n{suffix.strip().removesuffix('Answer:')}".strip()
        has_heading = prefix != text[: labels[0].start()].rstrip()
        if (
            stem
            and all(options)
            and not _MULTIPLE_SELECTION.search(stem)
            and (is_declared or has_heading or _are_alternatives(prefix, options, suffix))
        ):
            return stem, tuple(options)
    return None


def _are_alternatives(prefix: str, items: Sequence[str], suffix: str) -> bool:
    """Return whether lettered items are options, rather than sub-questions, conditions or facts."""
    if items[-2].endswith(" and"):
        return False
    request = f"{prefix[-300:]} {suffix[:300]}"
    if _SELECTION_REQUEST.search(request):
        return not any(map(_SUB_TASK.match, items))
    if any(_SUB_TASK.match(item) or item.endswith(("?", "？")) for item in items):
        return False
    # Options to a question about a number are values, or one statement with different values.
    templates = {re.sub(r"[\d.,]+", "", item) for item in items}
    are_statements = len(templates) > 1 and not any(re.match(r"\W?\d|\S+$", item, re.ASCII) for item in items)
    if not are_statements:
        return True
    is_asked_afterwards = (re.search("[?？]", suffix) or _SUB_TASK.match(suffix)) and "?" not in prefix
    if is_asked_afterwards and (len(prefix.split()) < 2 or any(re.search(r"\d", item) for item in items)):
        return False
    return not (all(len(split_words(item)) > 2 for item in items) and _NUMBER_REQUEST.search(request))


def _find_label_sequence(pattern: re.Pattern[str], text: str) -> list[re.Match[str]]:
    """Return the last sequence of consecutive labels A, B, C... that `pattern` matches."""
    last_sequence: list[re.Match[str]] = []
    sequence: list[re.Match[str]] = []
    for label in pattern.finditer(text):
        preceding_text = text[max(0, label.start() - 80) : label.start()]
        if re.search(r"\([^)\n]*$", preceding_text):  # Inside parentheses, as in (x - a)(x - b).
            continue
        if sequence and ord(label[1]) == ord(sequence[-1][1]) + 1:
            sequence.append(label)
            last_sequence = sequence
        elif label[1] in "Aa":
            sequence = [label]
    return last_sequence


def extract_choice(text: str, choices: Sequence[str]) -> str | None:
    """Return the letter of the option that normalized `text` selects, or None if it is not unique."""
    letters = ascii_uppercase[: len(choices)]
    plain_text = convert_to_plain_text(text)
    if (
        len(plain_text) == 1
        and plain_text.upper() in letters
        and (plain_text.isupper() or plain_text not in choices)
    ):
        return plain_text.upper()
    options = _normalize_options(tuple(choice[:MAX_OPTION_LENGTH] for choice in choices))
    if equal_letter := _find_equal_option(text, options):
        return equal_letter
    for alphabet in _ALPHABETS:
        if symbol_letter := dict(zip(alphabet, letters, strict=False)).get(plain_text.strip("()")):
            return symbol_letter
    if not plain_text.isascii() and (spaced_text := _SCRIPT_BOUNDARY.sub(" ", plain_text)) != plain_text:
        # A Latin letter in such a script is a label, and the conclusion is the last clause that has one.
        clauses = (set(re.findall(rf"\b[{letters}]\b", clause)) for clause in re.split("[,。;]", spaced_text))
        if named_letters := [clause_letters for clause_letters in clauses if clause_letters]:
            return named_letters[-1].pop() if len(named_letters[-1]) == 1 else None
    labels = [(label, "".join(filter(None, label.groups())).upper()) for label in _LABEL.finditer(plain_text)]
    labels = [(label, letter) for label, letter in labels if letter in letters]
    if labels and labels[0][0].start() == 0:
        label, letter = labels[0]
        remainder = plain_text[label.end() :]
        is_rejected = re.match(r" is(?: not|n't| wrong| incorrect)", remainder)
        return None if is_rejected or _ANOTHER_LABEL.match(remainder) else letter
    claim = re.split(r",? (?:because|since|as|which|not|rather than) (?<!is not )", plain_text)[0]
    explicit_letters = {letter for label, letter in labels if label.start() < len(claim) and not label[4]}
    if len(explicit_letters) != 1 and (is_abstention(claim) or _NEGATION.search(claim)):
        return None
    candidates = (
        explicit_letters
        or _find_quoted_options(claim, options)
        or {letter for label, letter in labels if label.start() < len(claim)}
    )
    return candidates.pop() if len(candidates) == 1 else None


def _normalize_forms(text: str) -> _NormalizedForms:
    number = parse_quantity(text)
    value = (number.value, number.is_percent) if number else text
    return _NormalizedForms(text, normalize_words(text), value)


@lru_cache(16)
def _normalize_options(choices: tuple[str, ...]) -> dict[str, _NormalizedForms]:
    return {
        letter: _normalize_forms(normalize_text(choice))
        for letter, choice in zip(ascii_uppercase, choices, strict=False)
    }


def _find_equal_option(text: str, options: dict[str, _NormalizedForms]) -> str | None:
    """Return the letter of the option equal to `text`: exactly, then by words, then numerically."""
    for form_index, expected in enumerate(_normalize_forms(text)):
        equal_letters = [letter for letter, option in options.items() if option[form_index] == expected]
        if len({options[letter].text for letter in equal_letters}) == 1:
            return equal_letters[0]
    return None


def _find_quoted_options(text: str, options: dict[str, _NormalizedForms]) -> set[str]:
    """Return the letters of the options that occur in `text`, other than within a longer option."""
    text_words = f" {normalize_words(text)} "
    matches = {
        letter: words for letter, option in options.items() if (words := f" {option.words} ") in text_words
    }
    return {
        letter
        for letter, words in matches.items()
        if not any(words in other_words and words != other_words for other_words in matches.values())
    }
