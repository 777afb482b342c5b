"""A `Solver` that sends rows to workers on a Ray cluster. Ray schedules the workers and restarts them."""

import asyncio
import os
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from typing import Any

import ray
from ray.exceptions import RayActorError, RayError, RayTaskError
from rich.console import Console

from antmoot.backends.remote.rate_limit import DEFAULT_CONCURRENCY
from antmoot.batch.options import RunOptions
from antmoot.batch.ray.connection import connect_to_ray
from antmoot.batch.ray.protocol import DriverChannel
from antmoot.batch.ray.worker import Worker, WorkerSpec
from antmoot.batch.solver import ModelInfo, ModelMiddleware, SolveOutcome, build_error_result
from antmoot.config import Config
from antmoot.core.errors import AntmootError, InputError
from antmoot.core.question import Check, Question
from antmoot.core.strategy import Strategy

MAX_WORKER_CRASHES = 4
CRASHES_BEFORE_ISOLATION = 2
STARTUP_GRACE_SECONDS = 10
"""How long to wait for the other workers after the first is ready."""
WAITING_NOTICE_SECONDS = 60
WAITING_NOTICE = (
    "Waiting for a Ray worker, which may be loading its model or lack a free CPU or GPU: see ray status"
)


@dataclass(eq=False)
class _WorkerHandle:
    """A ready worker. After a restart, the same actor gets a new handle."""

    actor: Any
    rows_in_flight: int = 0
    disconnected: asyncio.Event = field(default_factory=asyncio.Event)


