"""Lexical ranking of a long list of labels, for the `shortlist` method.

A small model overlooks most labels of a long list, and chooses well among a few.
"""

import heapq
import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import lru_cache

from antmoot.answers.grounding import extract_terms
from antmoot.answers.languages import LETTER, UNSPACED_SCRIPTS
from antmoot.core.question import Question

MIN_LABEL_COUNT = 20
SHORTLIST_LENGTH = 5

_WORD = re.compile(rf"([{UNSPACED_SCRIPTS}]+)|((?:(?![{UNSPACED_SCRIPTS}]){LETTER}|\d)+)")


def select_shortlist(question: Question) -> tuple[str, ...]:
    """Return the labels that are most similar to the question's text, best first.

    It is empty if there are few labels, or if none shares a word with the text. It is also empty for a text
    longer than the labels: that resembles most of them, and a second prompt would cost more than it saves.
    """
    labels, texts = question.labels, [*question.context, question.text]
    if len(labels) < MIN_LABEL_COUNT or sum(map(len, texts)) > sum(map(len, labels)):
        return ()
    return _rank_labels(tuple(labels), "\n".join(texts))


@lru_cache(256)
def _rank_labels(labels: tuple[str, ...], text: str) -> tuple[str, ...]:
    if _extract_label_terms(labels).isdisjoint(extract_terms(text)):
        return ()
    index, scores = _index_labels(labels), [0.0] * len(labels)
    for ngram in _extract_ngrams(text):
        for label_index, weight in index.get(ngram, ()):
            scores[label_index] += weight
    best_indexes = heapq.nlargest(SHORTLIST_LENGTH, range(len(labels)), key=scores.__getitem__)
    return tuple(labels[label_index] for label_index in best_indexes)


@lru_cache(8)
def _extract_label_terms(labels: tuple[str, ...]) -> set[str]:
    return extract_terms("\n".join(labels))


@lru_cache(8)
def _index_labels(labels: tuple[str, ...]) -> dict[str, list[tuple[int, float]]]:
    """Map each n-gram to the labels that contain it, with its IDF divided by the label's norm."""
    label_ngrams = list(map(_extract_ngrams, labels))
    counts = Counter(ngram for ngrams in label_ngrams for ngram in ngrams)
    idf = {ngram: math.log(1 + len(labels) / count) for ngram, count in counts.items()}
    index = defaultdict(list)
    for label_index, ngrams in enumerate(label_ngrams):
        norm = math.sqrt(sum(idf[ngram] for ngram in ngrams))
        for ngram in ngrams:
            index[ngram].append((label_index, idf[ngram] / norm))
    return dict(index)


def _extract_ngrams(text: str) -> Sequence[str]:
    """Return the distinct character trigrams of each word, or bigrams in a script without spaces."""
    ngrams = []
    for unspaced, word in _WORD.findall(unicodedata.normalize("NFKC", text).casefold()):
        padded, size = f" {unspaced or word} ", 2 if unspaced else 3
        ngrams += [padded[start : start + size] for start in range(len(padded) - size + 1)]
    return list(dict.fromkeys(ngrams))
