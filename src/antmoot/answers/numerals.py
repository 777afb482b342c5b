"""Conversion of numbers from any language's digits and separators to English notation."""

import re
import unicodedata
from collections.abc import Iterable
from fractions import Fraction
from functools import lru_cache
from itertools import permutations

from antmoot.answers.languages import get_decimal_separator, get_locales, is_english

_CONTEXT_LENGTH = 4000
_MAX_OPERANDS = 12
_MAX_NUMERAL_LENGTH = 40

_NUMERAL = re.compile(r"(?<![\d.,])\d++(?:[.,']\d++)*+")
_SEPARATED_DIGITS = re.compile(r"\d(?:[.,']|\{,\})\d")
_FOREIGN_DIGIT = re.compile(r"(?![0-9])\d|[٫٬]")
_AMBIGUOUS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_NOTATIONS = {
    ".": re.compile(r"(?:[1-9]\d{0,2}(?:[,']\d{3})+|[1-9]\d?(?:,\d\d)+,\d{3}|\d+)(?:\.\d+)?"),
    ",": re.compile(r"(?:[1-9]\d{0,2}(?:[.']\d{3})+|\d+)(?:,\d+)?"),
}
"""The well-formed numerals, by decimal separator. India groups digits in twos."""
_HAN_NUMERAL = re.compile(
    r"(?![万萬亿億])([0-9零一二两三四五六七八九十百千万萬亿億]{1,30}+)(?<!千(?=[克米瓦]))((?![分点點成折多几余半])[\u4e00-\u9fff]{0,2})"
)
"""Matches an integer and its unit, but not a prefixed unit (千克), a fraction or an estimate."""
_ABBREVIATED_HAN_NUMERAL = re.compile("[百千万萬亿億][1-9一二两三四五六七八九]$")
_UNAMBIGUOUS_IN_ENGLISH = re.compile(
    r"\d[\d.]*\.\d{3},\d+|\d+(?:'\d{3})+(?:\.\d+)?|\d\d?(?:,\d\d)+,\d{3}(?:\.\d+)?"
)


def convert_digits(text: str) -> str:
    """Replace the digits and separators of other scripts with ASCII."""
    if text.isascii():
        return text
    return _FOREIGN_DIGIT.sub(
        lambda digit: {"٫": ".", "٬": ","}.get(digit[0]) or str(unicodedata.digit(digit[0])), text
    )


def convert_han_numeral(text: str) -> str:
    """Write a leading Chinese or Japanese numeral, such as 六十八 or 1万2000, in digits.

    Text is unchanged if its numeral is abbreviated (一百五), a range (三四), or part of a longer phrase.
    """
    match = None if text.isascii() else _HAN_NUMERAL.fullmatch(text)
    if not match or _ABBREVIATED_HAN_NUMERAL.search(match[1]) or match[1].isascii():
        return text
    total = section = digits = 0
    for token in re.findall(r"[0-9]+|.", match[1]):
        value = int(token) if token.isascii() else int(unicodedata.numeric(token.replace("两", "二")))
        if token.isascii() or value < 10:
            if digits:
                return text
            digits = value
        elif value < 10_000:
            section, digits = section + (digits or 1) * value, 0
        else:  # A larger scale also multiplies the smaller ones before it, as in 三万亿.
            total += (total % value + section + digits) * value - total % value
            section = digits = 0
    return f"{total + section + digits}{match[2]}"


