"""`antmoot strategies`: list the strategies and their options."""

from typing import Annotated

import typer

from antmoot.cli.flags import get_strategy_names


def list_strategies(
    name: Annotated[
        str | None,
        typer.Argument(help="List the options of this strategy.", autocompletion=get_strategy_names),
    ] = None,
) -> None:
    """List the strategies, or the options of one strategy."""
    from antmoot.strategies import STRATEGY_NAMES, get_strategy_class

    if not name:
        for strategy_name in STRATEGY_NAMES:
            summary = (get_strategy_class(strategy_name).__doc__ or "").splitlines()[0]
            typer.echo(f"{strategy_name:<9} {summary}")
        return
    for option, field in get_strategy_class(name).model_fields.items():
        default = "..." if isinstance(field.default, tuple) else field.default
        typer.echo(f"{option}={default}\n    {' '.join((field.description or '').split())}")
