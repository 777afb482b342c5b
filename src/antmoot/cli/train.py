"""`antmoot train`: train a gate, a verifier, a LoRA adapter or XoT's network."""

import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from antmoot.cli import flags
from antmoot.cli.options import DatasetFlags, ModelFlags, RunFlags, expand_flag_groups, parse_options
from antmoot.cli.output import print_status, print_warnings
from antmoot.cli.training_reports import (
    print_accuracy_report,
    print_gate_metrics,
    print_report,
    print_round,
    print_verifier_report,
)

SourceArgument = Annotated[
    str,
    typer.Argument(
        metavar="NAME|PATH", help="Train on this file with gold answers, or on this benchmark's training set."
    ),
]
RequiredOutputFlag = Annotated[
    Path, Option("--out", metavar="DIR", help="Write to this directory, or resume the training in it.")
]
TrainingOptionsFlag = Annotated[
    list[str] | None,
    Option("-o", "--option", metavar="KEY=VALUE", help="Set a training option. Repeat the flag for several."),
]
TrainingSeedFlag = Annotated[
    int, Option("--seed", min=0, max=2**31, help="Set the random seed for splitting, sampling and training.")
]


@dataclass(kw_only=True)
class AdapterFlags:
    """The flags that `train expert` and `train irpo` share."""

    model: Annotated[
        str | None,
        Option(
            "-m",
            "--model",
            metavar="MODEL",
            help="Fine-tune this model: hf:OWNER/REPO, a model or adapter directory, or a name in the "
            "config. The default is SmolLM3-3B.",
        ),
    ] = None
    config: flags.ConfigFlag = None
    seed: TrainingSeedFlag = 0
    solution_column: Annotated[
        str | None,
        Option(
            "--solution-column",
            metavar="NAME",
            help="Read worked solutions from this column. By default it is detected if there is one.",
        ),
    ] = None


train = typer.Typer(name="train", help="Train on your own questions.", rich_markup_mode=None)


@train.callback(invoke_without_command=True)
def _print_help(context: typer.Context) -> None:
    if not context.invoked_subcommand:
        typer.echo(context.get_help())


@train.command("gate")
@expand_flag_groups
def run_gate_training(
    source: SourceArgument,
    *,
    output_directory: flags.OutputDirectoryFlag = None,
    strategy_names: Annotated[
        list[str] | None,
        Option(
            "-s", "--strategy", metavar="NAME", help="Train the gate for auto or mot. The default is both."
        ),
    ] = None,
    accuracy: Annotated[
        float | None,
        Option(
            metavar="FRACTION", help="Select the cheapest policy that reaches this accuracy, such as 0.9."
        ),
    ] = None,
    cost: Annotated[
        float | None,
        Option(
            help="Select the most accurate policy within this mean cost per question. "
            "The unit is dollars, or tokens if the models have no price."
        ),
    ] = None,
    max_disagreement: Annotated[
        float | None,
        Option(
            metavar="FRACTION",
            help="Select the cheapest policy that, with 95% confidence, differs from the full vote on "
            "at most this fraction of questions. It needs no gold answers.",
        ),
    ] = None,
    max_error: Annotated[
        float | None,
        Option(
            metavar="FRACTION",
            help="Select a policy that, with 95% confidence, is wrong on at most this fraction of the "
            "questions that it answers.",
        ),
    ] = None,
    assignments: Annotated[
        list[str] | None,
        Option(
            "-o",
            "--option",
            metavar="KEY=VALUE",
            help="Set an option of the data collection, as in auto.samples=5 or mot.depth=1.",
        ),
    ] = None,
    paraphrases: Annotated[
        int, Option(help="Generate this many paraphrases of each training question for mot.")
    ] = 0,
    run_flags: RunFlags,
    limit: flags.LimitFlag = None,
    dataset_flags: DatasetFlags,
    as_json: flags.JsonFlag = False,
) -> None:
    """Train a gate that selects models and experts and decides when to stop. Rerun the command to resume.

    Without --accuracy or --cost, auto gets the cheapest policy whose accuracy is within one percentage point
    of the best single model. Without a total limit, the data collection spends at most $5, or 5,000,000
    tokens if the models have no price.
    """
    from antmoot.batch.progress import format_usage
    from antmoot.core.strategy import validate_options
    from antmoot.training.gate import train_gate
    from antmoot.training.gate.auto_fit import Wish

    trained_gate = train_gate(
        source,
        strategy_names or (),
        wish=validate_options(Wish, {"accuracy": accuracy, "cost": cost}, "target"),
        options=parse_options(assignments),
        paraphrases=paraphrases,
        max_disagreement=max_disagreement,
        max_error=max_error,
        log=print_status,
        **dataset_flags.to_keywords(limit=limit),
        **run_flags.to_keywords(out=output_directory),
    )
    report = trained_gate.assessment
    if as_json:
        typer.echo(report.model_dump_json())
    else:
        for strategy_name, metrics in report.strategies.items():
            print_gate_metrics(strategy_name, metrics)
    print_warnings(report.warnings)
    print_status(f"Wrote {trained_gate.report}. Total usage: {format_usage(report.spent)}.")
    kind_arguments = ["--kind", dataset_flags.kind.value] if dataset_flags.kind else []
    arguments = shlex.join(["--gate", str(trained_gate.directory), *kind_arguments])
    print_status(f"To use the gate, add {arguments} to a command with the same models and task.")


