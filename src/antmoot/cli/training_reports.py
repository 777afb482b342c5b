"""Terminal output of the `train` commands."""

from typing import TYPE_CHECKING

import typer

from antmoot.cli.output import print_status

if TYPE_CHECKING:
    from antmoot.training.gate.report import GateMetrics
    from antmoot.training.runs import RoundMetrics, TrainingReport
    from antmoot.training.verifier import VerifierReport
    from antmoot.training.verifier.metrics import MeanDifference


def print_verifier_report(report: VerifierReport, *, as_json: bool) -> None:
    """Print the held-out metrics of the head beside those of the free signals."""
    if as_json:
        typer.echo(report.model_dump_json())
    else:
        _print_verifier_metrics(report)
    if report.skipped_count:
        print_status(f"warning: {report.skipped_count:,} rows skipped: no gold answer")
    if not report.beats_signals:
        print_status(
            "warning: the head does not beat the free signals on the held-out questions:"
            " train on more questions, or use --verifier signals"
        )


def _print_verifier_metrics(report: VerifierReport) -> None:
    from antmoot.cli.tables import print_grid, print_paragraph

    verifiers = {"head": report.head, "head, on a prefix": report.prefix_head, "free signals": report.signals}
    print_paragraph(f"Trained on {report.trained_on:,} questions, with {report.held_out:,} held out.", "bold")
    vote_sizes = list(report.head.vote_gains)
    print_grid(
        [
            "Verifier",
            "AUC within",
            "AUC overall",
            *(f"Gain at {size} samples" for size in vote_sizes),
        ],
        [
            [
                name,
                *(
                    "-" if auc is None else f"{auc:.3f}"
                    for auc in (metrics.auc_within_question, metrics.auc_over_questions)
                ),
                *(_format_difference(metrics.vote_gains[size], 100, 1) for size in vote_sizes),
            ]
            for name, metrics in verifiers.items()
        ],
    )
    print_paragraph(
        "AUC within compares the samples of one question, and AUC overall those of all questions."
        " A gain is in points of accuracy over a plain vote, with its 95% interval.",
        "dim",
    )
    if report.auc_gain:
        difference = _format_difference(report.auc_gain, 1, 3)
        print_paragraph(f"AUC within a question, head minus free signals: {difference}")


def _format_difference(difference: MeanDifference, scale: float, digits: int) -> str:
    mean, lower, upper = (
        f"{scale * value:+z.{digits}f}" for value in (difference.mean, *difference.interval)
    )
    return f"{mean} ({lower} to {upper})"


def print_gate_metrics(strategy_name: str, metrics: GateMetrics) -> None:
    from antmoot.cli.tables import print_paragraph, print_table

    print_paragraph(f"\n{strategy_name}: {metrics.headline}", "bold")
    print_table([row.name for row in metrics.rows], metrics.columns)
    print_paragraph(" ".join([metrics.sample_summary, *metrics.notes]), "dim")


def print_round(metrics: RoundMetrics) -> None:
    prefix = f"Round {metrics.number}: {metrics.accuracy:.1%} accuracy on held-out questions"
    if metrics.number:
        lower, upper = metrics.gain_interval
        print_status(f"{prefix}, a gain of {100 * lower:+.1f} to {100 * upper:+.1f} points (95% interval)")
    else:
        print_status(f"{prefix}, before training")


def print_accuracy_report(
    report: TrainingReport, rounds: list[RoundMetrics], usage_flags: str, *, as_json: bool
) -> None:
    initial, final = rounds[0].accuracy, rounds[-1].accuracy
    summary = f"Held-out accuracy went from {initial:.1%} to {final:.1%}."
    print_report(report, summary, usage_flags, has_improved=final > initial, as_json=as_json)


def print_report(
    report: TrainingReport, summary: str, usage_flags: str, *, has_improved: bool, as_json: bool
) -> None:
    counts = f"Trained on {report.trained_on:,} rows, with {report.held_out:,} held out."
    typer.echo(report.model_dump_json() if as_json else f"{counts} {summary}")
    if report.skipped_count:
        print_status(
            f"warning: {report.skipped_count:,} rows skipped: no answer, too long, or with a control token"
        )
    if not has_improved:
        print_status("warning: training did not improve the result on the held-out rows")
    print_status(f"To use the result, add {usage_flags} to a command.")
