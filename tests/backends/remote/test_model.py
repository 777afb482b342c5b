"""The request bodies that `RemoteModel` sends, and how it parses replies."""

import asyncio
import math
from dataclasses import replace

import pytest

from antmoot.backends.remote.tokens import TEMPLATE_TOKENS, estimate_max_tokens
from antmoot.core.errors import TransientError
from antmoot.core.usage import Price, Usage
from tests.support.remote import make_request, open_remote_model, send_request
from tests.support.scripted import reply_in_sequence
from tests.support.server import Completion, Raw, count_tokens, error_response, get_prompt


async def test_complete_sends_minimal_body_and_reports_usage():
    async with open_remote_model("Four.", price=Price(1, 2)) as (server, model):
        reply = await model.complete(make_request("What is 2 + 2?", reserved_tokens=77))
    messages = [{"role": "user", "content": "What is 2 + 2?"}]
    stream_fields = {"stream": True, "stream_options": {"include_usage": True}}
    assert server.requests == [
        {"model": "mock", "messages": messages, "max_tokens": 77, "temperature": 0, **stream_fields}
    ]
    assert (reply.text, reply.finish, reply.warnings) == ("Four.", "stop", ())
    assert reply.usage == Usage(calls=1, prompt_tokens=4, completion_tokens=2, cost=8e-6)


async def test_sampling_settings_are_sent():
    async with open_remote_model() as (server, model):
        await model.complete(make_request(temperature=0.7, top_p=0.9, seed=5, stop=("\n",)))
    assert server.requests[0].items() >= {"temperature": 0.7, "top_p": 0.9, "seed": 5, "stop": ["\n"]}.items()


async def test_stop_strings_apply_when_server_ignores_them():
    async with open_remote_model("one\ntwo three four five", stops=False) as (_, model):
        reply = await model.complete(make_request(stop=("\n",), max_tokens=3))
    assert (reply.text, reply.finish) == ("one", "stop")


@pytest.mark.parametrize(
    ("completion", "finish", "text"),
    [
        (Completion("It is 1", "length"), "length", "It is 1"),
        (Completion("It is 1", "model_length"), "length", "It is 1"),
        (
            Completion("It is 1", None, usage={"prompt_tokens": 5, "completion_tokens": 50}),
            "length",
            "It is 1",
        ),
        (Completion("It is 1", None), "stop", "It is 1"),
        (Completion("It is 1", "content_filter"), "refusal", ""),
        (Completion(None, message={"refusal": "I will not do 7."}), "refusal", ""),
    ],
)
async def test_finish_reason_is_normalized(completion, finish, text):
    async with open_remote_model(completion) as (_, model):
        reply = await send_request(model, make_request(max_tokens=50))
    assert (reply.finish, reply.text) == (finish, text)


@pytest.mark.parametrize(
    "message",
    [
        {"content": "7", "reasoning_content": "maybe 5"},
        {"content": "\n\n7", "reasoning": "maybe 5"},
        {"content": "7", "reasoning_details": [{"type": "reasoning.text", "text": "maybe 5"}]},
        {"content": "<think>maybe 5</think>\n7"},
        {"content": "maybe 5</think>7"},
        {"content": "<thought>maybe 5</thought>7"},
        {"content": "[THINK]maybe 5[/THINK]7"},
        {"content": [{"type": "thinking", "thinking": [{"text": "maybe 5"}]}, {"type": "text", "text": "7"}]},
    ],
)
async def test_thinking_is_separated_and_reserves_tokens(message):
    async with open_remote_model(Completion(message=message)) as (_, model):
        assert model.quote(make_request(max_tokens=10)).completion_tokens == 10
        reply = await model.complete(make_request())
        assert model.quote(make_request(max_tokens=10)).completion_tokens == 8202
    assert (reply.thinking, reply.text, reply.finish) == ("maybe 5", "7", "stop")


@pytest.mark.parametrize(
    "completion",
    [Completion("<think>it is 5"), Completion(None, message={"reasoning": "it is 5"})],
)
async def test_unfinished_thinking_gives_empty_reply(completion):
    async with open_remote_model(completion, model="deepseek-r1") as (server, model):
        reply = await send_request(model, make_request())
    assert (reply.text, reply.finish, reply.thinking) == ("", "length", "it is 5")
    assert "did not finish thinking" in reply.warnings[-1]
    assert server.usage.calls == 1


