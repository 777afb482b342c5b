"""The schema of the experiment definitions in `mot.toml` and `aco.toml`, and their loader."""

import tomllib
from collections.abc import Mapping
from importlib.resources import files
from typing import Annotated, Any, Literal

from pydantic import Field

from antmoot.config import Config
from antmoot.core.errors import InputError
from antmoot.core.strategy import Options, Strategy
from antmoot.evaluation.sweeps import sweep
from antmoot.reasoning.experts import ANTS, EXPERTS, Expert

PAPER_OPTIONS: dict[str, dict[str, object]] = {
    "tot": {"search": "bfs"},
    "mot": {"verifier": "judge"},
    "aco": {"verifier": "judge"},
}
"""The options, by strategy, whose value in the papers differs from the default."""
MATH_OPTIONS: dict[str, dict[str, object]] = {"aco": {"iterations": 12, "depth": 8}, "tot": {"depth": 8}}
"""Higher limits for the longer solutions of MATH. `tot` gets the same depth as `aco`, for a fair test."""


class MetricReference(Options, validate_by_name=True, serialize_by_alias=True):
    """A baseline that is the claim's strategy itself, with another metric or on another benchmark."""

    metric: Annotated[str | None, Field(alias="measure")] = None
    benchmark: Annotated[str | None, Field(alias="on")] = None


type Baseline = str | float | MetricReference
"""What a claim compares with: another strategy's name, a constant, or a `MetricReference`."""


class Claim(Options, validate_by_name=True, serialize_by_alias=True):
    """A hypothesis that `metric` of `strategy` is above or below every one of `baselines`.

    The aliases are the keys in the TOML files and in a stored report.
    """

    statement: Annotated[str, Field(alias="says")]
    strategy: Annotated[str, Field(alias="of")]
    metric: Annotated[str, Field(alias="measure")] = "accuracy"
    direction: Annotated[Literal["above", "below"], Field(alias="lies")] = "above"
    baselines: Annotated[tuple[Baseline, ...], Field(alias="than")]
    baseline_factor: Annotated[float, Field(alias="times")] = 1.0
    """The multiplier of a baseline's values. It does not apply to a constant."""
    allows_margin: Annotated[bool, Field(alias="nearly")] = False
    """Whether this is a non-inferiority test, with the accuracy margin that `eval` uses."""
    correlated_with: str | None = None
    """A second metric. If set, the claim is about the correlation between the two."""
    benchmark: Annotated[str | None, Field(alias="on")] = None
    """The benchmark to test the claim on. If None, it is tested on every benchmark."""


class Variant(Options, serialize_by_alias=True):
    """One strategy configuration of an experiment, or a sweep if an option's value is a list."""

    strategy: str
    name: str | None = None
    options: Mapping[str, Any] = {}
    expert_count: int | None = Field(None, serialization_alias="roles")
    """If set, the experts are the first `expert_count` of `ROLES`."""
    repeated_ant_index: int | None = Field(None, serialization_alias="clones")
    """If set, every ant is a copy of the ant at this index."""

    def build_strategies(
        self, benchmark: str, user_options: Mapping[str, object], config: Config
    ) -> dict[str, Strategy]:
        """Build the variant's strategies, by display name. Keys of `user_options` are `STRATEGY.KEY`."""
        fixed_options = self._get_fixed_options(config)
        prefix = f"{self.strategy}."
        # The one-element list stops `sweep` from splitting a value at its commas.
        overrides = {
            key.removeprefix(prefix): [value] for key, value in user_options.items() if key.startswith(prefix)
        }
        if conflicts := sorted(overrides.keys() & fixed_options.keys()):
            raise InputError(f"option {prefix}{conflicts[0]} is fixed by this experiment and cannot be set")
        defaults = PAPER_OPTIONS.get(self.strategy, {})
        if benchmark in ("math", "math500"):
            defaults = defaults | MATH_OPTIONS.get(self.strategy, {})
        strategies = sweep([self.strategy], defaults | overrides | fixed_options)
        return {self.name or name: strategy for name, strategy in strategies.items()}

    def _get_fixed_options(self, config: Config) -> dict[str, Any]:
        options = dict(self.options)
        if self.expert_count:
            options["experts"] = ROLES[: self.expert_count]
        if self.repeated_ant_index is not None:
            ants = config.ants or ANTS
            if len(ants) != len(ANTS):
                raise InputError(
                    f"this experiment requires {len(ANTS)} `ants`, got {len(ants)} in the config"
                )
            options["ants"] = (ants[self.repeated_ant_index],) * len(ants)
        return options


class Experiment(Options, serialize_by_alias=True):
    """The strategies, metrics and claims of one table or figure of a paper.

    The serialization aliases are the keys that `antmoot reproduce --json` prints.
    """

    title: str
    benchmarks: tuple[str, ...]
    variants: tuple[Variant, ...]
    metric_groups: tuple[str, ...] = Field((), serialization_alias="analyses")
    """The metrics to compute besides accuracy: "cost", or keys of `metrics.METRIC_EXTRACTORS`."""
    claims: tuple[Claim, ...]
    gate: Literal["unused", "optional", "needed"] = "unused"
    includes_irpo: bool = Field(False, serialization_alias="irpo")
    """Whether the experiment also evaluates an IRPO adapter."""
    requires_pool: bool = Field(False, serialization_alias="pool")
    """Whether the experiment requires at least two models."""
    note: str | None = None


def get_experiment(name: str) -> Experiment:
    """Return the experiment called `name`, or raise `InputError`."""
    if name not in EXPERIMENTS:
        raise InputError(f"unknown experiment {name!r}: choose from {', '.join(EXPERIMENTS)}")
    return EXPERIMENTS[name]


def _load_toml(stem: str) -> dict[str, Any]:
    return tomllib.loads(files(__package__).joinpath(f"{stem}.toml").read_text("utf-8"))


ROLES = (*EXPERTS, *(Expert(**fields) for fields in _load_toml("roles")["roles"]))
EXPERIMENTS = {name: Experiment(**fields) for name, fields in (_load_toml("mot") | _load_toml("aco")).items()}
