"""The state of one question while a strategy answers it."""

import asyncio
import hashlib
import inspect
import itertools
import math
import random
import reprlib
import time
from collections.abc import Awaitable, Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from pydantic import JsonValue

from antmoot.core.budget import Budget, BudgetTracker
from antmoot.core.errors import BudgetExceededError, CallCancelled, CheckError, FatalError, ModelError
from antmoot.core.ports import Embedder, Model, Projection, ReasoningEffort, Reply, Request, Sandbox
from antmoot.core.question import Check, KeyFunction, Message, Question
from antmoot.core.retries import FailedPromptCache, RetryPolicy
from antmoot.core.samples import copy_with
from antmoot.core.sampling_check import IDENTICAL_SAMPLES_WARNING, LOW_ENTROPY_KINDS, DuplicateSampleDetector
from antmoot.core.solution import Solution
from antmoot.core.trace import Call, Note, Trace
from antmoot.core.usage import Usage

TraceCallback = Callable[[Call | Note], None]


@dataclass
class _Branch:
    """One task of `Run.map`, which numbers its own operations."""

    path: str = ""
    clock_offset: float = 0.0
    """Seconds by which the branch's clock is ahead of real time, because calls were replayed."""
    counter: Iterator[int] = field(default_factory=itertools.count)

    def allocate_path(self) -> str:
        return f"{self.path}.{next(self.counter)}".removeprefix(".")


