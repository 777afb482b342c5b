"""Conversion of flag values to the typed options that the library takes."""

import functools
import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass, is_dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Unpack

from antmoot.cli import flags
from antmoot.cli.files import get_argument_path, read_json_file, read_labels, read_text_argument
from antmoot.core.errors import InputError

if TYPE_CHECKING:
    from pathlib import Path

    from antmoot.batch.options import RunKeywords
    from antmoot.core.budget import Budget
    from antmoot.core.question import Check, KeyFunction
    from antmoot.tables.source import SourceKeywords

RAY_ADDRESS_PATTERN = re.compile(r"auto|local|[^-].*:\d+")


def expand_flag_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Expose the fields of each dataclass parameter of `command` as flags, since Typer has no flag groups."""
    parameters = _get_parameters(command)
    fields_by_group = {
        name: _get_parameters(parameter.annotation)
        for name, parameter in parameters.items()
        if is_dataclass(parameter.annotation)
    }

    @functools.wraps(command)
    def call_command(**arguments: Any) -> None:
        for name, fields in fields_by_group.items():
            arguments[name] = parameters[name].annotation(**{field: arguments.pop(field) for field in fields})
        command(**arguments)

    flat_parameters = [
        flag
        for name, parameter in parameters.items()
        for flag in fields_by_group.get(name, {name: parameter}).values()
    ]
    call_command.__signature__ = inspect.Signature(flat_parameters)  # type: ignore[attr-defined]
    return call_command


def _get_parameters(function: Any) -> dict[str, inspect.Parameter]:
    return dict(inspect.signature(function, eval_str=True).parameters)


@dataclass(kw_only=True)
class BudgetFlags:
    """The limits for one question."""

    max_calls: flags.MaxCallsFlag = None
    max_tokens: flags.MaxTokensFlag = None
    max_cost: flags.MaxCostFlag = None
    timeout: flags.TimeoutFlag = None

    def to_budget(self) -> Budget:
        return _build_budget(self.max_calls, self.max_tokens, self.max_cost, self.timeout)


@dataclass(kw_only=True)
class ModelFlags:
    """The models of a run, and the limits on its total usage."""

    models: flags.ModelsFlag = None
    base_url: flags.BaseUrlFlag = None
    config: flags.ConfigFlag = None
    concurrency: flags.ConcurrencyFlag = None
    max_total_tokens: flags.MaxTotalTokensFlag = None
    max_total_cost: flags.MaxTotalCostFlag = None

    def to_total_budget(self) -> Budget:
        return _build_budget(tokens=self.max_total_tokens, cost=self.max_total_cost)


@dataclass(kw_only=True)
class RunFlags(ModelFlags):
    """The models of a run, and how its rows are executed."""

    parallel: flags.ParallelFlag = None
    ray: flags.RayFlag = None
    replay: flags.ReplayFlag = None
    seed: flags.SeedFlag = 0

    def to_keywords(self, **extra: Unpack[RunKeywords]) -> RunKeywords:
        """Return these flags and `extra` as keywords for `run`, `evaluate` or `train_gate`."""
        return {
            "model": self.models,
            "base_url": self.base_url,
            "config": self.config,
            "concurrency": self.concurrency,
            "total": self.to_total_budget(),
            "parallel": self.parallel,
            "ray": parse_ray_address(self.ray),
            "replay": self.replay or (),
            "seed": self.seed,
            **extra,
        }


@dataclass(kw_only=True)
class FunctionFlags:
    """The user's functions of an answer."""

    check: flags.CheckFlag = None
    key: flags.KeyFlag = None

    def import_check(self) -> Check | None:
        return _import_function(self.check, "--check")

    def import_key(self) -> KeyFunction | None:
        return _import_function(self.key, "--key")


def _import_function(reference: str | None, flag: str) -> Callable[[str], Any] | None:
    from antmoot.core.references import import_reference

    if reference is None:
        return None
    function: Callable[[str], Any] = import_reference(reference, flag)
    if not callable(function):
        raise InputError(f"{flag} must name a function as MODULE:NAME, but {reference!r} is not callable")
    return function


