"""Exact parsing of numbers in natural-language notation."""

import re
from dataclasses import dataclass
from decimal import MAX_PREC, Context, Decimal
from fractions import Fraction
from functools import lru_cache

from antmoot.answers.keys import format_fraction
from antmoot.answers.languages import ENGLISH_LOCALES, LETTER, UNSPACED_SCRIPTS, get_locales, load_meanings
from antmoot.answers.normalization import MAX_ANSWER_LENGTH, convert_to_plain_text
from antmoot.answers.units import (
    COMMON_UNIT,
    CURRENCY_SIGNS,
    SI_SYMBOL_PATTERN,
    UNIT_NAME_PATTERN,
    is_currency,
    is_measure,
    normalize_unit,
)
from antmoot.core.question import Question

_WORDS_BELOW_TWENTY = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen "
    "seventeen eighteen nineteen"
)
_TENS_WORDS = "twenty thirty forty fifty sixty seventy eighty ninety"
_NUMBER_WORDS = {word: value for value, word in enumerate(_WORDS_BELOW_TWENTY.split())} | {
    word: 10 * value for value, word in enumerate(_TENS_WORDS.split(), 2)
}
_SCALES = {"hundred": 2, "thousand": 3, "million": 6, "billion": 9, "trillion": 12}
_LATIN_SCALE_STEMS = ("mi", "ml", "mr", "md", "bi", "tri", "tau", "tys", "tis", "tus", "duiz", "ribu", "juta")
_MAX_SHORT_DIGITS = 100
"""Integers below this length bypass `Decimal`, which is slower but has no limit on digits."""
_MONTH = r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sept?|Oct|Nov|Dec)(?:r?uary|ch|il|e|y|ust|ober|ember)?\b\.?"

NUMBER_WORD_PATTERN = "|".join(sorted(_NUMBER_WORDS, key=len, reverse=True))
_TENS_PATTERN = "|".join(_TENS_WORDS.split())
_ONES_PATTERN = "|".join(_WORDS_BELOW_TWENTY.split()[1:10])
_DIGITS = r"(?:[1-9]\d{0,2}(?:[, ]\d{3}(?!\d))++|\d++)(?:\.\d++)?|\.\d++"
_NUMBER = re.compile(
    rf"""(?<![^\W{UNSPACED_SCRIPTS}])(?<!\.)
    (?P<sign>-\ ?(?=[{CURRENCY_SIGNS}\d.])|(?i:minus|negative)\ |\+)?
    (?:(?P<currency>[{CURRENCY_SIGNS}]|[A-Z]{{1,2}}\$|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|Rs\.?)
       \ ?(?P<inner_sign>-)?)?
    (?: (?:(?P<integer_part>\d++)\ (?:and\ )?)?
        (?P<numerator>{_DIGITS})\ ?/\ ?(?P<denominator>-?(?:{_DIGITS}))
      | (?P<fixed_part>\d*+\.\d{{0,30}}+)\\(?:overline|bar)\{{(?P<recurring>\d{{1,30}})\}}
      | (?P<digits>{_DIGITS})(?:(?:[eE]|\ ?[×x*]\ ?10\^\{{?)(?P<power>[-+]?\d{{1,3}})(?!\d)\}}?)?
      | (?P<spelled>(?ai:(?:{_TENS_PATTERN})[- ](?:{_ONES_PATTERN})|{NUMBER_WORD_PATTERN}))\b )
    (?P<scales>(?:\ (?ai:{"|".join(_SCALES)})\b){{0,3}})
    (?=(?P<dozens>\ dozens?\b)?)
    (?P<percent>\ ?(?:%|per\ ?cent\b))?""",
    re.VERBOSE,
)
_POWER = r"(?:\^\{?-?\d\}?|[23]\b)"
_SYMBOL = rf"(?:{UNIT_NAME_PATTERN}|{SI_SYMBOL_PATTERN})"
_UNIT = re.compile(
    rf"(?:st|nd|rd|th| ?[{CURRENCY_SIGNS}]| ?°(?: ?[CF])?| (?:{LETTER}++ )?(?:Celsius|Fahrenheit)"
    rf"|(?: {_SYMBOL}|{UNIT_NAME_PATTERN}){_POWER}?(?!\w)\.?"
    rf"| ?[{UNSPACED_SCRIPTS}]{{1,8}}| [A-Z][a-z]{LETTER}++\.?| [A-Z]{{2,3}}\b)?"
    rf"(?:(?: ?[/×·] ?| )(?:(?:{_SYMBOL}(?!{LETTER})|(?![A-Z]){LETTER}{{2,}}+\.?"
    rf"|(?<=pro ){LETTER}++|[{UNSPACED_SCRIPTS}]){_POWER}?"
    r"|[a\u0430-\u044f](?= |$)(?<!a$))){0,4}"
)
BOUND_PATTERN = (
    r"at (?:most|least)|up to|(?:more|less|greater|fewer) than|or (?:more|less|fewer)|max(?:imum)?|minimum"
    r"|(?:under|over|below|above|nearly|almost)(?= \W?\d)|not"
)
_BOUND_SUFFIX = re.compile(rf"\b(?:or|{BOUND_PATTERN})\b")
_NOT_A_NUMBER = re.compile(
    rf"""\d:\d\d?|\d\ ?(?i:[ap]\.?m\b|o'clock)|\d\ ?(?:BCE?|AD)\b|\d([-/.])\d++\1\d|\d-\d|\d,\d\d?\b|\d0s\b
    | {_MONTH}\ \d++|\d(?:st|nd|rd|th)?\ (?:of\ )?{_MONTH}
    | \d\ ?(?:{UNIT_NAME_PATTERN}|dollars?),?\ (?:and\ )?\d++\ ?(?:{UNIT_NAME_PATTERN}|cents?)\b
    | (?:\d|\b(?i:{NUMBER_WORD_PATTERN}))[- ](?:
        and\ a\ \w+|hal(?:f|ves)|(?:third|quarter|fourth|fifth|sixth|eighth|tenth)s?(?=$|\ of)
        |squared|cubed|factorial|pi|or\ (?:more|less|fewer))\b
    | ^\$?\d[\d,.]*+\ to\ \$?\d|\bbetween\ \$?\d[\d,.]*+\ and\ \$?\d
    | ^\d++(?:\ [a-z]+){{1,2}},?\ and\ \d
    | (?:hundred|thousand|million)\ (?:and\ )?(?:{NUMBER_WORD_PATTERN})\b
    | \b(?:not|(?:more|less|greater|fewer)\ than|root\ of)\ \$?\d
    | sqrt|[√π±∞]|\\(?:pi|pm|frac)|(?<![a-zA-ZΩ])(?<!10)\^|\d(?<!\d\d)[a-df-z]\b(?<![mgsh])""",
    re.VERBOSE,
)
"""Matches times, dates, ranges, bounds, mixed units and formulas, which have no single numeric value."""
_ASKS_PERCENT = re.compile(
    r"(?:per|pou?r) ?cent|pro[cz]ent|процент|百分|(?:what|in|as a) \\?%", re.IGNORECASE
)
_ASKS_DOZENS = re.compile(r"\b(?:(?:how many|number of) (?:\w+ )?dozen|in dozens)", re.IGNORECASE)


