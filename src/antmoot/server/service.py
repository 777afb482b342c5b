"""Connects an API's encoder to the pipeline, the queue and the observers."""

from collections.abc import Callable, Sequence
from typing import Protocol

from fastapi import Request

from antmoot.engine import Engine
from antmoot.server.config import ServerConfig
from antmoot.server.metrics import Metrics
from antmoot.server.pipeline import Pipeline
from antmoot.server.queue import FairQueue
from antmoot.server.response import EventStream, Observer, QueuedResponse
from antmoot.server.task import Output, StreamEvent, Task


class ResponseEncoder(Protocol):
    """Writes one response in an API's wire format."""

    @property
    def stream(self) -> EventStream | None:
        """The stream that the encoder writes to, or None if the response is one JSON body."""

    def encode_event(self, event: StreamEvent) -> None:
        """Write `event` to `stream`, or ignore it. It is called only if there is a stream."""

    def encode_output(self, output: Output) -> str:
        """Return the JSON body. With a stream, write the final events instead: the body is not sent."""


class Service:
    """The state that all API routes share."""

    def __init__(self, engine: Engine, config: ServerConfig, observers: Sequence[Observer] = ()) -> None:
        self.pipeline = Pipeline(engine, config)
        self._queue = FairQueue(config.max_active_requests, config.max_queued_requests)
        self.metrics = Metrics(self._queue)
        self._observers = [self.metrics.record_request, *observers]

    def create_response(
        self, request: Request, task: Task, create_encoder: Callable[[str], ResponseEncoder]
    ) -> QueuedResponse:
        """Validate `task`, and return a response that queues and runs it.

        Args:
            request: The HTTP request. Its address and `task.user` identify the client in the queue.
            task: The decoded body.
            create_encoder: Takes the name of the model that answers.
        """
        context, plan = self.pipeline.plan_task(task)
        encoder = create_encoder(context.model_name)
        if encoder.stream:
            context.on_event = encoder.encode_event

        async def produce_body() -> str:
            return encoder.encode_output(await plan())

        client_key = (request.client.host if request.client else "", task.user)
        return QueuedResponse(context, produce_body, encoder.stream, client_key, self._queue, self._observers)
