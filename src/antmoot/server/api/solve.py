"""The native API: one question in, and the complete `Result` out."""

from typing import Annotated
from weakref import WeakValueDictionary

from fastapi import APIRouter, Request, Response
from fastapi.sse import KEEPALIVE_COMMENT
from pydantic import Field

from antmoot.core.question import Question
from antmoot.core.result import Result
from antmoot.core.trace import Call, Note
from antmoot.server.api.base import MAX_LIST_ITEMS, STREAM_RESPONSES, SearchSettings, Seed, StrictModel
from antmoot.server.errors import ApiError
from antmoot.server.response import EventStream, QueuedResponse
from antmoot.server.service import Service
from antmoot.server.task import Output, StreamEvent, Task

TextList = Annotated[list[str], Field(max_length=MAX_LIST_ITEMS, fail_fast=True)]
RequestId = Annotated[str, Field(min_length=8, max_length=128)]


class SolveRequest(SearchSettings):
    question: str
    """The text of the question."""
    strategy: str | None = None
    """The strategy's name. By default it is the server's default strategy."""
    choices: TextList = Field(default=[])
    """Options to choose from, which are lettered from A."""
    context: TextList = Field(default=[])
    """Passages to answer from."""
    seed: Seed = None
    """Determines every sample, together with the question. It defaults to 0."""
    stream: bool = False
    """Whether to send events: `call` and `note` as they occur, then `result` or `error`."""
    id: RequestId | None = None
    """A random token, with which `/v1/solve/cancel` can cancel this request."""


class CancelRequest(StrictModel):
    id: RequestId


def create_router(service: Service) -> APIRouter:
    router = APIRouter()
    responses_by_id = WeakValueDictionary[str, QueuedResponse]()

    @router.post("/v1/solve", response_model=Result, responses=STREAM_RESPONSES)
    async def solve_question(body: SolveRequest, request: Request) -> Response:
        """Answer one question, and return the complete result with its trace."""
        response = service.create_response(request, decode_request(body), lambda _: SolveEncoder(body))
        if body.id:
            responses_by_id[body.id] = response
        return response

    @router.post("/v1/solve/cancel", status_code=204)
    async def cancel_question(body: CancelRequest) -> None:
        """Cancel a request. Unlike a disconnect, this lets its stream report the interrupted calls."""
        if not (response := responses_by_id.get(body.id)):
            raise ApiError(404, "request_not_found", "no request in progress has this id", "id")
        response.cancel()

    return router


def decode_request(request: SolveRequest) -> Task:
    return Task(
        model=request.strategy or None,
        question=Question(request.question, request.choices, request.context, kind=request.kind),
        options=request.options,
        budget=request.budget,
        seed=request.seed or 0,
        stream=request.stream,
    )


class SolveEncoder:
    def __init__(self, request: SolveRequest) -> None:
        self.stream = EventStream(KEEPALIVE_COMMENT, self._emit_error) if request.stream else None

    def encode_event(self, event: StreamEvent) -> None:
        if self.stream and isinstance(event, Call | Note):
            self.stream.emit_event(event.model_dump_json(), "call" if isinstance(event, Call) else "note")

    def encode_output(self, output: Output) -> str:
        assert output.result
        body = output.result.model_dump_json()
        if self.stream:
            self.stream.emit_event(body, "result")
        return body

    def _emit_error(self, error: ApiError) -> None:
        assert self.stream
        self.stream.emit_event(error.to_body().model_dump_json(), "error")
