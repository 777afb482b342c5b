import re

from antmoot import MoA, Question
from tests.support.scripted import ScriptedModel, get_last_prompt, reply_in_sequence, solve_with

QUESTION = "How many legs have 3 cats?"


def make_counting_model():
    return ScriptedModel(reply_in_sequence(*(f"Answer: {number}" for number in range(1, 10))))


async def test_moa_layer_reads_only_previous_layer():
    model = make_counting_model()
    result = await solve_with(model, QUESTION, MoA())
    answers_in_prompts = [
        "".join(re.findall(r"Answer: (\d)", get_last_prompt(request))) for request in model.requests
    ]
    assert answers_in_prompts == [""] * 4 + ["1234"] * 4 + ["5678"]
    assert (result.answer, model.max_in_flight) == ("9", 4)
    assert "one model" in result.details["proposers"]


async def test_moa_pool_proposes_and_central_model_aggregates():
    pool = [ScriptedModel(lambda _, name=name: f"Answer: {len(name)}", name) for name in ("a", "bb", "ccc")]
    result = await solve_with(pool, QUESTION, MoA(layers=2))
    assert [call.model for call in result.trace.calls] == ["a", "bb", "ccc", "ccc"]
    assert (result.answer, result.details["proposers"]) == ("3", "the pool")


async def test_moa_stops_at_verified_proposal():
    result = await solve_with(make_counting_model(), QUESTION, MoA(), check=lambda answer: answer == "2")
    assert (result.answer, result.stop, result.usage.calls) == ("2", "verified", 4)


async def test_moa_excludes_truncated_proposal():
    model = ScriptedModel(reply_in_sequence("and so on " * 100, "Answer: 12", "Answer: 12"))
    await solve_with(model, QUESTION, MoA(layers=2, samples=2, reply_tokens=20))
    assert "so on" not in get_last_prompt(model.requests[-1])


async def test_moa_open_ended_answer_is_aggregator_text():
    script = reply_in_sequence("Rain falls.", "Rain drums.", "Rain falls and drums.")
    result = await solve_with(script, Question("Write about rain.", kind="open"), MoA(layers=2, samples=2))
    assert result.answer == "Rain falls and drums."


async def test_moa_restates_question_unless_long():
    async def get_aggregation_prompt(question):
        model = make_counting_model()
        await solve_with(model, question, MoA(layers=2))
        return get_last_prompt(model.requests[-1])

    assert (await get_aggregation_prompt(QUESTION)).endswith(f"in full.\n\nThe question again: {QUESTION}")
    assert (await get_aggregation_prompt("They sit on a mat. " * 200 + QUESTION)).count(QUESTION) == 1


async def test_moa_merge_continues_prefilled_first_step():
    script = ["Answer: 11", " 3 * 4 = 12.\nAnswer: 12"]
    prefill_model, chat_model = (
        ScriptedModel(reply_in_sequence(*script), prefills=prefills) for prefills in (True, False)
    )
    result = await solve_with(prefill_model, QUESTION, MoA(layers=2, samples=1))
    assert prefill_model.requests[-1].prefill.endswith("\nStep 1:")
    assert (result.answer, result.reasoning) == ("12", "Step 1: 3 * 4 = 12.\nAnswer: 12")
    result = await solve_with(chat_model, QUESTION, MoA(layers=2, samples=1))
    assert result.reasoning == "3 * 4 = 12.\nAnswer: 12"
