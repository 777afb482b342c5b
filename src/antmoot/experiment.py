"""Runs several strategies on the same questions, grades them, and reports the comparison."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal, Unpack

from antmoot import tables
from antmoot.batch.options import BatchKeywords, apply_verifier, parse_keywords
from antmoot.batch.progress import Status
from antmoot.batch.results import RowResult, load_results
from antmoot.batch.runner import Runner
from antmoot.batch.session import open_session
from antmoot.core.blocking import run_blocking
from antmoot.core.errors import InputError
from antmoot.evaluation.comparison import Comparison, choose_baseline, compare
from antmoot.evaluation.coverage import DEFAULT_PRECISION
from antmoot.evaluation.datasets import filter_gradable_rows, open_questions, uses_f1
from antmoot.evaluation.grading import grade_answer
from antmoot.evaluation.outcomes import read_outcomes
from antmoot.evaluation.splits import exclude_training_rows
from antmoot.evaluation.sweeps import Strategies, name_strategies
from antmoot.report import write_reports
from antmoot.tables.source import TableInput


@dataclass(frozen=True)
class Evaluation:
    """The outcome of `evaluate`. Iterating over it yields the results, by row and then by strategy."""

    comparison: Comparison
    report: Path
    """The path of the HTML report."""
    status: Status

    def __iter__(self) -> Iterator[RowResult]:
        return load_results(self.status.directory) if self.status.finished else iter(())


def evaluate(
    source: TableInput,
    strategies: Strategies,
    *,
    split: Literal["train", "test"] | None = None,
    baseline: str | None = None,
    precision: float = DEFAULT_PRECISION,
    **keywords: Unpack[BatchKeywords],
) -> Evaluation:
    """Compare strategies on questions with gold answers. Repeating the call resumes the run.

    `rows`, `split` and `limit` select the questions, in that order. Rows without a gold answer, and rows that
    a strategy's gate or network was trained on, are excluded before `limit` applies.

    Args:
        source: A benchmark name, a file path, or an iterable of mappings.
        strategies: A strategy or its name, an iterable of those, or a mapping from display names to those.
        split: The part of a seeded train/test split to use. None uses every row.
        baseline: The strategy that the others are tested against. It defaults to `cot`, or else the first.
        precision: The target accuracy of the answered rows. Each strategy's `threshold` has the
            `min_confidence` that reaches it.
        **keywords: The keywords of `antmoot.run`, and `data`: a local copy of the benchmark.

    Returns:
        The comparison, the path of its report and the run's status. If the run reached a limit in `total`,
        `status.stopped` names it.

    Raises:
        InputError: The source, a strategy or an option is invalid, or `out` holds a run with other settings.
        AntmootError: A failure stopped the run. The rows that finished are stored and reported.
    """
    if not 0 < precision <= 1:
        raise InputError(f"`precision` must be above 0 and at most 1, such as 0.95, got {precision}")
    questions, options = parse_keywords(source, keywords)
    strategies_by_name = apply_verifier(name_strategies(strategies), options)
    baseline = choose_baseline(list(strategies_by_name), baseline)
    selected = open_questions(questions)
    if split is not None:
        selected = tables.split(selected, split, seed=options.seed)
    gradable = filter_gradable_rows(selected)
    table = exclude_training_rows(gradable, strategies_by_name.values())
    excluded_counts = {
        "rows with no gold answer or no question": len(selected) - len(gradable),
        "rows that trained the gate or network": len(gradable) - len(table),
    }
    if questions.limit is not None:
        table = tables.sample(table, questions.limit, options.seed)

    async def run_evaluation() -> Evaluation:
        grader = partial(grade_answer, f1=uses_f1(table))
        async with open_session(options, table, strategies_by_name, grader, describes_input=True) as runner:
            runner.status.warnings.update(
                f"{label} were left out: {count:,}" for label, count in excluded_counts.items() if count
            )
            try:
                await runner.solve_rows()
            except BaseException:
                if runner.status.finished:
                    _write_evaluation(runner, baseline, precision)
                raise
            return _write_evaluation(runner, baseline, precision)

    return run_blocking(run_evaluation())


def _write_evaluation(runner: Runner, baseline: str, precision: float) -> Evaluation:
    """Compare the results that are stored so far, and write the reports into the run directory."""
    table = runner.table
    outcomes = read_outcomes(table, runner.results, runner.strategies)
    models = [model.name for model in runner.solver.pool]
    comparison = compare(
        outcomes, title=table.name, models=models, baseline=baseline, planned=len(table), precision=precision
    )
    return Evaluation(comparison, write_reports(comparison, outcomes, runner.directory), runner.status)
