"""`antmoot reproduce`: run an experiment of the Mixture-of-Trees or the ACO-ToT paper."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from antmoot.cli import flags
from antmoot.cli.files import check_output_path
from antmoot.cli.options import BudgetFlags, DatasetFlags, RunFlags, expand_flag_groups, parse_options
from antmoot.cli.output import print_status, report_run_status
from antmoot.core.terminal import escape_control_characters


def _get_experiment_names() -> list[str]:
    from antmoot.papers.experiments import EXPERIMENTS

    return list(EXPERIMENTS)


@expand_flag_groups
def reproduce_experiment(
    name: Annotated[
        str | None,
        typer.Argument(
            help="Run this experiment. If it is omitted, the experiments are listed.",
            autocompletion=_get_experiment_names,
        ),
    ] = None,
    *,
    output_directory: Annotated[
        Path | None,
        Option(
            "--out",
            metavar="DIR",
            help="Write to this directory. Experiments in the same directory share their model calls. "
            "The default is antmoot-runs/papers.",
        ),
    ] = None,
    benchmarks: Annotated[
        list[str] | None,
        Option(
            "-b",
            "--benchmark",
            metavar="NAME|PATH",
            help="Use this benchmark or file instead of the paper's benchmarks. Repeat the flag for several.",
        ),
    ] = None,
    assignments: Annotated[
        list[str] | None,
        Option(
            "-o",
            "--option",
            metavar="STRATEGY.KEY=VALUE",
            help="Set a strategy option that the experiment does not fix, as in aco.iterations=4.",
        ),
    ] = None,
    run_flags: RunFlags,
    budget_flags: BudgetFlags,
    gate: flags.GateFlag = None,
    irpo_model: Annotated[
        str | None,
        Option(
            "--irpo",
            metavar="MODEL",
            help="Also evaluate this adapter from `antmoot train irpo`. It has the same form as --model.",
        ),
    ] = None,
    split: flags.SplitFlag = None,
    limit: flags.LimitFlag = None,
    dataset_flags: DatasetFlags,
    as_json: flags.JsonFlag = False,
) -> None:
    """Run an experiment of the Mixture-of-Trees or ACO-ToT paper and test its claims.

    Rerun the command to resume. In --data, --gate, --irpo and --option, {benchmark} is replaced by each
    benchmark's name.
    """
    if name is None:
        _list_experiments(as_json)
        return
    from antmoot.config import Config
    from antmoot.papers.plan import DEFAULT_OUTPUT_DIRECTORY, ExperimentPlan
    from antmoot.papers.reproduce import run_experiment

    plan = ExperimentPlan(
        name,
        output_directory=(output_directory or DEFAULT_OUTPUT_DIRECTORY).expanduser(),
        sources=benchmarks or (),
        models=run_flags.models or (),
        config=Config.load(run_flags.config) if run_flags.config else Config(),
        replay=run_flags.replay or (),
        options=parse_options(assignments),
        gate=gate,
        irpo_model=irpo_model,
        split=split.value if split else None,
        source_keywords=dataset_flags.to_keywords(limit=limit),
        run_keywords=run_flags.to_keywords(budget=budget_flags.to_budget()),
    )
    input_paths = [*map(Path, benchmarks or ()), run_flags.config, *dataset_flags.get_paths()]
    for suffix in ("txt", "json"):
        check_output_path("--out", plan.output_directory / f"{plan.name}.{suffix}", input_paths)
    result = run_experiment(plan, log=print_status)
    report = result.report
    typer.echo(report.model_dump_json() if as_json else escape_control_characters(report.format_text()))
    report_run_status(result.status, result.path)


def _list_experiments(as_json: bool) -> None:
    from pydantic_core import to_json

    from antmoot.papers.experiments import EXPERIMENTS

    lines = (f"{name:<18} {experiment.title}" for name, experiment in EXPERIMENTS.items())
    typer.echo(to_json(EXPERIMENTS).decode() if as_json else "\n".join(lines))
