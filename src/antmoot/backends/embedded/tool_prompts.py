"""Converts tools and messages to a chat template's input. What a template ignores is written as text."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from antmoot.core.question import Message, Tool, ToolCall

CALL_OPEN, CALL_CLOSE = "<tool_call>", "</tool_call>"
TOOL_INSTRUCTIONS = f"""You may call one or more functions to assist with the user query.
You are provided with function signatures within <tools></tools> XML tags:
<tools>
{{tools}}
</tools>

For each function call, return a json object with function name and arguments within \
{CALL_OPEN}{CALL_CLOSE} XML tags:
{CALL_OPEN}
{{{{"name": <function-name>, "arguments": <args-json-object>}}}}
{CALL_CLOSE}"""
"""The Hermes format, which most open models have seen in training."""


@dataclass(frozen=True)
class ToolSupport:
    """The parts of a tool conversation that a chat template renders by itself."""

    definitions: bool
    calls: bool
    results: bool
    uses_hermes_format: bool
    """Whether the model is told to write a call as JSON between `CALL_OPEN` and `CALL_CLOSE`."""


def inline_tools(messages: Iterable[Message], tools: tuple[Tool, ...], support: ToolSupport) -> list[Message]:
    """Move the definitions, calls and results that the template would ignore into message content."""
    turns = []
    for message in messages:
        if message.tool_calls and not support.calls:
            parts = [message.content, *map(_format_call, message.tool_calls)]
            turns.append(Message(message.role, "\n".join(filter(None, parts))))
        elif message.role == "tool" and not support.results:
            turns.append(Message("user", f"<tool_response>\n{message.content}\n</tool_response>"))
        else:
            turns.append(message)
    if tools and not support.definitions:
        definitions = "\n".join(json.dumps(serialize_tool(tool), ensure_ascii=False) for tool in tools)
        instructions = TOOL_INSTRUCTIONS.format(tools=definitions)
        if turns and turns[0].role == "system":
            turns[0] = replace(turns[0], content=f"{turns[0].content}\n\n{instructions}")
        else:
            turns.insert(0, Message("system", instructions))
    return turns


def serialize_tool(tool: Tool) -> dict[str, Any]:
    parameters = dict(tool.parameters) or {"type": "object", "properties": {}}
    function = {"name": tool.name, "description": tool.description, "parameters": parameters}
    return {"type": "function", "function": function}


def serialize_messages(messages: Iterable[Message]) -> list[dict[str, Any]]:
    """Return `messages` in the shape that transformers passes to a template."""
    records = []
    tool_names: dict[str, str] = {}
    for message in messages:
        record: dict[str, Any] = {"role": message.role, "content": message.content}
        if message.tool_calls:
            tool_names |= {call.id: call.name for call in message.tool_calls}
            record["tool_calls"] = [
                {"id": _shorten_id(call.id), "type": "function", "function": _serialize_call(call)}
                for call in message.tool_calls
            ]
        if message.role == "tool":
            call_id = message.tool_call_id
            record |= {"tool_call_id": _shorten_id(call_id), "name": tool_names.get(call_id, "")}
        records.append(record)
    return records


def _format_call(call: ToolCall) -> str:
    return f"{CALL_OPEN}\n{json.dumps(_serialize_call(call), ensure_ascii=False)}\n{CALL_CLOSE}"


def _serialize_call(call: ToolCall) -> dict[str, Any]:
    try:
        arguments = json.loads(call.arguments or "{}")
    except ValueError, RecursionError:
        arguments = call.arguments
    return {"name": call.name, "arguments": arguments}


def _shorten_id(call_id: str) -> str:
    """Return nine alphanumeric characters, which Mistral's templates require."""
    return hashlib.sha256(call_id.encode()).hexdigest()[:9]
