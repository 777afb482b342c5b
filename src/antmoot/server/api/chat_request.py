"""The Chat Completions request, and its decoding to a `Task`. The other chat APIs translate to it."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from antmoot.backends.remote.proxy import Document
from antmoot.core.ports import ReasoningEffort
from antmoot.core.question import Message, Tool, ToolCall
from antmoot.server.api.base import MAX_LIST_ITEMS, ExtensibleModel, SearchSettings, Seed
from antmoot.server.task import Task

StopList = Annotated[list[str], Field(max_length=16, fail_fast=True)]
TokenLimit = Annotated[int, Field(gt=0, lt=2**31)] | None

LOCAL_FIELDS = {"model", "antmoot"}
"""The fields that are addressed to this server and are not sent upstream."""
FORWARDED_FIELDS = {
    *("store", "service_tier", "safety_identifier"),
    *("prompt_cache_key", "prompt_cache_retention", "prompt_cache_options"),
}
"""The fields that do not affect a reply, and are sent upstream with every call of a search too."""
THINKING_FIELDS = {"thinking", "reasoning", "chat_template_kwargs"}
"""Other servers' equivalents of `reasoning_effort`."""
SAFE_TEMPLATE_ARGUMENTS = {"enable_thinking", "thinking", "reasoning_effort"}
REASONING_EFFORTS: dict[str, ReasoningEffort] = {
    **{"none": "none", "minimal": "low", "low": "low", "medium": "medium"},
    **{"high": "high", "xhigh": "high", "max": "high"},
}
SAFE_EXTRA_FIELDS = {
    *FORWARDED_FIELDS,
    *THINKING_FIELDS,
    *("frequency_penalty", "presence_penalty", "repetition_penalty", "repeat_penalty", "top_k", "min_p"),
    *("logit_bias", "top_logprobs", "verbosity", "prediction", "modalities", "audio", "function_call"),
}
"""The undeclared fields that are sent upstream. Any other might name a model, a file or a URL, or raise a
limit, as `models`, `lora_path`, `api_base` and `n_predict` do on some servers."""


class ChatSettings(SearchSettings):
    progress: bool = False
    """Whether a stream reports each call in `reasoning_content`."""


class ContentPart(ExtensibleModel):
    type: str
    text: str | None = None

    @model_validator(mode="after")
    def _validate_text(self) -> Self:
        if self.type == "text" and self.text is None:
            raise ValueError("a text part requires the field `text`")
        return self


class CalledFunction(ExtensibleModel):
    name: str
    arguments: str = "{}"


class ChatToolCall(ExtensibleModel):
    id: str = ""
    function: CalledFunction | None = None
    """None for a call of a custom tool."""


class ChatMessage(ExtensibleModel):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: str | Annotated[list[ContentPart], Field(max_length=MAX_LIST_ITEMS, fail_fast=True)] | None = (
        None
    )
    name: str | None = None
    refusal: str | None = None
    tool_calls: Annotated[list[ChatToolCall], Field(fail_fast=True)] | None = None
    tool_call_id: str | None = None
    function_call: Any = None

    @property
    def parts(self) -> list[ContentPart]:
        return self.content if isinstance(self.content, list) else []


class FunctionDefinition(ExtensibleModel):
    name: str
    description: str | None = None
    parameters: dict[str, Any] | None = None


class ChatTool(ExtensibleModel):
    type: Literal["function", "custom"]
    function: FunctionDefinition | None = None


class ChatToolChoice(ExtensibleModel):
    type: str
    function: FunctionDefinition | None = None


class JsonSchema(ExtensibleModel):
    definition: dict[str, Any] = Field(default={}, alias="schema")


class ResponseFormat(ExtensibleModel):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: JsonSchema | None = None


class StreamOptions(ExtensibleModel):
    include_usage: bool | None = None


class ChatRequest(ExtensibleModel):
    model: str
    """A strategy, or `plain` for one call without a strategy."""
    messages: list[ChatMessage] = Field(min_length=1, max_length=MAX_LIST_ITEMS, fail_fast=True)
    max_completion_tokens: TokenLimit = None
    max_tokens: TokenLimit = None
    stop: str | StopList | None = None
    response_format: ResponseFormat | None = None
    temperature: float | None = Field(default=None, ge=0, le=2)
    top_p: float | None = Field(default=None, ge=0, le=1)
    seed: Seed = None
    n: int | None = Field(default=None, ge=1, le=128)
    logprobs: bool | None = None
    tools: Annotated[list[ChatTool], Field(fail_fast=True)] | None = None
    tool_choice: Literal["auto", "required", "none"] | ChatToolChoice | None = None
    parallel_tool_calls: bool | None = None
    reasoning_effort: Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"] | None = None
    functions: list[Any] | None = None
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    user: str | None = None
    """The queue serves the users at one address in round-robin order."""
    antmoot: ChatSettings = ChatSettings()


