"""Relays a worker's model calls through the driver's journal, which replays them or reserves their budget.

    worker                       driver
    CallRequest  ------------>   the journal receives the call
                 <------------   CallGrant, unless the journal has the reply or the budget refuses the call
    CallResult   ------------>   the journal records it
                 <------------   the CallResult that the strategy receives

The worker may send `CallAbort` at any point, and still receives a final `CallResult`.
"""

import asyncio
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from functools import partial
from uuid import uuid4

from antmoot.backends.remote.merging import can_merge
from antmoot.batch.solver import ModelInfo, ModelMiddleware
from antmoot.core.budget import Budget
from antmoot.core.errors import BudgetExceededError, CallCancelled, ModelError
from antmoot.core.ports import Capacity, Model, ModelWrapper, Reply, Request
from antmoot.core.usage import Usage


@dataclass(frozen=True)
class CallRequest:
    """Asks the driver for permission to send `request`."""

    model_info: ModelInfo
    request: Request
    max_usage: Usage
    is_mergeable: bool


@dataclass(frozen=True)
class CallGrant:
    """Permits the worker to send the request, within `reserved_tokens`."""

    reserved_tokens: int | None


@dataclass(frozen=True)
class CallAbort:
    """Reports that a call was cancelled. `usage` is None if the request was never sent."""

    usage: Usage | None


CallResult = Reply | Exception | CallAbort
SendToDriver = Callable[[int, CallRequest | CallResult], None]
DriverMessages = list[tuple[int, CallGrant | CallResult]]
"""Messages to the worker, each with the ID of its call."""


class WorkerChannel:
    """The worker's end of the protocol. It routes the driver's messages to the calls that await them."""

    def __init__(self) -> None:
        self.inboxes: dict[int, asyncio.Queue[CallGrant | CallResult]] = {}
        self._server_capacities: dict[Hashable, Capacity] = {}

    def describe_model(self, model: Model) -> ModelInfo:
        """Return the model's properties, with a server key that is picklable and equal on every worker."""
        info = ModelInfo.from_model(model)
        if info.capacity.server_key is None:
            return info
        capacity = replace(info.capacity, server_key=model.name)
        return replace(info, capacity=self._server_capacities.setdefault(info.capacity.server_key, capacity))

    def handle_messages(self, messages: DriverMessages) -> None:
        for call_id, message in messages:
            if inbox := self.inboxes.get(call_id):
                inbox.put_nowait(message)


@dataclass
class RelayedModel(ModelWrapper):
    """A worker's model, which sends a request only after the driver grants it."""

    channel: WorkerChannel
    send: SendToDriver

    async def complete(self, request: Request) -> Reply:
        call_id = uuid4().int
        inbox = self.channel.inboxes[call_id] = asyncio.Queue()
        model_info = self.channel.describe_model(self.model)
        self.send(
            call_id, CallRequest(model_info, request, self.quote(request), can_merge(self.model, request))
        )
        try:
            if isinstance(message := await inbox.get(), CallGrant):
                granted_request = replace(request, reserved_tokens=message.reserved_tokens)
                self.send(call_id, await self._call_model(granted_request))
                message = await _receive_result(inbox)
        except BaseException as error:
            self.send(call_id, CallAbort(getattr(error, "usage", None)))
            usage = getattr(await _receive_result(inbox), "usage", None)
            if usage and isinstance(error, asyncio.CancelledError):
                raise CallCancelled(usage) from None
            raise
        finally:
            del self.channel.inboxes[call_id]
        return _unwrap_result(message)

    async def _call_model(self, request: Request) -> CallResult:
        try:
            return await self.model.complete(request)
        except ModelError as error:
            return error


@dataclass
class _ModelProxy(ModelInfo):
    """Represents a worker's model on the driver, for the duration of one call."""

    max_usage: Usage
    is_mergeable: bool
    send: Callable[[CallGrant], None]
    result: asyncio.Future[CallResult] = field(default_factory=asyncio.Future)
    is_granted: bool = False

    def quote(self, request: Request) -> Usage:
        return self.max_usage

    def can_merge(self, request: Request) -> bool:
        return self.is_mergeable

    async def complete(self, request: Request) -> Reply:
        self.is_granted = True
        self.send(CallGrant(request.reserved_tokens))
        try:
            result = await self.result
        except asyncio.CancelledError:
            # The worker can no longer report the usage, so the call is charged its upper bound.
            upper_bound = {"calls": 1, "completion_tokens": request.reserved_tokens, "estimated": True}
            result = CallAbort(self.max_usage.model_copy(update=upper_bound).with_cost(self.price))
        return _unwrap_result(result)

    async def close(self) -> None:
        pass


class DriverChannel:
    """The driver's end of the protocol. It serves the calls of one row."""

    def __init__(
        self, wrap_model: ModelMiddleware, budget: Budget, send: Callable[[DriverMessages], object]
    ) -> None:
        self._wrap_model, self._send_batch = wrap_model, send
        self._outbox: DriverMessages = []
        self._limits_tokens = bool(budget.tokens or budget.cost)
        self._calls: dict[int, tuple[_ModelProxy, asyncio.Task[CallResult]]] = {}

    def handle_message(self, call_id: int, message: CallRequest | CallResult) -> None:
        if isinstance(message, CallRequest):
            send = partial(self._send_message, call_id)
            proxy = _ModelProxy(
                **vars(message.model_info),
                max_usage=message.max_usage,
                is_mergeable=message.is_mergeable,
                send=send,
            )
            task = asyncio.create_task(self._serve_call(proxy, message.request))
            task.add_done_callback(partial(self._send_result, call_id))
            self._calls[call_id] = proxy, task
        elif call_id in self._calls:
            proxy, task = self._calls[call_id]
            if not proxy.is_granted:
                task.cancel()
            elif not proxy.result.done():
                proxy.result.set_result(message)

    async def aclose(self) -> None:
        tasks = [task for _, task in self._calls.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _serve_call(self, proxy: _ModelProxy, request: Request) -> CallResult:
        if not self._limits_tokens:
            # A new worker reserves no thinking tokens yet, so a journaled reply may exceed its reservation.
            request = replace(request, reserved_tokens=None)
        try:
            return await self._wrap_model(proxy).complete(request)
        except CallCancelled as cancelled:
            return CallAbort(cancelled.usage)
        except Exception as error:
            return error

    def _send_result(self, call_id: int, task: asyncio.Task[CallResult]) -> None:
        del self._calls[call_id]
        self._send_message(call_id, CallAbort(None) if task.cancelled() else task.result())

    def _send_message(self, call_id: int, message: CallGrant | CallResult) -> None:
        """Batch the messages of one iteration of the event loop, so that the worker can merge their calls."""
        if not self._outbox:
            asyncio.get_running_loop().call_soon(self._flush_outbox)
        self._outbox.append((call_id, message))

    def _flush_outbox(self) -> None:
        messages, self._outbox = self._outbox, []
        self._send_batch(messages)


async def _receive_result(inbox: asyncio.Queue[CallGrant | CallResult]) -> CallResult:
    while isinstance(message := await inbox.get(), CallGrant):
        pass
    return message


def _unwrap_result(result: CallResult) -> Reply:
    """Return the reply in `result`, or raise the exception that it represents."""
    match result:
        case Reply():
            return result
        case CallAbort(usage):
            raise CallCancelled(usage) if usage else asyncio.CancelledError
        case BudgetExceededError():
            raise BudgetExceededError(result.limit)  # Unpickling passed the message as `limit`.
        case _:
            raise result
