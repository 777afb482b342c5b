"""Builds the strategies of a comparison, and gives each a unique name."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence

from antmoot.core.errors import InputError
from antmoot.core.strategy import Strategy, scope_options
from antmoot.strategies import build_strategy, get_strategy_class

MAX_STRATEGIES = 200

Strategies = Mapping[str, Strategy | str] | Iterable[Strategy | str] | Strategy | str
type Grid = dict[str, Sequence[object]]
"""The values to try for each option of one strategy."""


def sweep(names: Sequence[str], options: Mapping[str, object]) -> dict[str, Strategy]:
    """Build each strategy at every combination of its options' values.

    Args:
        names: The names of the strategies.
        options: The values of each option: one value, a list, a range, or a string such as `1,4,8`. The key
            `sc.samples` applies to `sc`, and `samples` applies to every strategy that has that option.

    Returns:
        The strategies, under names that include the options with several values, such as `sc[samples=4]`.

    Raises:
        InputError: A strategy, option or value is invalid, or there are more than 200 combinations.
    """
    grids = _build_grids(names, options)
    combination_count = sum(math.prod(map(len, grid.values())) for grid in grids.values())
    if combination_count > MAX_STRATEGIES:
        raise InputError(
            f"the sweep has {combination_count:,} combinations, and the limit is {MAX_STRATEGIES}"
        )
    strategies = {}
    for name, grid in grids.items():
        for values in itertools.product(*grid.values()):
            combination = dict(zip(grid, values, strict=True))
            swept_options = {key: value for key, value in combination.items() if len(grid[key]) > 1}
            strategies[_format_name(name, swept_options)] = build_strategy(name, combination)
    return strategies


def name_strategies(strategies: Strategies) -> dict[str, Strategy]:
    """Return the strategies by name. Instances of one class are named by the options in which they differ."""
    if isinstance(strategies, Mapping):
        by_name = {name: _resolve_strategy(strategy) for name, strategy in strategies.items()}
    else:
        items = [strategies] if isinstance(strategies, Strategy | str) else strategies
        instances, by_name = list(map(_resolve_strategy, items)), {}
        for strategy in instances:
            variants = [dict(other) for other in instances if other.name == strategy.name]
            differing_options = {
                key: value
                for key, value in strategy
                if any(variant.get(key) != value for variant in variants)
            }
            if by_name.setdefault(_format_name(strategy.name, differing_options), strategy) != strategy:
                raise InputError(f"two strategies are called {strategy.name}: name them in a dict")
    if not by_name:
        raise InputError("there is no strategy to evaluate")
    return by_name


def _build_grids(names: Sequence[str], options: Mapping[str, object]) -> dict[str, Grid]:
    fields_by_strategy = {name.lower(): get_strategy_class(name).model_fields for name in names}
    values_by_key = {key: _parse_values(value) for key, value in options.items()}
    grids, unmatched_keys = scope_options(values_by_key, fields_by_strategy)
    for key in unmatched_keys:
        scope, _, option = key.rpartition(".")
        if scope and scope.lower() not in grids:
            raise InputError(f"{key} is an option of {scope}, which is not among the strategies")
        if not scope and len(grids) > 1:
            raise InputError(f"none of {', '.join(grids)} has the option {key!r}")
        # The key has one possible owner, so `build_strategy` rejects it and suggests a similar option.
        for name in [scope.lower()] if scope else grids:
            grids[name][option] = values_by_key[key]
    return grids


def _parse_values(value: object) -> Sequence[object]:
    if isinstance(value, str):
        return list(dict.fromkeys(item.strip() for item in value.split(",")))
    return value if isinstance(value, list | range) else [value]


def _resolve_strategy(strategy: Strategy | str) -> Strategy:
    return strategy if isinstance(strategy, Strategy) else build_strategy(strategy)


def _format_name(name: str, options: Mapping[str, object]) -> str:
    return f"{name}[{','.join(f'{key}={value}' for key, value in options.items())}]" if options else name