@dataclass
class Run:
    """A strategy's context for one question. Only `ask` calls a model, and only `map` fans out.

    Each call of `ask`, `map`, `note` or `random` takes the next path in the trace, and seeds derive from
    paths. Adding, removing or reordering such calls changes later seeds, so journals stop replaying.
    """

    question: Question
    models: Mapping[str, Model]
    pool: Sequence[str]
    """The names of the models to use, weakest first. The last is the central model."""
    embedder: Embedder
    sandbox: Sandbox
    budget: Budget = field(default_factory=Budget)
    check: Check | None = None
    seed: int = 0
    reply_tokens: int = 2048
    """The upper bound on `Request.max_tokens`."""
    on_event: TraceCallback | None = None
    key: KeyFunction | None = None
    reasoning_effort: ReasoningEffort | None = None
    """The default of `Request.reasoning_effort`."""
    engine_state: dict[Hashable, Any] = field(default_factory=dict)
    """What strategies have learned from the engine's previous questions. Each uses its own keys."""

    def __post_init__(self) -> None:
        self.trace = Trace()
        self.candidates: list[Solution] = []
        self.best_so_far: Solution | None = None
        """The solution to return if the run is interrupted now. If None, `candidates` vote."""
        self.details: dict[str, JsonValue] = {}
        self.warnings: set[str] = set()
        self.exceeded_limit: str | None = None
        """The budget limit that refused or truncated a call, if any."""
        self.rejection_messages: dict[str, str] = {}
        """The message of the check's `AssertionError`, by the text of the answer that it rejected."""
        self.projection: Projection | None = None
        """Set by a verifier that reads hidden states: the `Request.projection` of the central model."""
        self.return_logprobs = False
        """Set by a verifier that reads log-probabilities: requests them in every call."""
        self._budget_tracker = BudgetTracker(self.budget)
        self._retry_policy = RetryPolicy()
        self._failed_prompts = FailedPromptCache()
        self._duplicate_detector = DuplicateSampleDetector()
        self._branch = ContextVar("branch", default=_Branch())  # noqa: B039 - one variable per run
        self._prompts: dict[tuple[Message, ...], tuple[int, tuple[Message, ...]]] = {}
        self._start_time = time.monotonic()
        self._root_seed = _hash_to_seed(f"{self.seed}/{self.question.text}")

    @property
    def seconds(self) -> float:
        """The elapsed time, including the original duration of replayed calls."""
        return time.monotonic() - self._start_time + self._branch.get().clock_offset

    def model(self, name: str | None = None) -> Model:
        """Return the model called `name`, or by default the central model."""
        return self.models[name or self.pool[-1]]

    def random(self) -> random.Random:
        """Return a generator that depends only on the seed, the question and the current path."""
        return random.Random(self._derive_seed(self._allocate_path()))

    def note(self, kind: str, **data: Any) -> None:
        """Record a step of the strategy in the trace. `data` must be JSON-serializable."""
        note = Note(path=self._allocate_path(), kind=kind, data=data, time=self.seconds)
        self.trace.notes.append(note)
        if self.on_event:
            self.on_event(note)

    def add_candidate(self, solution: Solution) -> Solution:
        """Keep `solution`, at most once per call, so that an interrupted run can vote on what it has."""
        if not any(other is solution or other.call == solution.call != "" for other in self.candidates):
            self.candidates.append(solution)
        return solution

    async def verify(self, answer: str) -> bool | None:
        """Return the verdict of the user's check, or None without one.

        Raises:
            CheckError: The check returned a value that is not a bool, or raised other than `AssertionError`.
        """
        if self.check is None:
            return None
        try:
            verdict = await call_user_function("check", self.check, answer)
        except CheckError as error:
            if not isinstance(error.__cause__, AssertionError):
                raise
            self.rejection_messages[answer] = str(error.__cause__)
            return False
        # NumPy's and SymPy's booleans, which comparisons return, are not instances of bool.
        if type(verdict).__name__ not in ("bool", "BooleanTrue", "BooleanFalse"):
            raise CheckError(
                f"check must return True or False, but returned {reprlib.repr(verdict)}:"
                " pass a function that returns a score as verifier= (--verifier)"
            )
        return bool(verdict)

    async def ask(
        self,
        request: Request,
        *,
        model: str | None = None,
        purpose: str = "solve",
        seed_key: str | None = None,
    ) -> Reply:
        """Call a model within the budget, retry transient errors, and trace every attempt.

        Args:
            request: The request. Its seed is set here, and its `max_tokens` limited to `reply_tokens`.
            model: The model's name. It defaults to the central model.
            purpose: The call's label in the trace.
            seed_key: Seeds a sample in place of the call's path, so that call order does not affect it.

        Raises:
            ModelError: The call failed, also after retries.
            BudgetExceededError: The call does not fit in the budget.
        """
        path, is_central = self._allocate_path(), model in (None, self.pool[-1])
        prompt_id, messages = self._intern_messages(tuple(request.messages))
        request = copy_with(
            request,
            messages=messages,
            seed=self._derive_seed(seed_key or path) if request.temperature else 0,
            max_tokens=min(request.max_tokens, self.reply_tokens),
            affinity_key=self._root_seed,
            reasoning_effort=request.reasoning_effort or self.reasoning_effort,
            return_logprobs=request.return_logprobs or (self.return_logprobs and not request.labels),
            projection=request.projection or (self.projection if is_central and not request.labels else None),
        )
        target, errors = self.model(model), list[ModelError]()
        prompt_key = (target.name, prompt_id, request.prefill, request.max_tokens, request.reasoning_effort)

        async def send_once() -> Reply:
            try:
                return await self._send_request(target, request, path, purpose)
            except ModelError as error:
                errors.append(error)
                raise

        self._failed_prompts.raise_if_blocked(prompt_key)
        try:
            reply = await self._retry_policy.call(send_once, (self.budget.seconds or math.inf) - self.seconds)
        except ModelError as error:
            self._failed_prompts.record_failure(prompt_key, error)
            raise
        except BudgetExceededError:
            self.warnings.update(f"the budget did not allow a retry: {error}" for error in errors[-1:])
            raise
        self._failed_prompts.record_success(prompt_key)
        if reply.finish == "stop" and self.question.kind not in LOW_ENTROPY_KINDS:
            detector = self._duplicate_detector
            detector.add(prompt_key, reply.thinking + reply.text, greedy=not request.temperature)
            (self.warnings.add if detector.collapsed else self.warnings.discard)(IDENTICAL_SAMPLES_WARNING)
        return reply

    async def map[Item, T](
        self,
        fn: Callable[[Item], Awaitable[T]],
        items: Iterable[Item],
        *,
        until: Callable[[list[T]], bool] | None = None,
        wave: Callable[[list[T]], int] = lambda _: 1,
    ) -> list[T]:
        """Apply `fn` to the items concurrently, and return the results in launch order.

        A branch whose call fails or exceeds the budget is omitted. Its siblings are paid for, and finish.

        Args:
            fn: The coroutine function to run on each item.
            items: The items, which are consumed lazily.
            until: If given, items are launched in waves until it is true of the results so far.
            wave: Returns the size of the next wave, given the results so far.

        Raises:
            ModelError, BudgetExceededError: Every branch failed; this is the first branch's error.
        """
        path, pending = self._allocate_path(), enumerate(items)
        results: list[T] = []
        errors: list[ModelError | BudgetExceededError] = []
        parent, end_times = self._branch.get(), list[float]()

        async def run_branch(index: int, item: Item) -> T | ModelError | BudgetExceededError:
            self._branch.set(_Branch(f"{path}.{index}", parent.clock_offset))
            try:
                return await fn(item)
            except FatalError:
                raise
            except (ModelError, BudgetExceededError) as error:
                return error
            finally:
                end_times.append(self.seconds)

        while batch := list(itertools.islice(pending, max(1, wave(results)) if until else None)):
            try:
                async with asyncio.TaskGroup() as group:
                    tasks = [group.create_task(run_branch(index, item)) for index, item in batch]
            except ExceptionGroup as failures:
                raise failures.exceptions[0] from None
            parent.clock_offset += max(end_times) - self.seconds
            for task in tasks:
                if isinstance(result := task.result(), ModelError | BudgetExceededError):
                    errors.append(result)
                else:
                    results.append(result)
            if until and results and until(results):
                break
        if errors and not results:
            raise errors[0]
        self.warnings.update(f"a branch failed: {error}" for error in errors if isinstance(error, ModelError))
        return results

    async def _send_request(self, model: Model, request: Request, path: str, purpose: str) -> Reply:
        try:
            reservation = await self._budget_tracker.reserve(model, request)
        except BudgetExceededError as error:
            self.exceeded_limit = error.limit
            raise
        start = self.seconds

        def record_call(usage: Usage | None, **fields: Any) -> None:
            self._budget_tracker.settle(reservation, usage)
            if usage is None:
                return
            call = Call(
                path=path,
                purpose=purpose,
                model=model.name,
                messages=request.messages,
                prefill=request.prefill,
                temperature=request.temperature,
                seed=request.seed,
                usage=usage,
                start=start,
                end=self.seconds,
                **fields,
            )
            self.trace.calls.append(call)
            if self.on_event:
                self.on_event(call)

        try:
            reply = await model.complete(copy_with(request, reserved_tokens=reservation.completion_tokens))
        except CallCancelled as cancellation:
            record_call(cancellation.usage, error="cancelled")
            # asyncio's timeouts and task groups recognize only the exact class.
            raise asyncio.CancelledError from None
        except BaseException as error:
            record_call(error.usage if isinstance(error, ModelError) else None, error=str(error))
            raise
        if reply.seconds is not None:
            self._branch.get().clock_offset += start + reply.seconds - self.seconds
        record_call(
            reply.usage,
            text=reply.text,
            thinking=reply.thinking,
            tool_calls=reply.tool_calls,
            labels=dict(reply.labels),
            finish=reply.finish,
            replayed=reply.replayed,
        )
        self.warnings.update(reply.warnings)
        if reply.finish == "length":
            if reservation.completion_tokens < model.quote(request).completion_tokens:
                self.exceeded_limit = self._budget_tracker.get_tightest_limit(model) or self.exceeded_limit
            elif reply.text and request.max_tokens == self.reply_tokens:
                self.warnings.add(
                    f"a reply was truncated, and gave no answer (reply_tokens is {self.reply_tokens})"
                )
        return copy_with(reply, call=path)

    def _intern_messages(self, messages: tuple[Message, ...]) -> tuple[int, tuple[Message, ...]]:
        """Return an ID and one shared copy for equal prompts, which later layers then compare by identity."""
        return self._prompts.setdefault(messages, (len(self._prompts), messages))

    def _allocate_path(self) -> str:
        return self._branch.get().allocate_path()

    def _derive_seed(self, key: str) -> int:
        return _hash_to_seed(f"{self._root_seed}/{key}")


async def call_user_function(parameter: str, function: Callable[..., Any], *arguments: object) -> Any:
    """Call a synchronous or asynchronous function that the user passed as `parameter`.

    Raises:
        CheckError: The function raised. The message quotes its error and its last argument.
    """
    try:
        result = function(*arguments)
        return await result if inspect.isawaitable(result) else result
    except Exception as error:
        raise CheckError(
            f"{parameter} raised {type(error).__name__} on {reprlib.repr(arguments[-1])}: {error}"
        ) from error


def _hash_to_seed(text: str) -> int:
    """Hash `text` to an integer below 2^31, which every server accepts as a seed."""
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:4]) >> 1
