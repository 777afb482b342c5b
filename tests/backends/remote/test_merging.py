"""Samples of one prompt that share a request through `n`."""

import asyncio
import json
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

import antmoot
from antmoot import SC, Budget, Engine
from antmoot.backends.journal import Journal, JournaledModel
from antmoot.backends.remote.billing import apportion_tokens
from antmoot.backends.remote.schema import Choice, WireMessage
from antmoot.batch.options import RunOptions
from antmoot.core.errors import CallCancelled
from antmoot.core.usage import Price, Usage
from antmoot.tables.source import QuestionSource
from antmoot.training.gate.collection import Collection
from tests.support.arithmetic_questions import make_sum_questions
from tests.support.remote import make_request, make_run, open_remote_model, wait_until
from tests.support.server import (
    DONE,
    HANG,
    Completion,
    Events,
    Raw,
    Server,
    count_tokens,
    delta,
    error_response,
    event,
    get_prompt,
)

QUESTION = "What is 6 times 7?"
PRICE = Price(3, 7)


def make_seeded_reply(body):
    return f"The seed is {body['seed']}.{' Next.' * (body['seed'] % 5)}\nAnswer: 42"


def get_choice_counts(server):
    return [body.get("n", 1) for body in server.requests]


def get_texts(result):
    return [call.text for call in result.trace.calls if not call.error]


def refuse_choices(response):
    return lambda body: response if "n" in body else make_seeded_reply(body)


async def solve_votes(server, question_count=1, budget=None, samples=8, **settings):
    async with open_remote_model(server=server, **settings) as (_, model), Engine(model) as engine:
        return await asyncio.gather(
            *(
                engine.solve(QUESTION, SC(samples=samples), seed=seed, budget=budget)
                for seed in range(question_count)
            )
        )


def start_samples(model, count):
    requests = [make_request(temperature=1, seed=100 * index) for index in range(count)]
    return [asyncio.create_task(model.complete(request)) for request in requests]


@pytest.mark.parametrize("stream", [True, False])
async def test_vote_is_one_request_with_exact_usage(stream):
    with Server(make_seeded_reply, max_choices=8) as server:
        (result,) = await solve_votes(server, stream=stream, price=PRICE)
    assert get_choice_counts(server) == [8]
    assert len(set(get_texts(result))) == result.usage.calls == 8
    assert result.usage.prompt_tokens == count_tokens(get_prompt(server.requests[0]))
    assert result.usage.completion_tokens == server.usage.completion_tokens
    assert result.usage.cost == pytest.approx(server.usage.with_cost(PRICE).cost)
    assert not (result.usage.estimated or result.warnings)


@pytest.mark.parametrize(
    ("settings", "expected_counts"),
    [
        ({"merge_samples": False}, [1] * 8),
        ({"prefix": "ollama"}, [1] * 8),
        ({"prefix": "anthropic"}, [1] * 8),
        ({"concurrency": 4}, [4, 4]),
        ({"stream": False, "budget": Budget(seconds=60)}, [1] * 8),
        ({"budget": Budget(calls=5)}, [5]),
    ],
)
async def test_settings_limit_choice_count(settings, expected_counts):
    with Server("Answer: 42", max_choices=8) as server:
        await solve_votes(server, **settings)
    assert get_choice_counts(server) == expected_counts


async def test_only_samples_that_differ_in_seed_are_merged():
    requests = [
        *(make_request(temperature=1, seed=seed) for seed in (1, 2)),
        make_request("How?", temperature=1, seed=3),
        make_request(temperature=0.5, seed=4),
        make_request(temperature=1, seed=5, reserved_tokens=20),
        *[make_request()] * 2,
    ]
    with Server(max_choices=8) as server:
        async with open_remote_model(server=server) as (_, model):
            await asyncio.gather(*map(model.complete, requests))
    assert sorted(get_choice_counts(server)) == [1, 1, 1, 1, 1, 2]


async def test_server_that_ignores_n_wastes_no_call():
    with Server(make_seeded_reply) as server:
        results = await solve_votes(server, question_count=4)
    assert [len(set(get_texts(result))) for result in results] == [8] * 4
    assert Usage.total(result.usage for result in results) == server.usage
    assert server.usage.calls == 32


