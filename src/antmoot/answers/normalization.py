"""Normalization of the Markdown, LaTeX and Unicode of an answer."""

import re
import unicodedata
from functools import lru_cache

MAX_ANSWER_LENGTH = 10_000
"""The maximum length of an answer in characters. It bounds the processing time of any reply."""

TEXT_COMMAND = r"\\(?:text(?:bf|it|rm|normal)?|math(?:rm|bf|it)|mbox)\s?"
_MONEY = r"[$€£]\d[\d,.]{0,20}"
_ABBREVIATIONS = (
    "Mr Mrs Ms Dr St Mt Jr Sr Prof Rev Gen Col Capt Lt Sgt Gov Sen Inc Co Bros Vol Rs v vs sq approx"
)
_SENTENCE_END = re.compile(
    r"\n|(?<=[。।])|\.(?<!\b[A-Z]\.)(?<!\.[a-z]\.)(?<!\bNo\.(?= \d))"
    + "".join(rf"(?<!\b{word}\.)" for word in _ABBREVIATIONS.split())
    + r"(?=\** )"
)
_ASCII_EQUIVALENTS = str.maketrans(
    dict.fromkeys("−–‐‑", "-")
    | {"‘": "'", "’": "'", "“": '"', "”": '"', "⁄": "/", "`": "", "\u200b": ""}
    | {chr(code): chr(code - 0xFEE0) for code in range(0xFF01, 0xFF5F)}  # Full-width ASCII.
)


def compile_rules(*pairs: tuple[str, str]) -> list[tuple[re.Pattern[str], str]]:
    return [(re.compile(pattern), replacement) for pattern, replacement in pairs]


EMPHASIS = re.compile(r"(?<![\w/)*])\*\*(?![\s/*])([^\n]{1,2000}?)(?<![\s/*])\*\*(?![a-zA-Z\d/(])")
"""Matches Markdown's bold text, but not a power or a glob."""
_STRIP_MARKUP_RULES = [
    (EMPHASIS, r"\1"),
    *compile_rules(
        (r"^\*\* |(?<=[\w.)%$}])\*\*$|(?<!\\)\\[()\[\]]|\\displaystyle|<<[^<>]{0,100}>>(?=\W?\d)", ""),
        # Inline math, but not two prices or two shell variables.
        (r"(?<!\\)\$(?! ?[\d.,][^$]*+(?:$|\$\d))([^$]*+)\$(?![A-Z_{]|\d\b)", r"\1"),
    ),
]
_STRIP_DELIMITER_RULES = compile_rules(
    (r"^ +|(?<=[^ .,;:。।✅✓✔\ufe0f])[ .,;:。।✅✓✔\ufe0f]++$", ""),
    (r"^\*(\w[^*]*)(?<! )\*$|^_([^\W_][^_]*)_$", r"\1\2"),
    (r"^<([-$\\\d][^<>,]*|[A-Z][^<>,]*)>$|^\[([-$]?[\w .]+)\]$", r"\1\2"),
    (r'^"([^"]+)"$|^\'([^\']+)\'$', r"\1\2"),
)
_PLAIN_TEXT_RULES = compile_rules(
    (r"\{,\}|,\\! ?", ","),
    (r"\\(?:left|right)\b|\\!", ""),
    (r"\\[,;: ]|\\q?quad|~", " "),
    (r"\^ ?\{? ?\\circ\b ?\}?|\\degree", "°"),
    (r"\\([$%])", r"\1"),
    (TEXT_COMMAND + r"\{((?:[^{}]|\^\{-?\d\})*)\}", r" \1"),
    (r"(?<= [kMm]) ?\\Omega\b|(?<= )\\Omega\b", "Ω"),
    (r"\\AA\b", "Å"),
    (r"(?<= )\\mu +(?=[msgAFVW]\b)", "µ"),
    (r"\\[dt]?frac ?(?:\{ ?(-?[\d.]+) ?\}|(\d)) ?(?:\{ ?(-?[\d.]+) ?\}|(\d))", r" \1\2/\3\4"),
    (r"\\times|\\cdot\b", "×"),
    (rf"({_MONEY})[kK]\b", r"\1 thousand"),
    (rf"({_MONEY})[mM]\b", r"\1 million"),
    (rf"({_MONEY})B\b|(\d) ?bn\b", r"\1\2 billion"),
    (r" +", " "),
)


_PLAIN_WORDS = re.compile(r"[a-zA-Z0-9]++(?:(?: |[.,:] ?)[a-zA-Z0-9]++)*+")
"""Matches text that has nothing to normalize."""
_SIGNIFICANT_DOTS = re.compile(r"[a-z][-\w =:/]{0,200}[a-zA-Z][-\w]{0,50}+ \.\.?")
"""Matches a command whose last argument is the current or the parent directory."""
_NOTATION = re.compile(r"[\\{~`]|  |bn|[\d,.][kKmMB]")
"""Matches any ASCII text that `_PLAIN_TEXT_RULES` could change."""


def split_sentences(text: str) -> list[str]:
    return [sentence for part in _SENTENCE_END.split(text) if (sentence := part.strip())]


@lru_cache(32)
def normalize_text(text: str) -> str:
    """Return `text` in display form: one line, without emphasis, delimiters or trailing punctuation."""
    if _PLAIN_WORDS.fullmatch(text):
        return text
    if _SIGNIFICANT_DOTS.fullmatch(text):
        return text
    if code := re.fullmatch(r"[\s*]*`([^`\n]+)`[\s*.]*", text):
        return code[1]
    text = " ".join(
        unicodedata.normalize("NFC", text).translate(_ASCII_EQUIVALENTS).replace("$$", "").split()
    )
    text = apply_rules(_STRIP_MARKUP_RULES + _STRIP_DELIMITER_RULES, text)
    text = re.sub(rf"^{TEXT_COMMAND}\{{([^{{}}]*)\}}$", r"\1", text)
    return apply_rules(_STRIP_DELIMITER_RULES, text)


def convert_to_plain_text(text: str) -> str:
    """Convert the LaTeX numbers and words in normalized `text` to plain text."""
    if text.isascii() and not _NOTATION.search(text):
        return text.strip()
    text = re.sub("[¼-¾⅐-⅞]", lambda fraction: " " + unicodedata.normalize("NFKC", fraction[0]), text)
    return apply_rules(_PLAIN_TEXT_RULES, convert_superscripts(text).translate(_ASCII_EQUIVALENTS))


def convert_superscripts(text: str) -> str:
    return re.sub(
        "[⁻⁰¹²³⁴-⁹]+", lambda power: f"^{{{unicodedata.normalize('NFKC', power[0])}}}", text
    ).replace("−", "-")


def apply_rules(rules: list[tuple[re.Pattern[str], str]], text: str) -> str:
    for pattern, replacement in rules:
        text = pattern.sub(replacement, text)
    return text.strip()
