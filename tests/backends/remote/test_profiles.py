"""End-to-end questions against nine simulated providers, each with its known failure modes."""

import pytest

from antmoot import SC, Budget, CoT, Debate, MoT
from antmoot.core.errors import ContextOverflowError
from antmoot.core.usage import Price
from tests.support.profiles import PROFILES
from tests.support.remote import make_request, open_remote_model, send_request, solve_at
from tests.support.scripted import reply_in_sequence
from tests.support.server import DROP, Completion, Raw, count_tokens, get_prompt

CORRECT_REPLY = "Each box has 6.\nSo 6 * 7 = 42.\nAnswer: 42"
THINKING = "Perhaps it is 13.\nAnswer: 13\nNo, wait. " * 30
MISSING_KEY_ERROR = "{url} needs a key"
NO_CREDIT_ERROR = "the quota or credit at {url} is exhausted"
EXPECTED_ACCESS_ERRORS = {
    **dict.fromkeys(("vllm", "sglang", "llamacpp", "ollama", "gemini"), MISSING_KEY_ERROR),
    **dict.fromkeys(("openai", "anthropic", "openrouter", "deepseek"), NO_CREDIT_ERROR),
}


@pytest.fixture(params=PROFILES)
def profile(request):
    return PROFILES[request.param]


def reply_correctly(body):
    if "Yes or No" in get_prompt(body):
        return Completion("Yes", labels={"Yes": 0.9, "No": 0.1})
    last = body["messages"][-1]
    return CORRECT_REPLY.removeprefix(last["content"]) if last["role"] == "assistant" else CORRECT_REPLY


@pytest.mark.parametrize("is_known_provider", [True, False], ids=["by prefix", "by url"])
async def test_mot_answers_despite_unsupported_fields(profile, is_known_provider):
    with profile.make_server(reply_correctly) as server:
        result = await solve_at(server, MoT(), prefix=profile.prefix * is_known_provider, prefill=True)
    assert (result.answer, result.stop, result.usage.tokens) == ("42", "agreed", server.usage.tokens)
    assert all("so requests omit it" in warning for warning in result.warnings)
    assert all(body.keys() & {"max_tokens", "max_completion_tokens"} for body in server.requests)
    assert not any("n" in body for body in server.requests)


async def test_reply_logprobs_are_returned_or_omitted_without_warning(profile):
    with profile.make_server(Completion("7", logprob=-1)) as server:
        async with open_remote_model(server=server, prefix=profile.prefix) as (_, model):
            reply = await send_request(model, make_request(return_logprobs=True))
    supports_logprobs = "logprobs" not in (*profile.rejected_fields, *profile.ignored_fields)
    assert (reply.text, reply.logprob) == ("7", -1 if supports_logprobs else None)
    assert "logprobs" not in str(reply.warnings)


async def test_failed_calls_do_not_vote(profile):
    error_in_200 = Raw(200, profile.build_error_body(500, "Answer: 500"))
    failures = [
        profile.make_failed_stream("Answer: 4"),
        profile.make_error(429, "Answer: 429", {"retry-after-ms": 1}),
        profile.make_error(503, "Answer: 503"),
        error_in_200,
        Raw(200, {"choices": None}),
        Raw(502, b"<html>Answer: 502</html>"),
        DROP,
    ]
    with profile.make_server(
        reply_in_sequence(
            CORRECT_REPLY, *(reply for failure in failures for reply in (failure, CORRECT_REPLY))
        )
    ) as server:
        result = await solve_at(server, SC(samples=12), prefix=profile.prefix, concurrency=2)
    assert (result.answer, result.confidence, result.usage.estimated) == ("42", 1, True)
    assert [call.text for call in result.trace.calls if not call.error] == [CORRECT_REPLY] * 12


async def test_access_error_keeps_finished_work_without_retry(profile):
    status, message, fields = profile.access_error
    with profile.make_server(
        reply_in_sequence(CORRECT_REPLY, CORRECT_REPLY, profile.make_error(status, message, **fields))
    ) as server:
        result = await solve_at(server, SC(), prefix=profile.prefix, concurrency=1)
    assert (result.answer, result.stop) == ("42", "error")
    assert result.error.startswith(EXPECTED_ACCESS_ERRORS[profile.prefix].format(url=server.url))
    assert [call.error for call in result.trace.calls].count(result.error) == 1


async def test_thinking_is_separated_and_counted(profile):
    with profile.make_server(CORRECT_REPLY, thinking=THINKING) as server:
        result = await solve_at(server, CoT(reply_tokens=100), prefix=profile.prefix)
    last = result.trace.calls[-1]
    assert (result.answer, result.reasoning) == ("42", CORRECT_REPLY)
    assert last.thinking == (THINKING.strip() if profile.thinking_field else "")
    assert last.usage.completion_tokens == count_tokens(THINKING) + count_tokens(CORRECT_REPLY)


async def test_unfinished_thinking_gives_no_answer(profile):
    with profile.make_server(CORRECT_REPLY, thinking=THINKING) as server:
        result = await solve_at(
            server, SC(samples=2, reply_tokens=50), prefix=profile.prefix, thinking_tokens=50
        )
    assert (result.answer, result.stop) == (None, "no_answer")
    assert "did not finish thinking" in str(result.warnings)


@pytest.mark.parametrize("name", ["mock", "qwen3"])
async def test_small_context_accepts_prompt_that_fits(profile, name):
    with profile.make_server(CORRECT_REPLY, context=2048) as server:
        result = await solve_at(server, CoT(), "Count the eggs. " * 250, prefix=profile.prefix, model=name)
    assert result.reasoning == CORRECT_REPLY


async def test_oversized_prompt_is_sent_once(profile):
    with profile.make_server(CORRECT_REPLY, context=2048) as server:
        async with open_remote_model(server=server, prefix=profile.prefix) as (_, model):
            await send_request(model, make_request())
            initial_calls = server.usage.calls
            with pytest.raises(ContextOverflowError):
                await send_request(model, make_request("Count the eggs. " * 1000))
    assert server.usage.calls == initial_calls + 1


async def test_debate_drops_history_on_context_overflow(profile):
    def reply_verbosely(body):
        return f"{len(server.requests)} {'egg ' * 300}\nAnswer: 42"

    with profile.make_server(reply_verbosely, context=2048) as server:
        strategy = Debate(agents=2, rounds=5, reply_tokens=350)
        result = await solve_at(server, strategy, prefix=profile.prefix)
    assert (result.answer, result.stop) == ("42", "vote")
    assert "went on without its earlier turns" in str(result.warnings)
    answered = [call for call in result.trace.calls if not call.error]
    assert len(answered) == 10
    assert all(result.question.text in str(call.messages) for call in answered)


@pytest.mark.parametrize("budget", [Budget(calls=20), Budget(tokens=9000), Budget(cost=0.01)])
async def test_budget_holds_with_64_concurrent_calls(profile, budget):
    with profile.make_server(CORRECT_REPLY) as server:
        strategy = SC(samples=64, reply_tokens=20)
        result = await solve_at(
            server,
            strategy,
            budget=budget,
            prefix=profile.prefix,
            model="o4-mini",
            thinking_tokens=0,
            price=Price(2, 9),
            concurrency=64,
        )
    assert result.stop.startswith("max_")
    assert server.usage.calls <= (budget.calls or 64)
    assert server.usage.tokens <= (budget.tokens or 10**6)
    assert server.usage.with_cost(Price(2, 9)).cost <= (budget.cost or 1)
    assert result.answer == "42"
