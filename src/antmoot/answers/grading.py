"""Comparison of an answer with a gold answer."""

import re
import string
from collections import Counter
from collections.abc import Sequence

from antmoot.answers.classification import recognise
from antmoot.answers.outputs import get_output_type
from antmoot.answers.outputs.short import extract_final_text
from antmoot.answers.wording import is_abstention
from antmoot.core.question import Question

_DELETE_PUNCTUATION = str.maketrans("", "", string.punctuation)
_EXACT_MATCH_ONLY = (["yes"], ["no"], ["noanswer"])


def exact_match(answer: str | None, gold: str) -> bool:
    """Compute HotpotQA's exact-match metric, as its evaluation script does.

    Args:
        answer: The answer's text, or None for an abstention.
        gold: The gold answer.

    Returns:
        Whether the texts are equal, ignoring case, punctuation and articles.
    """
    return answer is not None and _tokenize(answer) == _tokenize(gold)


def token_f1(answer: str | None, gold: str) -> float:
    """Compute HotpotQA's token F1 metric, as its evaluation script does.

    Args:
        answer: The answer's text, or None for an abstention.
        gold: The gold answer.

    Returns:
        The F1 score in [0, 1]. "yes", "no" and "noanswer" receive no partial credit.
    """
    actual, expected = _tokenize(answer or ""), _tokenize(gold)
    if actual != expected and (actual in _EXACT_MATCH_ONLY or expected in _EXACT_MATCH_ONLY):
        return 0.0
    common_count = (Counter(actual) & Counter(expected)).total()
    return 2 * common_count / (len(actual) + len(expected)) if common_count else 0.0


def _tokenize(text: str) -> list[str]:
    return re.sub(r"\b(?:a|an|the)\b", " ", text.lower().translate(_DELETE_PUNCTUATION)).split()


async def is_correct(answer: str | None, gold: str | Sequence[str], question: Question) -> bool:
    """Grade an answer against a gold answer.

    Args:
        answer: The answer's text, or None for an abstention.
        gold: The gold answer, or a worked solution that marks its final answer. A sequence lists
            aliases or several correct options, and the answer must match one.
        question: The question, whose kind determines the comparison.

    Returns:
        Whether the two answers are equivalent.

    Raises:
        InputError: If the question's kind is "choice" and it has no options.
        AntmootError: If the formula parser's subprocess fails to start.
    """
    output_type = get_output_type(question)
    for alias in [gold] if isinstance(gold, str) else gold:
        if answer and alias and await output_type.is_correct(answer, alias):
            return True
    return False


def is_gradable(gold: str | None, question: Question) -> bool:
    """Check whether any reply could match a gold answer.

    Args:
        gold: The gold answer, or None.
        question: The question that it answers.

    Returns:
        False if `gold` is empty, or is an abstention such as "N/A" and the question has no choices.
    """
    if not gold:
        return False
    # Spreadsheets write a missing value as #N/A.
    return not is_abstention(extract_final_text(gold).removeprefix("#")) or recognise(question).kind in (
        "choice",
        "label",
        "json",
    )