def build_tool_call(call_id: str, name: str, arguments: str) -> Document:
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def decode_request(request: ChatRequest) -> Task:
    extra_fields = request.model_extra or {}
    dropped_fields = extra_fields.keys() - SAFE_EXTRA_FIELDS
    # Other template arguments can replace the template itself.
    template_arguments = extra_fields.get("chat_template_kwargs", {})
    if not isinstance(template_arguments, dict) or template_arguments.keys() - SAFE_TEMPLATE_ARGUMENTS:
        dropped_fields.add("chat_template_kwargs")
    forwarded_fields = {
        name: extra_fields[name] for name in FORWARDED_FIELDS if extra_fields.get(name) is not None
    }
    effort_field, reasoning_effort = _decode_reasoning_effort(request)
    functions = [tool.function for tool in request.tools or () if tool.function]
    stop_strings = [request.stop] if isinstance(request.stop, str) else request.stop or []
    return Task(
        model=request.model,
        messages=[_decode_message(message) for message in request.messages],
        kind=request.antmoot.kind,
        options=request.antmoot.options,
        budget=request.antmoot.budget,
        max_tokens=request.max_completion_tokens or request.max_tokens,
        stop=tuple(filter(None, stop_strings)),
        sampling=request.model_dump(include={"temperature", "top_p"}, exclude_none=True),
        seed=request.seed,
        choice_count=request.n or 1,
        json_schema=_decode_response_format(request.response_format),
        tools=[Tool(tool.name, tool.description or "", tool.parameters or {}) for tool in functions],
        tool_choice=_decode_tool_choice(request.tool_choice) if functions else "auto",
        allows_parallel_calls=request.parallel_tool_calls is not False,
        reasoning_effort=reasoning_effort,
        forwarded_fields=forwarded_fields,
        stream=bool(request.stream),
        user=request.user,
        proxy_feature=_find_proxy_feature(request),
        unused_fields=sorted(_find_unused_fields(request) - {effort_field, *forwarded_fields}),
        upstream_body=request.model_dump(
            exclude=LOCAL_FIELDS | dropped_fields, exclude_unset=True, by_alias=True
        ),
        dropped_fields=sorted(dropped_fields),
    )


def _decode_message(message: ChatMessage) -> Message:
    content = message.content
    text = content if isinstance(content, str) else "\n".join(part.text or "" for part in message.parts)
    role = message.role if message.role in ("user", "assistant", "tool") else "system"
    tool_calls = tuple(
        ToolCall(call.function.name, call.function.arguments, call.id)
        for call in message.tool_calls or ()
        if call.function
    )
    return Message(role, text or message.refusal or "", tool_calls, message.tool_call_id or "")


def _decode_response_format(response_format: ResponseFormat | None) -> Document | None:
    if response_format is None or response_format.type == "text":
        return None
    json_schema = response_format.json_schema if response_format.type == "json_schema" else None
    return (json_schema.definition if json_schema else None) or {"type": "object"}


def _decode_tool_choice(tool_choice: str | ChatToolChoice | None) -> str:
    if isinstance(tool_choice, ChatToolChoice):
        return tool_choice.function.name if tool_choice.function else "auto"
    return tool_choice or "auto"


def _decode_reasoning_effort(request: ChatRequest) -> tuple[str, ReasoningEffort | None]:
    """Return the name of the field that sets the reasoning effort, and the effort."""
    if request.reasoning_effort:
        return "reasoning_effort", REASONING_EFFORTS[request.reasoning_effort]
    for name, value in (request.model_extra or {}).items():
        match value if name in THINKING_FIELDS else None:
            case {"effort": str(effort)} | {"reasoning_effort": str(effort)} if effort in REASONING_EFFORTS:
                return name, REASONING_EFFORTS[effort]
            case {"type": "disabled"} | {"enabled": False} | {"enable_thinking": False} | {"thinking": False}:
                return name, "none"
            case {"type": "enabled"} | {"enabled": True} | {"enable_thinking": True} | {"thinking": True}:
                return name, "medium"
    return "reasoning_effort", None


def _find_proxy_feature(request: ChatRequest) -> str | None:
    tools = [
        *(request.tools or ()),
        *(call for message in request.messages for call in message.tool_calls or ()),
    ]
    if not all(tool.function for tool in tools):
        return "custom tools"
    if isinstance(request.tool_choice, ChatToolChoice) and not request.tool_choice.function:
        return request.tool_choice.type
    for message in request.messages:
        if message.role == "function" or message.function_call:
            return "functions"
        if part_type := next((part.type for part in message.parts if part.type != "text"), None):
            return part_type
    if (request.model_extra or {}).get("audio"):
        return "audio"
    return next((name for name in ("functions", "logprobs") if getattr(request, name)), None)


def _find_unused_fields(request: ChatRequest) -> set[str]:
    """Return the request's undeclared fields, and its messages' fields other than the role and the text."""
    fields = dict(request.model_extra or {})
    for message in request.messages:
        message_fields = {"name": message.name, **(message.model_extra or {})}
        fields |= {f"messages.{name}": value for name, value in message_fields.items() if value}
    return {name for name, value in fields.items() if value is not None}
