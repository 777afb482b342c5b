"""Tool calls in the formats of open models."""

import pytest

from antmoot.backends.embedded.tool_parser import parse_tool_calls
from antmoot.core.question import Tool

TOOLS = [Tool("get.sum", parameters={"properties": {"id": {"type": "string"}, "n": {"type": "integer"}}})]
ARGUMENTS = '{"id": "7", "n": 2}'
CALL = ("get.sum", {"id": "7", "n": 2})
MARKED_CALLS = [
    f'<tool_call>\n{{"name": "get.sum", "arguments": {ARGUMENTS}}}\n</tool_call>',
    f'<|python_tag|>{{"name": "get.sum", "parameters": {ARGUMENTS}}}',
    f'[TOOL_CALLS][{{"name": "get.sum", "arguments": {ARGUMENTS}}}]',
    f"[TOOL_CALLS]get.sum[ARGS]{ARGUMENTS}",
    f"<|channel|>commentary to=functions.get.sum <|constrain|>json<|message|>{ARGUMENTS}",
    f"<|tool_call_begin|>functions.get.sum:0<|tool_call_argument_begin|>{ARGUMENTS}<|tool_call_end|>",
    "<tool_call>\n<function=get.sum>\n<parameter=id>\n7\n</parameter>\n<parameter=n>\n2\n</parameter>\n</function>",
    "<tool_call>get.sum<arg_key>id</arg_key><arg_value>7</arg_value><arg_key>n</arg_key><arg_value>2</arg_value>",
    '<|tool_call>call:get.sum{id:<|"|>7<|"|>,n:2}<tool_call|>',
]


@pytest.mark.parametrize("text", MARKED_CALLS)
def test_parse_tool_calls_reads_parallel_calls_after_text(text):
    assert parse_tool_calls(f"One moment.\n{text}\n{text}", TOOLS) == ("One moment.", [CALL, CALL])


@pytest.mark.parametrize(
    "text", [f'```json\n{{"name": "get.sum", "arguments": {ARGUMENTS}}}\n```', "[get.sum(id='7', n=2)]"]
)
def test_parse_tool_calls_reads_an_unmarked_call_of_a_known_tool(text):
    assert parse_tool_calls(text, TOOLS) == ("", [CALL])
    assert parse_tool_calls(text, [Tool("other")]) == (text, [])


@pytest.mark.parametrize(
    "text",
    [
        '<tool_call>{"name": "get.sum", "arguments": {"id": ',
        '<tool_call>{"name": "get.sum", "arguments": {"n": NaN}}',
        "<tool_call><function=get.sum><parameter=id>7",
        "[get.sum(id=open('x'))]",
        '{"name": "get.sum", "age": 3}',
        "[1, 2]",
        pytest.param("<tool_call>" + '{"a": [' * 10_000, id="deep"),
    ],
)
def test_parse_tool_calls_leaves_other_text_unchanged(text):
    assert parse_tool_calls(text, TOOLS) == (text, [])
