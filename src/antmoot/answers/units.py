"""The spelling and the meaning of units and currencies.

Common English units are recognized from a table. Pint and the locale data are loaded only to compare two
different spellings.
"""

import re
from collections import defaultdict
from collections.abc import Hashable
from fractions import Fraction
from functools import cache, lru_cache
from itertools import islice, product
from typing import Any

from antmoot.answers.languages import LETTER, get_locales, get_stem, load_meanings

_COMMON_UNITS = {
    "mm": "millimet(?:er|re)", "cm": "centimet(?:er|re)", "m": "met(?:er|re)", "km": "kilomet(?:er|re)",
    "in": "inch|inche", "ft": "foot|feet", "yd": "yard", "mi": "mile",
    "mg": "milligram", "g": "gram", "kg": "kilogram", "oz": "ounce", "lb": "pound",
    "ml": "millilit(?:er|re)|mL", "L": "lit(?:er|re)|l", "gal": "gallon",
    "s": "second|sec", "min": "minute", "h": "hour|hr",
    "day": "day", "week": "week", "month": "month", "year": "year", "mph": "mph", "mcg": "mcg|microgram",
    "$": "[Dd]ollar", "€": "[Ee]uro", "¢": "cent", "°": "degree",
}  # fmt: skip
CURRENCY_SIGNS = "$¢-¥₠-⃀฿"
"""The contents of a character class."""
UNIT_NAME_PATTERN = "|".join(
    f"(?:{names})s?" + (f"|{symbol}{'s?' * (len(symbol) > 1)}" if symbol.isalpha() else "")
    for symbol, names in _COMMON_UNITS.items()
)
SI_SYMBOL_PATTERN = r"(?:[mµμn][MS]|[kMGmµμn]?(?:[VAWJNCKFΩ]|Pa|Hz|Wh|eV|mol)|[kKMGT]i?[Bb]|[nµμ][msg]|ms|Å)"
_SIMPLE_UNIT = rf"(?:{UNIT_NAME_PATTERN}|{SI_SYMBOL_PATTERN})(?:\^\{{?-?\d\}}?|[23²³])?(?!\w)"
COMMON_UNIT = re.compile(
    rf" ?((?:[{CURRENCY_SIGNS}]|°(?: ?[CF]\b)?|(?!in\b)(?:(?:square|cubic) )?{_SIMPLE_UNIT})"
    rf"(?:(?:/| per ){_SIMPLE_UNIT})?)"
)
"""Matches a unit that is recognized without a library, such as "km/h"."""

_MAX_MEANINGS = 200
_TOKEN = re.compile(rf"°(?: ?[CF]\b)?|[/{CURRENCY_SIGNS}]|\^\{{?-?\d|\d|{LETTER}++")
_SYMBOL = re.compile(rf"{SI_SYMBOL_PATTERN}|°[CF]?|[A-Z]{{2,3}}|[{CURRENCY_SIGNS}]")
_TEMPERATURE_SCALE = re.compile(rf"(?:° ?|\b{LETTER}++ )?\b([CF])(?:elsius|ahrenheit)\b")
_RATE_WORDS = ("per", "a", "an", "each", "every", "pro", "por", "par")
_POWER_WORDS = {"square": "^2", "sq": "^2", "cubic": "^3"}
_IGNORED_WORDS = ("st", "nd", "rd", "th", "total", "left", "remaining", "altogether", "the", "of")

type _Dimension = tuple[tuple[str, Fraction], ...]
_CURRENCY_SIGN = re.compile(f"[{CURRENCY_SIGNS}]")


def normalize_unit(unit: str, question_stems: frozenset[str] = frozenset()) -> str:
    """Return the tokens of `unit` in one spelling: "km / h" for "kilometres an hour".

    Words after a measure are dropped if they only repeat the question, as in "dollars at the market".
    """
    tokens: list[str] = []
    power = ""
    for word in _TOKEN.findall(re.sub(r" in(?= \w)", "", _TEMPERATURE_SCALE.sub(r"°\1", unit))):
        if word in _POWER_WORDS:
            power = _POWER_WORDS[word]
        elif word[0] == "^" or word.isdigit():
            tokens.append("^" + word.lstrip("^{"))
        elif word in _RATE_WORDS or word == "/":
            tokens.append("/")
        elif symbol := _get_symbol(word):
            tokens += filter(None, [symbol, power])
            power = ""
        elif word not in _IGNORED_WORDS and not (
            tokens and tokens[-1] != "/" and is_measure(tokens[0]) and _is_repetition(word, question_stems)
        ):
            tokens.append(word.casefold().removesuffix("s"))
    return " ".join(tokens).strip("/ ")


