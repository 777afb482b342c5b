"""Responses with out-of-range numbers or excessive size."""

import json
import math

import pytest

from antmoot.backends.remote.errors import MAX_ERROR_BODY_LENGTH
from antmoot.backends.remote.stream import MAX_JSON_VALUES
from antmoot.core.errors import ContextOverflowError, TransientError
from antmoot.core.usage import Price
from tests.support.remote import make_request, open_remote_model
from tests.support.server import DONE, Completion, Events, Raw, delta, error_response, event


def make_response(content, **fields):
    return Raw(200, {"choices": [{"message": {"content": content}, "finish_reason": "stop"}], **fields})


@pytest.mark.parametrize("count", [5 * 10**20, 10**400], ids=["past 64 bits", "past a float"])
async def test_oversized_token_count_fails_call(count):
    async with open_remote_model(
        make_response("7", usage={"completion_tokens": count}), price=Price(1, 2)
    ) as (
        _,
        model,
    ):
        with pytest.raises(TransientError):
            await model.complete(make_request())


@pytest.mark.parametrize("message", ["max_model_len={}", "context length is 4096, at least {} input tokens"])
async def test_oversized_number_in_error_is_ignored(message):
    async with open_remote_model(
        error_response(400, "Over the context size: " + message.format("9" * 320))
    ) as (_, model):
        with pytest.raises(ContextOverflowError):
            await model.complete(make_request())


@pytest.mark.parametrize(
    ("reported", "cost"),
    [(0.25, 0.25), (0, 0), (math.nan, None), (-1, None), (10**400, None), (True, None), ({"usd": 1}, None)],
    ids=range(7),
)
async def test_reported_cost_is_used_only_if_valid(reported, cost):
    reply = Completion("7", usage={"prompt_tokens": 9, "completion_tokens": 1, "cost": reported})
    async with open_remote_model(reply, prefix="openrouter") as (_, model):
        assert (await model.complete(make_request())).usage.cost == cost


async def test_response_over_json_value_limit_is_rejected():
    async with open_remote_model(make_response('a "\\', more=[0] * MAX_JSON_VALUES)) as (_, model):
        with pytest.raises(TransientError, match="over 500,000 JSON values"):
            await model.complete(make_request())


async def test_brackets_in_text_do_not_count_as_json_values():
    text = '\\"{[,' * MAX_JSON_VALUES + "\\"
    async with open_remote_model(make_response(text)) as (_, model):
        assert (await model.complete(make_request())).text == text


async def test_stream_bounds_stored_logprobs():
    def make_logprobs_event(logprob):
        return event({"choices": [{"logprobs": {"content": [{"logprob": logprob}] * 5000}}]})

    async with open_remote_model(
        Events([make_logprobs_event(-1), make_logprobs_event(-3), delta("7", "stop"), DONE])
    ) as (_, model):
        assert (await model.complete(make_request(max_tokens=10, return_logprobs=True))).logprob == -1


async def test_oversized_error_body_is_quoted_without_parsing():
    body = json.dumps({"error": {"message": "busy", "more": [0] * MAX_ERROR_BODY_LENGTH}}).encode()
    async with open_remote_model(Raw(500, body)) as (_, model):
        with pytest.raises(TransientError, match=r'HTTP 500: \{"error": \{"message": "busy"'):
            await model.complete(make_request())
