"""`auto` on reasoning models: when it thinks, and when it accepts a first answer."""

import re
from collections import Counter

import pytest

import antmoot
from antmoot import Auto, Budget, Engine, Question, Reply, Usage
from antmoot.core.ports import Capacity
from tests.strategies.auto.support import QUESTION, make_answering_model, write_gate
from tests.support.scripted import ScriptedModel, get_last_prompt, get_purposes, reply_in_sequence, solve_with


def make_switchable_model(*answers, default_thinking=False):
    model = make_answering_model(*answers)
    model.capacity = Capacity(default_thinking=default_thinking)
    return model


def get_efforts(model):
    return [request.reasoning_effort for request in model.requests]


@pytest.mark.parametrize(
    ("default_thinking", "expected_efforts"),
    [(False, [None, None, "medium"]), (True, ["none", "none", "medium"])],
)
async def test_model_thinks_after_cheap_attempts_disagree(default_thinking, expected_efforts):
    model = make_switchable_model(1, 2, 3, default_thinking=default_thinking)
    result = await solve_with(model, QUESTION, "auto")
    assert (result.answer, get_purposes(result)) == ("3", ["draft", "sample", "think"])
    assert get_efforts(model) == expected_efforts


@pytest.mark.parametrize(("request_limit", "expected_temperature"), [(None, 0), (8, 0.7)])
async def test_only_an_embedded_model_chooses_its_thinking_temperature(request_limit, expected_temperature):
    model = make_answering_model(1, 2, 3)
    model.capacity = Capacity(max_concurrent_requests=request_limit, default_thinking=False)
    await solve_with(model, QUESTION, "auto")
    assert model.requests[2].temperature == expected_temperature


async def test_model_does_not_think_after_cheap_attempts_agree():
    model = make_switchable_model(1, 1, default_thinking=True)
    await solve_with(model, QUESTION, "auto")
    assert get_efforts(model) == ["none", "none"]


@pytest.mark.parametrize("effort", ["none", "high"])
async def test_explicit_reasoning_effort_applies_to_every_attempt(effort):
    model = make_switchable_model(1, 2, 2)
    await solve_with(model, QUESTION, Auto(reasoning_effort=effort))
    assert get_efforts(model) == [effort] * 3


async def test_gate_gets_no_thinking_action(tmp_path):
    model = make_switchable_model(1, 2, 2)
    await solve_with(model, QUESTION, Auto(gate=write_gate(tmp_path)))
    assert get_efforts(model) == [None] * 3


@pytest.mark.parametrize(
    ("effort", "answers", "expected_count"),
    [
        ("medium", [1, 1], 2),
        ("medium", [2, 1, 1, 1], 4),
        ("medium", [1, 2] * 5, 8),
        ("high", [1, 1, 1], 3),
        ("high", [1, 2] * 9 + [1], 21),
    ],
)
async def test_reasoning_model_is_sampled_until_an_answer_has_the_required_lead(
    effort, answers, expected_count
):
    usage = Usage(calls=1, completion_tokens=5000)
    replies = [
        Reply(f"Answer: {answer}", usage, thinking=chr(256 + index)) for index, answer in enumerate(answers)
    ]
    result = await solve_with(reply_in_sequence(*replies), QUESTION, Auto(effort=effort))
    assert (result.answer, result.usage.calls) == ("1", expected_count)


def make_reasoning_model(get_answer, get_length):
    """Return a model that always thinks. Both functions take the number of the question "Problem N"."""

    def script(request):
        index = int(re.findall(r"Problem (\d+)", get_last_prompt(request))[-1])
        usage = Usage(calls=1, completion_tokens=get_length(index))
        return Reply(f"Answer: {get_answer(index, request)}", usage, thinking=str(request.seed))

    return ScriptedModel(script)


async def count_calls(get_answer, get_length, question_count, auto):
    """Return the number of calls for each question."""
    async with Engine(make_reasoning_model(get_answer, get_length)) as engine:
        questions = [Question(f"Problem {index}", kind="number") for index in range(question_count)]
        return [(await engine.solve(question, auto)).usage.calls for question in questions]


@pytest.mark.parametrize("scale", [300, 30_000])
async def test_short_first_answers_are_accepted_after_earlier_ones_were_confirmed(scale):
    calls = await count_calls(lambda *_: 42, lambda index: scale * (1 + index % 2), 90, Auto())
    assert set(calls[:50]) == set(calls[51::2]) == {2}
    assert calls[50::2].count(1) == 18  # One short answer in ten is confirmed anyway.


async def test_first_answers_are_confirmed_if_earlier_ones_were_overturned():
    def get_answer(index, request):
        return 41 if index % 10 == 0 and not request.temperature else 42

    assert min(await count_calls(get_answer, lambda index: 500 + index % 7, 90, Auto())) == 2


def test_resumed_run_sends_no_request_twice(tmp_path):
    model = make_reasoning_model(lambda *_: 42, lambda index: 500 + index * 37 % 100)
    rows = [{"question": Question(f"Problem {index}", kind="number"), "answer": "42"} for index in range(120)]
    options = {"model": model, "out": tmp_path, "progress": False, "concurrency": 1}
    antmoot.evaluate(rows, "auto", total=Budget(calls=131), **options)
    first_calls = [row.result.usage.calls for row in antmoot.load_results(tmp_path)]
    assert len(first_calls) < len(rows)
    assert 1 in first_calls

    antmoot.evaluate(rows, "auto", **options)
    assert [row.result.answer for row in antmoot.load_results(tmp_path)] == ["42"] * len(rows)
    assert set(Counter((get_last_prompt(request), request.seed) for request in model.requests).values()) == {
        1
    }
