"""`antmoot eval`: compare strategies on questions with gold answers."""

import json
from typing import Annotated

import typer
from typer import Option

from antmoot.cli import flags
from antmoot.cli.options import BudgetFlags, DatasetFlags, FunctionFlags, RunFlags, expand_flag_groups
from antmoot.cli.output import report_run_status
from antmoot.cli.strategy_options import StrategyFlags


@expand_flag_groups
def evaluate_strategies(
    source: Annotated[
        str,
        typer.Argument(
            metavar="NAME|PATH",
            help="Evaluate on this benchmark, such as gsm8k, its directory, or a file with gold answers.",
        ),
    ],
    *,
    output_directory: flags.OutputDirectoryFlag = None,
    strategy_names: Annotated[
        list[str] | None,
        flags.declare_strategy_flag(
            "Evaluate this strategy, or your own as MODULE:NAME. Repeat the flag for several. "
            "The default is auto."
        ),
    ] = None,
    assignments: Annotated[
        list[str] | None,
        Option(
            "-o",
            "--option",
            metavar="KEY=VALUES",
            help="Set a strategy option, or sweep over comma-separated values, as in sc.samples=1,4,8.",
        ),
    ] = None,
    baseline: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="Compare against this strategy. The default is cot if it is evaluated, or else the first.",
        ),
    ] = None,
    precision: Annotated[
        float,
        Option(
            metavar="FRACTION", help="Report the min_confidence at which this share of the answers is right."
        ),
    ] = 0.95,
    strategy_flags: StrategyFlags,
    function_flags: FunctionFlags,
    run_flags: RunFlags,
    budget_flags: BudgetFlags,
    split: flags.SplitFlag = None,
    limit: flags.LimitFlag = None,
    dataset_flags: DatasetFlags,
    as_json: flags.JsonFlag = False,
) -> None:
    """Compare the accuracy and cost of strategies on the same questions. Rerun the command to resume."""
    from antmoot.cli.tables import print_comparison
    from antmoot.experiment import evaluate
    from antmoot.strategies import DEFAULT_STRATEGY

    evaluation = evaluate(
        source,
        strategy_flags.build_strategies(strategy_names or [DEFAULT_STRATEGY], assignments, is_sweep=True),
        baseline=baseline,
        precision=precision,
        split=split.value if split else None,
        **dataset_flags.to_keywords(limit=limit),
        **run_flags.to_keywords(
            out=output_directory,
            budget=budget_flags.to_budget(),
            check=function_flags.import_check(),
            key=function_flags.import_key(),
        ),
    )
    if as_json:
        typer.echo(json.dumps(evaluation.comparison.dump_metrics()))
    else:
        print_comparison(evaluation.comparison)
    report_run_status(evaluation.status, evaluation.report)