@pytest.mark.parametrize("settings", [{"max_tokens": 2, "labels": ("Yes", "No")}, {"stop": ("\n",)}])
async def test_detected_reasoning_model_is_retried_with_thinking_tokens(settings):
    async with open_remote_model("<think>Well.\nPerhaps No.</think>Yes\nBecause") as (server, model):
        reply = await send_request(model, make_request(**settings))
    assert reply.text.startswith("Yes")
    assert [len(server.requests), server.requests[1].keys() & {"stop", "logprobs"}] == [2, set()]


@pytest.mark.parametrize(
    ("probabilities", "labels"),
    [
        ({"Yes": 0.3, " yes": 0.3, "NO": 0.2, "The": 0.2}, {"Yes": 0.75, "No": 0.25}),
        ({"No": 0.9}, {"Yes": 0, "No": 1}),
        ({"The": 0.98, "Yes": 0.01}, {}),
        ({}, {}),
    ],
)
async def test_label_probabilities_are_normalized(probabilities, labels):
    async with open_remote_model(Completion("Yes", labels=probabilities)) as (_, model):
        reply = await model.complete(make_request(labels=("Yes", "No"), max_tokens=1))
    assert reply.labels == pytest.approx(labels)
    assert reply.text == "Yes"


@pytest.mark.parametrize(("tokens", "calls"), [({}, 2), ({"<think>": 1}, 2), ({"\n": 1}, 1)])
async def test_empty_truncated_reply_counts_as_thinking(tokens, calls):
    async with open_remote_model(reply_in_sequence(Completion("", "length", labels=tokens), "Yes")) as (
        server,
        model,
    ):
        await send_request(model, make_request(labels=("Yes", "No"), max_tokens=1))
    assert server.usage.calls == calls


@pytest.mark.parametrize("stream", [True, False])
async def test_mean_logprob_is_requested_only_when_needed(stream):
    async with open_remote_model(Completion("It is 7", logprob=-0.5), stream=stream) as (server, model):
        replies = [
            await model.complete(make_request(return_logprobs=return_logprobs))
            for return_logprobs in (True, False)
        ]
    assert [reply.logprob for reply in replies] == [-0.5, None]
    assert ["logprobs" in body for body in server.requests] == [True, False]


@pytest.mark.parametrize(
    ("logprobs", "expected_logprob"),
    [
        ({"content": [{"logprob": -1}, {"logprob": -9999}, {"logprob": None}, "?", {"logprob": -3}]}, -2),
        ({"content": "?"}, None),
        ([-1, -2], None),
    ],
)
async def test_malformed_logprobs_do_not_invalidate_reply(logprobs, expected_logprob):
    async with open_remote_model(
        Raw(200, {"choices": [{"message": {"content": "7"}, "logprobs": logprobs}]})
    ) as (
        _,
        model,
    ):
        reply = await model.complete(make_request(return_logprobs=True))
    assert (reply.text, reply.logprob) == ("7", expected_logprob)


@pytest.mark.parametrize("message", ["logprobs are not supported", "Bad request"])
async def test_rejected_reply_logprobs_are_disabled_without_warning(message):
    async with open_remote_model(
        lambda body: error_response(400, message) if "logprobs" in body else "7"
    ) as (
        server,
        model,
    ):
        replies = [await send_request(model, make_request(return_logprobs=True)) for _ in range(2)]
    assert {(reply.text, reply.logprob, reply.warnings) for reply in replies} == {("7", None, ())}
    assert server.usage.calls == 3


async def test_label_probabilities_skip_markup():
    def make_token_logprob(token, **probabilities):
        top_logprobs = [{"token": text, "logprob": math.log(p)} for text, p in probabilities.items()]
        return {"token": token, "top_logprobs": top_logprobs}

    logprobs = {"content": [make_token_logprob("**", No=0.2), make_token_logprob("Yes", Yes=0.8, No=0.2)]}
    body = {"choices": [{"message": {"content": "**Yes"}, "logprobs": logprobs}]}
    async with open_remote_model(Raw(200, body)) as (_, model):
        reply = await model.complete(make_request(labels=("Yes", "No")))
    assert reply.labels == pytest.approx({"Yes": 0.8, "No": 0.2})


@pytest.mark.parametrize("response_text", [" add them", "Step 1: add them"])
async def test_prefill_echo_is_stripped(response_text):
    async with open_remote_model(response_text, prefix="vllm") as (server, model):
        reply = await model.complete(make_request(prefill="Step 1:"))
    assert reply.text == " add them"
    assert server.requests[0]["messages"][-1] == {"role": "assistant", "content": "Step 1:"}
    assert server.requests[0]["continue_final_message"]


