"""Sends a workload's question in the format of each of the server's APIs, and reads the answer."""

import json
from collections.abc import Callable, Sequence
from http.client import HTTPConnection
from typing import NamedTuple

from antmoot import Message, Tool
from antmoot.backends.remote.tools import encode_tool
from antmoot.server.api.chat_request import build_tool_call
from benchmarks.speed.serving import CHAT_PATH
from benchmarks.support.workloads import Workload, make_object_schema


class Api(NamedTuple):
    path: str
    encode_request: Callable[[Sequence[Message], Sequence[Tool], dict | None], dict]
    """Takes the messages, the tools and the JSON Schema."""
    decode_answer: Callable[[dict], str]

    def request_answer(self, connection: HTTPConnection, workload: Workload, question: str) -> str:
        """Return the reply's text or tool calls. A client declares labels as an `enum` in a schema."""
        messages = [*workload.history, Message("user", question), *workload.tool_turns]
        schema = workload.schema
        if workload.labels:
            schema = make_object_schema({"answer": {"type": "string", "enum": workload.labels}})
        options = {"verifier": workload.verifier} if workload.verifier else {}
        body = {
            "model": workload.strategy,
            "antmoot": {"options": options, "kind": workload.kind},
            **self.encode_request(messages, workload.tools, schema),
        }
        connection.request("POST", self.path, json.dumps(body).encode(), {"content-type": "application/json"})
        response = connection.getresponse()
        document = json.load(response)
        assert response.status == 200, document
        return self.decode_answer(document)


def encode_chat_request(messages, tools, schema):
    def encode_message(message):
        calls = [build_tool_call(call.id, call.name, call.arguments) for call in message.tool_calls]
        return {
            "role": message.role,
            "content": message.content,
            "tool_calls": calls or None,
            "tool_call_id": message.tool_call_id or None,
        }

    return {
        "messages": list(map(encode_message, messages)),
        "tools": list(map(encode_tool, tools)) or None,
        "response_format": schema and {"type": "json_schema", "json_schema": {"name": "x", "schema": schema}},
    }


def decode_chat_answer(document):
    message = document["choices"][0]["message"]
    calls = ("{name} {arguments}".format_map(call["function"]) for call in message.get("tool_calls") or ())
    return "".join(calls) or message["content"]


def encode_responses_request(messages, tools, schema):
    def encode_item(message):
        if message.role == "tool":
            return {
                "type": "function_call_output",
                "call_id": message.tool_call_id,
                "output": message.content,
            }
        if message.tool_calls:
            (call,) = message.tool_calls
            return {
                "type": "function_call",
                "call_id": call.id,
                "name": call.name,
                "arguments": call.arguments,
            }
        return {"role": message.role, "content": message.content}

    return {
        "input": list(map(encode_item, messages)),
        "tools": [{"type": "function", **encode_tool(tool)["function"]} for tool in tools],
        "text": schema and {"format": {"type": "json_schema", "schema": schema}},
    }


def decode_responses_answer(document):
    return "".join(
        item["content"][0]["text"] if item["type"] == "message" else "{name} {arguments}".format_map(item)
        for item in document["output"]
    )


def encode_messages_request(messages, tools, schema):
    def encode_message(message):
        if message.role == "tool":
            block = {"type": "tool_result", "tool_use_id": message.tool_call_id, "content": message.content}
            return {"role": "user", "content": [block]}
        blocks = [
            {"type": "tool_use", "id": call.id, "name": call.name, "input": json.loads(call.arguments)}
            for call in message.tool_calls
        ]
        return {"role": message.role, "content": blocks or message.content}

    return {
        "messages": list(map(encode_message, messages)),
        "tools": [
            {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}
            for tool in tools
        ],
        "output_config": schema and {"format": {"type": "json_schema", "schema": schema}},
    }


def decode_messages_answer(document):
    return "".join(
        block["text"] if block["type"] == "text" else f"{block['name']} {json.dumps(block['input'])}"
        for block in document["content"]
    )


APIS = {
    "Chat": Api(CHAT_PATH, encode_chat_request, decode_chat_answer),
    "Responses": Api("/v1/responses", encode_responses_request, decode_responses_answer),
    "Messages": Api("/v1/messages", encode_messages_request, decode_messages_answer),
}
