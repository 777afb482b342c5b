"""Language-independent words, and the locale data of a text's script."""

import gzip
import json
import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, Literal

LOCALES_PATH = Path(__file__).parent / "cldr" / "locales.json.gz"
"""An extract of the Unicode CLDR, which `scripts/generate_locales.py` writes."""
UNSPACED_SCRIPTS = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
"""The character ranges of Thai, Lao, Japanese, Chinese and Korean, which join words to numbers."""
LETTER = r"(?:[^\W\d_]|[\u0300-\u036f\u064b-\u065f\u0900-\u0963\u0980-\u0e4e])"
"""A pattern for a letter, or for a combining mark, which `\\w` does not match."""

_SAMPLE_LENGTH = 2000
_STEM_LENGTH = 5
_MIN_ENGLISH_SHARE = 0.08
_WORD = re.compile(rf"[{UNSPACED_SCRIPTS}]|(?:(?![{UNSPACED_SCRIPTS}]){LETTER})++")
_NOTATION = re.compile(r"\\[a-zA-Z]+|\b(?:sqrt|sin|cos|tan|log|ln)\b")
_ENGLISH_WORD_LIST = (
    "the and what how many much which who when where why with from that this these are were does did has "
    "have his she they their you your if it its into each by than there find solve simplify compute "
    "calculate evaluate convert multiply subtract add write give"
)
_ENGLISH_WORDS = frozenset(_ENGLISH_WORD_LIST.split())
"""Frequent words of English questions that other languages rarely share."""
LOCALES_BY_SCRIPT = {
    "LATIN": ("en_IN", "de", "es", "fr", "it", "pt", "nl", "pl", "tr", "id", "vi", "sv", "cs", "sw"),
    "CYRILLIC": ("ru", "uk", "bg"),
    "CJK": ("zh", "zh_Hant", "ja"),
    "HIRAGANA": ("ja",),
    "KATAKANA": ("ja",),
    "HANGUL": ("ko",),
    "ARABIC": ("ar", "fa", "ur"),
    "DEVANAGARI": ("hi", "mr"),
    "BENGALI": ("bn",),
    "TELUGU": ("te",),
    "TAMIL": ("ta",),
    "THAI": ("th",),
    "GREEK": ("el",),
    "HEBREW": ("he",),
}
ENGLISH_LOCALES = ("en_IN",)
"""Indian English adds "lakh" and "crore" to the data of English."""


def split_words(text: str) -> list[str]:
    """Return the case-folded words of `text`. In a script without spaces, each character is a word."""
    return _WORD.findall(text.casefold())


def get_stem(word: str) -> str:
    """Return a prefix that the inflections of a case-folded `word` usually share."""
    return word.removesuffix("s")[:_STEM_LENGTH].removesuffix("e") or word


@lru_cache(64)
def collect_stems(text: str) -> frozenset[str]:
    return frozenset(map(get_stem, split_words(text)))


@lru_cache(64)
def is_english(text: str) -> bool:
    """Return whether `text` is English, or is only notation."""
    words = split_words(_NOTATION.sub(" ", text[-_SAMPLE_LENGTH:]))
    words = [word for word in words if len(word) > 1 or word > "\u03ff"]
    return sum(word in _ENGLISH_WORDS for word in words) >= _MIN_ENGLISH_SHARE * len(words)


def get_locales(text: str) -> tuple[str, ...]:
    """Return the main locales that use the script of `text`. Any other script takes precedence over Latin."""
    scripts = [
        unicodedata.name(character, "").partition(" ")[0]
        for character in text[:_SAMPLE_LENGTH]
        if character > "\u036f" and character.isalpha()
    ]
    return LOCALES_BY_SCRIPT.get(max(sorted(set(scripts)), key=scripts.count, default="LATIN"), ())


@cache
def _load_locales() -> Any:
    return json.loads(gzip.decompress(LOCALES_PATH.read_bytes()))["locales"]


def get_decimal_separator(locales: tuple[str, ...]) -> str | None:
    """Return the decimal separator that all of `locales` use, or None if they differ."""
    separators = {_load_locales()[name]["decimal_separator"] for name in locales}
    return separators.pop() if len(separators) == 1 else None


@cache
def load_meanings(
    table: Literal["scales", "units", "currencies"], locales: tuple[str, ...]
) -> Mapping[str, set[Any]]:
    """Return the powers of ten, units or currency codes that each word denotes in any of `locales`."""
    meanings = defaultdict[str, set[Any]](set)
    for name in locales:
        for word, values in _load_locales()[name][table].items():
            meanings[word].update(values)
    return dict(meanings)