class Cluster:
    """Sends each row to the least loaded worker, and retries it if that worker crashes."""

    def __init__(self, spec: WorkerSpec, pickled_spec: bytes) -> None:
        self.pool: list[ModelInfo] = []
        self._spec = spec
        self._spec_reference = ray.put(pickled_spec)
        self._workers: set[_WorkerHandle] = set()
        self._error: AntmootError | None = None
        self._workers_changed = asyncio.Event()
        self._isolation_lock = asyncio.Lock()

    @classmethod
    @asynccontextmanager
    async def open(
        cls,
        options: RunOptions,
        config: Config,
        strategies: Mapping[str, Strategy],
        row_count: int,
        *,
        merges_samples: bool = True,
    ) -> AsyncIterator[Cluster]:
        """Connect to Ray, start at most `row_count` workers, and yield when at least one is ready."""
        spec = replace(WorkerSpec.from_options(options, config, strategies), merges_samples=merges_samples)
        try:
            pickled_spec = ray.cloudpickle.dumps(spec)  # type: ignore[no-untyped-call]
        except Exception as error:
            raise InputError(f"your model, function or strategy cannot be sent to Ray: {error}") from None
        async with AsyncExitStack() as stack:
            stack.enter_context(connect_to_ray(options.ray))
            cluster = cls(spec, pickled_spec)
            supervisors = [
                asyncio.create_task(cluster._supervise_worker(resources))
                for resources in plan_worker_resources(spec)[:row_count]
            ]
            stack.push_async_callback(asyncio.wait, supervisors)
            for supervisor in supervisors:
                stack.callback(supervisor.cancel)
            await cluster._wait_for_workers(1)
            with suppress(TimeoutError):
                await asyncio.wait_for(cluster._wait_for_workers(len(supervisors)), STARTUP_GRACE_SECONDS)
            yield cluster

    @property
    def engine_count(self) -> int:
        return len(self._workers)

    async def solve(
        self, name: str, question: Question, check: Check | None, wrap_model: ModelMiddleware
    ) -> SolveOutcome:
        strategy = self._spec.strategies[name]
        for crash_count in range(MAX_WORKER_CRASHES):
            # A row that crashes its worker also interrupts other rows, so suspect rows run one at a time.
            async with self._isolation_lock if crash_count >= CRASHES_BEFORE_ISOLATION else nullcontext():
                if outcome := await self._solve_on_worker(name, question, check, wrap_model):
                    return _restore_input_paths(outcome, strategy)
        message = f"its Ray worker died {MAX_WORKER_CRASHES} times"
        result = build_error_result(message, question, strategy, self.pool, self._spec.options.seed)
        return SolveOutcome(result, message)

    async def _solve_on_worker(
        self, name: str, question: Question, check: Check | None, wrap_model: ModelMiddleware
    ) -> SolveOutcome | None:
        """Return the row's outcome, or None if the worker crashed or became unreachable."""
        await self._wait_for_workers(1)
        worker = min(self._workers, key=lambda worker: worker.rows_in_flight)
        worker.rows_in_flight += 1
        stream = worker.actor.solve.remote(name, question, check)
        channel = DriverChannel(wrap_model, self._spec.options.budget, worker.actor.handle_messages.remote)
        try:
            async with aclosing(channel):
                async for batch in stream:
                    for message in await batch:
                        if isinstance(message, AntmootError):
                            raise message
                        if isinstance(message, SolveOutcome):
                            return message
                        channel.handle_message(*message)
        except RayTaskError as error:
            raise _convert_worker_error(error) from None
        except RayError:
            ray.cancel(stream)  # An unreachable worker may still be running.
        finally:
            worker.rows_in_flight -= 1
        self._workers.discard(worker)
        worker.disconnected.set()
        return None

    async def _supervise_worker(self, resources: Mapping[str, float]) -> None:
        """Start one actor, and reopen its models after every restart, until cancelled."""
        actor_options = {"max_restarts": -1, "max_concurrency": 1_000_000, "scheduling_strategy": "SPREAD"}
        actor: Any = ray.remote(Worker).options(**resources, **actor_options).remote()
        try:
            while True:
                pool = await self._open_worker(actor)
                self.pool = self.pool or pool
                for actual, expected in zip(pool, self.pool, strict=True):
                    if actual.identity != expected.identity:
                        raise InputError(f"{actual.name} is not the same model on every Ray worker")
                self._workers.add(worker := _WorkerHandle(actor))
                self._workers_changed.set()
                await worker.disconnected.wait()
        except Exception as error:
            self._error = error if isinstance(error, AntmootError) else _convert_worker_error(error)
            self._workers_changed.set()
        finally:
            with suppress(RayError, TimeoutError):
                await asyncio.wait_for(actor.close.remote(), 0.5)
            ray.kill(actor)

    async def _open_worker(self, actor: Any) -> list[ModelInfo]:
        # API keys are arguments of a method call, because Ray stores an actor's arguments and environment.
        environment = {
            name: os.environ[name] for name in self._spec.environment_variables if name in os.environ
        }
        for _ in range(MAX_WORKER_CRASHES):
            # An actor whose node has failed waits here for resources, while the other workers continue.
            await actor.__ray_ready__.options(max_task_retries=-1).remote()
            with suppress(RayActorError):
                pool: list[ModelInfo] | AntmootError = await actor.open.remote(
                    self._spec_reference, environment
                )
                if isinstance(pool, AntmootError):
                    raise pool
                return pool
        raise AntmootError(
            f"a Ray worker died {MAX_WORKER_CRASHES} times while opening its models: it may lack memory"
        )

    async def _wait_for_workers(self, count: int) -> None:
        while len(self._workers) < count and not self._error:
            self._workers_changed.clear()
            try:
                await asyncio.wait_for(self._workers_changed.wait(), WAITING_NOTICE_SECONDS)
            except TimeoutError:
                self._workers_changed.set()  # Restarts the other rows' timers, so that one notice is printed.
                console = Console(stderr=True, quiet=not self._spec.options.progress)
                console.out(WAITING_NOTICE, highlight=False)
        if self._error:
            raise self._error


def plan_worker_resources(spec: WorkerSpec) -> list[dict[str, float]]:
    """Return the resources to request from Ray, with one entry per worker."""
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]  # type: ignore[no-untyped-call]
    cpu_counts, gpu_counts = (
        [int(node[kind]) for node in nodes if node.get(kind)] for kind in ("CPU", "GPU")
    )
    if not spec.has_embedded_model:
        max_workers = spec.options.parallel or spec.options.concurrency or DEFAULT_CONCURRENCY
        return [{"num_cpus": 1}] * max(1, min(sum(cpu_counts), max_workers))
    if gpu_counts:
        return [{"num_cpus": 0, "num_gpus": 1}] * sum(gpu_counts)
    # llama.cpp uses every core of its node.
    return [{"num_cpus": count} for count in sorted(cpu_counts, reverse=True) or [1]]


def _restore_input_paths(outcome: SolveOutcome, strategy: Strategy) -> SolveOutcome:
    """Replace the paths of the worker's temporary copies in `Result.options` with the original paths."""
    paths = {option: str(path) for option, path in strategy.get_input_paths().items()}
    options = {option: paths.get(option, value) for option, value in outcome.result.options.items()}
    return replace(outcome, result=outcome.result.model_copy(update={"options": options}))


def _convert_worker_error(error: Exception) -> AntmootError:
    last_line = str(getattr(error, "cause", None) or error).strip().rpartition("\n")[2]
    return AntmootError(f"a Ray worker failed: {last_line}")
