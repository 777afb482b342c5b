import itertools
import re
from collections import Counter

from antmoot import GoT, ModelError
from tests.support.scripted import ScriptedModel, get_last_prompt, get_purposes, get_reviewed_text, solve_with

QUESTION = "How many legs have 3 cats?"


def make_counting_model(get_grade):
    """Return a model whose n-th solution answers n, and whose judge replies `get_grade(n)`."""
    numbers = itertools.count(1)

    def script(request):
        if not request.labels:
            return f"Answer: {next(numbers)}"
        return get_grade(int(get_reviewed_text(request).removeprefix("Answer: ")))

    return ScriptedModel(script)


def make_grader(*scores):
    return lambda number: {"Yes": scores[number - 1], "No": 1 - scores[number - 1]}


async def test_got_merges_top_drafts_and_refines_best_solution():
    result = await solve_with(
        make_counting_model(make_grader(0.5, 0.1, 0.6, 0.2, 0.8, 0.3, 0.7)), QUESTION, GoT()
    )
    prompts = {call.purpose: call.messages for call in result.trace.calls}
    assert re.findall(r"Answer: (\d)", prompts["merge"][-1].content) == ["3", "1"]
    assert prompts["refine"][-2].content == "Answer: 5"
    assert (result.answer, result.confidence, result.usage.calls) == ("5", 0.8, 14)


async def test_got_call_counts_match_paper_settings():
    strategy = GoT(drafts=5, keep=3, merges=5, refinements=10, ratings=3)
    result = await solve_with(make_counting_model(lambda _: "Maybe"), QUESTION, strategy)
    assert Counter(get_purposes(result)) == {"solve": 5, "merge": 5, "refine": 10, "rate": 60}


async def test_got_skips_ratings_after_verified_merge():
    model = make_counting_model(lambda _: "Yes")
    result = await solve_with(model, QUESTION, GoT(), check=lambda answer: answer == "5")
    assert (result.answer, result.stop, get_purposes(result)) == (
        "5",
        "verified",
        ["solve"] * 3 + ["merge"] * 2,
    )
    assert "it is wrong" in get_last_prompt(model.requests[-1])


async def test_got_continues_when_merge_calls_fail():
    def script(request):
        if "Solution 1" in get_last_prompt(request):
            raise ModelError("too long")
        return "Yes" if request.labels else "Answer: 12"

    result = await solve_with(script, QUESTION, GoT())
    assert (result.answer, result.error, get_purposes(result)) == (
        "12",
        None,
        ["solve"] * 3 + ["rate"] + ["refine"] * 2,
    )