def is_measure(token: str) -> bool:
    """Return whether a token of a normalized unit is a common unit or currency."""
    return token in _COMMON_UNITS or bool(_SYMBOL.fullmatch(token))


def is_currency(token: str) -> bool:
    return bool(_CURRENCY_SIGN.fullmatch(token))


def adds_no_meaning(unit: str, question_stems: frozenset[str]) -> bool:
    """Return whether each word of a normalized unit is a measure or repeats the question."""
    return all(
        token[0] in "/^" or is_measure(token) or _is_repetition(token, question_stems)
        for token in unit.split()
    )


def _is_repetition(word: str, question_stems: frozenset[str]) -> bool:
    word = word.casefold()
    return get_stem(word) in question_stems or (word[0] > "\u0e00" and word[0] in question_stems)


@lru_cache(1024)
def _get_symbol(word: str) -> str | None:
    if _SYMBOL.fullmatch(word):
        return word.replace(" ", "").replace("μ", "µ")
    word = word.lower() if len(word) > 3 else word
    for symbol, names in _COMMON_UNITS.items():
        if (
            word == symbol
            or re.fullmatch(f"(?:{names})s?", word)
            or (len(symbol) > 1 and word == f"{symbol}s")
        ):
            return symbol
    return None


@lru_cache(4096)
def compute_measures(value: Fraction, unit: str) -> frozenset[Hashable]:
    """Return each amount in base units that `value` with a normalized `unit` may denote.

    Two quantities are equal if they share one. "$" has several, one for each dollar.
    """
    if unit in ("°C", "°F"):
        kelvins = _load_registry().Quantity(value, unit).to("kelvin").magnitude
        return frozenset([((("kelvin", 1),), kelvins)])
    numerator, *denominators = unit.split(" / ")
    factors = [
        (token, sign * int(power or 1))
        for sign, part in [(1, numerator), *((-1, denominator) for denominator in denominators)]
        for token, power in re.findall(r"([^ ^]+)(?: \^(-?\d))?", part)
    ]
    measures = set()
    for meanings in islice(product(*(_find_meanings(token) for token, _ in factors)), _MAX_MEANINGS):
        amount, exponents = value, defaultdict[str, Fraction](Fraction)
        for (dimension, scale), (_, power) in zip(meanings, factors, strict=True):
            amount *= scale**power
            for base_unit, exponent in dimension:
                exponents[base_unit] += exponent * power
        measures.add((tuple(sorted(exponents.items())), amount))
    return frozenset(measures)


@lru_cache(1024)
def _find_meanings(token: str) -> tuple[tuple[_Dimension, Fraction], ...]:
    """Return the dimension and scale of each unit that `token` may name. An unknown word is a dimension."""
    unit_names: set[str] = set()
    currencies: set[str] = set()
    if is_measure(token) and not re.fullmatch(f"[A-Z]{{3}}|[{CURRENCY_SIGNS}]", token):
        unit_names = {token}
    else:
        units_by_name = load_meanings("units", locales := get_locales(token))
        currencies_by_name = load_meanings("currencies", locales)
        name = {"$": "dollar", "¢": "dollar"}.get(token, token.casefold())
        unit_names, currencies = units_by_name.get(name, set()), currencies_by_name.get(name, set())
    if token == "lb":
        currencies = {"GBP"}
    scale = Fraction(1, 100 if token == "¢" else 1)
    meanings = [(((code, Fraction(1)),), scale) for code in sorted(currencies)]
    physical_meanings = filter(None, map(_convert_to_base_units, sorted(unit_names)))
    return (*physical_meanings, *meanings) or ((((get_stem(token.casefold()), Fraction(1)),), Fraction(1)),)


def _convert_to_base_units(name: str) -> tuple[_Dimension, Fraction] | None:
    from pint import PintError

    try:
        quantity = _load_registry().Quantity(Fraction(1), name).to_base_units()
    except PintError, TypeError, ValueError:
        return None
    return tuple(quantity.unit_items()), Fraction(quantity.magnitude)


@cache
def _load_registry() -> Any:
    from pint import UnitRegistry

    return UnitRegistry(non_int_type=Fraction)


def fold_name(name: str) -> str:
    return name.casefold().strip(".").removesuffix("s")
