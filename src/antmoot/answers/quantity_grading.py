"""Comparison of a number and its unit with a gold answer."""

import re
from itertools import permutations, product

from antmoot.answers.languages import collect_stems, get_stem, is_english
from antmoot.answers.numerals import convert_digits, find_derivable_separator, get_readings, respell_numbers
from antmoot.answers.quantities import Quantity, asks_percent, parse_quantity
from antmoot.answers.statements import find_new_words
from antmoot.answers.units import CURRENCY_SIGNS, compute_measures, is_measure, normalize_unit
from antmoot.core.question import Question

_FLOAT_DIGITS = 14
_QUALIFIED_AMOUNT = re.compile(rf"[{CURRENCY_SIGNS}] \w+(?<!ly)")
"""Matches the unit of "$15 loss", whose word may reverse the sign. An adverb cannot."""
_AMBIGUOUS_NUMERAL = re.compile(r"(?<![\d.,])[1-9]\d{0,2}[.,]\d{3}(?![.,]?\d)")


def compare_quantities(actual: str, expected: str, question: Question) -> bool | None:
    """Return whether two normalized texts are the same quantity, or None if either is not a quantity."""
    pairs = list(
        product(_parse_readings(actual, question, is_gold=False), _parse_readings(expected, question))
    )
    return any(_are_equal(*pair, question) for pair in pairs) if pairs else None


def _parse_readings(text: str, question: Question, *, is_gold: bool = True) -> list[Quantity]:
    """Return the quantities that `text` may denote, in the question's notation or in English."""
    text = convert_digits(text)
    spellings = [respell_numbers(text, question.text)]
    numeral = _AMBIGUOUS_NUMERAL.search(text)
    if numeral and not is_english(question.text) and not find_derivable_separator(numeral[0], question.text):
        if is_gold:
            spellings = [text.replace(numeral[0], reading) for reading in get_readings(numeral[0]).values()]
        elif "." in numeral[0] and not numeral[0].endswith("0"):  # Extraction writes 1,125 as 1.125.
            spellings = [text]
    elif is_gold and re.fullmatch(r"-?\d+,\d\d?", text) and question.kind == "number":
        spellings = [text.replace(",", ".")]
    quantities = (parse_quantity(spelling) for spelling in spellings if spelling)
    return [quantity.expand_dozens(question) for quantity in quantities if quantity]


def _are_equal(actual: Quantity, expected: Quantity, question: Question) -> bool:
    actual_unit, expected_unit = (
        _get_measured_part(normalize_unit(number.unit)) for number in (actual, expected)
    )
    if _have_different_qualifiers(actual, expected, question):
        return False
    if actual_unit and expected_unit and not _have_same_unit(actual_unit, expected_unit):
        return bool(
            compute_measures(actual.value, actual_unit) & compute_measures(expected.value, expected_unit)
        )
    equivalent_values = {actual.value}
    if expected.is_percent and not actual.is_percent:
        equivalent_values.add(actual.value * 100)
    if not expected.is_percent and (
        actual.is_percent or (asks_percent(question) and 0 < abs(expected.value) < 1)
    ):
        equivalent_values.add(actual.value / 100)
    # Spreadsheets store 1/3 as 0.333333333333333, so long decimals are compared with a tolerance.
    is_float = "." in expected.text and len(expected.text.lstrip("-0.")) >= _FLOAT_DIGITS
    if is_float and abs(actual.value / expected.value - 1) * 10 ** (_FLOAT_DIGITS - 1) < 1:
        return True
    return expected.value in equivalent_values


def _have_different_qualifiers(actual: Quantity, expected: Quantity, question: Question) -> bool:
    """Return whether a percentage meets a measure, or the words after two measures contradict each other."""
    if any(
        first.is_percent and not second.is_percent and second.unit_symbol
        for first, second in permutations((actual, expected))
    ):
        return True
    actual_words, expected_words = (
        _get_qualifiers(normalize_unit(number.unit)) for number in (actual, expected)
    )
    if actual_words and expected_words:
        return not collect_stems(actual_words) & collect_stems(expected_words)
    is_money = bool(_QUALIFIED_AMOUNT.fullmatch(actual.unit))
    return is_money and question.is_kind_inferred and bool(find_new_words(actual_words, question.text))


def _get_qualifiers(unit: str) -> str:
    """Return the words that `_get_measured_part` drops: "north" for "km north"."""
    measured_tokens = _get_measured_part(unit).split()
    return " ".join(token for token in unit.split() if token not in measured_tokens)


def _get_measured_part(unit: str) -> str:
    """Drop the other words from a unit that has a measure: "km" for "km long"."""
    tokens = unit.split()
    if not tokens or not is_measure(tokens[0]):
        return unit
    retained = (
        token
        for previous, token in zip(["", *tokens], tokens, strict=False)
        if token[0] in "/^" or previous == "/" or is_measure(token)
    )
    return " ".join(retained)


def _have_same_unit(first: str, second: str) -> bool:
    """Return whether the units are equal, or one only adds an adjective or the period of an amount."""
    shorter, longer = sorted((first.split(), second.split()), key=len)
    if any(token.isalpha() and is_measure(token) for token in (shorter[0], longer[0])):
        return shorter == longer
    return set(map(get_stem, shorter)) <= set(map(get_stem, longer))
