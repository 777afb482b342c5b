"""Error responses, timeouts, rate limits and outages."""

import asyncio
import json
import random
import time
from email.utils import formatdate

import pytest

from antmoot.backends.remote import rate_limit
from antmoot.core import retries
from antmoot.core.budget import Budget
from antmoot.core.errors import CallCancelled, ContextOverflowError, FatalError, ModelError, TransientError
from antmoot.core.usage import Price, Usage
from tests.support.remote import make_request, make_run, open_remote_model, wait_until
from tests.support.scripted import reply_in_sequence
from tests.support.server import DROP, HANG, TRICKLE, Completion, Raw, Server, error_response

HTML_BODY = b"<html><body>Bad gateway</body></html>"
PARTIAL_CHOICE = {"message": {"content": "It is 1"}}
CREDIT_BALANCE_CHOICE = {"message": {"content": "The credit balance is 5"}}


@pytest.mark.parametrize(
    ("reply", "error_class", "expected_message"),
    [
        (error_response(401), FatalError, "needs a key"),
        (Raw(400, [{"error": {"message": "API key not valid."}}]), FatalError, "key"),
        (error_response(402), FatalError, "quota or credit"),
        (error_response(402, "over budget", headers={"retry-after": 1}), TransientError, "rate"),
        (error_response(403), FatalError, "denied access"),
        (Raw(403, HTML_BODY), TransientError, "HTML, not JSON"),
        (error_response(429, type="insufficient_quota"), FatalError, "quota or credit"),
        (error_response(429, headers={"retry-after": 3600}), FatalError, "3,600 seconds"),
        (error_response(404, "model 'mock' not found"), FatalError, "no model 'mock'"),
        (Raw(404, {"detail": "Not Found"}), FatalError, "check the URL"),
        (Raw(307, headers={"location": "/v1/chat/completions"}), FatalError, "check the URL"),
        (error_response(400, code="context_length_exceeded"), ContextOverflowError, "too long"),
        (
            error_response(500, "the request exceeds the available context size"),
            ContextOverflowError,
            "too long",
        ),
        (
            Raw(400, {"object": "error", "message": "over the context length"}),
            ContextOverflowError,
            "too long",
        ),
        (error_response(400, "no\n\x1b[2Jgood"), ModelError, "HTTP 400: no [2Jgood"),
        (error_response(403, "your input was flagged"), ModelError, "flagged"),
        (error_response(429, "You exceeded your current quota. Please retry in 2s."), TransientError, "rate"),
        (error_response(500, "x" * 10_000), TransientError, "HTTP 500"),
        (Raw(500, b'{"message":' * 45_000 + b"1" + b"}" * 45_000), TransientError, "HTTP 500"),
        (Raw(502, HTML_BODY), TransientError, "HTML, not JSON"),
        (Raw(503, {"error": "busy"}), TransientError, "busy"),
        (Raw(200, HTML_BODY), TransientError, "HTML, not JSON"),
        (Raw(200, b'{"choices": [{"mess'), TransientError, "failed"),
        (
            Raw(200, json.dumps({"choices": [CREDIT_BALANCE_CHOICE]}).encode()[:-2]),
            TransientError,
            "cannot be parsed",
        ),
        (Raw(200, {"choices": [CREDIT_BALANCE_CHOICE], "usage": "none"}), TransientError, "cannot be parsed"),
        (error_response(200, "upstream fell over"), TransientError, "upstream fell over"),
        (error_response(200, "pay up", code=402), FatalError, "pay up"),
        (Raw(200, {"choices": [PARTIAL_CHOICE], "error": {"message": "cut"}}), TransientError, "cut"),
        (Raw(200, {"choices": [{**PARTIAL_CHOICE, "error": {"message": "cut"}}]}), TransientError, "cut"),
        (Raw(200, {"choices": None}), TransientError, "failed"),
        (Raw(200, {"choices": []}), TransientError, "failed"),
        (Raw(200, b"null"), TransientError, "failed"),
        (Completion(None), TransientError, "no content"),
        (DROP, TransientError, "dropped the connection"),
    ],
)
async def test_failure_sends_one_request_and_raises_typed_error(reply, error_class, expected_message):
    async with open_remote_model(reply) as (server, model):
        with pytest.raises(ModelError) as caught:
            await model.complete(make_request())
    message = str(caught.value)
    assert type(caught.value) is error_class
    assert expected_message in message
    assert message.isprintable()
    assert len(message) < 600
    assert caught.value.usage.calls == server.usage.calls == 1


