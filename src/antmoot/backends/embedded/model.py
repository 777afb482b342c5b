"""The `Model` port over a `ModelWorker`, with an optional LoRA adapter."""

import asyncio
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Self

from antmoot.backends.embedded.bindings import LlamaConfig
from antmoot.backends.embedded.chat_template import ChatFormat
from antmoot.backends.embedded.generation import Generation, get_max_completion_tokens
from antmoot.backends.embedded.static_prefix import StaticPrompts, find_static_prefixes, match_static_prefix
from antmoot.backends.embedded.weights import find_weights
from antmoot.backends.embedded.worker import ModelWorker, PendingRequest
from antmoot.core.blocking import run_in_daemon_thread
from antmoot.core.errors import CallCancelled, FatalError, ModelError
from antmoot.core.ports import Capacity, Reply, Request
from antmoot.core.usage import Price, Usage


class EmbeddedModel:
    """A model that runs in this process. Its methods are called on the event loop's thread."""

    prefills = True

    def __init__(
        self,
        worker: ModelWorker,
        *,
        name: str,
        price: Price | None,
        adapter_id: str,
        static_prefixes: list[list[int]],
    ) -> None:
        self.name, self.price = name, price
        weights_id = worker.weights.identity
        self.identity = f"{weights_id}+lora:{adapter_id}" if adapter_id else weights_id
        self._worker, self._adapter_id, self._static_prefixes = worker, adapter_id, static_prefixes
        self._unsubmitted: list[PendingRequest] = []
        self._in_flight: set[PendingRequest] = set()
        self._is_closed = False

    @classmethod
    async def open(
        cls,
        source: str,
        adapter_path: Path | None,
        config: LlamaConfig,
        *,
        name: str,
        price: Price | None,
        static_prompts: StaticPrompts | None,
    ) -> Self:
        """Load the weights of `source`, unless they are loaded with the same `config`, and the adapter."""
        weights = await _shield_future(run_in_daemon_thread(lambda: find_weights(source)))
        worker, adapter_id = ModelWorker.acquire(weights, config), ""
        static_prefixes: list[list[int]] = []
        try:
            await _shield_future(worker.loaded)
            if adapter_path:
                from antmoot.backends.embedded.adapter import load_adapter

                adapter_id = await _shield_future(
                    worker.run_between_steps(lambda llama: load_adapter(llama, adapter_path))
                )
            if static_prompts:
                static_prefixes = find_static_prefixes(
                    static_prompts, lambda request: worker.chat.encode_prompt(request).tokens
                )
        except BaseException as error:
            if (stopped := worker.release()) and isinstance(error, Exception):
                await _shield_future(stopped)
            raise
        return cls(worker, name=name, price=price, adapter_id=adapter_id, static_prefixes=static_prefixes)

    @property
    def capacity(self) -> Capacity:
        llama = self._worker.llama
        gpu_batch_size = self._worker.max_running_sequences if llama.uses_gpu else 0
        return Capacity(
            kv_cache_tokens=llama.kv_cache_tokens,
            gpu_batch_size=gpu_batch_size,
            default_thinking=self._worker.chat.default_thinking,
        )

    def quote(self, request: Request) -> Usage:
        chat = self._get_chat_format()
        return Usage(
            prompt_tokens=len(chat.encode_prompt(request).tokens),
            completion_tokens=get_max_completion_tokens(request, chat),
        )

    async def complete(self, request: Request) -> Reply:
        if on_text := request.on_text:  # The worker thread calls it.
            loop = asyncio.get_running_loop()
            request = replace(request, on_text=lambda text: loop.call_soon_threadsafe(on_text, text))
        generation = Generation(
            request, self._worker.llama, self._get_chat_format(), self._worker.grammars, self._adapter_id
        )
        sequence = generation.sequence
        sequence.static_prefix_length = match_static_prefix(sequence.tokens, self._static_prefixes)
        pending = PendingRequest(generation)
        # Requests made in one event loop iteration are submitted together, to start in the same batch.
        if not self._unsubmitted:
            asyncio.get_running_loop().call_soon(self._submit_requests)
        self._unsubmitted.append(pending)
        self._in_flight.add(pending)
        try:
            reply = await _shield_future(pending.future)
        except asyncio.CancelledError:
            pending.is_cancelled = True
            with suppress(ModelError, asyncio.CancelledError):
                await _shield_future(pending.future)
            raise CallCancelled(generation.usage.with_cost(self.price)) from None
        except FatalError as error:
            raise FatalError(f"{self.name}: {error}", usage=generation.usage.with_cost(self.price)) from None
        finally:
            self._in_flight.remove(pending)
        if reply is None:
            raise FatalError(f"{self.name} is closed", usage=generation.usage.with_cost(self.price))
        return replace(reply, usage=reply.usage.with_cost(self.price))

    async def close(self) -> None:
        """Cancel this model's requests, and unload the weights if no other model uses them."""
        if self._is_closed:
            return
        self._is_closed = True
        for pending in self._in_flight:
            pending.is_cancelled = True
        self._submit_requests()
        if stopped := self._worker.release():
            await _shield_future(stopped)

    def _get_chat_format(self) -> ChatFormat:
        if self._is_closed:  # The vocabulary may have been freed.
            raise FatalError(f"{self.name} is closed")
        return self._worker.chat

    def _submit_requests(self) -> None:
        requests, self._unsubmitted = self._unsubmitted, []
        self._worker.submit_requests(requests)


def _shield_future[T](future: Future[T]) -> asyncio.Future[T]:
    """Make `future` awaitable. Cancelling the await leaves `future` for the worker thread to resolve."""
    return asyncio.shield(asyncio.wrap_future(future))
