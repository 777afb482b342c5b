"""Keys of answers in words: which differences of wording are ignored."""

import hashlib
import json
import re
import unicodedata
from contextlib import suppress
from datetime import datetime

from antmoot.answers.keys import add_detail, add_remark
from antmoot.answers.normalization import convert_to_plain_text
from antmoot.core.solution import Answer

OPEN_KEY_PREFIX = "open:"
"""The prefix of the key of an open-ended answer."""

_MAX_COMPARED_LENGTH = 20_000
"""The number of leading characters of an open-ended reply that are compared in a vote."""

_ABSTENTION = re.compile(
    r"\bi(?: really| still)? (?:do not|don't|dont) know\b(?! (?-i:[A-Z]))"
    r"|\bi(?:'m| am) (?:not sure|unsure|unable)"
    r"|\b(?:i|we) (?:cannot|can't) (?:tell|say|answer|determine|solve|help)"
    r"|\b(?:cannot|can't|can not) be (?:determined|answered|calculated|known)"
    r"|\b(?:not enough|insufficient) (?:information|data)"
    r"|\b(?:impossible|not possible|unable) to (?:determine|say)"
    r"|^(?:i have )?no idea|^(?:not sure|n/a|no answer)$"
    r"|\bich weiß (?:es )?nicht|^keine ahnung|\bno (?:lo )?sé\b|\bje ne sais pas|\bnão sei\b"
    r"|\bnon (?:lo )?so\b"
    r"|\bik weet het niet|\bnie wiem|\bbilmiyorum|\bне знаю|不知道|[わ分]かりません|모르겠|لا أعرف|नहीं पता",
    re.IGNORECASE,
)
_IDEOGRAPHS = "\u3040-\u30ff\u3400-\u9fff"
_TOKEN = re.compile(rf"[^\W{_IDEOGRAPHS}]+|\w")
"""Matches a word, or one character of Chinese or Japanese, which are written without spaces."""
_IGNORED = re.compile(
    r"""[\u0300-\u036f?¿¡«»„‚‹›「」『』《》]"""
    r"""|(?<!\d)['"]|(?<![\d)])!|(?<=\d),(?=\d{3}\b)|\.(?!\d)|(?<=\d):00(?= ?[ap]\.?m)"""
)
_WORD_SEPARATOR = re.compile(r"[,;]|:(?!\d)|(?<=[^\W\d]) ?- ?(?=\w)")
_BOOLEAN_WORDS = dict.fromkeys(
    ["true", "yes", "ja", "sí", "sì", "oui", "sim", "да", "是的", "はい", "نعم"], "yes"
)
_BOOLEAN_WORDS |= dict.fromkeys(
    ["false", "no", "nein", "nee", "non", "não", "нет", "不是", "いいえ", "لا"], "no"
)
_YES_NO = re.compile(
    rf"(?!No\. \d+(?:$| [A-Z]))¡?(?i:({'|'.join(_BOOLEAN_WORDS)})"
    r"(?:$|[,;.!。、] ?| - | ?—| \(| because | since ))(?<!\.(?=\w))"
)
"""Matches a leading yes or no, but not "No. 10 Downing Street"."""
_CONDITION = re.compile(
    r"\b(?:but|if|unless|except|only|aber|nur|wenn|pero|solo|mais|sauf|если)\b|但", re.IGNORECASE
)
_BOOLEAN_LIST = re.compile(rf"(?i:{'|'.join(_BOOLEAN_WORDS)})(?:$|[,;.])")
_PARENTHETICAL = re.compile(r"(?<=[^\W\d]{2}) \((?=[^()]*(?:[a-z]{3}|\d{4}))([^()]*)\)$")
"""Matches the trailing remark in "Paris (Texas)", but not in "iron (II)"."""
_CODE = re.compile(
    r"[=<>≤≥≠_*\\|\[\]{}@^~\n]|\w'*\(|(?:^| )(?:--?|[./:!%])[a-zA-Z]|\b[a-z] ?- ?[a-z]\b|^\W+$"
    r"|(?:^| )\.\.?(?:/|$)|\b[a-z]{2,}+[A-Z][a-z]"
)
"""Matches text in which case and punctuation have meaning."""
_CASE_SENSITIVE_TOKEN = re.compile(r"(?=.+[A-Z])(?:\w\w|(?=.*[a-z])\w{3,4}|(?=.*\d)\w+)")
"""Matches a symbol such as CO or mW, whose inner capital distinguishes it from Co and MW."""
_ASCII_OPERATORS = str.maketrans({"\t": " ", "≤": "<=", "≥": ">=", "≠": "!="})
_DATE_FORMATS = ("%B %d %Y", "%b %d %Y", "%d %B %Y", "%d %b %Y", "%Y - %m - %d")


