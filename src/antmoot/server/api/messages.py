"""Anthropic's Messages API, without hosted tools."""

from contextlib import suppress
from functools import partial
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Request, Response
from fastapi.sse import format_sse_event
from pydantic import Field
from pydantic_core import from_json, to_json

from antmoot.backends.remote.proxy import Document
from antmoot.core.question import ToolCall
from antmoot.core.usage import Usage
from antmoot.server.api import translation
from antmoot.server.api.base import MAX_LIST_ITEMS, STREAM_RESPONSES, ExtensibleModel, SearchSettings
from antmoot.server.api.chat_request import StopList, TokenLimit, build_tool_call
from antmoot.server.errors import ANTHROPIC_PATH, AnthropicErrorBody, ApiError
from antmoot.server.response import EventStream
from antmoot.server.service import Service
from antmoot.server.task import Output, StreamEvent, Task

STATEFUL_FIELDS = ("container", "mcp_servers")
THINKING_BLOCK_TYPES = ("thinking", "redacted_thinking")
TOOL_CHOICES = {"auto": "auto", "any": "required", "none": "none"}
EFFORTS_BY_BUDGET = ((2048, "low"), (8192, "medium"))
"""The largest `budget_tokens` of each reasoning effort below `high`."""
PING_EVENT = format_sse_event(data_str=translation.serialize_event("ping", {}), event="ping")


class BlockSource(ExtensibleModel):
    type: str
    media_type: str = ""
    data: str = ""
    url: str = ""


class ContentBlock(ExtensibleModel):
    type: str
    text: str = ""
    source: BlockSource | str | None = None
    id: str = ""
    name: str = ""
    input: dict[str, Any] = Field(default={})
    tool_use_id: str = ""
    content: BlockContent = ""
    is_error: bool | None = None


type BlockContent = str | Annotated[list[ContentBlock], Field(max_length=MAX_LIST_ITEMS, fail_fast=True)]


class InputMessage(ExtensibleModel):
    role: Literal["system", "user", "assistant"]
    content: BlockContent


class MessagesTool(ExtensibleModel):
    type: str | None = None
    name: str | None = None
    description: str | None = None
    input_schema: dict[str, Any] | None = None


class MessagesToolChoice(ExtensibleModel):
    type: Literal["auto", "any", "none", "tool"]
    name: str | None = None
    disable_parallel_tool_use: bool | None = None


class OutputFormat(ExtensibleModel):
    type: Literal["json_schema"]
    definition: dict[str, Any] = Field(alias="schema")


class OutputConfig(ExtensibleModel):
    effort: str | None = None
    format: OutputFormat | None = None


class ThinkingConfig(ExtensibleModel):
    type: str
    budget_tokens: int | None = None


class RequestMetadata(ExtensibleModel):
    user_id: str | None = None


class MessagesRequest(ExtensibleModel):
    model: str
    """A strategy, or `plain` for one call without a strategy."""
    messages: list[InputMessage] = Field(min_length=1, max_length=MAX_LIST_ITEMS, fail_fast=True)
    max_tokens: TokenLimit = None
    system: BlockContent | None = None
    stop_sequences: StopList | None = None
    temperature: float | None = None
    top_p: float | None = None
    tools: Annotated[list[MessagesTool], Field(fail_fast=True)] | None = None
    tool_choice: MessagesToolChoice | None = None
    output_config: OutputConfig | None = None
    output_format: OutputFormat | None = None
    """The beta form of `output_config.format`."""
    thinking: ThinkingConfig | None = None
    metadata: RequestMetadata | None = None
    stream: bool | None = None
    antmoot: SearchSettings = SearchSettings()