@pytest.mark.parametrize(
    ("reply", "is_estimated"), [(error_response(503), False), (DROP, True), (error_response(200), True)]
)
async def test_failure_usage_is_estimated_only_if_tokens_were_likely_generated(reply, is_estimated):
    async with open_remote_model(reply, price=Price(1, 1)) as (_, model):
        with pytest.raises(TransientError) as caught:
            await model.complete(make_request())
    usage = caught.value.usage
    assert (usage.estimated, usage.prompt_tokens > 0, usage.cost > 0) == (is_estimated,) * 3


@pytest.mark.parametrize(
    ("headers", "message", "seconds"),
    [
        ({"retry-after": "7"}, "", 7),
        ({"retry-after": "7", "retry-after-ms": "6500"}, "", 6.5),
        ({}, "Please try again in 1m2.5s.", 62.5),
        ({}, "Please try again in 250ms.", 0.25),
        ({"retry-after": "soon"}, "", None),
        ({"retry-after": "nan"}, "", None),
        ({"retry-after": "-4"}, "", None),
    ],
)
async def test_retry_after_is_parsed_from_header_or_message(headers, message, seconds):
    async with open_remote_model(error_response(503, message, headers=headers)) as (_, model):
        with pytest.raises(TransientError) as caught:
            await model.complete(make_request())
    assert caught.value.retry_after == seconds


async def test_retry_after_accepts_http_date():
    async with open_remote_model(
        error_response(503, headers={"retry-after": formatdate(time.time() + 100, usegmt=True)})
    ) as (
        _,
        model,
    ):
        with pytest.raises(TransientError) as caught:
            await model.complete(make_request())
    assert 50 < caught.value.retry_after <= 100


async def test_rate_limit_pauses_all_models_at_server():
    async with (
        open_remote_model(reply_in_sequence(error_response(429, headers={"retry-after": 60}), "7")) as (
            server,
            first,
        ),
        open_remote_model(server=server, model="other") as (_, second),
    ):
        with pytest.raises(TransientError):
            await first.complete(make_request())
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(second.complete(make_request()), 0.2)
    assert server.usage.calls == 1


async def test_pause_past_deadline_fails_call_without_sending():
    async with open_remote_model(error_response(429, headers={"retry-after": 60})) as (server, model):
        for _ in range(2):
            with pytest.raises(TransientError, match="limiting the rate"):
                await make_run(model, budget=Budget(seconds=30)).ask(make_request())
    assert server.usage.calls == 1


async def test_throttle_ignores_request_sent_before_last_throttle():
    limiter, sent_at = rate_limit.RateLimiter.register("http://127.0.0.1/v1", 8), time.monotonic() - 1
    for _ in range(3):
        limiter.throttle(0, sent_at)
    assert limiter.limit == 4
    limiter.unregister(8)


async def test_throttle_halves_limit_once_per_burst_and_recovers():
    limiter = rate_limit.RateLimiter.register("http://127.0.0.1/v1", 8)
    assert 0.9 < max(limiter.throttle(None) for _ in range(8)) < 1.2
    assert limiter.limit == 4
    for _ in range(30):
        limiter.record_success()
    assert limiter.limit == 8
    limiter.unregister(8)


@pytest.mark.parametrize("reply", [HANG, TRICKLE])
async def test_timeout_covers_complete_reply(reply):
    async with open_remote_model(reply, timeout=0.5) as (_, model):
        with pytest.raises(ModelError, match=r"no complete reply within 0\.5 seconds") as caught:
            await model.complete(make_request())
    assert caught.value.usage.estimated


