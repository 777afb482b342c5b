"""Solves one row with one strategy, and decides whether the row must be retried."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

from antmoot.batch.options import RunOptions
from antmoot.core.errors import (
    AntmootError,
    BudgetExceededError,
    ContextOverflowError,
    FatalError,
    InputError,
    ModelError,
)
from antmoot.core.ports import Capacity, Model, ModelWrapper, Reply, Request, get_capacity, is_merging_allowed
from antmoot.core.question import Check, Question
from antmoot.core.result import Result
from antmoot.core.strategy import Strategy
from antmoot.core.trace import Call, Note, Trace
from antmoot.core.usage import Price
from antmoot.engine import Engine

ModelMiddleware = Callable[[Model], Model]
"""Wraps a model so that its calls pass through the run's journal."""


@dataclass
class ModelInfo:
    """A snapshot of a model's properties. The model itself may be in another process."""

    name: str
    identity: str
    price: Price | None
    prefills: bool
    capacity: Capacity

    @staticmethod
    def from_model(model: Model) -> ModelInfo:
        return ModelInfo(model.name, model.identity, model.price, model.prefills, get_capacity(model))


@dataclass(frozen=True)
class SolveOutcome:
    """A strategy's result on one row, with what the runner needs for scheduling."""

    result: Result
    error: str | None
    """The reason to retry the row when the run resumes."""
    budget_error: str | None = None
    """Set if the total budget refused or truncated a call. The row is then unfinished."""
    is_row_error: bool = False
    """Whether the failure is specific to this row, and so is no evidence of an outage."""
    peak_concurrency: int = 0
    """The largest number of calls that were in flight."""


class Solver(Protocol):
    """Solves rows, in this process or on a cluster."""

    @property
    def pool(self) -> Sequence[ModelInfo]:
        """The models in the engine's pool."""

    @property
    def engine_count(self) -> int:
        """The number of engines that are ready for rows."""

    async def solve(
        self, name: str, question: Question, check: Check | None, wrap_model: ModelMiddleware
    ) -> SolveOutcome:
        """Solve `question` with the strategy `name` and the row's `check`. An exception stops the run."""


@dataclass
class CallStats:
    """Statistics of one row's calls. A strategy continues after a failed call, so its result omits them."""

    failed_calls: dict[tuple[str, Request], ModelError] = field(default_factory=dict)
    """The calls whose last attempt failed, by model name and request."""
    budget_error: BudgetExceededError | None = None
    fatal_error: FatalError | None = None
    is_row_error: bool = False
    reply_count: int = 0
    in_flight: int = 0
    peak_concurrency: int = 0

    def get_retry_reason(self, result: Result) -> str | None:
        """Return why the row should be retried, or None if `result` is final."""
        if result.error:
            return result.error
        if result.stop == "timeout" and not self.reply_count:
            return "no reply came within the timeout"
        for error in self.failed_calls.values():
            # The strategy built the oversized prompt, so a retry would overflow again.
            if not isinstance(error, ContextOverflowError):
                return f"a call failed: {error}"
        return None


@dataclass
class MonitoredModel(ModelWrapper):
    """Records the outcome of each call in `stats`."""

    stats: CallStats

    async def complete(self, request: Request) -> Reply:
        stats = self.stats
        stats.in_flight += 1
        stats.peak_concurrency = max(stats.peak_concurrency, stats.in_flight)
        try:
            reply = await self.model.complete(request)
        except BudgetExceededError as error:
            stats.budget_error = error
            raise
        except FatalError as error:
            stats.fatal_error = error
            raise
        except ModelError as error:
            stats.failed_calls[self._get_call_key(request)] = error
            raise
        finally:
            stats.in_flight -= 1
        if stats.failed_calls:
            stats.failed_calls.pop(self._get_call_key(request), None)
        stats.reply_count += 1
        return reply

    def _get_call_key(self, request: Request) -> tuple[str, Request]:
        return self.name, replace(request, reserved_tokens=None)


@dataclass
class LocalSolver:
    """A `Solver` with one engine in this process."""

    options: RunOptions
    engine: Engine
    strategies: Mapping[str, Strategy]
    merges_samples: bool = True
    engine_count = 1

    @property
    def pool(self) -> Sequence[ModelInfo]:
        return [ModelInfo.from_model(model) for model in self.engine.pool]

    async def solve(
        self, name: str, question: Question, check: Check | None, wrap_model: ModelMiddleware
    ) -> SolveOutcome:
        stats = CallStats()
        with is_merging_allowed.set(self.merges_samples):
            result = await self._run_strategy(self.strategies[name], question, check, wrap_model, stats)
        if stats.fatal_error:
            raise stats.fatal_error
        return SolveOutcome(
            result,
            error=stats.get_retry_reason(result),
            budget_error=str(stats.budget_error) if stats.budget_error else None,
            is_row_error=stats.is_row_error,
            peak_concurrency=stats.peak_concurrency,
        )

    async def _run_strategy(
        self,
        strategy: Strategy,
        question: Question,
        check: Check | None,
        wrap_model: ModelMiddleware,
        stats: CallStats,
    ) -> Result:
        trace, start_time = Trace(), time.monotonic()

        def record_call(event: Call | Note) -> None:
            if isinstance(event, Call):
                trace.calls.append(event)

        def build_failure(message: str, question: Question = question) -> Result:
            result = build_error_result(message, question, strategy, self.pool, self.options.seed)
            seconds = time.monotonic() - start_time
            return result.model_copy(
                update={"usage": trace.usage, "seconds": seconds, "trace": trace.sort_by_path()}
            )

        try:
            question.validate()
        except InputError as error:
            stats.is_row_error = True
            # The question may be too long to store, or may not be valid Unicode.
            return build_failure(str(error), Question(""))
        try:
            return await self.engine.solve(
                question,
                strategy,
                budget=self.options.budget,
                check=check or self.options.check,
                key=self.options.key,
                seed=self.options.seed,
                on_event=record_call,
                wrap_model=lambda model: MonitoredModel(wrap_model(model), stats),
            )
        except FatalError:
            raise
        except ModelError as error:
            stats.is_row_error = isinstance(error, ContextOverflowError)
            return error.result or build_failure(str(error))
        except AntmootError:
            raise
        except Exception as error:  # A strategy that raises on an unexpected reply fails only that row.
            return build_failure(f"{strategy.name} raised {type(error).__name__}: {error}")


def build_error_result(
    message: str, question: Question, strategy: Strategy, pool: Sequence[ModelInfo], seed: int
) -> Result:
    """Return a result with the error `message`, no answer and no usage."""
    trace = Trace()
    return Result(
        answer=None,
        reasoning="",
        confidence=None,
        stop="error",
        error=message,
        usage=trace.usage,
        seconds=0,
        question=question,
        strategy=strategy.name,
        models=[model.name for model in pool],
        seed=seed,
        trace=trace,
    )
