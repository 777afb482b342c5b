"""The plain model, and requests that only the upstream server supports."""

import threading

import openai
import pytest

from antmoot import Budget
from tests.support.scripted import ScriptedModel
from tests.support.server import DONE, Events, Raw, Server, delta, error_response, event
from tests.support.serving import SUM, TIMEOUT_SECONDS, WORKED, make_user_messages, parse_events, start_server

TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": {"type": "object"}}}]
TOOL_CALL = {"id": "c1", "type": "function", "function": {"name": "weather", "arguments": "{}"}}
TOOL_CALL_RESPONSE = {
    "choices": [
        {
            "message": {"role": "assistant", "content": None, "tool_calls": [TOOL_CALL]},
            "finish_reason": "tool_calls",
        }
    ],
    "usage": {"prompt_tokens": 30, "completion_tokens": 5, "total_tokens": 35},
}
TOOL_RESULT = [
    *make_user_messages("Is it raining?"),
    {"role": "assistant", "content": None, "tool_calls": [TOOL_CALL], "reasoning_content": "Look it up."},
    {"role": "tool", "tool_call_id": "c1", "content": "yes"},
]


def make_image_messages(url="data:image/png;base64,AAAA"):
    return make_user_messages(
        [{"type": "text", "text": SUM}, {"type": "image_url", "image_url": {"url": url, "detail": "low"}}]
    )


@pytest.mark.parametrize(
    "fields",
    [
        {"model": "plain", "tools": TOOLS, "tool_choice": "required"},
        {"model": "plain", "messages": TOOL_RESULT},
        {"model": "plain", "reasoning_effort": "xhigh", "chat_template_kwargs": {"enable_thinking": False}},
        {"tools": [{"type": "custom", "custom": {"name": "query"}}]},
        {"messages": make_image_messages()},
        {"logprobs": True, "top_logprobs": 2},
        {"model": "plain", "temperature": 0.3, "n": 2, "stop": "x", "max_completion_tokens": 9, "top_k": 4},
        {
            "model": "plain",
            "response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": {}}},
        },
    ],
)
def test_proxy_forwards_request_and_response_unchanged(server, fields):
    server.backend.reply = Raw(200, TOOL_CALL_RESPONSE)
    reply = server.post(**fields).json()
    assert server.backend.requests == [{"messages": make_user_messages(SUM), **fields, "model": "mock"}]
    assert (reply["choices"], reply["usage"]) == (TOOL_CALL_RESPONSE["choices"], TOOL_CALL_RESPONSE["usage"])
    assert "model" in fields or "without cot" in reply["antmoot"]["warnings"][0]


def test_proxy_drops_and_reports_unsafe_fields(server):
    reply = server.post(model="plain", models=["other"], lora_path="adapter", n_predict=-1).json()
    assert server.backend.requests == [{"model": "mock", "messages": make_user_messages(SUM)}]
    assert reply["antmoot"]["ignored"] == ["lora_path", "models", "n_predict"]


def test_proxy_relays_chunks_incrementally(server):
    release = threading.Event()

    def generate_events():
        yield delta("Six")
        assert release.wait(TIMEOUT_SECONDS)
        yield from (delta(" sevens", "stop"), DONE)

    server.backend.reply = Events(generate_events())
    texts = (chunk.choices[0].delta.content for chunk in server.chat("plain", stream=True))
    assert [next(texts), next(texts)] == ["", "Six"]
    release.set()
    assert list(texts) == [" sevens"]


@pytest.mark.parametrize("reply", [WORKED, Raw(200, TOOL_CALL_RESPONSE)], ids=["streamed", "whole"])
def test_proxy_stream_matches_complete_response(server, reply):
    server.backend.reply = reply
    request_fields = {"model": "plain", "messages": make_user_messages(SUM)}
    with server.client.chat.completions.stream(
        **request_fields, stream_options={"include_usage": True}
    ) as stream:
        streamed = stream.get_final_completion()
    complete_reply = server.chat(**request_fields)
    message, expected = streamed.choices[0].message, complete_reply.choices[0].message
    assert (message.role, message.content or None, streamed.usage) == (
        "assistant",
        expected.content,
        complete_reply.usage,
    )
    assert [call.id for call in message.tool_calls or ()] == [call.id for call in expected.tool_calls or ()]