@pytest.mark.parametrize(
    "response",
    [
        error_response(400, "Invalid n value (currently only n = 1 is supported)"),
        error_response(400, "Unsupported value", param="n"),
        error_response(400, "Bad request"),
        error_response(500, "Only one completion choice is allowed"),
    ],
)
async def test_server_that_refuses_n_wastes_one_call(response, monkeypatch):
    monkeypatch.setattr("antmoot.backends.remote.model.LOCAL_PROBE_TIMEOUT", 10)
    with Server(refuse_choices(response)) as server:
        results = await solve_votes(server, question_count=4, concurrency=64)
    assert [len(set(get_texts(result))) for result in results] == [8] * 4
    assert get_choice_counts(server) == [8] + [1] * 32
    assert Usage.total(result.usage for result in results) == server.usage


async def test_stated_limit_on_n_is_used(monkeypatch):
    monkeypatch.setattr("antmoot.backends.remote.model.LOCAL_PROBE_TIMEOUT", 10)
    with Server(make_seeded_reply, max_choices=4) as server:
        results = await solve_votes(server, question_count=2)
    assert get_choice_counts(server) == [8, 4, 4, 4, 4]
    assert [len(set(get_texts(result))) for result in results] == [8, 8]


async def test_request_above_token_rate_limit_is_divided():
    too_large = error_response(429, "Request too large for mock on tokens per min (TPM): Limit 7000")
    with Server(
        lambda body: too_large if body.get("n", 1) > 3 else make_seeded_reply(body), max_choices=8
    ) as server:
        (result,) = await solve_votes(server)
    assert len(set(get_texts(result))) == 8
    assert get_choice_counts(server)[-4:] == [2] * 4


async def test_stream_size_limit_applies_to_each_choice(monkeypatch):
    monkeypatch.setattr("antmoot.backends.remote.client.MAX_BODY_SIZE", 2000)
    with Server(make_seeded_reply, max_choices=8) as server:
        (result,) = await solve_votes(server)
    assert (len(get_texts(result)), get_choice_counts(server)) == (8, [8])


async def test_reported_cost_is_divided_among_samples():
    usage = {"prompt_tokens": 300, "completion_tokens": 200, "cost": 0.5}
    with Server(Completion("Answer: 42", usage=usage), max_choices=8) as server:
        (result,) = await solve_votes(server, prefix="openrouter", merge_samples=True)
    assert get_choice_counts(server) == [8]
    assert result.usage.cost == pytest.approx(0.5)


async def test_rejection_of_another_field_keeps_merging():
    def reply(body):
        return error_response(400, "'stream' is not supported") if "stream" in body else "Answer: 42"

    with Server(reply, max_choices=8) as server:
        (result,) = await solve_votes(server)
    assert get_choice_counts(server) == [8, 8]
    assert len(get_texts(result)) == 8


async def test_identical_choices_are_sampled_again():
    def reply(body):
        return (
            "One seed serves every choice. " * 3 + "\nAnswer: 42" if "n" in body else make_seeded_reply(body)
        )

    with Server(reply, max_choices=8) as server:
        (result,) = await solve_votes(server)
    assert get_choice_counts(server) == [8] + [1] * 7
    assert len(set(get_texts(result))) == 8
    assert result.usage.tokens == server.usage.tokens


async def test_choices_under_one_index_are_discarded():
    usage = event({"choices": [], "usage": {"prompt_tokens": 300, "completion_tokens": 4}})
    mixed = Events([delta("Answer: 1"), delta("Answer: 2"), *[delta(finish="stop")] * 2, usage, DONE])
    with Server(refuse_choices(mixed)) as server:
        (result,) = await solve_votes(server, samples=2)
    assert (result.answer, len(get_texts(result)), get_choice_counts(server)) == ("42", 2, [2, 1, 1])


async def test_usage_of_each_choice_is_summed():
    def finish_choice(index, completion_tokens, cached_tokens):
        details = {"prompt_tokens_details": {"cached_tokens": cached_tokens}}
        usage = {"prompt_tokens": 30, "completion_tokens": completion_tokens, **details}
        return delta(f"Text {index}", "stop", index=index) + event({"choices": [], "usage": usage})

    async with open_remote_model(Events([finish_choice(1, 9, 29), finish_choice(0, 4, 5), DONE])) as (
        _,
        model,
    ):
        first, second = await asyncio.gather(*start_samples(model, 2))
    assert first.usage == Usage(calls=1, prompt_tokens=30, cached_tokens=5, completion_tokens=4)
    assert second.usage == Usage(calls=1, completion_tokens=9)


