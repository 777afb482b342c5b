"""OpenAI's Responses API, without stored state or hosted tools."""

import itertools
import time
from functools import partial
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Request, Response
from fastapi.sse import KEEPALIVE_COMMENT
from pydantic import Field
from pydantic_core import to_json

from antmoot.backends.remote.proxy import Document
from antmoot.core.question import ToolCall
from antmoot.core.usage import Usage
from antmoot.server.api import translation
from antmoot.server.api.base import MAX_LIST_ITEMS, STREAM_RESPONSES, ExtensibleModel, SearchSettings
from antmoot.server.api.chat_request import FORWARDED_FIELDS, TokenLimit, build_tool_call
from antmoot.server.errors import ApiError
from antmoot.server.response import EventStream
from antmoot.server.service import Service
from antmoot.server.task import Output, StreamEvent, Task

STATEFUL_FIELDS = ("previous_response_id", "conversation", "prompt", "background")
INCOMPLETE_REASONS = {"length": "max_output_tokens", "content_filter": "content_filter"}


class InputPart(ExtensibleModel):
    type: Literal["input_text", "output_text", "refusal", "input_image", "input_file"]
    text: str = ""
    refusal: str = ""
    image_url: str | None = None
    detail: str | None = None
    file_data: str | None = None
    filename: str | None = None


InputContent = str | Annotated[list[InputPart], Field(max_length=MAX_LIST_ITEMS, fail_fast=True)]


class InputItem(ExtensibleModel):
    """A message, a function call, or a function's output."""

    type: str = "message"
    role: Literal["system", "developer", "user", "assistant"] = "user"
    content: InputContent | None = None
    call_id: str = ""
    name: str | None = None
    arguments: str = "{}"
    output: InputContent = ""


class ReasoningItem(ExtensibleModel):
    """Another model's reasoning, which is not sent to the model."""

    type: Literal["reasoning"]


class ResponsesTool(ExtensibleModel):
    type: str
    name: str | None = None
    description: str | None = None
    parameters: dict[str, Any] | None = None


class TextFormat(ExtensibleModel):
    type: Literal["text", "json_object", "json_schema"] = "text"
    name: str = "response"
    definition: dict[str, Any] = Field(default={}, alias="schema")


class TextSettings(ExtensibleModel):
    format: TextFormat | None = None


class ReasoningSettings(ExtensibleModel):
    effort: str | None = None


class ResponsesRequest(ExtensibleModel):
    model: str
    """A strategy, or `plain` for one call without a strategy."""
    input: str | Annotated[list[ReasoningItem | InputItem], Field(max_length=MAX_LIST_ITEMS, fail_fast=True)]
    instructions: str | None = None
    max_output_tokens: TokenLimit = None
    temperature: float | None = None
    top_p: float | None = None
    tools: Annotated[list[ResponsesTool], Field(fail_fast=True)] | None = None
    tool_choice: Literal["auto", "required", "none"] | ResponsesTool | None = None
    parallel_tool_calls: bool | None = None
    text: TextSettings | None = None
    reasoning: ReasoningSettings | None = None
    metadata: dict[str, Any] | None = None
    stream: bool | None = None
    user: str | None = None
    antmoot: SearchSettings = SearchSettings()


def create_router(service: Service) -> APIRouter:
    router = APIRouter()

    @router.post("/v1/responses", responses=STREAM_RESPONSES)
    async def create_response(body: ResponsesRequest, request: Request) -> Response:
        """Create an OpenAI response, with a strategy as the model. Nothing is stored."""
        return service.create_response(request, decode_request(body), partial(ResponsesEncoder, body))

    return router