async def test_unknown_provider_receives_no_prefill():
    async with open_remote_model() as (server, model):
        await model.complete(make_request(prefill="Step 1:"))
    assert not model.prefills
    assert "Step 1:" not in get_prompt(server.requests[0])


@pytest.mark.parametrize(
    ("reported", "expected_counts"),
    [
        ({"completion_tokens": 3, "prompt_tokens_details": {"cached_tokens": 6}}, (6, 3)),
        ({"completion_tokens": 3, "prompt_cache_hit_tokens": 6, "prompt_tokens_details": None}, (6, 3)),
        ({"completion_tokens": 3, "total_tokens": 110}, (0, 100)),
        ({"completion_tokens": 3, "prompt_tokens_details": {"cached_tokens": 99}}, (10, 3)),
    ],
)
async def test_usage_variants_are_parsed(reported, expected_counts):
    async with open_remote_model(Completion("Yes", usage={"prompt_tokens": 10, **reported})) as (_, model):
        usage = (await model.complete(make_request())).usage
    assert (usage.cached_tokens, usage.completion_tokens) == expected_counts
    assert (usage.cost, usage.estimated) == (None, False)


@pytest.mark.parametrize("reported", [{}, {"prompt_tokens": 0, "completion_tokens": 0}])
async def test_missing_usage_is_estimated_with_warning(reported):
    async with open_remote_model(Completion("x" * 40, usage=reported)) as (_, model):
        reply = await model.complete(make_request("y" * 80))
    assert reply.usage == Usage(calls=1, prompt_tokens=20, completion_tokens=10, estimated=True)
    assert "estimates" in reply.warnings[0]


async def test_reply_over_max_tokens_is_counted_with_warning():
    async with open_remote_model(Completion("7", usage={"prompt_tokens": 5, "completion_tokens": 90})) as (
        _,
        model,
    ):
        reply = await model.complete(make_request(max_tokens=20))
    assert (reply.text, reply.usage.completion_tokens) == ("7", 90)
    assert "ignores max_tokens" in reply.warnings[0]


async def test_implausibly_low_prompt_count_warns():
    async with open_remote_model(Completion("7", usage={"prompt_tokens": 10, "completion_tokens": 1})) as (
        _,
        model,
    ):
        reply = await model.complete(make_request("word " * 100))
    assert "too few prompt tokens" in reply.warnings[0]


@pytest.mark.parametrize("finish", ["abort", "insufficient_system_resource"])
async def test_aborted_reply_is_discarded_but_counted(finish):
    async with open_remote_model(reply_in_sequence(Completion("It is 1", finish), "It is 12")) as (
        server,
        model,
    ):
        with pytest.raises(TransientError) as caught:
            await model.complete(make_request())
    assert caught.value.usage == server.usage


async def test_quote_includes_server_added_prompt_tokens():
    request = make_request("Why?")
    async with open_remote_model(Completion("7", usage={"prompt_tokens": 900, "completion_tokens": 1})) as (
        _,
        model,
    ):
        await model.complete(request)
        assert model.quote(request).prompt_tokens == 900
        assert model.quote(replace(request, messages=request.messages * 2)).prompt_tokens > 900


def test_estimate_max_tokens_discounts_only_words():
    def estimate_text_tokens(text):
        return estimate_max_tokens([text]) - estimate_max_tokens([""])

    prose = "The farmer sold half of the remaining apples before she walked home. " * 20
    assert count_tokens(prose) < estimate_text_tokens(prose) < 0.5 * len(prose)
    for dense in ("1234567890", "{}^_\\", "\n\n\t  ", "ZXQJ", "acgt" * 10, "日本語", "🐜"):
        assert estimate_text_tokens(dense) == len(dense.encode())
    assert estimate_text_tokens(" a b c d") == 4
    assert estimate_max_tokens([""]) > TEMPLATE_TOKENS


async def test_models_at_one_server_share_lowest_limit():
    async with (
        open_remote_model(latency=lambda _: 0.05, concurrency=3) as (server, first),
        open_remote_model(server=server, model="other") as (_, second),
    ):
        await asyncio.gather(*(model.complete(make_request()) for model in [first, second] * 6))
        assert first.capacity == second.capacity
        assert first.capacity.max_concurrent_requests == 3
    assert 1 < server.max_in_flight <= 3
    assert server.usage.calls == 12


async def test_digit_entropy_is_estimated_from_logprobs():
    async with open_remote_model(Completion("Take 7 from 12", logprob=-0.5)) as (_, model):
        assert (await model.complete(make_request(return_logprobs=True))).digit_entropy == 1
