"""Merging answers that mean the same in different words, with one call, if that could change the winner."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from difflib import SequenceMatcher
from itertools import combinations
from math import isclose

from antmoot.answers import VoteGroup, tally, unanimous
from antmoot.answers.languages import get_locales, get_stem, split_words
from antmoot.core.errors import BudgetExceededError
from antmoot.core.ports import Request
from antmoot.core.question import Message
from antmoot.core.run import Run
from antmoot.core.solution import Solution
from antmoot.reasoning.attempts import suppress_model_error
from antmoot.reasoning.prompts import join_paragraphs

MAX_CANDIDATES = 12
MAX_CANDIDATE_LENGTH = 200
MAX_QUESTION_LENGTH = 2000
MIN_SIMILARITY = 0.75
REPLY_MAX_TOKENS = 64
INSTRUCTION = (
    "Which of these candidates mean the same? Do not judge whether they are correct. Reply with one line for"
    " each group of candidates with the same meaning: only their numbers, separated by commas. If all differ,"
    ' reply "none".'
)
_CLAUSE_END = "(?:[,.;:!。、]| ?[-—] )"
_SIGNIFICANT_SYMBOL = re.compile(r"\d+(?:\.\d+)?|[=<>≤≥≠+*/^%#$€£¥]|!=|(?<!\w)-|\bnot\b")


async def merge_paraphrases(run: Run, chosen: Solution, attempts: Sequence[Solution]) -> Solution:
    """Return the winner once near-duplicate answers are merged, with the merged `votes`.

    No call is made unless `chosen` won by count, and a cluster of near-duplicates could outvote it.
    """
    groups = tally(attempt for attempt in attempts if attempt.is_valid)
    winner = next((group for group in groups if unanimous([group.solutions[0], chosen])), None)
    if winner is None or winner.weight < groups[0].weight:
        return chosen
    groups = [winner, *(group for group in groups if group is not winner)]
    clusters = _find_clusters(
        len(groups[:MAX_CANDIDATES]), lambda first, second: _are_similar(groups[first], groups[second])
    )
    if not any(
        sum(groups[index].weight for index in cluster if index) > winner.weight for cluster in clusters
    ):
        return chosen
    indexes = sorted(index for cluster in clusters if len(cluster) > 1 for index in cluster)
    equal_sets = await _request_equal_sets(run, [groups[index].answer.text for index in indexes])
    equal_sets = [{indexes[position] for position in positions} for positions in equal_sets]

    def are_merged(first: int, second: int) -> bool:
        return all(any({first, second} <= {*members} for members in sets) for sets in (equal_sets, clusters))

    merged = (
        _find_clusters(len(groups), are_merged) if equal_sets else [[index] for index in range(len(groups))]
    )
    votes = [
        (groups[cluster[0]], sum(groups[index].weight for index in cluster) / len(attempts))
        for cluster in merged
    ]
    votes.sort(key=lambda vote: -vote[1])
    best_group, share = votes[0]
    # A confidence that is not a plain share is the strategy's own estimate, which a merge must not raise.
    is_share = chosen.confidence is not None and isclose(chosen.confidence, winner.weight / len(attempts))
    if best_group is not winner:
        run.details.pop("calibrated", None)
    return replace(
        chosen if best_group is winner else best_group.solutions[0],
        confidence=share if is_share else chosen.confidence,
        stop=chosen.stop,
        withheld=chosen.withheld,
        votes=[(group.answer.text_with_unit, share) for group, share in votes],
    )


def _are_similar(first: VoteGroup, second: VoteGroup) -> bool:
    """Return whether two answers may mean the same: they overlap, and state no different numbers."""
    answers = (first.answer, second.answer)
    if not all(
        answer.key.startswith("text:") and len(answer.text) <= MAX_CANDIDATE_LENGTH for answer in answers
    ):
        return False
    first_text, second_text = (answer.text.casefold() for answer in answers)
    shorter, longer = sorted((first_text, second_text), key=len)
    if shorter.isalpha() and re.match(rf"{shorter}{_CLAUSE_END}", longer):  # A verdict, and then its reason.
        return True
    if _SIGNIFICANT_SYMBOL.findall(first_text) != _SIGNIFICANT_SYMBOL.findall(second_text):
        return False
    if get_locales(first_text) != get_locales(second_text):  # One may transliterate the other.
        return True
    first_terms, second_terms = map(_collect_terms, (first_text, second_text))
    return (
        bool(first_terms & second_terms)
        or SequenceMatcher(None, first_text, second_text).ratio() >= MIN_SIMILARITY
    )


def _collect_terms(text: str) -> set[str]:
    """Return the stems of `text` and its acronym, without the shortest ASCII words."""
    words = split_words(text)
    terms = {*map(get_stem, words), "".join(word[0] for word in words)} - {"the", "and"}
    return {term for term in terms if len(term) > 2 or not term.isascii()}


def _find_clusters(count: int, are_linked: Callable[[int, int], bool]) -> list[list[int]]:
    """Return the connected components of the indexes below `count`, in order of their first index."""
    labels = list(range(count))
    for first, second in combinations(range(min(count, MAX_CANDIDATES)), 2):
        if labels[first] != labels[second] and are_linked(first, second):
            retained, replaced = sorted((labels[first], labels[second]))
            labels = [retained if label == replaced else label for label in labels]
    clusters: dict[int, list[int]] = {}
    for index, label in enumerate(labels):
        clusters.setdefault(label, []).append(index)
    return list(clusters.values())


async def _request_equal_sets(run: Run, texts: Sequence[str]) -> list[set[int]]:
    """Return the sets of indexes of the `texts` that the model finds equal, or no set if the call fails."""
    listing = "\n".join(f"{number}. {' '.join(text.split())}" for number, text in enumerate(texts, 1))
    question = f"Question: {run.question.text[-MAX_QUESTION_LENGTH:]}"
    prompt = join_paragraphs(question, f"Candidate answers:\n{listing}", INSTRUCTION)
    request = Request((Message("user", prompt),), REPLY_MAX_TOKENS)
    try:
        reply = await suppress_model_error(run, run.ask(request, purpose="merge"))
    except BudgetExceededError:
        return []
    # Only a line of numbers counts: "1 and 2 differ" does not.
    lines = re.findall(
        r"(?m)^(?:[^\n:]{0,20}:)?[-*\[ ]*(\d{1,2}(?:(?:,|,? and) ?\d{1,2})+)[\].* ]*$",
        reply.text if reply else "",
    )
    return [{int(number) - 1 for number in re.findall(r"\d+", line)} & {*range(len(texts))} for line in lines]
