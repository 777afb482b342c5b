"""Tool calls under a strategy, through Chat Completions."""

import pytest

from antmoot import Reply, Usage
from antmoot.core.question import ToolCall
from antmoot.strategies import STRATEGY_NAMES
from tests.support.scripted import ScriptedModel, reply_in_sequence
from tests.support.server import make_tool_calls
from tests.support.serving import make_user_messages, start_server

PARAMETERS = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOLS = [{"type": "function", "function": {"name": "get_weather", "parameters": PARAMETERS}}]
QUESTION = make_user_messages("Is it raining in Oslo?")
ARGUMENTS = '{ "city":"Oslo" }'
OSLO_CALL, BERGEN_CALL = ("get_weather", ARGUMENTS), ("get_weather", {"city": "Bergen"})


def get_calls(reply):
    return [(call.function.name, call.function.arguments) for call in reply.choices[0].message.tool_calls]


@pytest.mark.parametrize("name", STRATEGY_NAMES)
def test_tool_call_is_returned_as_written_by_every_strategy(server, name):
    server.backend.reply = lambda body: make_tool_calls(OSLO_CALL) if "tools" in body else "Yes"
    reply = server.chat(name, messages=QUESTION, tools=TOOLS)
    assert (reply.model, reply.choices[0].finish_reason, get_calls(reply)) == (
        name,
        "tool_calls",
        [OSLO_CALL],
    )
    assert reply.antmoot["answer"]


@pytest.mark.parametrize("name", ["sc", "auto"])
def test_tool_loop_votes_on_both_turns_while_streaming(server, name):
    def stream_reply(messages):
        with server.client.chat.completions.stream(model=name, messages=messages, tools=TOOLS) as stream:
            return stream.get_final_completion()

    server.backend.reply = reply_in_sequence(make_tool_calls(BERGEN_CALL), make_tool_calls(OSLO_CALL))
    reply = stream_reply(QUESTION)
    assert get_calls(reply) == [OSLO_CALL]
    call_id = reply.choices[0].message.tool_calls[0].id
    call = {"id": call_id, "type": "function", "function": {"name": "get_weather", "arguments": ARGUMENTS}}
    messages = [
        *QUESTION,
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call_id, "content": "4 mm"},
    ]
    server.backend.reply = reply_in_sequence("Yes, 40 mm.", "Yes, 4 mm.")
    assert stream_reply(messages).choices[0].message.content == "Yes, 4 mm."
    assert server.backend.requests[-1]["messages"] == messages


@pytest.mark.parametrize("name", ["sc", "plain"])
def test_tool_call_of_embedded_model_gets_an_id(name):
    model = ScriptedModel(lambda _: Reply("", Usage(calls=1), tool_calls=(ToolCall(*OSLO_CALL),)))
    with start_server(model) as server:
        tool_choice = {"type": "function", "function": {"name": "get_weather"}}
        reply = server.chat(name, messages=QUESTION, tools=TOOLS, tool_choice=tool_choice)
    assert get_calls(reply) == [OSLO_CALL] and reply.choices[0].message.tool_calls[0].id.startswith("call_")
    assert {request.tool_choice for request in model.requests} == {"get_weather"}


def test_parallel_tool_calls_false_returns_one_call(server):
    server.backend.reply = make_tool_calls(OSLO_CALL, BERGEN_CALL)
    assert len(get_calls(server.chat("sc", messages=QUESTION, tools=TOOLS))) == 2
    assert get_calls(server.chat("sc", messages=QUESTION, tools=TOOLS, parallel_tool_calls=False)) == [
        OSLO_CALL
    ]


def test_invalid_tool_call_is_returned_with_a_warning_if_none_is_valid(server):
    server.backend.reply = make_tool_calls(("get_weather", "{}"))
    reply = server.chat("sc", messages=QUESTION, tools=TOOLS)
    assert (get_calls(reply), reply.antmoot["confidence"]) == ([("get_weather", "{}")], None)
    assert "no reply contained a valid tool call" in reply.antmoot["warnings"][-1]