@dataclass(kw_only=True)
class TaskFlags:
    """The system prompt, and the type of the answer."""

    system: flags.SystemFlag = None
    kind: flags.KindFlag = None
    labels: flags.LabelFlag = None
    labels_path: flags.LabelsFileFlag = None
    schema_path: flags.SchemaFlag = None

    def __post_init__(self) -> None:
        declarations = {
            "--kind": self.kind,
            "--label": self.labels or self.labels_path,
            "--schema": self.schema_path,
        }
        if len(provided_flags := [flag for flag, value in declarations.items() if value]) > 1:
            raise InputError(
                f"{' and '.join(provided_flags)} each declare the type of the answer: pass only one"
            )

    def load_system_prompt(self) -> str | None:
        return read_text_argument(self.system, "--system")

    def load_labels(self) -> list[str]:
        return [*(self.labels or ()), *(read_labels(self.labels_path) if self.labels_path else ())]

    def load_schema(self) -> dict[str, Any] | None:
        return read_json_file(self.schema_path, "--schema", dict) if self.schema_path else None

    def get_paths(self) -> list[Path | None]:
        """Return the files that these flags name."""
        return [get_argument_path(self.system), self.labels_path, self.schema_path]


@dataclass(kw_only=True)
class InputFlags(TaskFlags):
    """The options that parse a file of questions and select its rows."""

    template: flags.TemplateFlag = None
    rows: flags.RowsFlag = None
    encoding: flags.EncodingFlag = "utf-8"
    sheet: flags.SheetFlag = None
    question_column: flags.QuestionColumnFlag = None
    choices_column: flags.ChoicesColumnFlag = None
    context_column: flags.ContextColumnFlag = None

    def to_keywords(self, **extra: Unpack[SourceKeywords]) -> SourceKeywords:
        """Return these flags and `extra` as the keywords that select and parse questions."""
        from antmoot.tables import Columns

        gold_column = self._get_gold_column()
        return {
            "columns": Columns(self.question_column, gold_column, self.choices_column, self.context_column),
            "encoding": self.encoding,
            "sheet": self.sheet,
            "kind": self.kind.value if self.kind else None,
            "rows": parse_row_range(self.rows),
            "system": self.load_system_prompt(),
            "template": read_text_argument(self.template, "--template"),
            "labels": self.load_labels(),
            "output": self.load_schema(),
            **extra,
        }

    def get_paths(self) -> list[Path | None]:
        return [*super().get_paths(), get_argument_path(self.template)]

    def _get_gold_column(self) -> str | None:
        return None


@dataclass(kw_only=True)
class DatasetFlags(InputFlags):
    """The input flags for a benchmark or a file with gold answers."""

    gold_column: flags.GoldColumnFlag = None
    data: flags.DataFlag = None

    def to_keywords(self, **extra: Unpack[SourceKeywords]) -> SourceKeywords:
        return {"data": self.data, **super().to_keywords(**extra)}

    def get_paths(self) -> list[Path | None]:
        return [*super().get_paths(), self.data]

    def _get_gold_column(self) -> str | None:
        return self.gold_column


def parse_options(
    assignments: list[str] | None, strategy_name: str = "", gate: Path | None = None
) -> dict[str, object]:
    """Parse `KEY=VALUE` assignments, and remove the prefix `strategy_name.` from their keys."""
    options: dict[str, object] = {"gate": gate} if gate else {}
    for assignment in assignments or ():
        key, separator, value = assignment.partition("=")
        if not separator:
            raise InputError(f"--option must have the form KEY=VALUE, got {assignment!r}")
        options[key.strip().removeprefix(f"{strategy_name.lower()}.")] = value.strip()
    return options


def parse_row_range(rows: str | None) -> slice | None:
    """Parse `START:STOP`, in which either bound may be omitted."""
    if rows is None:
        return None
    if not (match := re.fullmatch(r"(\d{0,18}):(\d{0,18})", rows.strip())):
        raise InputError(f"--rows must have the form START:STOP, such as 0:100 or 100:, got {rows!r}")
    return slice(*(int(bound) if bound else None for bound in match.groups()))


def normalize_ray_flag(arguments: list[str]) -> list[str]:
    """Rewrite a `--ray` without an address as `--ray=`, since Typer has no flags with an optional value."""
    return [
        "--ray=" if argument == "--ray" and not RAY_ADDRESS_PATTERN.fullmatch(next_argument) else argument
        for argument, next_argument in pairwise([*arguments, ""])
    ]


def parse_ray_address(value: str | None) -> bool | str:
    """Return the address, True for `--ray` without an address, or False if the flag is absent."""
    return value or value is not None


def _build_budget(
    calls: int | None = None,
    tokens: int | None = None,
    cost: float | None = None,
    seconds: float | None = None,
) -> Budget:
    from pydantic import ValidationError

    from antmoot.core.budget import Budget

    try:
        return Budget(calls=calls, tokens=tokens, cost=cost, seconds=seconds)
    except ValidationError as error:
        raise InputError.from_validation_error(error, "budget") from error