@dataclass(frozen=True)
class Quantity:
    """An exact number with its unit."""

    value: Fraction
    text: str
    """The value in ASCII, as a fraction if the source was a fraction."""
    is_percent: bool = False
    unit: str = ""
    """The currency before the number and the words after it, as written."""
    is_dozens: bool = False

    def expand_dozens(self, question: Question) -> Quantity:
        """Convert dozens to units, unless `question` asks for a count of dozens."""
        if not self.is_dozens or _ASKS_DOZENS.search(question.text[-MAX_ANSWER_LENGTH:]):
            return self
        return Quantity(self.value * 12, format_fraction(self.value * 12))

    @property
    def unit_symbol(self) -> str | None:
        """The unit's symbol if it is a common physical unit, otherwise None."""
        tokens = normalize_unit(self.unit).split()
        return next((token for token in tokens if is_measure(token) and not is_currency(token)), None)


def asks_percent(question: Question) -> bool:
    return bool(_ASKS_PERCENT.search(question.text[-MAX_ANSWER_LENGTH:]))


@lru_cache(256)
def parse_quantity(text: str) -> Quantity | None:
    """Parse normalized `text` as one number with an optional unit. Return None if it is anything else."""
    plain_text = convert_to_plain_text(text)
    match = _NUMBER.match(plain_text)
    if (
        not match
        or not _UNIT.fullmatch(suffix := plain_text[match.end() :])
        or _NOT_A_NUMBER.search(plain_text)
    ):
        return None
    if suffix and (_BOUND_SUFFIX.search(suffix) or (match["spelled"] and suffix.startswith(" of"))):
        return None
    power, unit = _split_scale(suffix.strip())
    return None if power is None else _build_quantity(match, unit, power)


def extract_quantity(sentence: str, question: Question) -> Quantity | None:
    """Return the number that `sentence` concludes with, preferring one that is not in the question."""
    plain_text = convert_to_plain_text(sentence)
    question_text, question_values = _parse_question_numbers(question.text[-MAX_ANSWER_LENGTH:])
    if any(span[0] not in question_text for span in _NOT_A_NUMBER.finditer(plain_text)):
        return None
    quantities = find_quantities(plain_text)
    new_quantities = [
        (offset, number) for offset, number in quantities if number.value not in question_values
    ]
    # A leading number is the result, as in "18 eggs in 3 days".
    if new_quantities and new_quantities[0][0] == 0:
        return new_quantities[0][1]
    return new_quantities[-1][1] if new_quantities else quantities[0][1] if quantities else None


