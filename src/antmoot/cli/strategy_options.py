"""Builds strategies from `--strategy`, `--option` and the flags that set an option."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from antmoot.cli import flags
from antmoot.cli.options import parse_options
from antmoot.core.errors import InputError

if TYPE_CHECKING:
    from antmoot.core.strategy import Strategy


@dataclass(kw_only=True)
class StrategyFlags:
    """The strategy options that have a flag of their own."""

    gate: flags.GateFlag = None
    verifier: flags.VerifierFlag = None
    reasoning_effort: flags.ReasoningEffortFlag = None

    def to_options(self) -> dict[str, object]:
        effort = self.reasoning_effort.value if self.reasoning_effort else None
        options = {"gate": self.gate, "verifier": self.verifier, "reasoning_effort": effort}
        return {key: value for key, value in options.items() if value}

    def build_strategy(self, name: str | None, assignments: list[str] | None) -> Strategy:
        """Build the built-in strategy `name`, or the user's if `name` is `module:name`."""
        from antmoot.strategies import DEFAULT_STRATEGY, build_strategy

        name = name or DEFAULT_STRATEGY
        if ":" not in name:
            return build_strategy(name, self.to_options() | parse_options(assignments, name))
        strategy_class, options = _import_strategy(name)
        options |= self.to_options() | parse_options(assignments, strategy_class.name)
        return _validate_strategy(strategy_class, options)

    def build_strategies(
        self, names: Sequence[str], assignments: list[str] | None, *, is_sweep: bool
    ) -> dict[str, Strategy]:
        """Build several strategies by name, each with the options that it has.

        With `is_sweep`, comma-separated values of `assignments` give a variant of a built-in strategy each.
        """
        from antmoot.core.strategy import scope_options
        from antmoot.evaluation.sweeps import sweep
        from antmoot.strategies import get_strategy_class

        assigned_options = parse_options(assignments)
        options = self.to_options() | assigned_options
        fields = {name.lower(): get_strategy_class(name).model_fields for name in names if ":" not in name}
        unused_keys = set(options)
        user_strategies: dict[str, Strategy] = {}
        for reference in dict.fromkeys(name for name in names if ":" in name):
            strategy_class, preset_options = _import_strategy(reference)
            name = strategy_class.name.lower()
            assigned, unmatched_keys = scope_options(options, {name: strategy_class.model_fields})
            unique_name = reference.lower() if name in fields or name in user_strategies else name
            user_strategies[unique_name] = _validate_strategy(strategy_class, preset_options | assigned[name])
            unused_keys.intersection_update(unmatched_keys)
        if unused_keys and not fields:
            raise InputError(f"none of {', '.join(user_strategies)} has the option {min(unused_keys)!r}")
        # `sweep` reports the keys that no strategy has, and splits a string unless it is in a list.
        user_keys = set(scope_options(options, fields)[1]) - unused_keys
        built_in_options = {
            key: value if is_sweep and key in assigned_options else [value]
            for key, value in options.items()
            if key not in user_keys
        }
        return sweep(list(fields), built_in_options) | user_strategies


def _import_strategy(reference: str) -> tuple[type[Strategy], dict[str, object]]:
    """Import a strategy class or instance, and return the class with the options that are set."""
    from antmoot.core.references import import_reference
    from antmoot.core.strategy import Strategy

    imported = import_reference(reference, "--strategy")
    if isinstance(imported, Strategy):
        return type(imported), {option: getattr(imported, option) for option in imported.model_fields_set}
    if isinstance(imported, type) and issubclass(imported, Strategy) and not inspect.isabstract(imported):
        return imported, {}
    raise InputError(
        f"--strategy {reference} must be a subclass of Strategy that defines solve, or an instance"
    )


def _validate_strategy(strategy_class: type[Strategy], options: dict[str, object]) -> Strategy:
    from antmoot.core.strategy import validate_options

    return validate_options(strategy_class, options, strategy_class.name)
