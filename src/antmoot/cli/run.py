"""`antmoot run`: answer a file of questions."""

import json
from pathlib import Path
from typing import Annotated

import typer

from antmoot.cli import flags
from antmoot.cli.options import BudgetFlags, FunctionFlags, InputFlags, RunFlags, expand_flag_groups
from antmoot.cli.output import report_run_status
from antmoot.cli.strategy_options import StrategyFlags


@expand_flag_groups
def answer_file(
    file: Annotated[
        Path,
        typer.Argument(
            help="Read questions from this CSV, TSV, JSON, JSON Lines, Parquet, xlsx or text file."
        ),
    ],
    *,
    output_directory: flags.OutputDirectoryFlag = None,
    strategy_name: flags.StrategyFlag = None,
    assignments: flags.OptionsFlag = None,
    strategy_flags: StrategyFlags,
    function_flags: FunctionFlags,
    run_flags: RunFlags,
    budget_flags: BudgetFlags,
    limit: flags.LimitFlag = None,
    input_flags: InputFlags,
    as_json: flags.JsonFlag = False,
) -> None:
    """Answer every row of a file. Rerun the command to resume."""
    from antmoot.batch.session import run

    batch_result = run(
        file,
        strategy_flags.build_strategy(strategy_name, assignments),
        **input_flags.to_keywords(limit=limit),
        **run_flags.to_keywords(
            out=output_directory,
            budget=budget_flags.to_budget(),
            check=function_flags.import_check(),
            key=function_flags.import_key(),
        ),
    )
    status = batch_result.status
    if as_json:
        summary = {
            "path": str(batch_result.path),
            "questions": status.planned,
            "failed": status.failed,
            "unfinished": status.unfinished,
            "stopped": status.stopped,
            "usage": status.spent.model_dump(),
        }
        typer.echo(json.dumps(summary))
    report_run_status(status, batch_result.path)
