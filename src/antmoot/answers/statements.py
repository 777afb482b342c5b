"""Determines whether a phrase says more than the number in it."""

import re
from functools import lru_cache

from antmoot.answers.languages import collect_stems, get_stem, split_words
from antmoot.answers.normalization import MAX_ANSWER_LENGTH, convert_to_plain_text, split_sentences
from antmoot.answers.quantities import (
    BOUND_PATTERN,
    NUMBER_WORD_PATTERN,
    Quantity,
    find_quantities,
    get_question_values,
)

_NEUTRAL_WORD_LIST = (
    "a an the he she it they we i you his her its their there this that is are was were be will would has "
    "have had s of in to for with and so thus therefore total answer result final value number now left "
    "all altogether approximately about exactly"
)
_NEUTRAL_WORDS = frozenset(_NEUTRAL_WORD_LIST.split())
_BOUND = re.compile(rf"\b(?:{BOUND_PATTERN})\b", re.IGNORECASE)
_QUESTION_WORDS_PER_NEW_WORD = 2
_MAX_REQUEST_LENGTH = 1000


@lru_cache(64)
def extract_request_sentence(question: str) -> str:
    """Return the sentence that asks, without the alternatives that it offers, as in "profit or loss".

    An answer adds nothing by repeating these words. A word of the premises, or an alternative, is a claim.
    """
    sentences = split_sentences(question[-_MAX_REQUEST_LENGTH:]) or [""]
    sentence = next((text for text in reversed(sentences) if re.search("[?？]", text)), sentences[-1])
    return re.sub(r"\b\w++ or (?:an? )?\w+", "", sentence.casefold())


def find_new_words(phrase: str, question: str) -> list[str]:
    """Return the words of `phrase` that are neither function words nor words of `question`."""
    stems = collect_stems(question[-MAX_ANSWER_LENGTH:])
    return [
        word for word in split_words(phrase) if word not in _NEUTRAL_WORDS and get_stem(word) not in stems
    ]


def only_restates_question(phrase: str, number: Quantity, question: str) -> bool:
    """Return whether `phrase` is `number` among words of the question, which add nothing to it.

    "Gerald has $50 left" restates a question about Gerald. "a loss of $15" and "7 apples and 4 pears" do not.
    """
    phrase, question = convert_to_plain_text(phrase), question[-MAX_ANSWER_LENGTH:]
    quantities = find_quantities(phrase)
    offsets = [offset for offset, other in quantities if other.value == number.value]
    known_values = get_question_values(question)
    if not offsets or any(other.value not in known_values | {number.value} for _, other in quantities):
        return False
    if len({other.value for _, other in quantities}) > 1 and re.search(r" and \W?\d|, \W?\d", phrase):
        return False
    # A word that the question offers as an alternative, as in "profit or loss", is part of the answer.
    alternatives = re.findall(r"(\w+) or (?:an? )?(\w+)", question[-300:].casefold())
    stems = collect_stems(question) - {get_stem(word) for pair in alternatives for word in pair}
    if has_new_bound(phrase, question) or has_new_category(phrase, question):
        return False
    leading_words = split_words(phrase[: offsets[-1]])
    new_words = [word for word in leading_words if word not in _NEUTRAL_WORDS and get_stem(word) not in stems]
    words = [
        word
        for word in split_words(phrase)
        if word not in _NEUTRAL_WORDS and not re.fullmatch(NUMBER_WORD_PATTERN, word)
    ]
    repeated_count = sum(get_stem(word) in stems for word in words)
    # One new word may be the number's unit.
    trailing_count = max(0, len(words) - repeated_count - len(new_words) - (not number.unit))
    return (len(new_words) + trailing_count) * _QUESTION_WORDS_PER_NEW_WORD <= repeated_count


def has_new_bound(phrase: str, question: str) -> bool:
    """Return whether `phrase` has a bound, such as "at most", that `question` does not ask for."""
    return any(bound not in extract_request_sentence(question) for bound in _BOUND.findall(phrase.lower()))


def has_new_category(phrase: str, question: str) -> bool:
    """Return whether `phrase` names what its number is, as in "a loss of $15", by a word of its own."""
    nouns = re.findall(r"\b([a-z]+) of \W?\d", phrase.lower())
    return any(find_new_words(noun, extract_request_sentence(question)) for noun in nouns)
