"""Makes one request's searches and upstream calls under a single budget, and records them."""

import asyncio
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from antmoot.backends.remote import RemoteModel
from antmoot.backends.remote.proxy import Document, ProxyRequest
from antmoot.core.budget import Budget, BudgetTracker
from antmoot.core.errors import BudgetExceededError
from antmoot.core.ports import ModelWrapper, Reply, Request
from antmoot.core.question import Question
from antmoot.core.result import Result
from antmoot.core.strategy import Strategy
from antmoot.core.trace import Call, Note
from antmoot.core.usage import Usage
from antmoot.engine import Engine
from antmoot.server.errors import ApiError
from antmoot.server.task import StreamEvent, TextDelta, UpstreamChunk

MAX_CONCURRENT_CALLS = 16
"""The limit on one request's calls at one model, so that a wide search does not starve other requests."""
MAX_REPLY_TOKENS = 131_072
"""The assumed length of the reply to an upstream request that has no token limit."""
DEFAULT_REPLY_TOKENS = 4096
"""The limit that such a request gets if the budget does not cover `MAX_REPLY_TOKENS`."""


def get_upstream_model(engine: Engine) -> RemoteModel | None:
    """Return the engine's central model if requests can be proxied to it."""
    central_model = engine.pool[-1]
    return central_model if isinstance(central_model, RemoteModel) else None


@dataclass
class RequestContext:
    """The budget and the call log of one request."""

    engine: Engine
    model_name: str
    """The strategy's name, or `plain`."""
    budget: Budget
    on_event: Callable[[StreamEvent], None] = lambda _: None
    calls: list[Call] = field(default_factory=list)
    """The finished calls, with times relative to the request's arrival."""
    warnings: list[str] = field(default_factory=list)
    has_relayed_chunk: bool = False
    _arrival_time: float = field(default_factory=time.monotonic)

    @property
    def elapsed_seconds(self) -> float:
        return time.monotonic() - self._arrival_time

    @property
    def remaining_seconds(self) -> float:
        return (self.budget.seconds or math.inf) - self.elapsed_seconds

    @property
    def usage(self) -> Usage:
        return Usage.total(call.usage for call in self.calls)

    @property
    def upstream_model(self) -> RemoteModel | None:
        return get_upstream_model(self.engine)

    async def solve(
        self, question: Question, strategy: Strategy, seed: int, *, relay_text: bool = False
    ) -> Result:
        """Run `strategy` with the remaining budget. `relay_text` streams the reply of its only call."""
        on_text = _TextRelay(self.on_event).add_text if relay_text else None
        start_offset = self.elapsed_seconds

        def record_event(event: Call | Note) -> None:
            if isinstance(event, Call):
                times = {"start": start_offset + event.start, "end": start_offset + event.end}
                self.calls.append(event.model_copy(update=times))
            self.on_event(event)

        return await self.engine.solve(
            question,
            strategy,
            budget=self._get_remaining_budget(),
            seed=seed,
            on_event=record_event,
            wrap_model=lambda model: _RequestModel(model, on_text),
        )

    async def send_upstream(self, body: Document, *, relay_chunks: bool = False) -> Document:
        """Send `body` once and return the response. Relayed chunks go to `on_event` and are not in it."""
        model = self.upstream_model
        assert model
        proxy_request = ProxyRequest(model, body)
        await self._limit_reply_tokens(proxy_request, body.get("n") or 1)
        start = self.elapsed_seconds
        try:
            async with asyncio.timeout(self.remaining_seconds):
                on_chunk = self._relay_chunk if relay_chunks else None
                return await proxy_request.send_request(self.remaining_seconds + 1, on_chunk)
        except TimeoutError:
            raise ApiError.for_timeout() from None
        finally:
            if usage := proxy_request.usage:
                self.calls.append(
                    Call(
                        path=str(len(self.calls)),
                        purpose="forward",
                        model=model.name,
                        messages=(),
                        temperature=body.get("temperature") or 0,
                        seed=body.get("seed") or 0,
                        usage=usage,
                        start=start,
                        end=self.elapsed_seconds,
                    )
                )

    def _relay_chunk(self, document: Document) -> None:
        self.has_relayed_chunk = True
        self.on_event(UpstreamChunk(document))

    def _get_remaining_budget(self) -> Budget:
        if (seconds := self.remaining_seconds) <= 0:
            raise ApiError.for_timeout()
        budget = self.budget.get_remaining(self.usage)
        return replace(budget, seconds=budget.seconds and seconds)

    async def _limit_reply_tokens(self, proxy_request: ProxyRequest, choice_count: int) -> None:
        """Lower the request's token limit to what the remaining budget covers."""
        model, tracker = self.engine.pool[-1], BudgetTracker(self._get_remaining_budget())
        requested_tokens = proxy_request.max_tokens or MAX_REPLY_TOKENS
        reservation = await tracker.reserve(
            model, Request(proxy_request.prompt, choice_count * requested_tokens)
        )
        if (available_tokens := reservation.completion_tokens // choice_count) < 1:
            raise BudgetExceededError(tracker.get_tightest_limit(model))
        if available_tokens < requested_tokens:
            # Servers reject a limit above their model's maximum output length.
            proxy_request.max_tokens = min(available_tokens, proxy_request.max_tokens or DEFAULT_REPLY_TOKENS)


@dataclass
class _TextRelay:
    """Relays a reply without its leading and trailing whitespace, which the final content omits."""

    on_event: Callable[[StreamEvent], None]
    _pending_whitespace: str | None = None
    """None until the first text is relayed."""

    def add_text(self, piece: str) -> None:
        text = piece.lstrip() if self._pending_whitespace is None else self._pending_whitespace + piece
        if visible_text := text.rstrip():
            self.on_event(TextDelta(visible_text))
        if text:
            self._pending_whitespace = text[len(visible_text) :]


@dataclass
class _RequestModel(ModelWrapper):
    """One request's view of a model, which limits its concurrent calls."""

    on_text: Callable[[str], None] | None
    semaphore: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(MAX_CONCURRENT_CALLS))

    async def complete(self, request: Request) -> Reply:
        async with self.semaphore:
            return await self.model.complete(replace(request, on_text=self.on_text))