def find_quantities(plain_text: str) -> list[tuple[int, Quantity]]:
    """Return the offset and the value of each number. Spelled numbers count only if none has digits."""
    matches = list(_NUMBER.finditer(plain_text))
    digit_matches = [match for match in matches if not match["spelled"]]
    quantities = []
    for match in digit_matches or [match for match in matches if match[0].lower() != "one"]:
        suffix = plain_text[match.end() : match.end() + 40]
        unit = COMMON_UNIT.match(suffix)
        power = 0 if unit else _split_scale(suffix.strip())[0]
        if power is not None and (number := _build_quantity(match, unit[1] if unit else "", power)):
            quantities.append((match.start(), number))
    return quantities


def get_question_values(question: str) -> set[Fraction]:
    return _parse_question_numbers(question)[1]


@lru_cache(16)
def _parse_question_numbers(question: str) -> tuple[str, set[Fraction]]:
    """Return a question's plain text and the set of numbers in it."""
    question_text = convert_to_plain_text(question)
    return question_text, {
        number.value for match in _NUMBER.finditer(question_text) if (number := _build_quantity(match))
    }


def _split_scale(suffix: str) -> tuple[int | None, str]:
    """Split a leading scale word, such as "lakh" or "万", from `suffix`. An ambiguous power is None."""
    match = re.match(rf"[{UNSPACED_SCRIPTS}]++|{LETTER}++", suffix)
    if not match or COMMON_UNIT.match(suffix):
        return 0, suffix
    word = match[0].casefold()
    # Loading every language of the Latin script is slow, so it is done only for these prefixes.
    is_english_word = word.isascii() and not word.startswith(_LATIN_SCALE_STEMS)
    scales = load_meanings("scales", ENGLISH_LOCALES if is_english_word else get_locales(word))
    if re.match(f"[{UNSPACED_SCRIPTS}]", word):
        word = next((scale for scale in scales if word.startswith(scale)), "")
        if any(scale in suffix[len(word) : len(word) + 2] for scale in scales):  # As in 千万.
            return None, suffix
    powers = scales.get(word) or scales.get(word.removesuffix("s"))
    if not powers:
        return 0, suffix
    return (min(powers) if len(powers) == 1 else None), suffix[len(word) :].lstrip(". ")


def _build_quantity(match: re.Match[str], unit: str = "", power: int = 0) -> Quantity | None:
    sign = -1 if match["inner_sign"] or match["sign"] not in (None, "+") else 1
    power += int(match["power"] or 0) + sum(_SCALES[word] for word in match["scales"].lower().split())
    unit_fields = bool(match["percent"]), f"{match['currency'] or ''} {unit}".strip(), bool(match["dozens"])
    if match["numerator"] or match["recurring"]:
        if (fraction := _parse_fraction(match)) is None:
            return None
        value = sign * fraction * Fraction(10) ** power
        return Quantity(value, format_fraction(value), *unit_fields)
    if not power and (digits := match["digits"]) and digits.isdecimal() and len(digits) < _MAX_SHORT_DIGITS:
        return Quantity(Fraction(integer := sign * int(digits)), str(integer), *unit_fields)
    words = re.findall("[a-z]+", (match["spelled"] or "").lower())
    magnitude = _parse_decimal(match["digits"] or str(sum(_NUMBER_WORDS.get(word, 0) for word in words)))
    exact_context = Context(prec=MAX_PREC)
    decimal = magnitude.scaleb(power, exact_context).normalize(exact_context)
    text = f"{'-' if sign < 0 and decimal else ''}{decimal:f}"
    return Quantity(sign * Fraction(decimal), text, *unit_fields)


def _parse_fraction(match: re.Match[str]) -> Fraction | None:
    """Parse a mixed number or a recurring decimal (0.1666... is 0.1 + 6/90). None if dividing by zero."""
    integer_part, numerator, denominator = match["integer_part"], match["numerator"], match["denominator"]
    if match["recurring"]:
        integer_part, numerator = f"0{match['fixed_part']}", match["recurring"]
        denominator = "9" * len(numerator) + "0" * len(integer_part.partition(".")[2])
    if not _parse_decimal(denominator):
        return None
    return Fraction(_parse_decimal(integer_part)) + Fraction(_parse_decimal(numerator)) / Fraction(
        _parse_decimal(denominator)
    )


def _parse_decimal(digits: str | None) -> Decimal:
    return Decimal(re.sub("[, ]", "", digits or "0"))
