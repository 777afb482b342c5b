"""The prompt styles."""

import pytest

from antmoot import CoT, Question, Result
from tests.support.scripted import ScriptedModel, solve_with

QUESTIONS = [
    Question("What is 17% of 240?", kind="number"),
    Question("Simplify $2x + x$.", kind="math"),
    Question("Which is a fish?", ["Shark", "Whale"]),
    Question("Who wrote Faust?", kind="text"),
]


async def get_messages(question, strategy, name="scripted"):
    model = ScriptedModel(lambda _: "Answer: A", name)
    await solve_with(model, question, strategy)
    return model.requests[0].messages


@pytest.mark.parametrize("question", QUESTIONS)
async def test_detailed_style_omits_the_examples_and_keeps_the_answer_format(question):
    brief = await get_messages(question, CoT(prompt_style="brief"))
    system, user = await get_messages(question, CoT(prompt_style="detailed"))
    assert len(brief) == 6 and user == brief[-1]
    assert "short steps" in brief[0].content and "short steps" not in system.content
    assert system.content.partition("End with")[2] == brief[0].content.partition("End with")[2] != ""


async def test_prompt_style_is_not_stored_in_the_result():
    result = await solve_with(
        ScriptedModel(lambda _: "Answer: 3"), QUESTIONS[0], CoT(prompt_style="detailed")
    )
    assert "prompt_style" not in result.model_dump()["question"]
    assert Result.model_validate_json(result.model_dump_json()).question.text == QUESTIONS[0].text