def respell_numbers(text: str, question: str, reply: str = "") -> str | None:
    """Return `text` with its numbers in English notation, or None if one of them could be read two ways.

    Args:
        text: The normalized text of an answer.
        question: The question's text, whose language and numbers determine the separators.
        reply: The reply that contains `text`, whose other numbers are further evidence.
    """
    text = convert_digits(text)
    if not _SEPARATED_DIGITS.search(text):
        return text
    text = text.replace("{,}", ",")
    pieces: list[str] = []
    offset = 0
    for match in _NUMERAL.finditer(text):
        numeral, readings = match[0], get_readings(match[0])
        if is_english(question) and not _is_foreign_result(numeral, question):
            has_unit = re.match(r" ?(?:[€%]|[a-zA-Z]{2,}$)", text[match.end() :]) or text.startswith("€")
            is_foreign = _UNAMBIGUOUS_IN_ENGLISH.fullmatch(numeral) or (has_unit and "." not in readings)
            readings = readings if is_foreign else {}
        elif len(readings) > 1 and _AMBIGUOUS.fullmatch(numeral):
            is_short = len(pieces) < 2 * _MAX_OPERANDS
            separator = _infer_decimal_separator(numeral, question, reply) if is_short else None
            if separator is None:
                return None
            readings = {separator: readings[separator]}
        elif re.search(r"[(\[{]", text[: match.start()][-20:]):  # A pair, such as (1,2).
            continue
        pieces += [text[offset : match.start()], next(iter(readings.values()), numeral)]
        offset = match.end()
    return "".join([*pieces, text[offset:]])


def _is_foreign_result(numeral: str, question: str) -> bool:
    """Return whether a question without words has a result that `numeral` states with a decimal comma."""
    is_notation = not re.search(r"[^\W\d]{2}", question[:_CONTEXT_LENGTH])
    return is_notation and "," in numeral and find_derivable_separator(numeral, question) == ","


def get_readings(numeral: str) -> dict[str, str]:
    """Return the plain decimal that `numeral` denotes, for each decimal separator under which it is valid."""
    return {
        separator: re.sub(rf"[^\d{separator}]", "", numeral).replace(",", ".")
        for separator, notation in _NOTATIONS.items()
        if len(numeral) <= _MAX_NUMERAL_LENGTH and notation.fullmatch(numeral)
    }


def find_derivable_separator(numeral: str, question: str, reply: str = "") -> str | None:
    """Return the separator of the only reading that is, or is one operation on, unambiguous numbers."""
    operands = _collect_values(_find_numerals(question))[:_MAX_OPERANDS]
    results = {*operands, *_collect_values(_find_numerals(reply))}
    for first, second in permutations(operands, 2):
        results |= {first + second, first - second, first * second, first / (second or 1)}
    separators = [key for key, reading in get_readings(numeral).items() if Fraction(reading) in results]
    return separators[0] if len(separators) == 1 else None


@lru_cache(256)
def _infer_decimal_separator(numeral: str, question: str, reply: str) -> str | None:
    if separator := find_derivable_separator(numeral, question, reply):
        return separator
    # The reply is the better evidence, because a model may answer in English notation.
    for context in (reply, question, numeral):
        separators = {separator for other in _find_numerals(context) if (separator := _get_separator(other))}
        if len(separators) == 1:
            return separators.pop()
    # Prices have two decimals, so three digits before a currency are a group.
    prices = re.findall(r"\b[1-9]\d{0,2}\.\d{3} ?(?:€|Euro|EUR)", f"{question} {reply}"[-_CONTEXT_LENGTH:])
    if prices and "." in numeral:
        return ","
    locales = get_locales(question)
    return None if "de" in locales else get_decimal_separator(locales)


def _get_separator(numeral: str) -> str | None:
    """Return the decimal separator that `numeral` implies, if it implies one."""
    if _AMBIGUOUS.fullmatch(numeral):  # Nobody writes 4.5 as 4.500.
        return {".": ",", ",": "."}[numeral[-4]] if numeral.endswith("00") else None
    readings = get_readings(numeral)
    return next(iter(readings)) if len(readings) == 1 else None


def _find_numerals(text: str) -> list[str]:
    return _NUMERAL.findall(convert_digits(text[-_CONTEXT_LENGTH:]).replace("{,}", ","))


def _collect_values(numerals: Iterable[str]) -> list[Fraction]:
    """Return the values of the numerals that have only one reading."""
    all_readings = (set(get_readings(numeral).values()) for numeral in numerals)
    return [Fraction(readings.pop()) for readings in all_readings if len(readings) == 1]
