"""The thread that owns a loaded model and runs its scheduler."""

import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import closing
from dataclasses import dataclass, field
from typing import ClassVar

from antmoot.backends.embedded.bindings import LlamaConfig, LlamaContext
from antmoot.backends.embedded.chat_template import ChatFormat
from antmoot.backends.embedded.constraints import GrammarCompiler
from antmoot.backends.embedded.disk_cache import DiskPrefixCache
from antmoot.backends.embedded.generation import Generation
from antmoot.backends.embedded.prefix_tree import TrieNode
from antmoot.backends.embedded.scheduler import Scheduler, SequenceState
from antmoot.backends.embedded.weights import Weights
from antmoot.core.blocking import run_in_daemon_thread
from antmoot.core.errors import ContextOverflowError, FatalError
from antmoot.core.ports import Reply

# Only one model runs a step at a time: llama.cpp's threads spin-wait, and are very slow on shared cores.
_COMPUTE_LOCK = threading.Lock()


@dataclass(eq=False)
class PendingRequest:
    """A request shared between the event loop and the worker thread."""

    generation: Generation
    future: Future[Reply | None] = field(default_factory=Future)
    """Resolves to None if the request is cancelled."""
    is_cancelled: bool = False


class ModelWorker:
    """A reference-counted thread, shared by all models with equal weights and config, whatever the adapter.

    Other threads communicate with it through a command queue. `llama`, `chat` and `grammars` are set once
    `loaded` has resolved.
    """

    _instances: ClassVar[dict[tuple[Weights, LlamaConfig], ModelWorker]] = {}
    _instances_lock: ClassVar = threading.Lock()

    def __init__(self, weights: Weights, config: LlamaConfig) -> None:
        self.weights, self._config = weights, config
        self.loaded: Future[None] = Future()
        self._reference_count = 0
        self._commands: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        """None is the command to stop."""
        self._requests: dict[SequenceState, PendingRequest] = {}
        self._stopped = run_in_daemon_thread(self._run_model)

    @classmethod
    def acquire(cls, weights: Weights, config: LlamaConfig) -> ModelWorker:
        """Return the worker for `weights` and `config`, starting it if there is none."""
        key = weights, config
        with cls._instances_lock:
            worker = cls._instances[key] = cls._instances.get(key) or cls(weights, config)
            worker._reference_count += 1
            return worker

    def release(self) -> Future[None] | None:
        """Drop one reference. If it was the last, return a future that resolves once the model is freed."""
        with self._instances_lock:
            self._reference_count -= 1
            if self._reference_count:
                return None
            del self._instances[self.weights, self._config]
        self._commands.put(None)
        return self._stopped

    @property
    def max_running_sequences(self) -> int:
        return self._scheduler.max_running_sequences

    def run_between_steps[T](self, function: Callable[[LlamaContext], T]) -> Future[T]:
        """Call `function` on the worker thread, between two scheduler steps."""
        future: Future[T] = Future()

        def resolve_future() -> None:
            try:
                future.set_result(function(self.llama))
            except Exception as error:
                future.set_exception(error)

        self._commands.put(resolve_future)
        return future

    def submit_requests(self, requests: list[PendingRequest]) -> None:
        """Add all of `requests` to the scheduler before its next step."""

        def add_requests() -> None:
            for request in requests:
                try:
                    self._add_request(request)
                except (ContextOverflowError, FatalError) as error:
                    request.future.set_exception(error)

        self._commands.put(add_requests)

    def _add_request(self, request: PendingRequest) -> None:
        generation = request.generation
        if generation.context_tokens > self.llama.kv_cache_tokens:
            self.llama.resize_context(generation.context_tokens)
            self._reset_scheduler()
        if generation.context_tokens > self.llama.kv_cache_tokens:
            raise ContextOverflowError(
                f"not enough memory for a context of {generation.context_tokens:,} tokens"
            )
        if generation.needs_hidden_states:
            self.llama.enable_hidden_states()
        self._requests[generation.sequence] = request
        self._scheduler.add_sequence(generation.sequence)
        if node := self._scheduler.find_node(generation.sequence):
            self._advance_sequence(generation.sequence, node)

    def _reset_scheduler(self) -> None:
        """Start with an empty KV cache. Unfinished sequences are recomputed, as after a preemption."""
        self._scheduler = Scheduler(self.llama, DiskPrefixCache(self.weights, self.llama.kv_cache_tokens))
        for sequence in self._requests:
            self._scheduler.add_sequence(sequence)

    def _run_model(self) -> None:
        try:
            with closing(LlamaContext(self.weights.path, self._config)) as self.llama:
                self.chat = ChatFormat(self.llama.vocabulary, self.llama.get_metadata("general.architecture"))
                self.grammars = GrammarCompiler(
                    self.llama.vocabulary, uses_hermes_format=self.chat.tool_support.uses_hermes_format
                )
                self._reset_scheduler()
                self.loaded.set_result(None)
                self._run_loop()
        except Exception as error:
            self.loaded.set_exception(error)

    def _run_loop(self) -> None:
        while True:
            # Drain the command queue, and block on it while there is nothing to compute.
            while self._scheduler.is_idle or not self._commands.empty():
                if (command := self._commands.get()) is None:
                    for sequence in list(self._requests):
                        self._remove_request(sequence).set_result(None)
                    return
                command()
            for sequence, request in list(self._requests.items()):
                if request.is_cancelled:
                    self._remove_request(sequence).set_result(None)
            if not self._scheduler.is_idle:
                self._run_step()

    def _run_step(self) -> None:
        try:
            with _COMPUTE_LOCK:
                logits_rows = self._scheduler.run_step()
        except Exception as error:
            for sequence in list(self._requests):
                self._remove_request(sequence).set_exception(FatalError(str(error)))
            return
        for sequence, node, row in logits_rows:
            self._advance_sequence(sequence, node, row)

    def _advance_sequence(self, sequence: SequenceState, node: TrieNode, row: int | None = None) -> None:
        try:
            if reply := self._requests[sequence].generation.generate_tokens(node, row):
                self._remove_request(sequence).set_result(reply)
        except Exception as error:
            self._remove_request(sequence).set_exception(FatalError(str(error)))

    def _remove_request(self, sequence: SequenceState) -> Future[Reply | None]:
        """Free the resources of the request for `sequence`, and return its unresolved future."""
        self._scheduler.remove_sequence(sequence)
        return self._requests.pop(sequence).future
