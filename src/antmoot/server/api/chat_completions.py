"""OpenAI's Chat Completions API: the route, and the encoding of an `Output` as a body or as chunks."""

import time
import uuid
from dataclasses import replace
from functools import partial
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.sse import format_sse_event
from pydantic_core import to_json

from antmoot.backends.remote.proxy import Document
from antmoot.core.trace import Call
from antmoot.core.usage import Usage
from antmoot.server.api.base import STREAM_RESPONSES
from antmoot.server.api.chat_request import ChatRequest, build_tool_call, decode_request
from antmoot.server.errors import ApiError
from antmoot.server.response import EventStream
from antmoot.server.service import Service
from antmoot.server.task import Output, StreamEvent, TextDelta, UpstreamChunk


def create_router(service: Service) -> APIRouter:
    router = APIRouter()

    @router.post("/v1/chat/completions", responses=STREAM_RESPONSES)
    async def create_chat_completion(body: ChatRequest, request: Request) -> Response:
        """Create an OpenAI chat completion, with a strategy as the model."""
        return service.create_response(request, decode_request(body), partial(ChatEncoder, body))

    return router


class ChatEncoder:
    def __init__(self, request: ChatRequest, model_name: str) -> None:
        self._request = request
        self._envelope = {
            "id": f"chatcmpl-{uuid.uuid4().hex}",
            "created": int(time.time()),
            "model": model_name,
        }
        self._final_chunks: list[Document] = []
        """The chunks with a finish reason, buffered until the usage and metadata can be attached."""
        self._streamed_length = 0
        self.stream: EventStream | None = None
        if request.stream:
            # The keep-alive is an empty delta, because LangChain times out on a stream of comments.
            keep_alive_event = format_sse_event(data_str=self._serialize_chunk(_build_chunk({})))
            self.stream = EventStream(keep_alive_event, self._emit_error)
            self._emit_chunk(_build_chunk({"role": "assistant", "content": ""}))

    def encode_event(self, event: StreamEvent) -> None:
        if isinstance(event, UpstreamChunk):
            self._relay_chunk(event.document)
        elif isinstance(event, TextDelta):
            self._streamed_length += len(event.text)
            self._emit_chunk(_build_chunk({"content": event.text}))
        elif isinstance(event, Call) and self._request.antmoot.progress:
            outcome = "failed" if event.error else f"{event.usage.completion_tokens} tokens"
            self._emit_chunk(
                _build_chunk({"reasoning_content": f"{event.purpose} ({event.model}): {outcome}\n"})
            )

    def encode_output(self, output: Output) -> str:
        completion = _build_completion(replace(output, content=output.content[self._streamed_length :]))
        extension = {"antmoot": output.metadata} if output.metadata else {}
        if not self.stream:
            return to_json(
                {**completion, **self._envelope, "object": "chat.completion", **extension}
            ).decode()
        for index, choice in enumerate(completion.get("choices", ())):
            message, finish_reason = choice["message"], choice.get("finish_reason") or "stop"
            if tool_calls := message.get("tool_calls"):
                message["tool_calls"] = [
                    {**tool_call, "index": call_index} for call_index, tool_call in enumerate(tool_calls)
                ]
            self._relay_chunk(_build_chunk(message, index=index, logprobs=choice.get("logprobs")))
            self._relay_chunk(_build_chunk({}, index=index, finish_reason=finish_reason))
        final_chunks = self._final_chunks = self._final_chunks or [_build_chunk({})]
        final_chunks[-1] |= extension
        if usage := completion.get("usage"):
            # A chunk without choices breaks clients that read `choices[0]`, so it is sent only on request.
            if self._request.stream_options and self._request.stream_options.include_usage:
                final_chunks.append({"choices": []})
            final_chunks[-1]["usage"] = usage
        self._flush_final_chunks()
        self.stream.emit_event("[DONE]")
        return ""

    def _relay_chunk(self, chunk: Document) -> None:
        for choice in chunk["choices"]:
            if not choice.get("index") and choice.get("delta"):
                # The first chunk had the role, and OpenAI's SDK would concatenate a second one.
                choice["delta"].pop("role", None)
        self._flush_final_chunks()
        if any(choice.get("finish_reason") for choice in chunk["choices"]):
            self._final_chunks.append(chunk)
        else:
            self._emit_chunk(chunk)

    def _flush_final_chunks(self) -> None:
        while self._final_chunks:
            self._emit_chunk(self._final_chunks.pop(0))

    def _emit_error(self, error: ApiError) -> None:
        assert self.stream
        self.stream.emit_event(error.to_body().model_dump_json())

    def _emit_chunk(self, chunk: Document) -> None:
        assert self.stream
        self.stream.emit_event(self._serialize_chunk(chunk))

    def _serialize_chunk(self, chunk: Document) -> str:
        return to_json({**chunk, **self._envelope, "object": "chat.completion.chunk"}).decode()


def _build_completion(output: Output) -> Document:
    completion = output.upstream_response
    if completion is None:
        message: Document = {"role": "assistant", "content": output.content}
        if output.tool_calls:
            tool_calls = [build_tool_call(call.id, call.name, call.arguments) for call in output.tool_calls]
            message |= {"content": output.content or None, "tool_calls": tool_calls}
        if output.reasoning:
            message["reasoning_content"] = output.reasoning
        if output.is_refusal:
            message["refusal"] = output.content
        finish_reason = "tool_calls" if output.tool_calls else output.finish
        choice = {"index": 0, "message": message, "finish_reason": finish_reason, "logprobs": None}
        completion = {"choices": [choice]}
    if output.usage is None:
        return completion
    return {**completion, "usage": _encode_usage(output.usage) | (completion.get("usage") or {})}


def _encode_usage(usage: Usage) -> Document:
    return {
        "prompt_tokens": usage.prompt_tokens,
        "completion_tokens": usage.completion_tokens,
        "total_tokens": usage.tokens,
        "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
    }


def _build_chunk(delta: Document, **choice_fields: Any) -> Document:
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": None, **choice_fields}]}
