"""The built-in strategies: one module or package each, named as in `-s`."""

import importlib
import pkgutil
from collections.abc import Mapping
from difflib import get_close_matches

from antmoot.core.errors import InputError
from antmoot.core.strategy import Strategy, validate_options

DEFAULT_STRATEGY = "auto"
STRATEGY_NAMES = tuple(module.name for module in pkgutil.iter_modules(__path__))


def get_strategy_class(name: str) -> type[Strategy]:
    """Import and return the built-in strategy with this case-insensitive name."""
    if (name := name.lower()) not in STRATEGY_NAMES:
        raise InputError(f"unknown strategy {name!r}: choose from {', '.join(STRATEGY_NAMES)}")
    module = importlib.import_module(f"{__name__}.{name}")
    return next(
        cls
        for cls in vars(module).values()
        if isinstance(cls, type) and issubclass(cls, Strategy) and cls.__module__ == module.__name__
    )


def build_strategy(name: str | None = None, options: Mapping[str, object] | None = None) -> Strategy:
    """Build a strategy from its name and options. Values may be strings, as on the command line."""
    cls, options = get_strategy_class(name or DEFAULT_STRATEGY), options or {}
    for key in options:
        if key not in cls.model_fields:
            suggestions = get_close_matches(key, cls.model_fields) or list(cls.model_fields)
            raise InputError(f"{cls.name} has no option {key!r}: try {', '.join(suggestions)}")
    return validate_options(cls, options, cls.name)