async def test_usage_of_only_first_choice_is_not_trusted():
    choices = [{"message": {"content": letter * 40}, "finish_reason": "stop"} for letter in "ab"]
    usage = {"prompt_tokens": 30, "completion_tokens": 10}
    response = Raw(200, {"choices": choices, "usage": usage, "timings": {"predicted_n": 10}})
    async with open_remote_model(response, stream=False) as (_, model):
        replies = await asyncio.gather(*start_samples(model, 2))
        assert not model.can_merge(make_request(temperature=1))
    assert [(reply.usage.completion_tokens, reply.usage.estimated) for reply in replies] == [(10, True)] * 2


async def test_usage_below_word_count_is_not_trusted():
    usage = {"prompt_tokens": 30, "completion_tokens": 10}
    events = [
        delta(f"{letter * 3} " * 10, "stop", index=index, usage=usage) for index, letter in enumerate("ab")
    ]
    async with open_remote_model(Events([*events, DONE])) as (_, model):
        replies = await asyncio.gather(*start_samples(model, 2))
        assert not model.can_merge(make_request(temperature=1))
    assert [(reply.usage.completion_tokens, reply.usage.estimated) for reply in replies] == [(10, True)] * 2


async def test_failed_choice_is_retried_alone():
    def reply(body):
        is_second_choice = body.get("n") and body["seed"] == server.requests[0]["seed"] + 1
        return Completion("Ans", "abort") if is_second_choice else make_seeded_reply(body)

    with Server(reply, max_choices=8) as server:
        (result,) = await solve_votes(server)
    assert get_choice_counts(server) == [8, 1]
    assert len(set(get_texts(result))) == 8
    assert result.usage.tokens == server.usage.tokens


async def test_dropped_stream_keeps_finished_choices():
    dropped = Events([delta("Answer: 42", "stop", index=1), delta("Answer: 4")], pause=0.02, dropped=True)
    with Server(refuse_choices(dropped)) as server:
        (result,) = await solve_votes(server, samples=2)
    assert (result.confidence, len(get_texts(result)), get_choice_counts(server)) == (1, 2, [2, 1])
    assert result.usage.estimated and result.usage.completion_tokens > server.requests[0]["max_tokens"]


async def test_lost_choice_is_not_sent_again_beyond_budget():
    dropped = Events([delta("Answer: 42", "stop", index=1), delta("Answer: 4")], pause=0.02, dropped=True)
    with Server(refuse_choices(dropped)) as server:
        await solve_votes(server, samples=2, budget=Budget(tokens=5500))
        await solve_votes(server, samples=2, budget=Budget(tokens=5500), thinking_tokens=1)
    assert get_choice_counts(server) == [2, 1, 2, 1]
    assert server.requests[1]["max_tokens"] == 2048 > server.requests[3]["max_tokens"]


async def test_single_choice_without_usage_disables_merging():
    with Server(Events([delta("Answer: 42", "stop")])) as server:
        (result,) = await solve_votes(server)
    assert get_choice_counts(server) == [8] + [1] * 7
    assert result.usage.completion_tokens < server.requests[0]["max_tokens"]


async def test_finished_choice_votes_at_timeout():
    def generate_events():
        yield delta("Answer: 42", "stop", index=1)
        while True:
            yield delta("and ")

    with Server(Events(generate_events(), pause=0.02)) as server:
        (result,) = await solve_votes(server, samples=2, budget=Budget(seconds=2))
    assert (result.answer, result.stop, get_choice_counts(server)) == ("42", "timeout", [2])


async def test_cancelled_sample_does_not_affect_others():
    def wait_for_cancellation(_):
        while not tasks[0].done():
            time.sleep(0.005)
        return 0

    with Server(make_seeded_reply, max_choices=8, latency=wait_for_cancellation) as server:
        async with open_remote_model(server=server) as (_, model):
            tasks = start_samples(model, 3)
            await wait_until(lambda: server.requests)
            tasks[0].cancel()
            replies = await asyncio.gather(*tasks[1:])
    assert get_choice_counts(server) == [3]
    assert tasks[0].cancelled() and replies[0].text != replies[1].text
    assert sum(reply.usage.tokens for reply in replies) == server.usage.tokens


