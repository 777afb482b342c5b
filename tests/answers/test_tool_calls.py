"""The output type of tool calls."""

import pytest

from antmoot import SC, Message, Question, Reply, Usage
from antmoot.answers import is_correct
from antmoot.answers.declaration import declare_output
from antmoot.core.question import ToolCall
from tests.support.scripted import ScriptedModel, reply_in_sequence, solve_with

PARAMETERS = {
    "type": "object",
    "properties": {"city": {"type": "string"}, "days": {"type": "number", "default": 1}},
    "required": ["city"],
}
TOOLS = [{"type": "function", "function": {"name": "get_weather", "parameters": PARAMETERS}}]
OSLO, ROME, BERN = (f'{{"city": "{city}"}}' for city in ("Oslo", "Rome", "Bern"))


def build_reply(*arguments, name="get_weather", call_id=""):
    return Reply("", Usage(calls=1), tool_calls=tuple(ToolCall(name, text, call_id) for text in arguments))


async def vote_on(*replies, question="What is the weather?", **keywords):
    strategy = SC(samples=len(replies))
    return await solve_with(reply_in_sequence(*replies), question, strategy, tools=TOOLS, **keywords)


def get_arguments(result):
    return [call.arguments for call in result.tool_calls]


async def test_tool_calls_vote_on_canonical_arguments_and_keep_their_spelling():
    spelling = '{"days":1.0,  "city":"Oslo"}'
    result = await vote_on(build_reply(ROME), build_reply(spelling, call_id="call_1"), build_reply(OSLO))
    assert result.tool_calls == (ToolCall("get_weather", spelling, "call_1"),)


@pytest.mark.parametrize("call_id", ["", "repeated", "not valid"])
async def test_tool_calls_vote_as_a_set_and_get_distinct_ids(call_id):
    result = await vote_on(
        build_reply(OSLO), build_reply(OSLO, ROME, call_id=call_id), build_reply(ROME, OSLO)
    )
    assert get_arguments(result) == [OSLO, ROME]
    assert len({call.id for call in result.tool_calls if call.id and " " not in call.id}) == 2


async def test_tool_calls_vote_on_call_against_no_call_first():
    calls = [build_reply(OSLO), build_reply(ROME), build_reply(BERN)]
    assert get_arguments(await vote_on("Which city?", "Which city?", *calls)) == [OSLO]
    result = await vote_on(calls[0], calls[0], "Which city?", "Where are you?", "For which city?")
    assert (result.answer, result.tool_calls) == ("Which city?", ())


@pytest.mark.parametrize(
    "invalid", [build_reply(OSLO, name="other"), build_reply("{}"), build_reply('{"city"')]
)
async def test_tool_calls_that_are_invalid_abstain(invalid):
    assert get_arguments(await vote_on(invalid, invalid, build_reply(ROME))) == [ROME]


async def test_tool_choice_excludes_other_replies():
    replies = ["No.", "No.", build_reply(OSLO)]
    assert get_arguments(await vote_on(*replies, question=Question("Hi", tool_choice="required"))) == [OSLO]
    assert (
        await vote_on(replies[2], *replies[1:], question=Question("Hi", tool_choice="none"))
    ).answer == "No."


async def test_tool_calls_survive_a_key_function():
    result = await vote_on(build_reply(ROME), build_reply(OSLO), build_reply(OSLO.lower()), key=str.lower)
    assert get_arguments(result) == [OSLO]


async def test_turn_after_a_tool_result_is_voted_on():
    turns = (
        Message("assistant", "", (ToolCall("get_weather", OSLO, "a"),)),
        Message("tool", "18", tool_call_id="a"),
    )
    model = ScriptedModel(reply_in_sequence("It is 81 °C in Oslo.", "It is 18 °C in Oslo.", "Oslo: 18 °C."))
    result = await solve_with(model, Question("Weather?", tool_turns=turns), SC(samples=3), tools=TOOLS)
    assert result.answer == "It is 18 °C in Oslo."
    assert {request.messages for request in model.requests} == {(Message("user", "Weather?"), *turns)}
    assert all(request.tools[0].name == "get_weather" for request in model.requests)


async def test_text_reply_beside_tools_must_match_the_schema():
    result = await vote_on(
        "Sunny.", "Sunny.", '{"sky": "clear"}', output={"required": ["sky"], "type": "object"}
    )
    assert result.answer == '{"sky": "clear"}'


async def test_tool_calls_grading():
    question = declare_output(Question("Weather?"), tools=TOOLS)
    answer = (await vote_on(build_reply(OSLO))).answer
    assert await is_correct(
        answer, '[{"name": "get_weather", "arguments": {"days": 1, "city": "Oslo"}}]', question
    )
    assert not await is_correct(answer, answer.replace("Oslo", "Rome"), question)
    assert not await is_correct(answer, "[]", question)
    assert await is_correct("Which city?", "[]", question)
