"""The operator's settings, and validation of a request's budget and options against them."""

from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic.fields import FieldInfo
from pydantic_core import to_json

from antmoot.core.budget import Budget
from antmoot.core.errors import InputError
from antmoot.core.strategy import Strategy, validate_options
from antmoot.engine import Engine
from antmoot.reasoning.experts import Expert
from antmoot.server.errors import ApiError
from antmoot.strategies import DEFAULT_STRATEGY, STRATEGY_NAMES, build_strategy, get_strategy_class
from antmoot.verifiers.option import BUILT_IN_VERIFIERS

PLAIN = "plain"
"""The model name that selects one call without a strategy."""

# The time limit is below the 300 seconds after which lm-evaluation-harness times out and retries.
DEFAULT_LIMITS = Budget(calls=256, tokens=1_000_000, seconds=280)
MAX_OPTIONS_BYTES = 16_384
FILE_WRITING_OPTIONS = {"learn"}
"""Options that would let a request write to the operator's files."""


@dataclass(frozen=True)
class ServerConfig:
    """The settings of `antmoot serve`."""

    key: str | None = field(default=None, repr=False)
    """The API key that clients must send. Without one, the server accepts only loopback hosts."""
    default: str = DEFAULT_STRATEGY
    """The strategy that the backend model's name selects."""
    strategies: Mapping[str, Strategy] = field(default_factory=dict)
    """The strategies by name, with the options that the operator set. They may be user-defined."""
    limits: Budget = field(default_factory=Budget)
    """The limits on one request. An unset limit takes its value from `DEFAULT_LIMITS`."""
    max_active_requests: int = 32
    """The limit on the requests that are processed concurrently."""
    max_queued_requests: int = 256
    """The limit on the requests that wait. Further ones get HTTP 429."""
    max_body_bytes: int = 8 << 20
    """The limit on the size of one request body."""
    allow_image_urls: bool = False
    """Whether a request may contain image URLs, which the backend fetches."""

    @property
    def model_names(self) -> list[str]:
        return list(dict.fromkeys([self.default, *self.strategies, *STRATEGY_NAMES, PLAIN]))

    def resolve_budget(self, requested: Budget) -> Budget:
        """Return the server's limits, lowered to those that a request sets."""
        limits = replace(DEFAULT_LIMITS, **_get_set_limits(self.limits))
        for name, value in _get_set_limits(requested).items():
            if value > (limit := getattr(limits, name) or value):
                message = f"budget.{name}={value:,} exceeds the server's limit of {limit:,}"
                raise ApiError(400, "cap_raised", message, f"budget.{name}")
        return replace(limits, **_get_set_limits(requested))

    def get_fixed_options(self, name: str) -> dict[str, object]:
        """Return the options that the operator set for the strategy `name`."""
        strategy = self.strategies.get(name)
        return {key: getattr(strategy, key) for key in strategy.model_fields_set} if strategy else {}

    def resolve_strategy(
        self, name: str, options: Mapping[str, object], allowed_models: Collection[str]
    ) -> Strategy:
        """Build the strategy `name` with a request's `options`, which may name only `allowed_models`."""
        if len(to_json(options)) > MAX_OPTIONS_BYTES:
            raise InputError(f"the options are too long: the limit is {MAX_OPTIONS_BYTES:,} bytes")
        strategy_class = type(self.strategies[name]) if name in self.strategies else get_strategy_class(name)
        fields, fixed_options = strategy_class.model_fields, self.get_fixed_options(name)
        for key in options.keys() & fields.keys():
            if key == "verifier":
                _validate_verifier(options[key])
            if not is_request_option(key, fields[key]):
                raise _build_option_error(key, f"{name}.{key} can be set only by the server's operator")
        values = {**fixed_options, **options}
        is_built_in = name in STRATEGY_NAMES and strategy_class is get_strategy_class(name)
        strategy = (
            build_strategy(name, values) if is_built_in else validate_options(strategy_class, values, name)
        )
        for key in options.keys() & fixed_options.keys():
            if getattr(strategy, key) != fixed_options[key]:
                raise _build_option_error(key, f"{name}.{key} is fixed by the server's operator")
        for model in strategy.get_model_names():
            if model not in allowed_models:
                raise _build_option_error("model", f"this server has no model {model!r}")
        return strategy


def is_request_option(name: str, field: FieldInfo) -> bool:
    """Return whether a request may set this option of a strategy. `verifier` is limited by value."""
    return name == "verifier" or (name not in FILE_WRITING_OPTIONS and _is_safe_type(field.annotation))


def _validate_verifier(value: object) -> None:
    """Reject any other value, which would import a module, read a directory or open a model."""
    if value not in BUILT_IN_VERIFIERS:
        names = ", ".join(BUILT_IN_VERIFIERS)
        message = f"a request can set verifier to one of {names}: other values are for the server's operator"
        raise _build_option_error("verifier", message)


def _is_safe_type(annotation: object) -> bool:
    """Return whether no value of this type can name a file or a URL. An unknown type is unsafe."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin in (Union, UnionType, tuple):
        return all(_is_safe_type(argument) for argument in arguments if argument is not ...)
    if origin is Annotated:
        return _is_safe_type(arguments[0])
    # An expert's text is used only in prompts, and its model is checked by name.
    return origin is Literal or annotation in (int, float, bool, NoneType, Expert)


def _get_set_limits(budget: Budget) -> dict[str, Any]:
    return {name: value for name, value in asdict(budget).items() if value is not None}


def _build_option_error(option: str, message: str) -> ApiError:
    return ApiError(400, "option_not_allowed", message, f"options.{option}")


async def validate_strategy_files(
    engine: Engine, config: ServerConfig, gate: Path | None
) -> tuple[ServerConfig, list[str]]:
    """Load the files that the strategies' options name, and return the config to serve with any warnings.

    `gate` is set on every strategy that accepts one, but may be trained for only one of them. It is then
    removed from the others, unless one of those is the default strategy.
    """
    strategies, warnings = dict(config.strategies), []
    gated_names = [
        name for name, strategy in strategies.items() if gate and dict(strategy).get("gate") == gate
    ]
    for name, strategy in config.strategies.items():
        try:
            await _load_files(engine, strategy)
        except InputError as error:
            if name not in gated_names or name == config.default or gated_names == [name]:
                raise
            gated_names.remove(name)
            options = {key: value for key, value in config.get_fixed_options(name).items() if key != "gate"}
            strategies[name] = type(strategy).model_validate(options)
            await _load_files(engine, strategies[name])
            warnings.append(f"{name} runs without the gate: {error}")
    return replace(config, strategies=strategies), warnings


async def _load_files(engine: Engine, strategy: Strategy) -> None:
    # Loading also opens the models that the strategy names, which is otherwise deferred to its first use.
    if strategy.get_input_paths() or strategy.get_output_paths():
        await engine.load_resources(strategy)
