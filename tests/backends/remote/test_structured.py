"""Schemas, allowed texts and tools in requests, and tool calls in replies."""

import pytest

from antmoot.backends.remote.tools import CALL_ID_PATTERN
from antmoot.core.ports import Request
from antmoot.core.question import Message, Tool, ToolCall
from tests.support.remote import make_request, make_run, open_remote_model, send_request
from tests.support.scripted import reply_in_sequence
from tests.support.server import DONE, Events, Raw, error_response, event, make_tool_calls

CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
CLOSED_CITY = {**CITY, "additionalProperties": False}
WEATHER = Tool("get_weather", "Get the weather.", CITY)


@pytest.mark.parametrize(
    ("schema", "is_strict"),
    [
        (CLOSED_CITY, True),
        ({**CLOSED_CITY, "properties": {"city": {"$ref": "#/$defs/a"}}, "$defs": {"a": CLOSED_CITY}}, True),
        (CITY, False),
        ({**CLOSED_CITY, "required": []}, False),
        ({**CLOSED_CITY, "properties": {"city": {"type": "array", "items": CITY}}}, False),
        ({**CLOSED_CITY, "properties": {"city": True}}, False),
        ({"type": "array", "items": CLOSED_CITY}, False),
    ],
)
async def test_schema_is_strict_only_if_valid_in_strict_mode(schema, is_strict):
    async with open_remote_model("{}") as (server, model):
        await model.complete(make_request(json_schema=schema))
    expected = {
        "type": "json_schema",
        "json_schema": {"name": "answer", "schema": schema, "strict": is_strict},
    }
    assert server.requests[0]["response_format"] == expected


@pytest.mark.parametrize("text", ['{"answer": "lost card"}', "lost card"], ids=["constrained", "ignored"])
async def test_allowed_text_is_returned_without_wrapper(text):
    async with open_remote_model(text) as (server, model):
        reply = await model.complete(make_request(allowed_texts=("lost card", "bug"), max_tokens=3))
    schema = server.requests[0]["response_format"]["json_schema"]["schema"]
    assert schema["properties"]["answer"]["enum"] == ["lost card", "bug"]
    assert (reply.text, reply.finish) == ("lost card", "stop")


@pytest.mark.parametrize(
    ("rejection", "tries_other_schema"),
    [
        (error_response(400, "This response_format type is unavailable now"), False),
        (error_response(400, "Invalid schema for response_format 'answer'"), True),
        (error_response(500, "JSON schema conversion failed"), True),
        (error_response(400, "Bad request"), True),
    ],
)
async def test_rejected_schema_costs_one_call(rejection, tries_other_schema):
    async with open_remote_model(lambda body: rejection if "response_format" in body else "{}") as (
        server,
        model,
    ):
        run = make_run(model)
        replies = await run.map(run.ask, [make_request(json_schema=CITY)] * 4)
        assert (len(replies), server.usage.calls) == (4, 5)
        await run.ask(make_request(json_schema=CLOSED_CITY))
    assert ("response_format" in server.requests[5]) == tries_other_schema
    assert run.warnings == {"mock rejected 'response_format', so requests omit it"}


async def test_unrelated_rejection_keeps_accepted_schema():
    script = reply_in_sequence("{}", error_response(400, "The prompt breaks our policy"), "{}")
    async with open_remote_model(script) as (server, model):
        run = make_run(model)
        await run.map(run.ask, [make_request(json_schema=CITY)] * 3, until=lambda _: False)
    assert ["response_format" in body for body in server.requests] == [True] * 3


@pytest.mark.parametrize("stream", [True, False])
async def test_tool_calls_are_returned(stream):
    script = make_tool_calls(("get_weather", {"city": "São Paulo"}), ("get_time", ""))
    async with open_remote_model(script, stream=stream, model="qwen3") as (server, model):
        reply = await model.complete(make_request(tools=(WEATHER,), tool_choice="get_weather"))
    assert reply.tool_calls == (
        ToolCall("get_weather", '{"city": "S\\u00e3o Paulo"}', "call_0"),
        ToolCall("get_time", "{}", "call_1"),
    )
    assert (reply.text, reply.finish, reply.warnings) == ("", "stop", ())
    function = {"name": "get_weather", "description": "Get the weather.", "parameters": CITY}
    assert server.requests[0]["tools"] == [{"type": "function", "function": function}]
    assert server.requests[0]["tool_choice"] == {"type": "function", "function": {"name": "get_weather"}}


@pytest.mark.parametrize("fields", [{}, {"index": 0}, {"id": ""}], ids=repr)
async def test_complete_calls_in_stream_stay_separate(fields):
    def make_event(city):
        call = {**fields, "function": {"name": "get_weather", "arguments": {"city": city}}}
        return event({"choices": [{"delta": {"tool_calls": [call]}}]})

    finish = event({"choices": [{"finish_reason": "stop"}]})
    async with open_remote_model(Events([make_event("Oslo"), make_event("Rome"), finish, DONE])) as (
        _,
        model,
    ):
        reply = await model.complete(make_request(tools=(WEATHER,)))
    assert [call.arguments for call in reply.tool_calls] == ['{"city":"Oslo"}', '{"city":"Rome"}']
    assert len({call.id for call in reply.tool_calls}) == 2


async def test_tool_turns_are_sent_and_ids_stay_unique():
    calls = [
        {"id": call_id, "function": {"name": "f", "arguments": "{}"}} for call_id in ("a", "b", "b", "f:0")
    ]
    messages = (
        Message("user", "Weather?"),
        Message("assistant", "", (ToolCall("get_weather", "{}", "a"),)),
        Message("tool", "Rain", tool_call_id="a"),
    )
    async with open_remote_model(Raw(200, {"choices": [{"message": {"tool_calls": calls}}]})) as (
        server,
        model,
    ):
        reply = await send_request(model, Request(messages, tools=(WEATHER,)))
    sent_call = {"id": "a", "type": "function", "function": {"name": "get_weather", "arguments": "{}"}}
    assert server.requests[0]["messages"][1:] == [
        {"role": "assistant", "content": None, "tool_calls": [sent_call]},
        {"role": "tool", "content": "Rain", "tool_call_id": "a"},
    ]
    call_ids = {call.id for call in reply.tool_calls} - {"a"}
    assert len(call_ids) == 4
    assert all(map(CALL_ID_PATTERN.fullmatch, call_ids))


async def test_quote_counts_tools_and_schema():
    schema = {"type": "string", "description": "1" * 5000}
    async with open_remote_model() as (_, model):
        for settings in ({"json_schema": schema}, {"tools": (Tool("f", parameters=schema),)}):
            assert model.quote(make_request(**settings)).prompt_tokens > 5000
