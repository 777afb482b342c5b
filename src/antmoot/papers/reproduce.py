"""Execution of an experiment: evaluate each planned run, test the claims, and write the report."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from antmoot.backends.journal import JOURNAL_FILE
from antmoot.batch.options import RunKeywords
from antmoot.batch.progress import Status
from antmoot.core.blocking import run_blocking
from antmoot.core.budget import Budget
from antmoot.core.files import wrap_write_errors, write_atomically
from antmoot.core.usage import Usage
from antmoot.evaluation.comparison import Comparison
from antmoot.experiment import Evaluation, evaluate
from antmoot.papers.claims import ExperimentMetrics, evaluate_claim
from antmoot.papers.estimates import estimate_mean
from antmoot.papers.metrics import SeriesByMetric, compute_metrics
from antmoot.papers.plan import TRAIN_GATE_HINT, ExperimentPlan, PlannedRun
from antmoot.papers.report import ExperimentReport, Measurement
from antmoot.report.writer import write_text
from antmoot.tables.source import SourceKeywords

TRAIN_IRPO_HINT = "run `antmoot train irpo TRAINING_FILE --out irpo` with the same model, and add --irpo irpo"


@dataclass(frozen=True)
class ExperimentResult:
    """The return value of `run_experiment`."""

    report: ExperimentReport
    path: Path
    """The path of the text report. The JSON report has the same stem."""
    status: Status
    """The combined status of all runs."""


def run_experiment(plan: ExperimentPlan, log: Callable[[str], object] = lambda _: None) -> ExperimentResult:
    """Run `plan`, or resume it, and write its report. `log` receives one line before each run."""
    runs = plan.build_runs()
    # An equal division ensures that the first benchmark cannot exhaust the budget of the others.
    run_budget = plan.run_keywords.get("total", Budget()).divide(len(runs))
    evaluations_by_directory = {}
    # IRPO's runs are cheap and go first, so that an invalid --irpo fails before the expensive searches.
    for run in sorted(runs, key=lambda run: "irpo" not in run.strategies):
        log(f"{run.benchmark}: {', '.join(run.strategies)}")
        evaluations_by_directory[run.directory] = _evaluate_run(plan, run, run_budget)
    evaluations = [evaluations_by_directory[run.directory] for run in runs]

    report = _build_report(plan, runs, evaluations)
    text_path = plan.output_directory / f"{plan.name}.txt"
    _write_file(text_path.with_suffix(".json"), report.model_dump_json(indent=2))
    _write_file(text_path, report.format_text())
    status = _merge_statuses(plan.output_directory, [evaluation.status for evaluation in evaluations])
    return ExperimentResult(report, text_path, status)


def _evaluate_run(plan: ExperimentPlan, run: PlannedRun, total_budget: Budget) -> Evaluation:
    sibling_journals = [
        path
        for path in sorted(run.directory.parent.glob(f"*/{JOURNAL_FILE}"))
        if path.parent != run.directory and path.stat().st_size
    ]
    source_keywords: SourceKeywords = {**plan.source_keywords, "data": run.data}
    run_keywords: RunKeywords = {
        **plan.run_keywords,
        "out": run.directory,
        "model": run.models,
        "config": plan.config,
        "replay": [*plan.replay, *sibling_journals],
        "total": total_budget,
    }
    return evaluate(run.source, run.strategies, split=plan.split, **source_keywords, **run_keywords)


def _build_report(
    plan: ExperimentPlan, runs: Sequence[PlannedRun], evaluations: Sequence[Evaluation]
) -> ExperimentReport:
    experiment = plan.experiment
    metrics: dict[str, dict[str, SeriesByMetric]] = {}
    for run, evaluation in zip(runs, evaluations, strict=True):
        cost_unit = evaluation.comparison.cost_unit
        run_metrics = run_blocking(compute_metrics(evaluation, experiment.metric_groups, cost_unit))
        metrics.setdefault(run.benchmark, {}).update(
            {name: run_metrics.get(name, {}) for name in run.strategies}
        )
    user_options = plan.strategy_options | ({"irpo": plan.irpo_model} if plan.irpo_model else {})
    return ExperimentReport(
        experiment=plan.name,
        title=experiment.title,
        models=evaluations[0].comparison.models,
        options={key: str(value) for key, value in user_options.items()},
        measurements=list(_generate_measurements(metrics)),
        claim_results=[result for claim in experiment.claims for result in evaluate_claim(claim, metrics)],
        notes=list(dict.fromkeys(_generate_notes(plan, evaluations))),
        report_paths=[
            evaluation.report.relative_to(plan.output_directory).as_posix() for evaluation in evaluations
        ],
    )


def _generate_measurements(metrics: ExperimentMetrics) -> Iterator[Measurement]:
    """Yield the mean of every series, ordered by benchmark, metric and strategy."""
    for benchmark, metrics_by_strategy in metrics.items():
        metric_names = dict.fromkeys(name for names in metrics_by_strategy.values() for name in names)
        for metric in metric_names:
            for strategy, series_by_metric in metrics_by_strategy.items():
                if series := series_by_metric.get(metric):
                    estimate = estimate_mean(series, metric)
                    yield Measurement(
                        benchmark=benchmark, metric=metric, strategy=strategy, estimate=estimate
                    )


def _generate_notes(plan: ExperimentPlan, evaluations: Sequence[Evaluation]) -> Iterator[str]:
    experiment = plan.experiment
    if "cost" in experiment.metric_groups:
        is_priced = evaluations[0].comparison.cost_unit == "dollars"
        unit = "dollars" if is_priced else "thousands of computed tokens"
        yield f"Cost is in {unit} per question, and efficiency is accuracy divided by cost."
    if experiment.note:
        yield experiment.note
    if experiment.gate == "optional" and not plan.gate:
        yield f"mot ranked its experts by similarity. For the paper's trained gate, {TRAIN_GATE_HINT}."
    if experiment.includes_irpo and not plan.irpo_model:
        yield f"IRPO was not evaluated: {TRAIN_IRPO_HINT}."
    for evaluation in evaluations:
        for warning in [*_generate_data_warnings(evaluation.comparison), *sorted(evaluation.status.warnings)]:
            yield f"{evaluation.comparison.title}: {warning}"


def _generate_data_warnings(comparison: Comparison) -> Iterator[str]:
    """Describe incomplete data. The warnings of `comparison` do not apply: it counts failed rows as wrong."""
    strategies = comparison.strategies.items()
    if missing := [f"{name} {metrics.missing:,}" for name, metrics in strategies if metrics.missing]:
        yield f"The run stopped early, so rows are missing: {', '.join(missing)}."
    if failed := [f"{name} {metrics.failed:,}" for name, metrics in strategies if metrics.failed]:
        yield f"Failed rows are excluded: {', '.join(failed)}."
    if estimated := [name for name, metrics in strategies if metrics.estimated]:
        yield f"Some token counts were not reported and are estimated: {', '.join(estimated)}."


def _write_file(path: Path, text: str) -> None:
    with wrap_write_errors(path), write_atomically(path) as partial_path:
        write_text(partial_path, [text])


def _merge_statuses(directory: Path, statuses: Sequence[Status]) -> Status:
    return Status(
        directory,
        planned=sum(status.planned for status in statuses),
        finished=sum(status.finished for status in statuses),
        failed=sum(status.failed for status in statuses),
        spent=Usage.total(status.spent for status in statuses),
        stopped=next((status.stopped for status in statuses if status.stopped), None),
        warnings={warning for status in statuses for warning in status.warnings},
        first_error=next((status.first_error for status in statuses if status.first_error), None),
    )
