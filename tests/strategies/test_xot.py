import re

import pytest

from antmoot import XoT
from antmoot.answers.game24 import Puzzle
from antmoot.reasoning.prompts import SOLUTION_REVIEW_QUESTION
from tests.support.scripted import (
    ScriptedModel,
    get_last_prompt,
    get_purposes,
    get_reviewed_text,
    reply_in_sequence,
    solve_with,
)

QUESTION = "How many legs have 3 cats?"


def copy_last_step(request):
    """Answer with the last step's expression, and always choose the last step as the error."""
    if request.labels:
        return request.labels[-1]
    return "Answer: " + re.findall(r"(?m)^(.*) = \S+$", get_last_prompt(request))[-1]


def get_paths(result):
    return [tuple(note.data["steps"]) for note in result.trace.notes if note.kind == "line"]


@pytest.mark.parametrize("numbers", [(4, 4, 6, 8), (1, 5, 5, 5), (3, 3, 8, 8), (0, 0, 4, 6)])
async def test_xot_solves_game_of_24_by_search(numbers):
    puzzle = Puzzle(numbers)
    result = await solve_with(copy_last_step, puzzle.question, XoT())
    assert puzzle.is_solved_by(result.answer)
    assert (result.stop, "exact simulator" in result.details["form"]) == ("accepted", True)


async def test_xot_backtracks_further_in_each_revision():
    result = await solve_with(
        copy_last_step, Puzzle((1, 1, 1, 2)).question, XoT(simulations=20, revision_simulations=20)
    )
    first, second, third, fourth = get_paths(result)
    assert (result.stop, result.confidence) == ("revisions", 0)
    assert first[:2] == second[:2] != third[:2]
    assert first != second
    assert first[0] == third[0] != fourth[0]


async def test_xot_revises_answer_that_fails_check():
    puzzle, wrong_replies = Puzzle((4, 4, 6, 8)), ["Answer: 4 * 6"]

    def script(request):
        return wrong_replies.pop() if wrong_replies else "1" if request.labels else copy_last_step(request)

    result = await solve_with(script, puzzle.question, XoT(), check=puzzle.is_solved_by)
    assert (result.stop, get_purposes(result)) == ("verified", ["solve", "vote", "solve"])


def make_reasoning_model(*reviews):
    """Return a model whose judge accepts only paths that begin by stating the facts."""
    review = reply_in_sequence(*reviews)
    answer = reply_in_sequence(*(f"Answer: {number}" for number in range(1, 9)))

    def script(request):
        if SOLUTION_REVIEW_QUESTION in get_last_prompt(request):
            return review(request)
        if "Yes" in request.labels:
            return "Yes" if get_reviewed_text(request).startswith("We know that") else "No"
        if request.labels:
            return "1"
        return f" thought {len(model.requests)}." if request.prefill else answer(request)

    model = ScriptedModel(script, prefills=True)
    return model


async def test_xot_follows_best_scoring_actions_on_general_questions():
    result = await solve_with(make_reasoning_model("Yes"), QUESTION, XoT())
    (path,) = get_paths(result)
    assert path[0].startswith("We know that")
    assert "\n".join(path) in result.trace.calls[-2].messages[-1].content
    assert (result.stop, result.details["form"][:9]) == ("accepted", "XoT-style")


async def test_xot_returns_best_rejected_answer_within_16_simulations():
    reviews = ({"Yes": probability, "No": 1 - probability} for probability in (0.1, 0.4, 0.2, 0.3))
    result = await solve_with(make_reasoning_model(*reviews), QUESTION, XoT())
    assert (result.answer, result.stop, len(set(get_paths(result)))) == ("2", "revisions", 4)
    assert get_purposes(result).count("think") <= 16
