"""Estimates and bounds of token counts, computed without the server's tokenizer."""

import math
import re
from collections.abc import Sequence
from string import ascii_lowercase, ascii_uppercase

TEMPLATE_TOKENS = 96
"""The tokens reserved for the default system prompt that a chat template may add."""
TOKENS_PER_MESSAGE = 8

_WHITESPACE_MASK = b"".join(b" " if bytes([byte]).isspace() else b"x" for byte in range(256))
_LONG_RUN_PATTERN = re.compile(b"x" * 25 + b"x*")
"""Matches a run that is too long to be a word. On masked text it is several times faster than `\\S{25,}`."""
_CHARACTER_CLASSES = {**dict.fromkeys(ascii_lowercase, "a"), **dict.fromkeys(ascii_uppercase, "A"), " ": " "}
_BYTE_CLASSES = "".join(_CHARACTER_CLASSES.get(chr(byte), ".") for byte in range(256)).encode()


def estimate_max_tokens(texts: Sequence[str]) -> int:
    """Return an upper bound on the token count of a prompt whose messages are `texts`.

    No tokenizer uses more than one token per byte. All of them compress the lower-case letters of a word
    and merge the preceding space into it, so only those bytes are discounted.
    """
    prompt = "\n".join(texts).encode()
    classes = bytearray(prompt.translate(_BYTE_CLASSES))
    for match in _LONG_RUN_PATTERN.finditer(prompt.translate(_WHITESPACE_MASK)):
        classes[match.start() : match.end()] = b"." * len(match[0])
    spaced_word_count = classes.count(b" a")
    merged_space_count = spaced_word_count + classes.count(b" Aa")
    initial_letter_count = spaced_word_count + classes.count(b".a")
    inner_letter_count = classes.count(b"a") - initial_letter_count
    text_tokens = len(classes) - merged_space_count - math.floor(0.6 * inner_letter_count)
    return TEMPLATE_TOKENS + TOKENS_PER_MESSAGE * len(texts) + text_tokens


def estimate_tokens(texts: Sequence[str]) -> int:
    """Return the typical token count of `texts`, at four bytes per token."""
    return math.ceil(sum(len(text.encode()) for text in texts) / 4)


def estimate_min_tokens(texts: Sequence[str]) -> int:
    """Return a lower bound: one token per word, less 10% for the phrases that some tokenizers merge."""
    return math.floor(0.9 * sum(len(text.split()) for text in texts))
