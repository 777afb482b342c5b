"""The contract of every strategy. Usage is checked over HTTP, against the mock server's counts."""

import asyncio
import random
import zlib

import pytest

from antmoot import Budget, Config, Engine, Message, ModelError, Question
from antmoot.core.usage import Price
from antmoot.strategies import STRATEGY_NAMES
from tests.support.scripted import HashingEmbedder, ScriptedModel, solve_with
from tests.support.server import Server, error_response, get_prompt

pytestmark = pytest.mark.parametrize("strategy", STRATEGY_NAMES)

QUESTION = "A box holds 6 eggs. How many are in 7 boxes?"
MALFORMED_REPLIES = [
    "",
    " \n",
    "{" * 3000,
    "<think>",
    "\x00\x1b[2J",
    "Answer:",
    "9" * 5000,
    "```python\n1/0",
    "Yes 1 A",
]


def generate_random_reply(text, seed, labels):
    """Return a pseudorandom reply that depends only on the arguments."""
    rng = random.Random(zlib.crc32(f"{text}{seed}".encode()))
    if labels:
        return rng.choice(labels)
    steps = [f"Then {rng.randint(1, 3)} * 7 = {rng.randint(1, 3)}." for _ in range(rng.randint(0, 2))]
    return "\n".join([*steps, f"Answer: {rng.randint(41, 43)}"])


def reply_randomly(request):
    return generate_random_reply((request.messages, request.prefill), request.seed, request.labels)


def respond_randomly(body):
    labels = ("Yes", "No", "No", "1", "2") if body.get("max_tokens", 99) <= 16 else ()
    return generate_random_reply(get_prompt(body), body.get("seed"), labels)


async def solve_over_http(server, strategy, **options):
    config = Config(
        models={"m": {"model": "mock", "base_url": server.url, "input_price": 1, "output_price": 2}}
    )
    async with Engine("m", config=config, embedder=HashingEmbedder()) as engine:
        return await engine.solve(QUESTION, strategy, **options)


@pytest.fixture(autouse=True)
async def assert_no_pending_tasks():
    yield
    assert asyncio.all_tasks() == {asyncio.current_task()}


@pytest.mark.parametrize("budget", [Budget(), Budget(calls=5), Budget(tokens=1500), Budget(cost=0.002)])
async def test_strategy_respects_budget_and_reports_server_usage(strategy, budget):
    with Server(respond_randomly) as server:
        result = await solve_over_http(server, strategy, budget=budget)
    client_usage, server_usage = result.usage, server.usage
    assert (client_usage.calls, client_usage.prompt_tokens) == (
        server_usage.calls,
        server_usage.prompt_tokens,
    )
    assert client_usage.completion_tokens == server_usage.completion_tokens
    assert client_usage.cost == pytest.approx(server_usage.with_cost(Price(1, 2)).cost)
    assert 0 < server_usage.calls <= (budget.calls or 10**4)
    assert server_usage.tokens <= (budget.tokens or 10**7)
    assert client_usage.cost <= (budget.cost or 10)
    assert result.answer in ("41", "42", "43")


async def test_strategy_counts_retried_and_failed_calls(strategy):
    def fail_every_fifth_request(body):
        should_fail = len(server.requests) % 5 == 1
        return error_response(503, headers={"retry-after-ms": "1"}) if should_fail else respond_randomly(body)

    with Server(fail_every_fifth_request) as server:
        result = await solve_over_http(server, strategy)
    assert result.usage.calls == server.usage.calls
    assert result.answer in ("41", "42", "43")


@pytest.mark.parametrize("prefills", [False, True])
async def test_strategy_is_deterministic_under_random_latencies(strategy, prefills):
    async def solve_with_latencies(latency_seed):
        rng = random.Random(latency_seed)
        model = ScriptedModel(reply_randomly, prefills=prefills, latency=lambda _: rng.random() / 500)
        result = await solve_with(model, QUESTION, strategy, seed=3)
        timing_fields = {"calls": {"__all__": {"start", "end"}}, "notes": {"__all__": {"time"}}}
        return result.model_dump(exclude={"seconds": True, "trace": timing_fields})

    assert await solve_with_latencies(1) == await solve_with_latencies(2) == await solve_with_latencies(3)


@pytest.mark.parametrize("reply", MALFORMED_REPLIES, ids=range(len(MALFORMED_REPLIES)))
async def test_strategy_handles_malformed_replies(strategy, reply):
    result = await solve_with(ScriptedModel(lambda _: reply, prefills=True), QUESTION, strategy)
    assert result.error is None and result.usage.calls > 0
    if not any(character.isdigit() for character in reply):
        assert (result.answer, result.stop) == (None, "no_answer")


async def test_strategy_raises_when_every_call_fails(strategy):
    def raise_model_error(_):
        raise ModelError("Answer: 500")

    with pytest.raises(ModelError, match="500"):
        await solve_with(raise_model_error, QUESTION, strategy)


async def test_strategy_leaves_no_request_in_flight_after_timeout_or_cancellation(strategy):
    model = ScriptedModel(reply_randomly, latency=lambda _: 60)
    result = await solve_with(model, QUESTION, strategy, budget=Budget(seconds=0.05))
    assert (result.stop, result.usage.calls, model.in_flight) == ("timeout", len(model.requests), 0)

    task = asyncio.create_task(solve_with(model, QUESTION, strategy))
    await asyncio.sleep(0.05)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert model.in_flight == 0


async def test_strategy_never_returns_answer_that_fails_check(strategy):
    result = await solve_with(reply_randomly, QUESTION, strategy, check=lambda answer: answer == "43")
    assert (result.answer, result.verified) in (("43", True), (None, False))


@pytest.mark.parametrize(
    ("question", "reply", "answer"),
    [
        (Question("Which floats?", ["iron", "cork"]), "Cork is light.\nAnswer: B", "B"),
        (
            Question("Who rang?", context=["At noon the baker rang."]),
            "It says so.\nAnswer: the baker",
            "the baker",
        ),
        (Question("Simplify $2/6$.", kind="math"), "Halve both.\nAnswer: \\frac{1}{3}", "1/3"),
        (Question("Write a poem.", history=[Message("system", "Be brief.")]), "Rain\nfalls", "Rain\nfalls"),
    ],
)
async def test_strategy_sends_complete_question_of_every_kind(strategy, question, reply, answer):
    model = ScriptedModel(lambda request: request.labels[0] if request.labels else reply)
    assert (await solve_with(model, question, strategy)).answer == answer
    prompt_text = "".join(message.content for message in model.requests[0].messages)
    parts = [
        question.text,
        *question.choices,
        *question.context,
        *(turn.content for turn in question.history),
    ]
    assert all(part in prompt_text for part in parts)
