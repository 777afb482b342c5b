"""Word statistics that do not depend on the language."""

import re

# Thai, Lao, Burmese, Khmer, kana and Han are written without spaces.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_UNSPACED_RUN = re.compile(f"[{_UNSPACED}]+")
_SEPARATOR = re.compile(r"[\s\d!-/:-@\[-`{-~¿¡«»‘-‟…。、，？！：；।]+")
STEM_LENGTH = 5


def count_words(text: str) -> int:
    """Count the words in `text`. Two characters of a script without spaces count as one word."""
    unspaced_length = sum(map(len, _UNSPACED_RUN.findall(text)))
    return len(_UNSPACED_RUN.sub(" ", text).split()) + unspaced_length // 2


def extract_terms(text: str) -> set[str]:
    """Return the stems of words of three or more letters, and the bigrams of scripts without spaces."""
    words = _SEPARATOR.split(_UNSPACED_RUN.sub(" ", text.casefold()))
    bigrams = {run[index : index + 2] for run in _UNSPACED_RUN.findall(text) for index in range(len(run) - 1)}
    return {word[:STEM_LENGTH] for word in words if len(word) >= 3} | bigrams