def decode_request(request: ResponsesRequest) -> Task:
    translation.reject_fields(request, STATEFUL_FIELDS)
    choice = request.tool_choice
    for tool in [*(request.tools or ()), choice]:
        if isinstance(tool, ResponsesTool) and tool.type != "function":
            raise translation.build_hosted_tool_error(tool.type)
    chat_body = {
        **request.model_dump(include={"model", "temperature", "top_p", "stream", "user", *FORWARDED_FIELDS}),
        "antmoot": dict(request.antmoot),
        "messages": _translate_input(request),
        "max_completion_tokens": request.max_output_tokens,
        "response_format": _translate_format(request.text.format if request.text else None),
        "reasoning_effort": request.reasoning and request.reasoning.effort,
    }
    if request.tools:
        chat_body |= {
            "tools": [
                translation.build_function_tool(tool.name, tool.description, tool.parameters)
                for tool in request.tools
            ],
            "tool_choice": (
                {"type": "function", "function": {"name": choice.name}}
                if isinstance(choice, ResponsesTool)
                else choice
            ),
            "parallel_tool_calls": request.parallel_tool_calls,
        }
    return translation.decode_chat_body(chat_body, request)


def _translate_input(request: ResponsesRequest) -> list[Document]:
    messages: list[Document] = (
        [{"role": "system", "content": request.instructions}] if request.instructions else []
    )
    for item in [InputItem(content=request.input)] if isinstance(request.input, str) else request.input:
        if isinstance(item, ReasoningItem) or item.type == "reasoning":
            continue
        if item.type == "message":
            role = "system" if item.role == "developer" else item.role
            messages.append({"role": role, "content": _translate_content(item.content or "")})
        elif item.type == "function_call":
            if not messages or messages[-1]["role"] != "assistant":
                messages.append({"role": "assistant", "content": None})
            call = build_tool_call(item.call_id, item.name or "", item.arguments)
            messages[-1].setdefault("tool_calls", []).append(call)
        elif item.type == "function_call_output":
            messages.append(
                {"role": "tool", "tool_call_id": item.call_id, "content": _translate_content(item.output)}
            )
        else:
            raise ApiError.for_unsupported(
                "input", f"an input item of type {item.type[:100]!r} is not supported"
            )
    return messages


def _translate_content(content: InputContent) -> str | list[Document]:
    return (
        content
        if isinstance(content, str)
        else translation.build_content(list(map(_translate_part, content)))
    )


def _translate_part(part: InputPart) -> Document:
    if part.type == "input_image":
        return {"type": "image_url", "image_url": {"url": part.image_url, "detail": part.detail or "auto"}}
    if part.type == "input_file":
        return {"type": "file", "file": {"file_data": part.file_data, "filename": part.filename}}
    return {"type": "text", "text": part.text or part.refusal}


def _translate_format(text_format: TextFormat | None) -> Document | None:
    if text_format is None or text_format.type == "text":
        return None
    if text_format.type == "json_object":
        return {"type": "json_object"}
    return {"type": "json_schema", "json_schema": text_format.model_dump(exclude={"type"}, by_alias=True)}