def create_router(service: Service) -> APIRouter:
    router = APIRouter(responses={"4XX": {"model": AnthropicErrorBody}, "5XX": {"model": AnthropicErrorBody}})

    @router.post(ANTHROPIC_PATH, responses=STREAM_RESPONSES)
    async def create_message(body: MessagesRequest, request: Request) -> Response:
        """Create an Anthropic message, with a strategy as the model."""
        return service.create_response(request, decode_request(body), partial(MessagesEncoder, body))

    return router


def decode_request(request: MessagesRequest) -> Task:
    translation.reject_fields(request, STATEFUL_FIELDS)
    system_messages = [InputMessage(role="system", content=request.system)] if request.system else []
    output_config = request.output_config or OutputConfig()
    chat_body = {
        **request.model_dump(include={"model", "max_tokens", "temperature", "top_p", "stream"}),
        **_translate_tools(request),
        "antmoot": dict(request.antmoot),
        "messages": [
            turn for message in system_messages + request.messages for turn in _translate_message(message)
        ],
        "stop": request.stop_sequences or None,
        "reasoning_effort": _translate_thinking(request.thinking) or output_config.effort,
        "user": request.metadata and request.metadata.user_id,
    }
    if output_format := output_config.format or request.output_format:
        json_schema = {"name": "response", "schema": output_format.definition}
        chat_body["response_format"] = {"type": "json_schema", "json_schema": json_schema}
    return translation.decode_chat_body(chat_body, request)


def _translate_tools(request: MessagesRequest) -> Document:
    if not request.tools:
        return {}
    for tool in request.tools:
        if tool.type and tool.type != "custom":
            raise translation.build_hosted_tool_error(tool.type)
    choice = request.tool_choice or MessagesToolChoice(type="auto")
    return {
        "tools": [
            translation.build_function_tool(tool.name, tool.description, tool.input_schema)
            for tool in request.tools
        ],
        "tool_choice": TOOL_CHOICES.get(choice.type)
        or {"type": "function", "function": {"name": choice.name}},
        "parallel_tool_calls": False if choice.disable_parallel_tool_use else None,
    }


def _translate_thinking(thinking: ThinkingConfig | None) -> str | None:
    if thinking and thinking.type == "disabled":
        return "none"
    if thinking and thinking.budget_tokens:
        return next(
            (effort for limit, effort in EFFORTS_BY_BUDGET if thinking.budget_tokens <= limit), "high"
        )
    return None


def _translate_message(message: InputMessage) -> list[Document]:
    """Return a tool message for each result in `message`, followed by the rest of it."""
    if isinstance(message.content, str):
        return [{"role": message.role, "content": message.content}]
    turns: list[Document] = []
    parts, calls = [], []
    for block in message.content:
        if block.type == "tool_result":
            result = block.content
            blocks = [ContentBlock(type="text", text=result)] if isinstance(result, str) else result
            prefix = [{"type": "text", "text": "Error:"}] if block.is_error else []
            content = translation.build_content([*prefix, *map(_translate_block, blocks)])
            turns.append({"role": "tool", "tool_call_id": block.tool_use_id, "content": content})
        elif block.type == "tool_use":
            calls.append(build_tool_call(block.id, block.name, to_json(block.input).decode()))
        elif block.type not in THINKING_BLOCK_TYPES:
            parts.append(_translate_block(block))
    if calls:
        turns.append(
            {"role": "assistant", "content": translation.build_content(parts) or None, "tool_calls": calls}
        )
    elif parts:
        turns.append({"role": message.role, "content": translation.build_content(parts)})
    return turns


def _translate_block(block: ContentBlock) -> Document:
    match block.type, block.source:
        case "text", _:
            return {"type": "text", "text": block.text}
        case "image", BlockSource(type="url", url=url):
            return {"type": "image_url", "image_url": {"url": url}}
        case "image", BlockSource(type="base64", media_type=media_type, data=data):
            return {"type": "image_url", "image_url": {"url": f"data:{media_type};base64,{data}"}}
        case "document", BlockSource(type="text", data=data):
            return {"type": "text", "text": data}
        case "document", BlockSource(type="base64", media_type=media_type, data=data):
            return {
                "type": "file",
                "file": {"file_data": f"data:{media_type};base64,{data}", "filename": "document.pdf"},
            }
    message = f"this content block of type {block.type[:100]!r} is not supported: send text, or inline data"
    raise ApiError.for_unsupported("messages", message)


