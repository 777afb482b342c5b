"""The adaptation of requests to a server's error responses."""

import pytest

from antmoot.core.errors import ContextOverflowError, ModelError
from antmoot.core.ports import Request
from antmoot.core.question import Message
from tests.support.remote import make_request, make_run, open_remote_model, send_request
from tests.support.scripted import reply_in_sequence
from tests.support.server import Raw, error_response, get_prompt


def make_rejecting_script(field, rejection):
    return lambda body: rejection if field in body else "7"


@pytest.mark.parametrize(
    ("field", "rejection"),
    [
        ("temperature", error_response(400, "Only the default (1) is supported.", param="temperature")),
        ("top_p", error_response(400, "`temperature` and `top_p` cannot both be specified")),
        ("stop", error_response(400, "Unsupported parameter: 'stop'")),
        ("seed", Raw(400, [{"error": {"message": 'Unknown name "seed": Cannot find field.'}}])),
        ("logprobs", error_response(422, "top_logprobs: Extra inputs are not permitted")),
        ("logprobs", error_response(403, "You are not allowed to request logprobs from this model")),
        ("logprobs", error_response(500, "logprobs is not supported with this draft model")),
        ("logprobs", error_response(200, "logprobs is not supported")),
        (
            "max_tokens",
            error_response(400, "'max_tokens' is not supported. Use 'max_completion_tokens' instead."),
        ),
    ],
)
async def test_rejected_field_is_omitted_from_later_requests(field, rejection):
    request = make_request(temperature=0.7, top_p=0.9, stop=("\n",), labels=("7",), max_tokens=9)
    async with open_remote_model(make_rejecting_script(field, rejection)) as (server, model):
        run = make_run(model)
        await run.map(run.ask, [request] * 4)
        initial_calls = server.usage.calls
        await run.ask(request)
    last_body = server.requests[-1]
    assert server.usage.calls == initial_calls + 1 == run.trace.usage.calls
    assert last_body.get("max_tokens", last_body.get("max_completion_tokens")) == 9
    assert len(last_body) >= 7
    assert len(run.warnings) == (field != "max_tokens")


async def test_successively_rejected_fields_are_all_omitted():
    def reject_optional_fields(body):
        fields = [name for name in ("stream", "top_p", "temperature", "seed", "stop") if name in body]
        return error_response(400, "Unsupported value", param=fields[0]) if fields else "7"

    async with open_remote_model(reject_optional_fields) as (server, model):
        reply = await send_request(model, make_request(temperature=0.7, top_p=0.9, stop=("\n",)))
    assert (reply.text, len(reply.warnings), server.usage.calls) == ("7", 5, 6)


async def test_unrelated_rejection_is_not_retried():
    async with open_remote_model(error_response(400, "Invalid prompt: it breaks our policy")) as (
        server,
        model,
    ):
        with pytest.raises(ModelError, match="refused the request"):
            await send_request(model, make_request(temperature=1))
    assert server.usage.calls == 1


async def test_max_tokens_is_never_omitted():
    async with open_remote_model(
        error_response(400, "max_tokens and max_completion_tokens are unsupported")
    ) as (server, model):
        with pytest.raises(ModelError, match="refused the request"):
            await send_request(model, make_request())
    assert [list(body)[2] for body in server.requests] == ["max_tokens", "max_completion_tokens"]


@pytest.mark.parametrize(
    ("message", "expected_max_tokens"),
    [
        ("max_tokens is too large: 2048. This model supports at most 1024 completion tokens.", 1024),
        (
            "max_completion_tokens is too large: 2048.This model supports at most 1024 completion tokens.",
            1024,
        ),
        ("The maximum context length is 1000 tokens. You requested 2058 (10 in the messages).", 974),
    ],
)
async def test_excessive_max_tokens_is_lowered(message, expected_max_tokens):
    async with open_remote_model(reply_in_sequence(error_response(400, message), "7")) as (server, model):
        await send_request(model, make_request())
    assert [body["max_tokens"] for body in server.requests] == [2048, expected_max_tokens]


async def test_oversized_prompt_is_not_retried():
    message = "The maximum context length is 1000 tokens. You requested 7048 (5000 in the messages)."
    async with open_remote_model(error_response(400, message)) as (server, model):
        with pytest.raises(ContextOverflowError):
            await send_request(model, make_request())
    assert server.usage.calls == 1


async def test_rejected_prefill_moves_to_user_message():
    rejection = error_response(400, "This model does not support assistant message prefill.")
    async with open_remote_model(
        make_rejecting_script("continue_final_message", rejection), prefill=True
    ) as (
        server,
        model,
    ):
        await send_request(model, make_request(prefill="Step 1: add"))
    assert not model.prefills
    assert [message["role"] for message in server.requests[1]["messages"]] == ["user"]
    assert get_prompt(server.requests[1]).endswith("Step 1: add")


async def test_rejected_system_message_merges_into_user_message():
    async with open_remote_model(
        reply_in_sequence(error_response(400, "System role not supported"), "7")
    ) as (server, model):
        await send_request(model, Request((Message("system", "Be brief."), Message("user", "Why?"))))
    assert server.requests[1]["messages"] == [{"role": "user", "content": "Be brief.\n\nWhy?"}]