@train.command("verifier")
@expand_flag_groups
def run_verifier_training(
    source: SourceArgument,
    *,
    output_directory: RequiredOutputFlag,
    assignments: TrainingOptionsFlag = None,
    run_flags: RunFlags,
    limit: flags.LimitFlag = None,
    dataset_flags: DatasetFlags,
    as_json: flags.JsonFlag = False,
) -> None:
    """Train a verifier on the embedded model's hidden states. Rerun the command to resume.

    The keys of --option are samples, temperature, reply_tokens and held_out.
    """
    from antmoot.batch.progress import format_usage
    from antmoot.core.strategy import validate_options
    from antmoot.training.verifier import VerifierOptions, train_verifier

    report = train_verifier(
        source,
        validate_options(VerifierOptions, parse_options(assignments), "option"),
        **dataset_flags.to_keywords(limit=limit),
        **run_flags.to_keywords(out=output_directory),
    )
    print_verifier_report(report, as_json=as_json)
    print_status(f"Wrote {output_directory}. Total usage: {format_usage(report.usage)}.")
    arguments = shlex.join(["--verifier", str(output_directory.absolute())])
    print_status(f"To use the head, add {arguments} to a command with the same model.")


@train.command("expert")
@expand_flag_groups
def run_expert_training(
    source: SourceArgument,
    *,
    output_directory: RequiredOutputFlag,
    assignments: TrainingOptionsFlag = None,
    adapter_flags: AdapterFlags,
    limit: flags.LimitFlag = None,
    dataset_flags: DatasetFlags,
    as_json: flags.JsonFlag = False,
) -> None:
    """Fine-tune a LoRA adapter on answers, worked solutions, or both. Rerun the command to resume.

    The keys of --option are rank, learning_rate, epochs, batch, max_length and held_out.
    """
    from antmoot.core.strategy import validate_options
    from antmoot.training.adapters.config import LoraOptions
    from antmoot.training.adapters.expert import train_expert

    report = train_expert(
        source,
        output_directory,
        validate_options(LoraOptions, parse_options(assignments), "option"),
        model=adapter_flags.model,
        config=adapter_flags.config,
        seed=adapter_flags.seed,
        solution_column=adapter_flags.solution_column,
        **dataset_flags.to_keywords(limit=limit),
    )
    summary = f"Held-out loss went from {report.loss_before:.3f} to {report.loss_after:.3f}."
    has_improved = report.loss_after < report.loss_before
    print_report(report, summary, f"-m {output_directory}", has_improved=has_improved, as_json=as_json)


@train.command("irpo")
@expand_flag_groups
def run_irpo_training(
    source: SourceArgument,
    *,
    output_directory: RequiredOutputFlag,
    assignments: TrainingOptionsFlag = None,
    adapter_flags: AdapterFlags,
    limit: flags.LimitFlag = None,
    dataset_flags: DatasetFlags,
    as_json: flags.JsonFlag = False,
) -> None:
    """Train a LoRA adapter to prefer the model's correct solutions to its incorrect ones (IRPO).

    Rerun the command to resume. The keys of --option are rounds, samples, pairs, temperature,
    late_temperature, reply_tokens, beta, alpha, rank, learning_rate, epochs, batch, max_length and held_out.
    """
    from antmoot.core.strategy import validate_options
    from antmoot.training.adapters.irpo import IrpoOptions, train_irpo

    report = train_irpo(
        source,
        output_directory,
        validate_options(IrpoOptions, parse_options(assignments), "option"),
        model=adapter_flags.model,
        config=adapter_flags.config,
        seed=adapter_flags.seed,
        solution_column=adapter_flags.solution_column,
        on_round=print_round,
        **dataset_flags.to_keywords(limit=limit),
    )
    print_accuracy_report(report, report.rounds, f"-m {output_directory} -s cot", as_json=as_json)


@train.command("xot")
@expand_flag_groups
def run_xot_training(
    source: SourceArgument,
    *,
    output_directory: RequiredOutputFlag,
    assignments: TrainingOptionsFlag = None,
    model_flags: ModelFlags,
    seed: TrainingSeedFlag = 0,
    dataset_flags: DatasetFlags,
    as_json: flags.JsonFlag = False,
) -> None:
    """Train the policy and value network of xot by self-play. Rerun the command to resume.

    The Game of 24 requires no language model. The keys of --option are rounds, episodes, simulations, epochs
    and held_out.
    """
    from antmoot.core.strategy import validate_options
    from antmoot.training.xot import XotOptions, train_xot

    report = train_xot(
        source,
        output_directory,
        validate_options(XotOptions, parse_options(assignments), "option"),
        on_round=print_round,
        model=model_flags.models,
        base_url=model_flags.base_url,
        config=model_flags.config,
        concurrency=model_flags.concurrency,
        total=model_flags.to_total_budget(),
        seed=seed,
        **dataset_flags.to_keywords(),
    )
    print_accuracy_report(report, report.rounds, f"-s xot -o network={output_directory}", as_json=as_json)
