"""Tests whether a question resembles those that a policy was fitted on."""

import json
import math
import zlib
from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import median
from typing import Self

from antmoot.answers.wording import extract_content_words
from antmoot.core.question import Question
from antmoot.core.strategy import Options

MAX_VOCABULARY_SIZE = 5000
OUTLIER_FRACTION = 0.04
"""The fraction of the training questions that each score's lower bound may exclude."""
MAX_BOUND_RATIO = 0.75
"""The maximum of a lower bound, relative to the median score. Templated questions all score the same."""


class QuestionDomain(Options):
    """The task and the vocabulary of a set of questions. It stores hashes, and none of their text."""

    tasks: tuple[str, ...]
    """The hash of each distinct system prompt, label set and schema."""
    word_counts: dict[str, int]
    """The number of questions that contain each word, by the word's hash."""
    min_coverage: float
    """The minimum fraction of a question's letters that are in known words."""
    min_similarity: float
    """The minimum similarity of a question's words to `word_counts`: a cosine, up to a constant factor."""

    @classmethod
    def from_questions(cls, questions: Sequence[Question]) -> Self:
        """Choose the bounds from each question's scores against the other questions."""
        word_sets = [_extract_words(question) for question in questions]
        all_counts = Counter(word_hash for words in word_sets for word_hash in sorted(words))
        word_counts = dict(all_counts.most_common(MAX_VOCABULARY_SIZE))
        other_counts = {word_hash: count - 1 for word_hash, count in word_counts.items()}
        min_coverage, min_similarity = (
            min(sorted(scores)[int(OUTLIER_FRACTION * len(scores))], MAX_BOUND_RATIO * median(scores))
            for scores in zip(*(_score_words(words, other_counts) for words in word_sets), strict=True)
        )
        return cls(
            tasks=tuple(sorted(set(map(_hash_task, questions)))),
            word_counts=word_counts,
            min_coverage=min_coverage,
            min_similarity=min_similarity,
        )

    def contains_question(self, question: Question) -> bool:
        coverage, similarity = _score_words(_extract_words(question), self.word_counts)
        is_typical = coverage >= self.min_coverage and similarity >= self.min_similarity
        return is_typical and _hash_task(question) in self.tasks


def _score_words(word_lengths: Mapping[str, int], word_counts: Mapping[str, int]) -> tuple[float, float]:
    """Return the coverage and the similarity of a question's words."""
    known_length = sum(length for word_hash, length in word_lengths.items() if word_counts.get(word_hash))
    dot_product = math.fsum(math.sqrt(word_counts.get(word_hash, 0)) for word_hash in word_lengths)
    return known_length / (sum(word_lengths.values()) or 1), dot_product / math.sqrt(len(word_lengths) or 1)


def _extract_words(question: Question) -> dict[str, int]:
    """Return the length of each word, by its hash. Numbers are omitted."""
    words = extract_content_words(" ".join([question.text, *question.choices]))
    return {_hash_text(word): len(word) for word in words if not word.isdigit()}


def _hash_task(question: Question) -> str:
    system_prompts = [turn.content for turn in question.history if turn.role == "system"]
    parts = [system_prompts, sorted(question.labels), question.json_schema]
    return _hash_text(json.dumps([*parts, bool(question.context), question.is_follow_up], sort_keys=True))


def _hash_text(text: str) -> str:
    return f"{zlib.crc32(text.encode(errors='replace')):08x}"
