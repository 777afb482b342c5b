"""`auto` with a verifier, with programs, and on labels, tool calls and code."""

import pytest

from antmoot import Auto, Budget, Question, Reply, Usage
from antmoot.core.ports import Capacity
from antmoot.core.question import Tool, ToolCall
from antmoot.strategies.auto.policy import Policy
from tests.strategies.auto.support import QUESTION, make_answering_model, write_gate
from tests.support.scripted import ScriptedModel, get_last_prompt, get_purposes, reply_in_sequence, solve_with
from tests.support.weather import PARAMETERS


def score_seven(question, text):
    return 0.95 if text.endswith("7") else 0.05


async def test_verifier_overrules_agreeing_wrong_answers():
    result = await solve_with(make_answering_model(1, 1, 7, 7), QUESTION, Auto(verifier=score_seven))
    assert result.answer == "7"
    assert (await solve_with(make_answering_model(1, 1, 7, 7), QUESTION, "auto")).answer == "1"


@pytest.mark.parametrize(("high", "low"), [(9, 1), (-1.5, -6)])
async def test_scores_outside_unit_interval_are_relative_to_best(high, low):
    auto = Auto(verifier=lambda _, text: high if text.endswith("7") else low, attempts=3, width=3)
    assert (await solve_with(make_answering_model(1, 7, 1), QUESTION, auto)).answer == "7"
    assert (await solve_with(make_answering_model(1, 2, 2), QUESTION, auto)).answer == "2"


async def test_untrained_verifier_does_not_replace_second_attempt():
    result = await solve_with(make_answering_model(7, 7), QUESTION, Auto(verifier=lambda *_: 1.0))
    assert result.usage.calls == 2


async def test_attempt_counts_when_budget_refuses_its_verification():
    result = await solve_with(
        make_answering_model(7), QUESTION, Auto(verifier="judge"), budget=Budget(calls=1)
    )
    assert (result.answer, result.stop, len(result.trace.notes)) == ("7", "max_calls", 1)


async def test_gate_is_not_calibrated_with_another_verifier(tmp_path):
    auto = Auto(gate=write_gate(tmp_path), verifier=score_seven)
    result = await solve_with(make_answering_model(7, 7), QUESTION, auto)
    assert not result.is_calibrated and "the gate's verifier is none" in result.warnings[0]


@pytest.mark.parametrize(("attempts", "expected"), [(None, ("42", "confident")), (2, ("41", "attempts"))])
async def test_lone_program_does_not_confidently_overrule_draft(tmp_path, attempts, expected):
    draft, program, sample = Policy.create_untrained(1).with_methods(["draft", "program", "sample"]).actions
    actions = [draft, program.model_copy(update={"weight": 7}), sample.model_copy(update={"weight": 7})]
    script = reply_in_sequence("Add.\nAnswer: 42", "print(41)", "Count.\nAnswer: 42")
    auto = Auto(gate=write_gate(tmp_path, actions=actions), attempts=attempts)
    result = await solve_with(script, QUESTION, auto)
    assert get_purposes(result)[:2] == ["draft", "program"]
    assert (result.answer, result.stop) == expected


async def test_label_probability_decides_calls_and_ranks_confidence():
    async def classify(probability):
        reply = Reply("bug", Usage(calls=1), labels={"bug": probability})
        return await solve_with(
            lambda _: reply, Question("It crashes.", kind="label", labels=["bug", "billing"]), "auto"
        )

    certain, uncertain = await classify(0.99), await classify(0.6)
    assert (certain.answer, certain.usage.calls, uncertain.usage.calls) == ("bug", 1, 2)
    assert uncertain.confidence < certain.confidence < 0.9


async def test_record_is_sampled_until_every_field_has_a_lead():
    records = ['{"a": 9, "b": 2}', '{"a": 1, "b": 8}', '{"a": 1, "b": 2}', '{"a": 1, "b": 2}', "{}"]
    question = Question("Extract.", kind="json", json_schema={"type": "object"})
    model = ScriptedModel(reply_in_sequence(*records))
    result = await solve_with(model, question, "auto")
    assert (result.value, result.usage.calls, result.stop) == ({"a": 1, "b": 2}, 4, "confident")
    assert all(request.json_schema for request in model.requests)


async def test_tool_calls_are_voted_on():
    replies = [
        Reply("", Usage(calls=1), tool_calls=(ToolCall("get_weather", f'{{"city": "{city}"}}', "call_1"),))
        for city in ["Bergen", "Oslo", "Oslo", "Oslo"]
    ]
    question = Question("Weather in Oslo?", kind="tools", tools=[Tool("get_weather")])
    result = await solve_with(reply_in_sequence(*replies), question, "auto")
    assert (result.value[0]["arguments"], result.usage.calls) == ('{"city": "Oslo"}', 4)


@pytest.mark.parametrize(
    ("first_call", "request_limit", "expected_choice"),
    [
        (ToolCall("get_weather", '{"city": 4}'), None, "required"),
        (ToolCall("get_weather", '{"city": 4}'), 8, "auto"),
        (ToolCall("get_weather", '{"city": "Oslo"}'), None, "auto"),
        (ToolCall("get_time", "{}"), None, "auto"),
        (None, None, "auto"),
    ],
)
async def test_embedded_model_must_call_after_invalid_arguments(first_call, request_limit, expected_choice):
    first_reply = Reply("", Usage(calls=1), tool_calls=(first_call,) if first_call else ())
    valid_reply = Reply("", Usage(calls=1), tool_calls=(ToolCall("get_weather", '{"city": "Oslo"}'),))
    model = ScriptedModel(reply_in_sequence(first_reply, *[valid_reply] * 7))
    model.capacity = Capacity(max_concurrent_requests=request_limit)
    question = Question("Weather in Oslo?", kind="tools", tools=[Tool("get_weather", parameters=PARAMETERS)])
    result = await solve_with(model, question, "auto")
    assert result.value[0]["arguments"] == '{"city": "Oslo"}'
    assert [request.tool_choice for request in model.requests[:2]] == ["auto", expected_choice]


async def test_code_attempt_receives_message_of_failed_check():
    def check(code):
        assert "+" in code, "add(1, 2) is not 3"
        return True

    model = ScriptedModel(
        reply_in_sequence(*(f"```python\nadd = lambda a, b: a {sign} b\n```" for sign in "-+"))
    )
    result = await solve_with(model, Question("Write add.", kind="code"), "auto", check=check)
    assert (result.answer, result.stop) == ("add = lambda a, b: a + b", "verified")
    assert "add(1, 2) is not 3" in get_last_prompt(model.requests[1])