def is_abstention(text: str) -> bool:
    return bool(_ABSTENTION.search(text))


def extract_content_words(text: str) -> set[str]:
    return set(_TOKEN.findall(text[:_MAX_COMPARED_LENGTH].casefold()))


def normalize_words(text: str) -> str:
    """Remove case, accents, punctuation and a leading article. Symbols, as in C++ and 1.5, are retained."""
    text = unicodedata.normalize("NFKD", convert_to_plain_text(text)).casefold().replace("&", " and ")
    text = re.sub(r"\b([a-z])\. (?=[a-z]\.)", r"\1", text)  # J. K. is JK.
    words = re.findall(r"\d[\d.]*|[^\W\d]+|\S", _WORD_SEPARATOR.sub(" ", _IGNORED.sub("", text)))
    has_article = (
        len(words) > 1
        and words[0] in ("a", "an", "the")
        and words[1].isalnum()
        and words[1] not in ("and", "or")
    )
    return " ".join(words[has_article:])


def parse_yes_no(text: str) -> str | None:
    """Return the yes or no that normalized `text` starts with, unless a condition or another one follows."""
    match = _YES_NO.match(text)
    if not match or _CONDITION.search(text) or _BOOLEAN_LIST.match(text, match.end()):
        return None
    return match[1]


def build_text_answer(text: str) -> Answer | None:
    """Return `text` as an answer, with a key that ignores only the formatting of prose."""
    if yes_no := parse_yes_no(text):
        return Answer(yes_no, f"text:{_BOOLEAN_WORDS.get(yes_no.lower(), yes_no)}")
    if key := build_json_key(text):
        return Answer(text, key)
    remark = _PARENTHETICAL.search(text)
    name = text[: remark.start()] if remark and not _CODE.search(text[: remark.start()]) else text
    if _CODE.search(name) or _CASE_SENSITIVE_TOKEN.fullmatch(name):
        tokens = re.findall(
            r"""'[^'\n]*'|"[^"\n]*"|\w+|\S""", name.translate(_ASCII_OPERATORS).rstrip(";") or name
        )
        words = " ".join(tokens)
    else:
        words = normalize_words(name)
    key = add_detail(f"text:{_normalize_date(words) or words}", _extract_accented_letters(name))
    return (
        Answer(text, add_remark(key, normalize_words(remark[1]) if remark and name != text else ""))
        if words
        else None
    )


def _extract_accented_letters(text: str) -> str:
    """Return the letters that have diacritics. A word may omit them, but "má" is not "mà"."""
    return "".join(re.findall(r"\w[\u0300-\u036f]+", unicodedata.normalize("NFD", text.casefold())))


def build_json_key(text: str) -> str | None:
    """Return a key that ignores the spacing and key order of a JSON object or array, or else None."""
    if not text.startswith(("{", "[")):
        return None
    try:
        document = json.dumps(json.loads(text, parse_float=_tag_decimal), sort_keys=True)
    except ValueError, RecursionError:
        return None
    return f"json:{hash_text(document)}"


def _tag_decimal(digits: str) -> dict[str, str]:
    """Retain all the digits of a JSON number, which a float would round."""
    return {"\0decimal": digits if "e" in digits.lower() else digits.rstrip("0")}


def _normalize_date(words: str) -> str | None:
    """Return a date in ISO format, or None. Ambiguous numeric dates such as 4/7 are not parsed."""
    if not re.search(r"\d{4}", words):
        return None
    without_ordinals = re.sub(r"(?<=\d) (?:st|nd|rd|th)(?: of)?\b", "", words)
    for date_format in _DATE_FORMATS:
        with suppress(ValueError):
            return datetime.strptime(without_ordinals, date_format).date().isoformat()
    return None


def build_open_answer(reply: str) -> Answer:
    return Answer(reply, OPEN_KEY_PREFIX + hash_text(reply))


def hash_text(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:32]
