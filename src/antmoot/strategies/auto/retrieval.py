"""Lexical retrieval of the passages that a question needs, for the `skim` method."""

import math
from collections import Counter

from antmoot.answers.wording import extract_content_words
from antmoot.core.question import Question

RETRIEVED_PASSAGE_COUNT = 4
MAX_TITLE_LENGTH = 80


def retrieve_passages(question: Question) -> list[str]:
    """Return the `RETRIEVED_PASSAGE_COUNT` most relevant passages, in their original order.

    Each selected passage expands the query with its words, which a multi-hop question needs.
    """
    passages = question.context
    passage_words = [extract_content_words(passage) for passage in passages]
    # The start of a passage, such as its title, identifies its subject.
    title_words = [
        extract_content_words(passage.partition(":")[0].partition("\n")[0][:MAX_TITLE_LENGTH])
        for passage in passages
    ]
    document_frequencies = Counter(word for words in passage_words for word in words)
    idf = {word: math.log(1 + len(passages) / count) for word, count in document_frequencies.items()}

    def sum_idf(words: set[str]) -> float:
        return math.fsum(idf.get(word, 0) for word in words)

    query_words, selected_words, selected = extract_content_words(question.text), set[str](), list[int]()
    query_idf = sum_idf(query_words) or 1

    def score_passage(index: int) -> float:
        title, matches = title_words[index], passage_words[index] & query_words
        title_idf = sum_idf(title) or 1
        title_in_query = sum_idf(title & query_words) / title_idf
        title_in_selected = sum_idf(title & selected_words) / title_idf
        match_idf = sum_idf(matches) + sum_idf(matches - selected_words)
        return match_idf / query_idf + 0.5 * title_in_query**2 + 0.5 * title_in_selected**2

    while len(selected) < min(RETRIEVED_PASSAGE_COUNT, len(passages)):
        remaining = (index for index in range(len(passages)) if index not in selected)
        selected.append(max(remaining, key=score_passage))
        selected_words |= passage_words[selected[-1]]
    return [passages[index] for index in sorted(selected)]
