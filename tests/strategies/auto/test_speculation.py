"""`auto` with `low_latency`: the result of a sequential search, from concurrent attempts."""

import asyncio
import random

import pytest

from antmoot import Auto, Budget, Engine, ModelError, Question, Usage
from antmoot.backends.journal import Journal, JournaledModel
from antmoot.core.ports import Capacity
from tests.strategies.auto.support import QUESTION, make_answering_model
from tests.support.scripted import ScriptedModel, get_purposes, reply_in_sequence, solve_with
from tests.support.server import Server

LOW_LATENCY = Auto(low_latency=True)


def make_noisy_model(question_index, name="scripted", default_thinking=None):
    """Return a model whose answer, failure and latency depend only on the request."""

    def create_rng(request):
        return random.Random(f"{name}/{question_index}/{request.seed}/{request.prefill}")

    def script(request):
        if (answer := create_rng(request).choice([1, 1, 1, 1, 2, 2, 3, 4, None])) is None and request.seed:
            raise ModelError("rejected")
        return f"{request.seed} steps.\nAnswer: {answer or 5}"

    model = ScriptedModel(script, name, prefills=True, latency=lambda request: request.seed % 4 / 1000)
    model.capacity = Capacity(default_thinking=default_thinking)
    return model


def make_stalling_model(reply_count):
    """Return a model that answers 12 to the first `reply_count` requests, and never answers the others."""

    async def script(request):
        if model.requests.index(request) >= reply_count:
            await asyncio.Event().wait()
        return f"{request.seed} steps.\nAnswer: 12"

    model = ScriptedModel(script)
    return model


def get_decisions(result):
    evidence = [(note.data["expert"], note.data["model"], note.data["answer"]) for note in result.trace.notes]
    return result.answer, result.confidence, result.votes, result.stop, evidence


@pytest.mark.parametrize(
    ("options", "model_names", "default_thinking"),
    [
        ({}, ["scripted"], None),
        ({"effort": "high"}, ["scripted"], False),
        ({"methods": "draft+sample+quote+judge"}, ["scripted"], None),
        ({}, ["small", "medium", "large"], None),
    ],
)
async def test_decisions_equal_those_of_a_sequential_search(options, model_names, default_thinking):
    for index in range(20):
        expected, actual = [
            await solve_with(
                [make_noisy_model(index, name, default_thinking) for name in model_names],
                QUESTION,
                Auto(low_latency=low_latency, **options),
            )
            for low_latency in (False, True)
        ]
        assert get_decisions(actual) == get_decisions(expected)


@pytest.mark.parametrize(("width", "expected_count"), [(1, 4), (3, 3), (100, 8)])
async def test_unneeded_attempts_are_cancelled_and_counted(width, expected_count):
    model = make_stalling_model(reply_count=2)
    result = await solve_with(model, QUESTION, Auto(low_latency=True, width=width))
    assert (result.answer, result.stop, result.warnings) == ("12", "confident", [])
    assert [call.error for call in result.trace.calls] == [None] * 2 + ["cancelled"] * (expected_count - 2)
    assert (result.usage.calls, model.max_in_flight, model.in_flight) == (expected_count, expected_count, 0)
    assert result.usage.prompt_tokens == Usage.total(map(model.quote, model.requests)).prompt_tokens


async def test_verified_answer_cancels_the_other_attempts():
    result = await solve_with(make_stalling_model(1), QUESTION, LOW_LATENCY, check=lambda text: text == "12")
    assert (result.stop, result.usage.calls) == ("verified", 4)


async def test_unused_replies_do_not_lower_field_confidence():
    schema = {"type": "object", "properties": {"total": {"type": "integer"}}}
    # The greedy draft, which is scheduled first, gets the last reply.
    model = ScriptedModel(
        reply_in_sequence(*(f'{{"total": {total}}}' for total in (1, 2, 2, 1))),
        latency=lambda request: 0 if request.temperature else 0.02,
    )
    question = Question("Extract the total.")
    result = await solve_with(model, question, LOW_LATENCY, output=schema)
    expected = await solve_with(reply_in_sequence('{"total": 1}'), question, "auto", output=schema)
    assert (result.value, result.usage.calls) == ({"total": 1}, 4)
    assert result.field_confidence == expected.field_confidence


async def test_last_model_of_a_pool_is_not_called_speculatively():
    small, large = make_answering_model(7, name="small"), make_answering_model(7, name="large")
    await solve_with([small, large], QUESTION, LOW_LATENCY)
    assert (small.max_in_flight, large.requests) == (2, [])


async def test_no_attempts_are_started_that_thinking_would_replace():
    model = make_answering_model(1, 2, 3)
    model.capacity = Capacity(default_thinking=False)
    assert get_purposes(await solve_with(model, QUESTION, LOW_LATENCY)) == ["draft", "sample", "think"]


@pytest.mark.parametrize(("answers", "expected_stop"), [((1, 1), "confident"), ((1, 2), "max_calls")])
async def test_call_budget_limits_the_wave(answers, expected_stop):
    result = await solve_with(make_answering_model(*answers), QUESTION, LOW_LATENCY, budget=Budget(calls=2))
    assert (result.answer, result.stop, result.usage.calls) == ("1", expected_stop, 2)


async def test_timeout_returns_the_recorded_answer():
    result = await solve_with(make_stalling_model(1), QUESTION, LOW_LATENCY, budget=Budget(seconds=0.5))
    assert (result.answer, result.stop, result.usage.calls) == ("12", "timeout", 4)


async def test_error_is_raised_if_every_attempt_fails():
    with pytest.raises(ModelError, match="rejected"):
        await solve_with(reply_in_sequence(ModelError("rejected")), QUESTION, LOW_LATENCY)


async def test_replay_does_not_resend_cancelled_calls(tmp_path):
    model = make_stalling_model(reply_count=2)
    for _ in range(2):
        with Journal(tmp_path) as journal:
            result = await solve_with(JournaledModel(model, journal), QUESTION, LOW_LATENCY)
        assert (result.answer, len(model.requests)) == ("12", 4)


async def test_attempts_keep_their_seeds_at_a_server_that_merges_samples():
    with Server(lambda body: f"Answer: {body.get('seed', 0) % 3}", max_choices=8) as server:
        async with Engine("mock", base_url=server.url) as engine:
            expected, actual = [await engine.solve(QUESTION, auto) for auto in (Auto(), LOW_LATENCY)]
    assert {body.get("n", 1) for body in server.requests} == {1}
    assert get_decisions(actual) == get_decisions(expected)
