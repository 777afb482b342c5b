"""Compares strategies on the same questions. `comparison.json` stores the result."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Literal

import numpy as np
from pydantic import BaseModel, Field, JsonValue

from antmoot.core.errors import InputError
from antmoot.core.usage import CostUnit, choose_cost_unit
from antmoot.evaluation.breakdown import LabelMetrics, compute_label_metrics
from antmoot.evaluation.coverage import (
    DEFAULT_PRECISION,
    CoveragePoint,
    Threshold,
    choose_threshold,
    compute_coverage_curve,
)
from antmoot.evaluation.equal_cost import compare_with_votes
from antmoot.evaluation.formatting import format_count
from antmoot.evaluation.outcomes import Outcome
from antmoot.evaluation.scores import (
    Difference,
    Scores,
    compute_differences,
    find_pareto_frontier,
    find_shared_rows,
    get_strategy_family,
)
from antmoot.evaluation.statistics import Interval, compute_efficiency
from antmoot.evaluation.verdict import Verdict, VerdictBuilder

FAILED_ROWS_WARNING = "Failed rows count as wrong, and may sway the verdict"


class StrategyMetrics(BaseModel, frozen=True):
    """One strategy's metrics. Usage and seconds are means per question. An unknown value is None."""

    questions: int
    """The number of rows with an outcome, including failed rows."""
    missing: int
    """The number of rows that a stopped run never reached."""
    failed: int = 0
    accuracy: float | None = None
    interval: Interval | None = None
    """The 95% Wilson interval of `accuracy`."""
    difference: Difference | None = None
    """The difference from the baseline."""
    against_vote: Difference | None = None
    """The difference from the cheapest vote that cost at least as much."""
    exact_match: float | None = None
    f1: float | None = None
    calls: float | None = None
    prompt_tokens: float | None = None
    cached_tokens: float | None = None
    completion_tokens: float | None = None
    computed_tokens: float | None = None
    """The completion tokens, plus the prompt tokens that were not cached."""
    estimated: bool = False
    """Whether some token counts are estimates."""
    cost: float | None = None
    seconds: float | None = None
    efficiency: float | None = None
    """Accuracy divided by dollars per question."""
    frontier: bool = False
    """Whether the strategy is on the Pareto frontier of accuracy and cost."""
    labels: dict[str, LabelMetrics] = {}
    confusion: dict[str, dict[str, int]] = {}
    """Row counts by gold label, and then by answer."""
    fields: dict[str, float] = {}
    """The accuracy of each field of a record, by JSON Pointer."""
    coverage: list[CoveragePoint] = []
    """Accuracy against coverage, by increasing `min_confidence`."""
    threshold: Threshold | None = None


class Comparison(BaseModel, frozen=True, validate_by_name=True, serialize_by_alias=True):
    """The metrics of each strategy, and the verdict on them."""

    version: Literal[1] = 1
    title: str
    models: list[str]
    questions: int
    baseline: str
    cost_unit: CostUnit
    """The unit of cost for the frontier and the verdict."""
    verdict: Verdict
    equal_cost: list[str]
    """One sentence per search strategy on its difference from a vote of equal cost."""
    warnings: list[str] = Field(validation_alias="cautions", serialization_alias="cautions")
    """Sentences on missing, repeated and failed rows, and estimated usage."""
    strategies: dict[str, StrategyMetrics]

    def dump_metrics(self) -> dict[str, JsonValue]:
        """Return each strategy's metrics as JSON values, as `antmoot eval --json` prints them."""
        return {name: metrics.model_dump(mode="json") for name, metrics in self.strategies.items()}