class ResponsesEncoder:
    def __init__(self, request: ResponsesRequest, model_name: str) -> None:
        self._envelope = {
            **request.model_dump(
                include={"instructions", "max_output_tokens", "temperature", "top_p", "metadata"}
            ),
            **{"tools": [], "tool_choice": "auto", "parallel_tool_calls": True},
            **request.model_dump(
                include={"tools", "tool_choice", "parallel_tool_calls", "text", "reasoning"},
                exclude_none=True,
                exclude_unset=True,
                by_alias=True,
            ),
            "id": translation.create_id("resp"),
            "object": "response",
            "created_at": int(time.time()),
            "model": model_name,
            "status": "in_progress",
            "output": [],
            "store": False,
            **dict.fromkeys(("error", "incomplete_details", "usage")),
        }
        self._assembler, self._sequence_numbers = translation.OutputAssembler(), itertools.count()
        self._text_location = {"item_id": translation.create_id("msg"), "output_index": 0, "content_index": 0}
        self._is_message_open = False
        self.stream = EventStream(KEEPALIVE_COMMENT, self._emit_error) if request.stream else None
        self._emit_event("response.created", response=self._envelope)
        self._emit_event("response.in_progress", response=self._envelope)

    def encode_event(self, event: StreamEvent) -> None:
        if text := self._assembler.add_event(event):
            self._emit_text(text)

    def encode_output(self, output: Output) -> str:
        output, usage = self._assembler.complete_output(output)
        reason = INCOMPLETE_REASONS.get(output.finish)
        status = "incomplete" if reason else "completed"
        items = [self._finish_message(output, status)] if output.content or not output.tool_calls else []
        for call in output.tool_calls:
            items.append(self._emit_call(call, len(items)))
        response = {
            **self._envelope,
            "status": status,
            "incomplete_details": reason and {"reason": reason},
            "output": items,
            "usage": _encode_usage(usage),
            "antmoot": output.metadata,
        }
        self._emit_event(f"response.{status}", response=response)
        return to_json(response).decode()

    def _build_message(self, status: str, content: list[Document]) -> Document:
        item_id = self._text_location["item_id"]
        return {"id": item_id, "type": "message", "role": "assistant", "status": status, "content": content}

    def _emit_text(self, text: str, *, is_refusal: bool = False) -> None:
        part = _build_part("", is_refusal)
        if not self._is_message_open:
            self._is_message_open = True
            self._emit_event(
                "response.output_item.added", output_index=0, item=self._build_message("in_progress", [])
            )
            self._emit_event("response.content_part.added", **self._text_location, part=part)
        if text:
            self._emit_event(f"response.{part['type']}.delta", **self._text_location, delta=text, logprobs=[])

    def _finish_message(self, output: Output, status: str) -> Document:
        self._emit_text(output.content[len(self._assembler.streamed_text) :], is_refusal=output.is_refusal)
        part = _build_part(output.content, output.is_refusal)
        text_field = {"refusal" if output.is_refusal else "text": output.content}
        self._emit_event(f"response.{part['type']}.done", **self._text_location, **text_field, logprobs=[])
        self._emit_event("response.content_part.done", **self._text_location, part=part)
        item = self._build_message(status, [part])
        self._emit_event("response.output_item.done", output_index=0, item=item)
        return item

    def _emit_call(self, call: ToolCall, index: int) -> Document:
        item = {
            "id": translation.create_id("fc"),
            "type": "function_call",
            "call_id": call.id,
            "name": call.name,
        }
        location = {"item_id": item["id"], "output_index": index}
        empty_item = {**item, "arguments": "", "status": "in_progress"}
        self._emit_event("response.output_item.added", output_index=index, item=empty_item)
        self._emit_event("response.function_call_arguments.delta", **location, delta=call.arguments)
        self._emit_event(
            "response.function_call_arguments.done", **location, name=call.name, arguments=call.arguments
        )
        item |= {"arguments": call.arguments, "status": "completed"}
        self._emit_event("response.output_item.done", output_index=index, item=item)
        return item

    def _emit_error(self, error: ApiError) -> None:
        detail = error.to_body().error.model_dump()
        # The reference has the fields at the top level, and OpenAI's SDK raises only for an `error` object.
        self._emit_event("error", code=error.code, message=str(error), param=error.param, error=detail)
        failure = {"status": "failed", "error": {"code": "server_error", "message": str(error)}}
        self._emit_event("response.failed", response=self._envelope | failure)

    def _emit_event(self, event_type: str, /, **fields: object) -> None:
        if self.stream:
            fields["sequence_number"] = next(self._sequence_numbers)
            self.stream.emit_event(translation.serialize_event(event_type, fields), event_type)


def _build_part(text: str, is_refusal: bool) -> Document:
    if is_refusal:
        return {"type": "refusal", "refusal": text}
    return {"type": "output_text", "text": text, "annotations": []}


def _encode_usage(usage: Usage) -> Document:
    return {
        "input_tokens": usage.prompt_tokens,
        "input_tokens_details": {"cached_tokens": usage.cached_tokens, "cache_write_tokens": 0},
        "output_tokens": usage.completion_tokens,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": usage.tokens,
    }
