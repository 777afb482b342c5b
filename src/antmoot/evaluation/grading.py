"""Grades one row's answer."""

import inspect

from antmoot.answers import exact_match, is_correct, token_f1
from antmoot.batch.results import Grade
from antmoot.tables import Row


async def grade_answer(row: Row, answer: str | None, *, f1: bool = False) -> Grade:
    """Grade `answer` by the row's check, or else by its gold answer. `f1` adds exact match and token F1."""
    if row.check:
        is_valid = answer is not None and row.check(answer)
        return Grade(correct=bool(await is_valid if inspect.isawaitable(is_valid) else is_valid))
    golds = row.accepted_answers
    correct = answer is not None and await is_correct(answer, golds, row.question)
    if f1:
        return Grade(
            correct=correct,
            exact_match=any(exact_match(answer, gold) for gold in golds),
            f1=max((token_f1(answer, gold) for gold in golds), default=0),
        )
    return Grade(correct=correct)
