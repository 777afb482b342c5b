"""A Ray worker and its specification. A worker shares neither a disk nor an environment with the driver."""

import asyncio
import os
import pickle
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import Self

from antmoot.backends.embedded import DEFAULT_MODEL
from antmoot.backends.factory import ModelSettings, ModelSource, is_always_embedded
from antmoot.backends.remote.endpoint import API_KEY_VARIABLE, PROVIDERS, get_provider_variables
from antmoot.batch.inputs import PathContents, read_path
from antmoot.batch.options import RunOptions, create_engine
from antmoot.batch.ray.protocol import CallRequest, CallResult, DriverMessages, RelayedModel, WorkerChannel
from antmoot.batch.solver import LocalSolver, ModelInfo, SolveOutcome
from antmoot.config import Config
from antmoot.core.errors import AntmootError, InputError
from antmoot.core.ports import Model
from antmoot.core.question import Check, Question
from antmoot.core.strategy import Strategy

WorkerMessage = tuple[int, CallRequest | CallResult] | SolveOutcome | AntmootError


@dataclass(frozen=True)
class WorkerSpec:
    """Everything that a worker needs to open its models and solve rows, except secrets."""

    options: RunOptions
    strategies: Mapping[str, Strategy]
    files: Mapping[Path, PathContents]
    """The contents of the strategies' input paths."""
    has_embedded_model: bool
    """Whether a model runs in the worker's process."""
    environment_variables: frozenset[str]
    """The names of the variables that the run's models read. Their values are sent separately."""
    merges_samples: bool = True

    @classmethod
    def from_options(cls, options: RunOptions, config: Config, strategies: Mapping[str, Strategy]) -> Self:
        for name, strategy in strategies.items():
            for path in strategy.get_output_paths():
                raise InputError(f"{name} writes to {path}, but Ray workers share no disk: run without --ray")
        used_models = {
            name: config.models.get(name) or ModelSettings(model=name)
            for name in _list_model_names(options, strategies)
        }
        embedded_models = {
            name: _make_path_absolute(settings)
            for name, settings in used_models.items()
            if is_always_embedded(settings, options.base_url)
        }
        config = config.model_copy(update={"models": config.models | embedded_models})
        # With a base URL, a name such as openai/gpt-oss-20b refers to that server, and not to a provider.
        sources: list[ModelSource] = [
            settings
            for name, settings in used_models.items()
            if name in config.models or not options.base_url
        ]
        sources += filter(None, [config.embeddings])
        variables = frozenset([API_KEY_VARIABLE] if options.base_url else [])
        paths = {path for strategy in strategies.values() for path in strategy.get_input_paths().values()}
        return cls(
            options=replace(options, config=config, replay=()),
            strategies=strategies,
            files={path: read_path(path) for path in paths},
            has_embedded_model=bool(embedded_models),
            environment_variables=variables.union(*map(_list_environment_variables, sources)),
        )

    def extract_files(self, directory: str) -> dict[str, Strategy]:
        """Write `files` under `directory`, and return the strategies with options that name the copies."""
        copies = {path: Path(mkdtemp(dir=directory), path.name) for path in self.files}
        for path, contents in self.files.items():
            if isinstance(contents, bytes):
                copies[path].write_bytes(contents)
                continue
            copies[path].mkdir(exist_ok=True)
            for name, data in contents.items():
                (copies[path] / name).write_bytes(data)
        return {
            name: strategy.model_copy(
                update={
                    option: str(copies[path]) if isinstance(getattr(strategy, option), str) else copies[path]
                    for option, path in strategy.get_input_paths().items()
                }
            )
            for name, strategy in self.strategies.items()
        }


class Worker:
    """The Ray actor. It returns its errors instead of raising them, which keeps them out of Ray's logs."""

    def __init__(self) -> None:
        self._resources, self._channel = AsyncExitStack(), WorkerChannel()
        self._solver: LocalSolver | None = None

    async def open(
        self, pickled_spec: bytes, environment: Mapping[str, str]
    ) -> list[ModelInfo] | AntmootError:
        """Open the engine that a `WorkerSpec` describes, and return the properties of its pool."""
        try:
            os.environ.update(environment)
            self._solver = self._solver or await self._create_solver(pickled_spec)
        except AntmootError as error:
            error.add_note("the error occurred on a Ray worker")
            return error
        return [self._channel.describe_model(model) for model in self._solver.engine.pool]

    async def solve(
        self, name: str, question: Question, check: Check | None
    ) -> AsyncIterator[list[WorkerMessage]]:
        """Yield batches of call messages, and then the outcome. A restarted worker yields nothing."""
        if not (solver := self._solver):
            return
        outbox: asyncio.Queue[WorkerMessage] = asyncio.Queue()

        def wrap_model(model: Model) -> Model:
            return RelayedModel(
                model, self._channel, lambda call_id, message: outbox.put_nowait((call_id, message))
            )

        async def solve_row() -> None:
            try:
                outbox.put_nowait(await solver.solve(name, question, check, wrap_model))
            except AntmootError as error:
                outbox.put_nowait(error)

        async with asyncio.TaskGroup() as group:
            task = group.create_task(solve_row())
            while not (task.done() and outbox.empty()):
                yield [await outbox.get(), *(outbox.get_nowait() for _ in range(outbox.qsize()))]

    async def handle_messages(self, messages: DriverMessages) -> None:
        self._channel.handle_messages(messages)

    async def close(self) -> None:
        await self._resources.aclose()

    async def _create_solver(self, pickled_spec: bytes) -> LocalSolver:
        try:
            spec: WorkerSpec = pickle.loads(pickled_spec)
        except (ImportError, AttributeError) as error:
            raise InputError(f"{error}: install your code on every node, or name it in py_modules") from None
        strategies = spec.strategies
        if spec.files:
            directory = self._resources.enter_context(TemporaryDirectory(prefix="antmoot-"))
            strategies = spec.extract_files(directory)
        engine = await self._resources.enter_async_context(create_engine(spec.options))
        return LocalSolver(spec.options, engine, strategies, spec.merges_samples)


def _list_model_names(options: RunOptions, strategies: Mapping[str, Strategy]) -> list[str]:
    """Return the names that the worker's engine will resolve. Model objects are pickled instead."""
    model = options.model
    pool = [model] if isinstance(model, str) or not isinstance(model, Sequence) else model
    names = [name for name in pool if isinstance(name, str) and name]
    names += [name for strategy in strategies.values() for name in strategy.get_model_names()]
    return names if model or options.base_url else [*names, DEFAULT_MODEL]


def _make_path_absolute(settings: ModelSettings) -> ModelSettings:
    """Resolve a relative model path, because a worker has a different working directory."""
    if settings.model.startswith(("hf:", "~")):
        return settings
    return settings.model_copy(update={"model": str(Path(settings.model).absolute())})


def _list_environment_variables(source: ModelSource) -> list[str]:
    names = [source.api_key_env] if source.api_key_env else []
    if source.base_url:
        return names
    if (provider := source.model.partition("/")[0]) in PROVIDERS:
        key_variable, *other_variables = get_provider_variables(provider)
        return [source.api_key_env or key_variable, *other_variables]
    return ["HF_TOKEN"] if source.model.startswith("hf:") else names