@pytest.mark.parametrize("include_usage", [False, True])
def test_proxy_stream_sends_usage_once_and_last(server, include_usage):
    usage = {"prompt_tokens": 30, "completion_tokens": 5}
    chunks_to_send = [event({"choices": []}), delta("Six", usage=usage), delta("", "stop", usage=usage)]
    server.backend.reply = Events([*chunks_to_send, event({"choices": [], "usage": usage})], dropped=True)
    response = server.post(model="plain", stream=True, stream_options={"include_usage": include_usage}, x=1)
    *chunks, last, _ = (data for _, data in parse_events(response))
    assert all(chunk["choices"] and "usage" not in chunk for chunk in chunks)
    assert (last["usage"], bool(last["choices"])) == (usage, not include_usage)
    assert server.backend.requests[0]["stream_options"] == {"include_usage": True}


@pytest.mark.parametrize("other_events", [[], [delta("Seven", "stop", index=1)]], ids=["alone", "one of two"])
def test_proxy_reports_truncated_stream(server, other_events):
    server.backend.reply = Events([delta("Six"), *other_events, DONE])
    with pytest.raises(openai.APIError, match="ended before"):
        list(server.chat("plain", stream=True))


@pytest.mark.parametrize(
    ("reply", "status", "retry"),
    [
        (error_response(400, "this model has no tools"), 400, "false"),
        (error_response(200, "it broke"), 502, "true"),
        (error_response(429, headers={"retry-after-ms": "1"}), 429, "true"),
        (error_response(401), 502, "false"),
    ],
)
def test_proxy_maps_upstream_error_status(server, reply, status, retry):
    server.backend.reply = reply
    response = server.post(model="plain", tools=TOOLS)
    assert (response.status_code, response.headers["x-should-retry"]) == (status, retry)
    assert len(server.backend.requests) == 1


def test_proxy_keeps_upstream_param_and_code(server):
    server.backend.reply = error_response(400, "too high", param="top_k", code="invalid_value")
    error = server.post(model="plain", top_k=9).json()["error"]
    assert (error["param"], error["code"]) == ("top_k", "invalid_value")


def test_proxy_drops_unknown_template_arguments(server):
    reply = server.post(model="plain", chat_template_kwargs={"chat_template": "text"}).json()
    assert reply["antmoot"]["ignored"] == ["chat_template_kwargs"]
    assert "chat_template_kwargs" not in server.backend.requests[0]


def test_proxy_enforces_operator_limits():
    with Server() as backend, start_server(backend, limits=Budget(tokens=1000, calls=4)) as server:
        for fields in ({}, {"max_tokens": 5000}, {"max_completion_tokens": 600, "n": 2}):
            assert server.post(model="plain", **fields).status_code == 200
            request_body = backend.requests.pop()
            assert (
                800
                < (request_body.get("max_tokens") or request_body["max_completion_tokens"])
                * request_body.get("n", 1)
                < 1000
            )
        assert server.post(model="plain", n=5).status_code == 400
        assert (
            server.post(model="plain", messages=make_user_messages("word " * 2000)).json()["error"]["code"]
            == "cap_reached"
        )
        assert not backend.requests


@pytest.mark.parametrize(("image_urls", "status"), [(False, 400), (True, 200)])
def test_image_url_requires_operator_permission(image_urls, status):
    with (
        Server(Raw(200, TOOL_CALL_RESPONSE)) as backend,
        start_server(backend, allow_image_urls=image_urls) as server,
    ):
        assert server.post(messages=make_image_messages(f"{backend.url}/ant.png")).status_code == status
        assert server.post(messages=make_image_messages("ant.png")).status_code == 400
    assert len(backend.requests) == image_urls


def test_embedded_model_serves_plain_and_rejects_proxy_features():
    model = ScriptedModel(lambda _: WORKED)
    with start_server(model) as server:
        reply = server.chat("plain", temperature=0.3, max_tokens=50, stop=["\n"])
        for name, fields in [
            ("logprobs", {"logprobs": True}),
            ("image_url", {"messages": make_image_messages()}),
        ]:
            with pytest.raises(openai.BadRequestError, match=f"does not support {name}"):
                server.chat(**fields)
    (request,) = model.requests
    assert (request.temperature, request.max_tokens, [turn.content for turn in request.messages]) == (
        0.3,
        50,
        [SUM],
    )
    assert (reply.choices[0].message.content, reply.antmoot["ignored"]) == (WORKED.splitlines()[0], [])
