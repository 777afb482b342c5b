"""Opens the backends, creates a `Run` for each question, and builds its `Result`."""

import asyncio
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AsyncExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from antmoot.answers import recognise
from antmoot.answers.declaration import declare_output
from antmoot.backends.factory import open_embedder, open_model
from antmoot.backends.journal import Journal, JournaledModel, ReplaySources
from antmoot.backends.sandbox import MontySandbox
from antmoot.config import Config
from antmoot.core.blocking import run_blocking
from antmoot.core.budget import Budget
from antmoot.core.errors import InputError
from antmoot.core.ports import Embedder, Model
from antmoot.core.question import Check, KeyFunction, Message, Question
from antmoot.core.result import Result
from antmoot.core.run import Run, TraceCallback
from antmoot.core.strategy import Strategy, validate_options
from antmoot.reasoning import programs, prompts
from antmoot.reasoning.conclusion import build_result, run_strategy
from antmoot.strategies import build_strategy

Models = str | Model | Sequence[str | Model] | None


class Engine:
    """Keeps models open across questions. Use it with `async with`.

    Args:
        model: A name, a `Model`, or a list of them, weakest first. It defaults to the embedded model.
        base_url: The OpenAI-compatible server that serves the named models.
        config: A `Config`, or the path of a TOML file.
        concurrency: The maximum number of requests in flight to each server.
        embedder: An embedder to use in place of the config's.
    """

    def __init__(
        self,
        model: Models = None,
        *,
        base_url: str | None = None,
        config: Config | str | Path | None = None,
        concurrency: int | None = None,
        embedder: Embedder | None = None,
    ) -> None:
        self.config = Config.load(config) if isinstance(config, str | Path) else config or Config()
        self._requested_models = (
            [model] if isinstance(model, str) or not isinstance(model, Sequence) else model
        )
        self._base_url = base_url
        self._concurrency = concurrency
        self._embedder = embedder
        self._sandbox = MontySandbox()
        self._models: dict[str, Model] = {}
        self._state: dict[Hashable, Any] = {}
        self._open_lock = asyncio.Lock()
        self._resources = AsyncExitStack()
        self.pool: list[Model] = []

    async def __aenter__(self) -> Self:
        try:
            self._resources.push_async_callback(self._sandbox.close)
            self.embedder = self._embedder or await self._resources.enter_async_context(
                open_embedder(self.config.embeddings)
            )
            self.pool = [await self._open_model(model) for model in self._requested_models or [None]]
        except BaseException:
            await self._resources.aclose()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        self.pool, self._models = [], {}
        await self._resources.aclose()

    async def solve(
        self,
        question: str | Question,
        strategy: Strategy | str | None = None,
        *,
        budget: Budget | None = None,
        check: Check | None = None,
        key: KeyFunction | None = None,
        output: object = None,
        tools: Sequence[object] = (),
        system: str | None = None,
        verifier: str | Callable[..., object] | None = None,
        seed: int = 0,
        on_event: TraceCallback | None = None,
        wrap_model: Callable[[Model], Model] = lambda model: model,
    ) -> Result:
        """Answer one question. After an exhausted budget or a failure, return the best answer so far.

        Args:
            question: The question, or just its text.
            strategy: A strategy or its name. It defaults to `auto`.
            budget: Limits on this question's calls, tokens, cost and time.
            check: A predicate on an answer's text. An answer that passes ends the search.
            key: A function of an answer's text. Answers with equal keys vote together.
            output: The type of the answer: a pydantic model, a JSON Schema, a `Literal` or an `Enum`.
            tools: The functions that the model may call. They are never executed.
            system: A system prompt. Unless the type of the answer is declared, the model gets the messages
                unchanged, and the answer is the winning reply as written.
            verifier: The strategy's `verifier` option: a name, or `score(question, text) -> float`.
            seed: Determines every sample, together with the question.
            on_event: Called with each call and note as it is traced.
            wrap_model: Wraps each model, for example in a journal.

        Raises:
            InputError: The question, the strategy or a file that it names is invalid.
            ModelError: A model failed before there was an answer. Its `result` has the usage.
        """
        if not self.pool:
            raise InputError("the engine is not open: use it with `async with`")
        question = validate_question(question, output=output, tools=tools, system=system)
        strategy = _set_verifier(self.resolve_strategy(strategy), verifier)
        run = await self._create_run(
            question, strategy, wrap_model, budget=budget, check=check, key=key, seed=seed, on_event=on_event
        )
        await strategy.load_resources(run)
        solution, failure = await run_strategy(strategy, run)
        result = build_result(strategy, run, solution, failure)
        if failure and result.answer is None:
            failure.result = result
            raise failure
        return result

    async def load_resources(self, strategy: Strategy) -> None:
        """Validate the files that `strategy` names against this engine's models, without a model call."""
        strategy = self.resolve_strategy(strategy)
        await strategy.load_resources(await self._create_run(Question("", kind="open"), strategy))

    def resolve_strategy(self, strategy: Strategy | str | None) -> Strategy:
        """Build the strategy, with the config's experts and ants unless it sets its own."""
        if isinstance(strategy, type):
            raise InputError(f"give a strategy, not its class: {strategy.__name__}()")
        if not isinstance(strategy, Strategy):
            strategy = build_strategy(strategy)
        unset_fields = type(strategy).model_fields.keys() - strategy.model_fields_set
        expert_lists = {"experts": self.config.experts, "ants": self.config.ants}
        return strategy.model_copy(
            update={
                field: experts for field, experts in expert_lists.items() if experts and field in unset_fields
            }
        )

    async def _create_run(
        self,
        question: Question,
        strategy: Strategy,
        wrap_model: Callable[[Model], Model] = lambda model: model,
        *,
        budget: Budget | None = None,
        check: Check | None = None,
        key: KeyFunction | None = None,
        seed: int = 0,
        on_event: TraceCallback | None = None,
    ) -> Run:
        for name in strategy.get_model_names():
            await self._open_model(name)
        return Run(
            replace(question, prompt_style=strategy.prompt_style or "brief"),
            models={name: wrap_model(model) for name, model in self._models.items()},
            pool=[model.name for model in self.pool],
            embedder=self.embedder,
            sandbox=self._sandbox,
            budget=budget or Budget(),
            check=check,
            key=key,
            seed=seed,
            reply_tokens=strategy.reply_tokens,
            reasoning_effort=strategy.reasoning_effort,
            on_event=on_event,
            engine_state=self._state,
        )

    async def _open_model(self, model: str | Model | None) -> Model:
        async with self._open_lock:
            if isinstance(model, str) and model in self._models:
                return self._models[model]
            if model is None or isinstance(model, str):
                model = await open_model(
                    model,
                    self.config.models,
                    base_url=self._base_url,
                    concurrency=self._concurrency,
                    static_prompts=build_static_prompts,
                )
                self._resources.push_async_callback(model.close)
            self._models[model.name] = model
            return model


