"""The Messages API, through Anthropic's SDK."""

import pytest

from tests.support.scripted import ScriptedModel
from tests.support.server import error_response
from tests.support.serving import SUM, WORKED, make_user_messages, start_server
from tests.support.weather import FORECAST, PARAMETERS, QUESTION, Forecast, reply_as_agent

anthropic = pytest.importorskip("anthropic", reason="needs the [clients] extra")

TOOLS = [{"name": "get_weather", "input_schema": PARAMETERS}]


def create_message(server, stream=False, key="none", **fields):
    fields = {"model": "sc", "max_tokens": 1024, "messages": make_user_messages(SUM), **fields}
    with anthropic.Anthropic(base_url=server.url, api_key=key) as client:
        if not stream:
            return client.messages.parse(**fields)
        with client.messages.stream(**fields) as events:
            return events.get_final_message()


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("name", ["auto", "plain"])
def test_messages_completes_tool_loop_and_structured_output(server, name, stream):
    server.backend.reply = reply_as_agent
    messages = make_user_messages(QUESTION)
    message = create_message(server, stream, model=name, messages=messages, tools=TOOLS)
    (call,) = message.content
    assert (message.stop_reason, call.name, call.input) == ("tool_use", "get_weather", {"city": "Oslo"})
    result = {"type": "tool_result", "tool_use_id": call.id, "content": "4 degrees"}
    messages += [{"role": "assistant", "content": message.content}, *make_user_messages([result])]
    message = create_message(server, stream, model=name, messages=messages, tools=TOOLS)
    assert (message.stop_reason, message.content[0].text) == ("end_turn", FORECAST)
    assert server.backend.requests[-1]["messages"][-1]["tool_call_id"] == call.id
    message = create_message(server, stream, model=name, messages=messages[:1], output_format=Forecast)
    assert message.parsed_output == Forecast(city="Oslo", degrees=4)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("name", ["sc", "plain"])
def test_messages_sends_system_prompt_and_reports_usage(server, name, stream):
    initial_tokens = server.backend.usage.tokens
    message = create_message(server, stream, model=name, system=[{"type": "text", "text": "Be brief."}])
    assert message.content[0].text == WORKED
    assert (
        message.usage.input_tokens + message.usage.output_tokens
        == server.backend.usage.tokens - initial_tokens
    )
    assert server.backend.requests[0]["messages"][0] == {"role": "system", "content": "Be brief."}


def test_messages_reports_stop_reasons(server):
    message = create_message(server, stop_sequences=["Answer:"])
    assert (message.stop_reason, message.stop_sequence) == ("stop_sequence", "Answer:")
    assert create_message(server, model="plain", max_tokens=2).stop_reason == "max_tokens"


def test_messages_accepts_api_key_header_and_thinking_budget():
    model = ScriptedModel(lambda _: WORKED)
    with start_server(model, key="secret") as server:
        with pytest.raises(anthropic.AuthenticationError) as failure:
            create_message(server, key="wrong")
        create_message(server, key="secret", thinking={"type": "enabled", "budget_tokens": 1024})
    assert (failure.value.body["type"], failure.value.body["error"]["type"]) == (
        "error",
        "authentication_error",
    )
    assert {request.reasoning_effort for request in model.requests} == {"low"}


@pytest.mark.parametrize(
    ("fields", "error_type", "expected_name"),
    [
        (
            {"tools": [{"type": "web_search_20250305", "name": "web_search"}]},
            "invalid_request_error",
            "web_search",
        ),
        (
            {"messages": make_user_messages([{"type": "server_tool_use"}])},
            "invalid_request_error",
            "server_tool_use",
        ),
        ({"max_tokens": 0}, "invalid_request_error", "max_tokens"),
        ({"model": "other"}, "not_found_error", "other"),
    ],
)
def test_messages_rejects_request_in_anthropic_format(server, fields, error_type, expected_name):
    with pytest.raises(anthropic.APIStatusError, match=expected_name) as failure:
        create_message(server, **fields)
    assert (failure.value.body["type"], failure.value.body["error"]["type"]) == ("error", error_type)
    assert not server.backend.requests


def test_messages_stream_raises_backend_failure(server):
    server.backend.reply = error_response(400, "no such thing")
    with pytest.raises(anthropic.APIStatusError, match="no such thing"):
        create_message(server, stream=True)
