"""Shared parts of the APIs that translate to Chat Completions, which the upstream server speaks."""

import uuid
from dataclasses import replace
from typing import Literal

from pydantic import BaseModel, ValidationError
from pydantic_core import to_json

from antmoot.backends.remote.proxy import Document
from antmoot.backends.remote.schema import Chunk, Completion, WireToolCall, WireUsage
from antmoot.core.errors import InputError
from antmoot.core.question import ToolCall
from antmoot.core.usage import Usage
from antmoot.server.api.chat_request import FORWARDED_FIELDS, ChatRequest, decode_request
from antmoot.server.errors import ApiError
from antmoot.server.task import Output, StreamEvent, Task, TextDelta, UpstreamChunk

UPSTREAM_FINISHES: dict[str, Literal["stop", "length", "content_filter"]] = {
    "length": "length",
    "content_filter": "content_filter",
}


def reject_fields(request: BaseModel, names: tuple[str, ...]) -> None:
    """Raise an `ApiError` if `request` sets a field of `names`, which need state or hosted tools."""
    for name in names:
        if (request.model_extra or {}).get(name):
            message = f"{name} is not supported: this server stores nothing, so send the whole conversation"
            raise ApiError.for_unsupported(name, message)


def build_hosted_tool_error(tool_type: str) -> ApiError:
    message = f"the tool type {tool_type[:100]!r} is not supported: only functions that the client runs are"
    return ApiError.for_unsupported("tools", message)


def decode_chat_body(chat_body: Document, request: BaseModel) -> Task:
    """Decode `chat_body`, which translates `request`. Its undeclared fields are listed as ignored."""
    try:
        fields = {name: value for name, value in chat_body.items() if value is not None}
        task = decode_request(ChatRequest.model_validate(fields))
    except ValidationError as error:
        raise InputError.from_validation_error(error, "the request") from None
    extra_fields = {name for name, value in (request.model_extra or {}).items() if value is not None}
    ignored_fields = sorted(extra_fields - (FORWARDED_FIELDS & fields.keys()))
    return replace(task, unused_fields=[*task.unused_fields, *ignored_fields], dropped_fields=ignored_fields)


def build_function_tool(name: str | None, description: str | None, parameters: Document | None) -> Document:
    function = {
        "name": name,
        "description": description or "",
        "parameters": parameters or {"type": "object"},
    }
    return {"type": "function", "function": function}


def build_content(parts: list[Document]) -> str | list[Document]:
    """Return the parts as a string if all are text, because some servers accept nothing else."""
    is_text = all(part["type"] == "text" for part in parts)
    return "\n".join(part["text"] for part in parts) if is_text else parts


def serialize_event(event_type: str, fields: Document) -> str:
    return to_json({"type": event_type, **fields}).decode()


class OutputAssembler:
    """Reduces a task's events and `Output` to text and whole tool calls, whether or not it was proxied."""

    def __init__(self) -> None:
        self._text_pieces: list[str] = []
        self._calls_by_index: dict[int, ToolCall] = {}
        self._finish_reason: str | None = None

    @property
    def streamed_text(self) -> str:
        return "".join(self._text_pieces)

    def add_event(self, event: StreamEvent) -> str:
        """Record `event`, and return the text that it adds to the content."""
        text = event.text if isinstance(event, TextDelta) else ""
        if isinstance(event, UpstreamChunk):
            text = self._add_chunk(Chunk.model_validate(event.document))
        self._text_pieces.append(text)
        return text

    def complete_output(self, output: Output) -> tuple[Output, Usage]:
        """Return `output` with the content and the calls of its upstream response, and the usage."""
        if (response := output.upstream_response) is None:
            return output, output.usage or Usage()
        content, refusal = self.streamed_text, None
        if "choices" in response:
            choice = Completion.model_validate(response).choices[0]
            content, refusal = choice.message.split()[1], choice.message.refusal
            self._finish_reason = choice.finish_reason
            for index, call in enumerate(choice.message.tool_calls or ()):
                self._add_call(index, call)
        output = replace(
            output,
            content=refusal or content,
            is_refusal=bool(refusal),
            tool_calls=[_complete_call(call) for call in self._calls_by_index.values()],
            finish=UPSTREAM_FINISHES.get(self._finish_reason or "", "stop"),
        )
        reported = WireUsage.model_validate(response.get("usage") or {})
        return output, output.usage or Usage(
            prompt_tokens=reported.prompt_tokens or 0,
            cached_tokens=reported.cached_tokens,
            completion_tokens=reported.generated_tokens,
        )

    def _add_chunk(self, chunk: Chunk) -> str:
        choice = (chunk.choices or [])[0]
        self._finish_reason = choice.finish_reason or self._finish_reason
        if not choice.delta:
            return ""
        for call in choice.delta.tool_calls or ():
            # Without an index, a name starts a call, and any other fragment continues the last one.
            default_index = len(self._calls_by_index) - (not call.function.name)
            self._add_call(default_index if call.index is None else call.index, call)
        return choice.delta.extract_texts()[1] or choice.delta.refusal or ""

    def _add_call(self, index: int, fragment: WireToolCall) -> None:
        call = self._calls_by_index.get(index, ToolCall("", ""))
        name, call_id = call.name or fragment.function.name or "", call.id or fragment.id or ""
        self._calls_by_index[index] = ToolCall(name, call.arguments + fragment.function.arguments, call_id)


def _complete_call(call: ToolCall) -> ToolCall:
    return replace(call, arguments=call.arguments or "{}", id=call.id or create_id("call"))


def create_id(prefix: str) -> str:
    return f"{prefix}_{uuid.uuid4().hex}"
