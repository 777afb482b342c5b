import re

import pytest

from antmoot import SC, Budget, InputError
from tests.support.scripted import get_last_prompt, get_purposes, solve_with

GOETHE = ["Goethe", "J. W. von Goethe", "Johann Wolfgang von Goethe", "von Goethe", "Johann Goethe"]


async def vote_on(answers, verdict=None, **options):
    """Without a `verdict`, the model finds all the listed candidates equal."""
    remaining = iter(answers)

    def script(request):
        if numbers := re.findall(r"(?m)^(\d+)\. ", get_last_prompt(request)):
            return verdict or ", ".join(numbers)
        return f"Answer: {next(remaining)}"

    return await solve_with(script, "Who wrote Faust?", SC(samples=len(answers)), **options)


async def test_paraphrases_are_merged_by_one_call():
    result = await vote_on(["Marlowe"] * 3 + GOETHE)
    assert (result.answer, result.confidence) == ("Goethe", 5 / 8)
    assert result.votes == [{"answer": "Goethe", "share": 5 / 8}, {"answer": "Marlowe", "share": 3 / 8}]
    assert get_purposes(result) == [*["solve"] * 8, "merge"]


@pytest.mark.parametrize(
    ("spellings", "verdict"),
    [
        (["Tolstoy", "Tolstoi", "Lev Tolstoj", "Лев Толстой"], "2, 3, 4, 5"),
        (["Nie", "Nie, 91 = 7 · 13", "Nie, dzieli się przez 7", "**Nie**"], "1, 2, 3"),
    ],
)
async def test_transliterations_and_explained_verdicts_are_merged(spellings, verdict):
    assert (await vote_on(["Marlowe"] * 3 + spellings, verdict)).answer == spellings[0]


@pytest.mark.parametrize("verdict", ["none", "1, 2 and 3 all differ", "40, 41, 42, 43", "1, 2"])
async def test_winner_stays_unless_the_model_merges_enough(verdict):
    result = await vote_on(["Marlowe"] * 3 + GOETHE, verdict)
    assert (result.answer, result.confidence) == ("Marlowe", 3 / 8)


@pytest.mark.parametrize(
    "others",
    [
        GOETHE[:3],
        ["Goethe", "Schiller", "Lessing", "Heine"],
        [f"WHERE a {sign} 1" for sign in ("=", "!=", "<", ">")],
    ],
)
async def test_no_call_is_made_unless_a_merge_could_change_the_winner(others):
    result = await vote_on(["Marlowe"] * 3 + others)
    assert result.answer == "Marlowe"
    assert "merge" not in get_purposes(result)


async def test_merge_call_respects_the_budget():
    result = await vote_on(["Marlowe"] * 3 + GOETHE, budget=Budget(calls=8))
    assert (result.answer, result.usage.calls) == ("Marlowe", 8)


async def test_verifier_argument_sets_the_strategy_option():
    result = await vote_on(
        ["Marlowe", "Marlowe", "Goethe"], verifier=lambda _, text: 0.9 if "Goethe" in text else 0.1
    )
    assert result.answer == "Goethe"
    with pytest.raises(InputError, match="cot takes no verifier"):
        await solve_with(lambda _: "", "Who?", "cot", verifier="judge")