async def test_cancelling_every_sample_closes_request_and_charges_it_once():
    async def get_charged_usage(seed):
        try:
            await model.complete(make_request(temperature=1, seed=seed))
        except asyncio.CancelledError as error:
            return error.usage if isinstance(error, CallCancelled) else Usage()

    async with open_remote_model(HANG) as (server, model):
        tasks = [asyncio.create_task(get_charged_usage(seed)) for seed in range(3)]
        await wait_until(lambda: server.requests)
        for task in tasks:
            task.cancel()
        usage = Usage.total(await asyncio.gather(*tasks))
        assert model.replicas.connections[0].limiter.in_flight == 0
    assert (usage.calls, usage.prompt_tokens, usage.estimated) == (1, 1, True)


@pytest.mark.parametrize("kept_indexes", [range(8), range(5), (1, 2, 5), range(1, 8)])
async def test_resume_requests_only_missing_samples(tmp_path, kept_indexes):
    async def sample_texts():
        with Journal(tmp_path) as journal:
            run = make_run(JournaledModel(model, journal))
            replies = await run.map(lambda _: run.ask(make_request(temperature=1)), range(8))
        return [reply.text for reply in replies]

    with Server(make_seeded_reply, max_choices=8) as server:
        async with open_remote_model(server=server) as (_, model):
            original_texts = await sample_texts()
            lines = (path := tmp_path / "journal.jsonl").read_text().splitlines(keepends=True)
            assert len({json.loads(line)["key"] for line in lines}) == len(lines) == 8
            path.write_text("".join(lines[index] for index in kept_indexes))
            texts = await sample_texts()
    assert get_choice_counts(server) == [8, *filter(None, [8 - len(kept_indexes)])]
    assert all(texts[index] == original_texts[index] for index in kept_indexes)
    assert len(set(texts)) == 8


@pytest.mark.parametrize("options", [{}, {"concurrency": 6}, {"total": Budget(tokens=10**7)}])
def test_batch_sends_one_request_for_each_row(tmp_path, options):
    with Server(make_seeded_reply, max_choices=8, latency=lambda body: body["seed"] % 7 / 200) as server:
        rows = make_sum_questions(12)
        outcome = antmoot.run(
            rows, SC(samples=5), model="mock", base_url=server.url, out=tmp_path, progress=False, **options
        )
    assert get_choice_counts(server) == [5] * 12
    assert outcome.status.spent.tokens == server.usage.tokens
    assert server.max_in_flight <= -(-options.get("concurrency", 16) // 5)


def test_strategies_that_share_calls_pay_for_each_prompt(tmp_path):
    with Server(make_seeded_reply, max_choices=8) as server:
        options = {"model": "mock", "base_url": server.url, "out": tmp_path, "progress": False}
        antmoot.evaluate(make_sum_questions(2), ["sc", "adaptive"], **options)
    assert set(get_choice_counts(server)) == {1}


async def test_gate_training_pays_for_each_prompt(tmp_path):
    with Server(make_seeded_reply, max_choices=8) as server:
        collection = Collection(tmp_path, RunOptions(model="mock", base_url=server.url, progress=False), None)
        await collection.collect_stage("attempts", QuestionSource([QUESTION]).open_table(), SC())
    assert get_choice_counts(server) == [1] * 8


@given(st.lists(st.tuples(st.integers(0, 50), st.booleans()), min_size=1, max_size=8), st.data())
def test_apportioned_tokens_add_up_within_limit(shapes, data):
    choices = [
        Choice(message=WireMessage(content="x" * length), finish_reason="length" if is_truncated else "stop")
        for length, is_truncated in shapes
    ]
    total_tokens = data.draw(st.integers(0, 20 * len(choices)))
    token_counts = apportion_tokens(total_tokens, choices, 20)
    assert sum(token_counts) == total_tokens
    assert 0 <= min(token_counts) <= max(token_counts) <= 20