async def test_cancelled_call_is_charged_only_if_sent():
    async def capture_cancellation():
        try:
            await model.complete(make_request())
        except asyncio.CancelledError as cancelled:
            return cancelled

    async with open_remote_model(HANG, concurrency=1) as (server, model):
        tasks = [asyncio.create_task(capture_cancellation()) for _ in range(2)]
        await wait_until(lambda: server.requests)
        for task in tasks:
            task.cancel()
        sent, queued = await asyncio.gather(*tasks)
    assert type(sent) is CallCancelled
    assert (sent.usage.calls, sent.usage.estimated) == (1, True)
    assert type(queued) is asyncio.CancelledError


async def test_unreachable_server_is_fatal_immediately():
    with Server() as server:
        pass
    async with open_remote_model(server=server) as (_, model):
        run = make_run(model)
        with pytest.raises(FatalError, match="cannot reach"):
            await run.map(run.ask, [make_request()] * 64)
    assert run.trace.usage == Usage()


async def test_outage_is_retried_then_fatal(monkeypatch):
    monkeypatch.setattr(rate_limit, "OUTAGE_GRACE_SECONDS", 0)
    async with open_remote_model(reply_in_sequence("7", DROP)) as (server, model):
        run = make_run(model)
        await run.ask(make_request())
        with pytest.raises(FatalError, match="dropped the connection"):
            await run.map(run.ask, [make_request()] * 64, until=lambda _: False)
    assert run.trace.usage.calls == server.usage.calls == 5


@pytest.mark.parametrize(
    ("initial_replies", "samples", "calls"), [([], 1, 4), (["7"], 1, 10), (["7"], 32, 32 * 4 + 19)]
)
async def test_retries_are_bounded_per_call_and_per_run(initial_replies, samples, calls):
    async with open_remote_model(reply_in_sequence(*initial_replies, error_response(500))) as (server, model):
        run = make_run(model)
        await run.map(run.ask, [make_request() for _ in initial_replies])
        with pytest.raises(TransientError):
            await run.map(run.ask, [make_request()] * samples)
    assert run.trace.usage.calls == server.usage.calls == len(initial_replies) + calls


async def test_run_survives_server_restart(monkeypatch):
    monkeypatch.setattr(retries, "INITIAL_BACKOFF", 0.1)
    server = Server("7").__enter__()
    async with open_remote_model(server=server) as (_, model):
        run = make_run(model)
        await run.ask(make_request())
        server.__exit__()
        task = asyncio.create_task(run.map(run.ask, [make_request()] * 8))
        await wait_until(lambda: model.replicas.connections[0].limiter.is_cooling_down)
        with server:
            assert [reply.text for reply in await task] == ["7"] * 8


async def test_random_failures_keep_call_count_exact_and_within_budget():
    responses = random.Random(0).choices(
        ["7", error_response(500), DROP, Raw(503, HTML_BODY)], [12, 1, 1, 1], k=60
    )
    async with open_remote_model(reply_in_sequence(*responses)) as (server, model):
        run = make_run(model, budget=Budget(calls=60))
        replies = await run.map(run.ask, [make_request()] * 64)
    assert run.trace.usage.calls == server.usage.calls == 60
    assert len(replies) == responses.count("7")


async def test_full_kv_cache_lowers_concurrency():
    def reply_within_cache(_):
        time.sleep(0.02)
        return error_response(500, "Context size has been exceeded.") if server.in_flight > 2 else "7"

    async with open_remote_model(reply_within_cache) as (server, model):
        run = make_run(model)
        assert len(await run.map(run.ask, [make_request()] * 8)) == 8
    assert server.usage.calls > 8


async def test_full_kv_cache_without_concurrency_is_overflow():
    async with open_remote_model(error_response(500, "Context size has been exceeded.")) as (server, model):
        with pytest.raises(ContextOverflowError):
            await make_run(model).ask(make_request())
    assert server.usage.calls == 2