def solve(
    question: str | Question,
    strategy: Strategy | str | None = None,
    *,
    model: Models = None,
    base_url: str | None = None,
    config: Config | str | Path | None = None,
    concurrency: int | None = None,
    budget: Budget | None = None,
    check: Check | None = None,
    key: KeyFunction | None = None,
    output: object = None,
    tools: Sequence[object] = (),
    system: str | None = None,
    verifier: str | Callable[..., object] | None = None,
    seed: int = 0,
    on_event: TraceCallback | None = None,
    replay: ReplaySources = (),
) -> Result:
    """Answer one question from blocking code or a notebook. For many questions, keep an `Engine` open.

    Args:
        question: The question, or just its text.
        strategy: A strategy or its name. It defaults to `auto`.
        model, base_url, config, concurrency: As for `Engine`.
        budget, check, key, output, tools, system, verifier, seed, on_event: As for `Engine.solve`.
        replay: Run directories or journals whose recorded replies are reused.

    Raises:
        InputError: The question, the strategy or a setting is invalid.
        ModelError: A model failed before there was an answer. Its `result` has the usage.
    """
    # Refuse bad input before a model is fetched.
    question = validate_question(question, output=output, tools=tools, system=system)
    engine = Engine(model, base_url=base_url, config=config, concurrency=concurrency)
    strategy = _set_verifier(engine.resolve_strategy(strategy), verifier)

    def wrap_model(model: Model) -> Model:
        return (
            JournaledModel(model, journal, replays_latency=bool(budget and budget.seconds))
            if replay
            else model
        )

    async def solve_once() -> Result:
        async with engine:
            return await engine.solve(
                question,
                strategy,
                budget=budget,
                check=check,
                key=key,
                seed=seed,
                on_event=on_event,
                wrap_model=wrap_model,
            )

    with Journal(replay=replay) as journal:
        return run_blocking(solve_once())


def validate_question(
    question: str | Question,
    *,
    output: object = None,
    tools: Sequence[object] = (),
    system: str | None = None,
) -> Question:
    """Apply the arguments of `solve` to the question, check its size, and infer its kind if it has none."""
    if isinstance(question, str):
        question = Question(question)
    if system:
        question = replace(question, history=(Message("system", system), *question.history))
    question = declare_output(question, output, tools)
    question.validate()
    return recognise(question)


def _set_verifier(strategy: Strategy, verifier: object) -> Strategy:
    if verifier is None:
        return strategy
    if "verifier" not in type(strategy).model_fields:
        raise InputError(
            f"the strategy {strategy.name} takes no verifier: use one that does, such as sc or mot"
        )
    options = {name: getattr(strategy, name) for name in strategy.model_fields_set}
    return validate_options(type(strategy), options | {"verifier": verifier}, strategy.name)


def build_static_prompts(text: str) -> Iterator[prompts.Messages]:
    """Yield each built-in prompt for the question `text`. An embedded model caches their prefixes on disk."""
    yield from (prompts.opening(Question(text, kind=kind)) for kind in ("number", "math", "text"))
    yield prompts.opening(Question(text, ("yes", "no")))
    yield prompts.build_prompt(Question(text), programs.INSTRUCTIONS, programs.EXAMPLE)