class MessagesEncoder:
    def __init__(self, request: MessagesRequest, model_name: str) -> None:
        self._envelope: Document = {
            "id": translation.create_id("msg"),
            "type": "message",
            "role": "assistant",
            "model": model_name,
            "content": [],
            "stop_reason": None,
            "stop_sequence": None,
            "usage": _encode_usage(Usage()),
        }
        self._assembler, self._is_text_open = translation.OutputAssembler(), False
        self.stream = EventStream(PING_EVENT, self._emit_error) if request.stream else None
        self._emit_event("message_start", message=self._envelope)

    def encode_event(self, event: StreamEvent) -> None:
        if text := self._assembler.add_event(event):
            self._emit_text(text)

    def encode_output(self, output: Output) -> str:
        output, usage = self._assembler.complete_output(output)
        blocks: list[Document] = []
        if output.content:
            self._emit_text(output.content[len(self._assembler.streamed_text) :])
            self._emit_event("content_block_stop", index=0)
            blocks.append({"type": "text", "text": output.content})
        # The last call of a truncated reply has incomplete arguments.
        for call in output.tool_calls[: -1 if output.finish == "length" else None]:
            blocks.append(self._emit_call(call, len(blocks)))
        stop = {"stop_reason": _get_stop_reason(output), "stop_sequence": output.stop_string}
        totals = {"usage": _encode_usage(usage), "antmoot": output.metadata}
        self._emit_event("message_delta", delta=stop, **totals)
        self._emit_event("message_stop")
        return to_json({**self._envelope, "content": blocks, **stop, **totals}).decode()

    def _emit_text(self, text: str) -> None:
        if not self._is_text_open:
            self._is_text_open = True
            self._emit_event("content_block_start", index=0, content_block={"type": "text", "text": ""})
        if text:
            self._emit_event("content_block_delta", index=0, delta={"type": "text_delta", "text": text})

    def _emit_call(self, call: ToolCall, index: int) -> Document:
        block = {"type": "tool_use", "id": call.id, "name": call.name, "input": _parse_arguments(call)}
        self._emit_event("content_block_start", index=index, content_block={**block, "input": {}})
        delta = {"type": "input_json_delta", "partial_json": call.arguments}
        self._emit_event("content_block_delta", index=index, delta=delta)
        self._emit_event("content_block_stop", index=index)
        return block

    def _emit_error(self, error: ApiError) -> None:
        self._emit_event("error", error=error.to_body(ANTHROPIC_PATH).error)

    def _emit_event(self, event_type: str, /, **fields: object) -> None:
        if self.stream:
            self.stream.emit_event(translation.serialize_event(event_type, fields), event_type)


def _parse_arguments(call: ToolCall) -> Document:
    with suppress(ValueError):
        if isinstance(arguments := from_json(call.arguments, allow_inf_nan=False), dict):
            return arguments
    raise ApiError(502, "invalid_tool_call", "the arguments of the model's tool call are not a JSON object")


def _get_stop_reason(output: Output) -> str:
    if output.is_refusal or output.finish == "content_filter":
        return "refusal"
    if output.finish == "length":
        return "max_tokens"
    if output.tool_calls:
        return "tool_use"
    return "stop_sequence" if output.stop_string else "end_turn"


def _encode_usage(usage: Usage) -> Document:
    return {
        "input_tokens": usage.prompt_tokens - usage.cached_tokens,
        "cache_read_input_tokens": usage.cached_tokens,
        "cache_creation_input_tokens": 0,
        "output_tokens": usage.completion_tokens,
    }
