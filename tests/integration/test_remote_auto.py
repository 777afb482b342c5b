"""`auto` against a remote server. It requests log-probabilities and makes its attempts sequentially."""

import asyncio

import pytest

import antmoot
from antmoot import ModelError
from antmoot.core.sampling_check import IDENTICAL_SAMPLES_WARNING, MIN_PROMPTS
from tests.support.arithmetic_questions import make_solution, make_sum_questions
from tests.support.flaky import FAILURES
from tests.support.profiles import PROFILES
from tests.support.remote import solve_at
from tests.support.scripted import reply_in_sequence
from tests.support.server import HANG, Completion, Server, error_response, get_prompt

CORRECT_REPLY = Completion("So 6 * 7 = 42.\nAnswer: 42", logprob=-0.1)


@pytest.mark.parametrize("thinking", ["", "Answer: 13\nNo, wait. " * 500], ids=["plain", "thinking"])
@pytest.mark.parametrize("name", PROFILES)
async def test_auto_answers_at_unknown_provider(name, thinking):
    with PROFILES[name].make_server(CORRECT_REPLY.text, thinking=thinking) as server:
        result = await solve_at(server, None)
    assert (result.answer, result.stop, result.reasoning) == ("42", "confident", CORRECT_REPLY.text)


async def test_auto_excludes_failed_calls_from_observations():
    for failure in FAILURES:
        with Server(reply_in_sequence(failure, CORRECT_REPLY, failure, CORRECT_REPLY)) as server:
            result = await solve_at(server, None)
        assert [note.data["answer"] for note in result.trace.notes] == ["42", "42"]
        assert result.warnings == []


@pytest.mark.parametrize(
    ("failure", "expected_calls"),
    [(error_response(503), 8), (error_response(400, "against our policy"), 3), (HANG, 2)],
)
async def test_auto_does_not_reuse_prompt_that_failed_twice(failure, expected_calls):
    with Server(failure) as server:
        with pytest.raises(ModelError) as caught:
            await solve_at(server, None, timeout=0.5 if failure is HANG else None)
        assert caught.value.result.usage.calls == expected_calls


async def test_auto_reuses_prompt_that_succeeded_between_failures():
    rejection = error_response(400, "against our policy")
    script = reply_in_sequence(Completion("Hm.", logprob=-1), rejection, "Hm?", rejection, CORRECT_REPLY)
    with Server(script) as server:
        assert (await solve_at(server, None)).answer == "42"


async def test_auto_answers_when_logprobs_cause_server_errors():
    with Server(lambda body: error_response(500) if "logprobs" in body else CORRECT_REPLY) as server:
        result = await solve_at(server, None)
    assert (result.answer, result.warnings) == ("42", [])
    assert ["logprobs" in body for body in server.requests] == [True, True, False, False]


@pytest.mark.parametrize(
    "replies", [[error_response(500)], [CORRECT_REPLY, error_response(500), error_response(500)]]
)
async def test_logprobs_stay_enabled_after_unrelated_errors(replies):
    with Server(reply_in_sequence(*replies, CORRECT_REPLY)) as server:
        await solve_at(server, None)
    assert all("logprobs" in body for body in server.requests)


@pytest.mark.parametrize("seeded", [False, True])
async def test_batch_warns_of_identical_samples(tmp_path, seeded):
    def respond(body):
        varies = seeded and len(server.requests) > 2 * MIN_PROMPTS
        return f"{'Let me think. ' * 6}{varies and body.get('seed')}\n{make_solution(get_prompt(body))}"

    with Server(respond) as server:
        options = {"model": "mock", "base_url": server.url, "out": tmp_path, "parallel": 1}
        answers = await asyncio.to_thread(antmoot.run, make_sum_questions(MIN_PROMPTS + 1), **options)
    assert answers.status.warnings == (set() if seeded else {IDENTICAL_SAMPLES_WARNING})
