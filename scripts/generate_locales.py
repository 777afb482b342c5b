"""Extracts the locale data that answer parsing needs from Babel's copy of the Unicode CLDR, which is 36 MB.

Usage: python -m scripts.generate_locales
"""

import gzip
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from typing import Any

from babel import localedata
from babel.core import get_cldr_version

from antmoot.answers.languages import LOCALES_BY_SCRIPT, LOCALES_PATH
from antmoot.answers.units import fold_name


def iter_scale_words(data: Mapping[str, Any]) -> Iterator[tuple[str, int]]:
    """Yield each scale word with its power of ten."""
    for length in ("long", "short"):
        for patterns in data["compact_decimal_formats"][length].values():
            for magnitude, pattern in patterns.items():
                word = re.sub(r"^0+\s*|['.]", "", pattern.pattern).casefold()
                # Abbreviations such as "M" and "mil" are also units, or other scales in other languages.
                is_ambiguous = length == "short" and (len(word) <= 2 or word in ("mil", "bin"))
                if word and pattern.pattern.startswith("0") and not is_ambiguous:
                    yield word, len(magnitude) - pattern.pattern.count("0")


def iter_unit_names(data: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield each spelling of a unit with its name in Pint."""
    for identifier, patterns in data["unit_patterns"].items():
        for length in ("long", "short"):
            for plural_form in ("one", "few", "many", "other"):
                if name := patterns.get(length, {}).get(plural_form, "").replace("{0}", "").strip():
                    yield fold_name(name), identifier.partition("-")[2].replace("-", "_")


def iter_currency_names(data: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield each symbol and word of a currency with its ISO 4217 code."""
    for code, symbol in data["currency_symbols"].items():
        yield symbol.casefold(), code
    for code, name in data["currency_names"].items():
        for spelling in (name, *data["currency_names_plural"].get(code, {}).values()):
            first, *others = re.split("[ -]", spelling)
            for word in (code, first, *others[-1:]):
                yield fold_name(word), code


def group_by_word[T: (int, str)](pairs: Iterable[tuple[str, T]]) -> dict[str, list[T]]:
    meanings = defaultdict(list)
    for word, meaning in sorted(set(pairs)):
        meanings[word].append(meaning)
    return meanings


def extract_locale(name: str) -> dict[str, Any]:
    data = localedata.LocaleDataDict(localedata.load(name))
    return {
        "decimal_separator": data["number_symbols"]["latn"]["decimal"],
        "scales": group_by_word(iter_scale_words(data)),
        "units": group_by_word(iter_unit_names(data)),
        "currencies": group_by_word(iter_currency_names(data)),
    }


def extract_locales() -> dict[str, Any]:
    names = sorted(set(chain(*LOCALES_BY_SCRIPT.values())))
    return {"cldr_version": get_cldr_version(), "locales": {name: extract_locale(name) for name in names}}


if __name__ == "__main__":
    text = json.dumps(extract_locales(), ensure_ascii=False)
    LOCALES_PATH.write_bytes(gzip.compress(text.encode(), mtime=0))
