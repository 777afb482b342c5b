"""Converts tools, tool calls and tool results to and from the Chat Completions format."""

import hashlib
import re
from collections.abc import Sequence
from typing import Any

from antmoot.backends.remote.endpoint import Provider
from antmoot.backends.remote.schema import WireToolCall
from antmoot.core.ports import Request
from antmoot.core.question import Message, Tool, ToolCall

CALL_ID_PATTERN = re.compile(r"[\w-]{1,64}", re.ASCII)
"""The IDs that both OpenAI's and Anthropic's APIs accept."""


def encode_tool(tool: Tool) -> dict[str, Any]:
    parameters = dict(tool.parameters) or {"type": "object", "properties": {}}
    function = {"name": tool.name, "description": tool.description, "parameters": parameters}
    return {"type": "function", "function": function}


def encode_tool_choice(tool_choice: str) -> str | dict[str, Any]:
    if tool_choice in ("auto", "required", "none"):
        return tool_choice
    return {"type": "function", "function": {"name": tool_choice}}


def encode_message(message: Message, provider: Provider) -> dict[str, Any]:
    encoded: dict[str, Any] = {"role": message.role, "content": message.content}
    if message.role == "tool":
        encoded["tool_call_id"] = message.tool_call_id
    if message.tool_calls:
        tool_calls = [
            {
                "id": call.id,
                "type": "function",
                "function": {"name": call.name, "arguments": call.arguments},
                **provider.tool_call_fields,
            }
            for call in message.tool_calls
        ]
        encoded |= {"content": message.content or None, "tool_calls": tool_calls, **provider.tool_turn_fields}
    return encoded


def decode_tool_calls(wire_calls: Sequence[WireToolCall], request: Request) -> tuple[ToolCall, ...]:
    """Return a reply's calls. An ID that is missing, malformed or already in the conversation is replaced."""
    used_ids = {call.id for message in request.messages for call in message.tool_calls}
    calls = []
    for wire_call in wire_calls:
        name, arguments, call_id = wire_call.function.name, wire_call.function.arguments, wire_call.id or ""
        if not name:
            continue
        if call_id in used_ids or not CALL_ID_PATTERN.fullmatch(call_id):
            source = f"{request.affinity_key} {request.seed} {len(used_ids)} {name} {arguments}"
            call_id = f"call_{hashlib.sha256(source.encode()).hexdigest()[:24]}"
        used_ids.add(call_id)
        calls.append(ToolCall(name, arguments if arguments.strip() else "{}", call_id))
    return tuple(calls)
