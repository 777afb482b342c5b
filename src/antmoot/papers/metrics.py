"""Per-question metrics, extracted from stored results.

A metric whose name starts with "accuracy" is 0 or 1. One whose name starts with "share" is in [0, 1].
"""

from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from itertools import groupby
from statistics import fmean
from typing import Any

from antmoot.answers import is_correct
from antmoot.batch.results import RowResult, get_min_cached_tokens
from antmoot.core.question import compute_question_id
from antmoot.core.usage import CostUnit, Usage

type Series = dict[int, float]
"""The values of one metric for one strategy, by question index."""
type SeriesByMetric = dict[str, Series]
type RowMetrics = Mapping[str, float | None]
"""The metrics of one result, by name. None means that the metric is undefined for it."""

EARLY_ITERATION_COUNT = 4


def is_accuracy(metric: str) -> bool:
    return metric.startswith("accuracy")


def is_proportion(metric: str) -> bool:
    return metric.startswith(("accuracy", "share"))


async def compute_metrics(
    rows: Iterable[RowResult], metric_groups: Sequence[str], cost_unit: CostUnit
) -> Mapping[str, SeriesByMetric]:
    """Compute accuracy and `metric_groups` for each strategy. `rows` must be ordered by question index.

    Failed rows are excluded, because a failure is not evidence about the method. So are repeats of a
    question, which would narrow the intervals.
    """
    metrics_by_strategy: dict[str, SeriesByMetric] = defaultdict(lambda: defaultdict(dict))
    question_ids = set()
    for index, row_group in groupby(rows, lambda row: row.index):
        question_rows = list(row_group)
        if (question_id := compute_question_id(question_rows[0].result.question)) in question_ids:
            continue
        question_ids.add(question_id)
        min_cached_tokens = get_min_cached_tokens(question_rows)
        for row in question_rows:
            if row.error:
                continue
            row_metrics: dict[str, float | None] = {"accuracy": _is_graded_correct(row)}
            for group in metric_groups:
                if group == "cost":
                    row_metrics["cost"] = _get_cost(row.get_charged_usage(min_cached_tokens), cost_unit)
                else:
                    row_metrics |= await METRIC_EXTRACTORS[group](row)
            for metric, value in row_metrics.items():
                if value is not None:
                    metrics_by_strategy[row.strategy][metric][index] = float(value)
    for metrics in metrics_by_strategy.values():
        # With no correct answer, efficiency would be 0 with a zero-width interval.
        if any(metrics.get("cost", {}).values()) and any(metrics["accuracy"].values()):
            metrics["efficiency"] = _linearize_ratio(metrics["accuracy"], metrics["cost"])
    return metrics_by_strategy


def _get_cost(usage: Usage, unit: CostUnit) -> float | None:
    """Return the cost in dollars, or in thousands of computed tokens."""
    return usage.cost if unit == "dollars" else usage.computed_tokens / 1000


def _linearize_ratio(numerators: Series, denominators: Series) -> Series:
    """Return a series whose mean and standard error are those of the ratio of means (delta method)."""
    denominator_mean = fmean(denominators.values())
    ratio = fmean(numerators[index] for index in denominators) / denominator_mean
    return {
        index: ratio + (numerators[index] - ratio * denominator) / denominator_mean
        for index, denominator in denominators.items()
    }


async def _count_calls(row: RowResult) -> RowMetrics:
    return {"calls": row.result.usage.calls}


async def _count_tokens(row: RowResult) -> RowMetrics:
    return {"tokens": row.result.usage.tokens}


async def _count_active_experts(row: RowResult) -> RowMetrics:
    return {"active experts": sum(expert["active"] for expert in _get_experts(row)) or None}


async def _compute_model_shares(row: RowResult) -> RowMetrics:
    """Compute each model's fraction of the active experts and of the tokens."""
    experts, pool = _get_experts(row), row.result.models
    token_counts = Counter[str]()
    for call in row.result.trace.calls:
        token_counts[call.model] += call.usage.tokens
    expert_counts = Counter(expert["model"] for expert in experts if expert["active"])
    labels = {model: model for model in [*pool, *(expert["model"] for expert in experts)]}
    labels[pool[-1]] = "the strongest model"
    return {
        f"share of {quantity} on {label}": counts[model] / counts.total()
        for quantity, counts in (("experts", expert_counts), ("tokens", token_counts))
        for model, label in labels.items()
        if counts.total()
    }


async def _grade_iterations(row: RowResult) -> RowMetrics:
    """Grade the answer of the leading path after each iteration."""
    if not row.gold:
        return {}
    answers = [path["answer"] for path in _get_detail(row, "leading_paths") or ()]
    grades = {
        answer: answer is not None and await is_correct(answer, row.accepted_answers, row.result.question)
        for answer in set(answers)
    }
    accuracies = {f"accuracy after {number}": grades[answer] for number, answer in enumerate(answers, 1)}
    # Without late iterations, the claim that they add little would hold by construction.
    late_answers = answers[EARLY_ITERATION_COUNT:]
    return {**accuracies, "accuracy after the last": grades[late_answers[-1]] if late_answers else None}


async def _extract_path_metrics(row: RowResult) -> RowMetrics:
    return {
        "iterations": _get_detail(row, "iterations"),
        "steps": _get_detail(row, "path_length"),
        "coherence": _get_detail(row, "coherence"),
        "share of ants agreeing": _get_detail(row, "expert_agreement"),
    }


async def _extract_concentration(row: RowResult) -> RowMetrics:
    concentrations = [note["concentration"] for note in _get_note_data(row, "iteration")] or [None]
    return {
        "first concentration": concentrations[0],
        "final concentration": concentrations[-1],
        f"final concentration where {'right' if _is_graded_correct(row) else 'wrong'}": concentrations[-1],
    }


async def _extract_agreement(row: RowResult) -> RowMetrics:
    if (agreement := _get_detail(row, "expert_agreement")) is None:
        return {}
    bucket = "all" if agreement == 1 else "most" if agreement > 0.5 else "few"
    return {"share of ants agreeing": agreement, f"accuracy where {bucket} agree": _is_graded_correct(row)}


def _is_graded_correct(row: RowResult) -> bool:
    return bool(row.grade and row.grade.correct)


def _get_experts(row: RowResult) -> list[Any]:
    return [expert for note in _get_note_data(row, "gate") for expert in note["experts"]]


def _get_note_data(row: RowResult, kind: str) -> list[Any]:
    return [note.data for note in row.result.trace.notes if note.kind == kind]


def _get_detail(row: RowResult, key: str) -> Any:
    return row.result.details.get(key)


METRIC_EXTRACTORS: dict[str, Callable[[RowResult], Awaitable[RowMetrics]]] = {
    "calls": _count_calls,
    "tokens": _count_tokens,
    "active experts": _count_active_experts,
    "shares": _compute_model_shares,
    "by iteration": _grade_iterations,
    "paths": _extract_path_metrics,
    "concentration": _extract_concentration,
    "agreement": _extract_agreement,
}