def compare(
    outcomes: Mapping[str, Iterable[Outcome]],
    *,
    title: str,
    models: Sequence[str],
    baseline: str | None = None,
    planned: int | None = None,
    precision: float = DEFAULT_PRECISION,
) -> Comparison:
    """Compare strategies by pairing their outcomes on `Outcome.index`.

    Args:
        outcomes: The outcomes of each strategy, by strategy name. Each iterable is read once.
        title: The name of the dataset, for reports.
        models: The names of the models, for reports.
        baseline: The strategy that the others are tested against. It defaults to `cot`, or else the first.
        planned: The number of rows in the run, including any that no strategy reached.
        precision: The target accuracy of the answered rows, for each strategy's `threshold`.

    Returns:
        The metrics of each strategy, and the verdict.

    Raises:
        InputError: `outcomes` is empty or lacks `baseline`, or a strategy has two outcomes for one row.
    """
    baseline = choose_baseline(list(outcomes), baseline)
    scores_by_name = {name: Scores(name, stream) for name, stream in outcomes.items()}
    all_scores = list(scores_by_name.values())
    started = [scores for scores in all_scores if len(scores)]
    reached_count = len(np.unique(np.concatenate([scores.indexes for scores in all_scores])))
    question_count = max(planned or 0, reached_count)
    unit = choose_cost_unit(scores.usage for scores in started)
    differences = compute_differences(
        [(scores, scores_by_name[baseline]) for scores in started if scores.name != baseline], unit
    )
    vote_differences, findings = compare_with_votes(started, unit)
    frontier = find_pareto_frontier(started, unit)
    builder = VerdictBuilder({scores.name: scores for scores in started}, baseline, differences, unit)
    return Comparison(
        title=title,
        models=list(models),
        questions=question_count,
        baseline=baseline,
        cost_unit=unit,
        verdict=builder.build_verdict(),
        equal_cost=findings,
        warnings=_collect_warnings(all_scores, question_count),
        strategies={
            name: _compute_metrics(
                scores,
                question_count,
                differences.get(name),
                vote_differences.get(name),
                name in frontier,
                precision,
            )
            for name, scores in scores_by_name.items()
        },
    )


def choose_baseline(names: Sequence[str], requested: str | None) -> str:
    """Return `requested` if it is in `names`. None selects `cot`, a variant of it, or else the first name."""
    if not names:
        raise InputError("there is no strategy to compare")
    if requested is None:
        cot_variants = (name for name in names if get_strategy_family(name) == "cot")
        return "cot" if "cot" in names else next(cot_variants, names[0])
    if requested not in names:
        raise InputError(f"the baseline {requested!r} is not among the strategies: {', '.join(names)}")
    return requested


def _compute_metrics(
    scores: Scores,
    question_count: int,
    difference: Difference | None,
    vote_difference: Difference | None,
    is_on_frontier: bool,
    precision: float,
) -> StrategyMetrics:
    if not (row_count := len(scores)):
        return StrategyMetrics(questions=0, missing=question_count)
    usage = scores.usage
    dollars = None if usage.cost is None else usage.cost / row_count
    confusion = scores.breakdown.build_confusion()
    return StrategyMetrics(
        questions=row_count,
        missing=question_count - row_count,
        failed=scores.failed_count,
        accuracy=scores.accuracy,
        interval=scores.compute_interval(),
        difference=difference,
        against_vote=vote_difference,
        exact_match=scores.exact_match,
        f1=scores.f1,
        calls=scores.mean_calls,
        prompt_tokens=usage.prompt_tokens / row_count,
        cached_tokens=usage.cached_tokens / row_count,
        completion_tokens=usage.completion_tokens / row_count,
        computed_tokens=usage.computed_tokens / row_count,
        estimated=usage.estimated,
        cost=dollars,
        seconds=scores.seconds / row_count,
        efficiency=compute_efficiency(scores.accuracy, dollars),
        frontier=is_on_frontier,
        labels=compute_label_metrics(confusion),
        confusion=confusion,
        fields=scores.breakdown.compute_field_accuracies(),
        coverage=compute_coverage_curve(scores),
        threshold=choose_threshold(scores, precision),
    )


def _collect_warnings(all_scores: Sequence[Scores], question_count: int) -> list[str]:
    messages = []
    if incomplete := [scores for scores in all_scores if len(scores) < question_count]:
        missing = ", ".join(f"{scores.name} {question_count - len(scores):,}" for scores in incomplete)
        started = [scores for scores in all_scores if len(scores)]
        shared = format_count(len(find_shared_rows(started)) if started else 0, "row")
        messages.append(
            f"The run stopped early, so rows are missing: {missing}. A difference uses the rows "
            f"that both strategies reached, and the frontier the {shared} common to all that began."
        )
    fullest = max(all_scores, key=len)
    if (distinct_count := len(np.unique(fullest.question_hashes))) < len(fullest):
        messages.append(
            f"The {len(fullest):,} rows hold {format_count(distinct_count, 'distinct question')}. "
            "Intervals and tests do not count a repeated row as new evidence."
        )
    if failed := [f"{scores.name} {scores.failed_count:,}" for scores in all_scores if scores.failed_count]:
        messages.append(f"{FAILED_ROWS_WARNING}: {', '.join(failed)}.")
    if estimated := [scores.name for scores in all_scores if scores.usage.estimated]:
        messages.append(f"Some tokens were not reported, and are estimated: {', '.join(estimated)}.")
    return messages
