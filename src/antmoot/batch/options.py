"""The options that every batch run accepts."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypedDict

from antmoot.backends.journal import ReplaySources
from antmoot.config import Config
from antmoot.core.budget import Budget
from antmoot.core.errors import InputError
from antmoot.core.question import Check, KeyFunction
from antmoot.core.strategy import Strategy, validate_options
from antmoot.engine import Engine, Models
from antmoot.tables.source import QuestionSource, SourceKeywords, TableInput


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """The models, limits and output directory of a batch run."""

    out: str | Path | None = None
    """The run directory. None selects one under `antmoot-runs`, named after the input and the settings."""
    model: Models = None
    """The model or the pool of models, as for `Engine`."""
    base_url: str | None = None
    """The URL of an OpenAI-compatible server."""
    config: Config | str | Path | None = None
    """A config, or the path of its TOML file."""
    concurrency: int | None = None
    """The maximum number of requests in flight to one server."""
    parallel: int | None = None
    """The number of rows in flight. None derives it from the models' capacity."""
    budget: Budget = field(default_factory=Budget)
    """The limits for one strategy on one question."""
    total: Budget = field(default_factory=Budget)
    """The limits for the entire run, including every resumption."""
    check: Check | None = None
    """A predicate that an answer must satisfy."""
    key: KeyFunction | None = None
    """A function of an answer's text. Answers with equal keys vote together."""
    verifier: str | Path | Callable[..., object] | None = None
    """The `verifier` option of every strategy that has one."""
    seed: int = 0
    """The seed for sampling replies and rows."""
    replay: ReplaySources = ()
    """Other run directories or journals, whose calls are reused."""
    progress: bool = True
    """Whether to show progress on standard error."""
    ray: bool | str = False
    """The address of a Ray cluster that solves the rows. True finds a cluster, or starts a local one."""

    def __post_init__(self) -> None:
        if self.parallel is not None and self.parallel < 1:
            raise InputError(f"parallel must be at least 1, got {self.parallel}")
        if self.total.seconds:
            raise InputError(
                f"total cannot limit seconds, got {self.total.seconds:g}: set a timeout for each question"
            )


class RunKeywords(TypedDict, total=False):
    """The fields of `RunOptions`, as keyword arguments."""

    out: str | Path | None
    model: Models
    base_url: str | None
    config: Config | str | Path | None
    concurrency: int | None
    parallel: int | None
    budget: Budget
    total: Budget
    check: Check | None
    key: KeyFunction | None
    verifier: str | Path | Callable[..., object] | None
    seed: int
    replay: ReplaySources
    progress: bool
    ray: bool | str


class BatchKeywords(SourceKeywords, RunKeywords, total=False):
    """The keyword arguments of a function that opens questions and runs a batch on them."""


def parse_keywords(source: TableInput, keywords: BatchKeywords) -> tuple[QuestionSource, RunOptions]:
    """Divide `keywords` between a `QuestionSource` and a `RunOptions`. An unknown key raises `TypeError`."""
    values: Mapping[str, Any] = keywords
    source_keys = values.keys() & SourceKeywords.__optional_keys__
    return (
        QuestionSource(source, **{key: values[key] for key in source_keys}),
        RunOptions(**{key: values[key] for key in values.keys() - source_keys}),
    )


def apply_verifier(strategies: Mapping[str, Strategy], options: RunOptions) -> dict[str, Strategy]:
    """Set `options.verifier` on each strategy that has the option. Raise `InputError` if none has it."""
    if options.verifier is None:
        return dict(strategies)
    updated_strategies = {
        name: validate_options(
            type(strategy),
            {option: getattr(strategy, option) for option in strategy.model_fields_set}
            | {"verifier": options.verifier},
            name,
        )
        for name, strategy in strategies.items()
        if "verifier" in type(strategy).model_fields
    }
    if not updated_strategies:
        raise InputError(f"verifier is not an option of {', '.join(strategies)}: use a strategy such as sc")
    return {**strategies, **updated_strategies}


def create_engine(options: RunOptions) -> Engine:
    """Return an unopened engine for the models that `options` names."""
    return Engine(
        options.model, base_url=options.base_url, config=options.config, concurrency=options.concurrency
    )
