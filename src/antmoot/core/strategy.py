"""The base class of all strategies, and validation of their options."""

from abc import abstractmethod
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import ClassVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from antmoot.core.errors import InputError
from antmoot.core.ports import ReasoningEffort
from antmoot.core.question import PromptStyle
from antmoot.core.run import Run
from antmoot.core.solution import Solution


class Options(BaseModel):
    """An immutable set of options. Attribute docstrings become help text."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True, defer_build=True
    )


class Strategy(Options):
    """A method that answers a question. Its fields are its options, in Python and in `-o`."""

    name: ClassVar[str]
    """The name in results and reports. It defaults to the class name in lower case."""

    reply_tokens: int = Field(default=2048, gt=0)
    """The maximum number of tokens in one reply, excluding a reasoning model's thinking."""
    reasoning_effort: ReasoningEffort | None = None
    """How much a reasoning model thinks: none, low, medium or high. It defaults to the model's setting."""
    prompt_style: PromptStyle | None = None
    """brief asks for short steps and shows two examples. detailed lets the model reason at its own length."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.name = vars(cls).get("name", cls.__name__.lower())

    @abstractmethod
    async def solve(self, run: Run) -> Solution:
        """Answer `run.question`. Call models only through `run.ask`, and fan out only through `run.map`."""

    async def load_resources(self, run: Run) -> None:
        """Load and validate the files that the options name, without calling a model.

        The engine calls this before `solve`, so that a bad file is refused before anything is spent.
        """

    def get_model_names(self) -> list[str]:
        """Return the models that the options name, which the engine opens in addition to its pool."""
        return []

    def get_input_paths(self) -> dict[str, Path]:
        """Return the files and directories that the strategy reads, by option name.

        What a user-defined strategy does with a path is unknown, so by default it has none.
        """
        if not type(self).__module__.startswith("antmoot."):
            return {}
        return {name: value for name, value in self if isinstance(value, Path)}

    def get_output_paths(self) -> list[Path]:
        """Return the files that the strategy modifies while it runs."""
        return []

    def get_explicit_defaults(self) -> set[str]:
        """Return the options that were set to their default, where omitting them would mean another value."""
        return set()


def split_list(value: object) -> object:
    """Split a command-line list, whose items are joined by `+`. Other values pass through."""
    return value.split("+") if isinstance(value, str) else value


def validate_options[T: BaseModel](schema: type[T], values: Mapping[str, object], subject: str) -> T:
    """Build `schema` from `values`, or raise an `InputError` that begins with `subject`."""
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        raise InputError.from_validation_error(error, subject) from error


def scope_options[T](
    options: Mapping[str, T], fields_by_strategy: Mapping[str, Collection[str]]
) -> tuple[dict[str, dict[str, T]], list[str]]:
    """Assign options to strategies: `sc.samples` to `sc`, and `samples` to every strategy that has it.

    A scoped key overrides an unscoped one.

    Returns:
        The options of each strategy, and the keys that match no strategy.
    """
    assigned: dict[str, dict[str, T]] = {name: {} for name in fields_by_strategy}
    unmatched_keys = []
    for key in sorted(options, key=lambda key: "." in key):
        scope, _, option = key.rpartition(".")
        names = [
            name
            for name, fields in fields_by_strategy.items()
            if scope.lower() in ("", name) and option in fields
        ]
        for name in names:
            assigned[name][option] = options[key]
        if not names:
            unmatched_keys.append(key)
    return assigned, unmatched_keys
