"""Statistical tests of a paper's claims against the computed metrics."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Annotated

from pydantic import BaseModel, Field

from antmoot.evaluation.statistics import ALPHA
from antmoot.evaluation.verdict import MARGIN
from antmoot.papers.estimates import (
    Estimate,
    estimate_correlation,
    estimate_mean,
    estimate_paired_difference,
    estimate_unpaired_difference,
)
from antmoot.papers.experiments import Baseline, Claim, MetricReference
from antmoot.papers.metrics import Series, SeriesByMetric, is_accuracy

MIN_QUESTIONS = 10
"""The minimum sample size. A smaller sample may be constant by chance, which gives a zero-width interval."""
NEGLIGIBLE_GAIN = 0.005
"""A smaller accuracy gain counts as none. The smallest gain that either paper claims is 0.007."""

type ExperimentMetrics = Mapping[str, Mapping[str, SeriesByMetric]]
"""The metrics of an experiment, by benchmark and then by strategy."""


class ClaimStatus(StrEnum):
    """The outcome of a test. A claim has the first status in this order that any of its comparisons has."""

    REFUTED = "does not hold on this model"
    UNTESTED = "not tested"
    INCONCLUSIVE = "too few questions to tell"
    SUPPORTED = "holds"


class ClaimComparison(BaseModel, frozen=True, validate_by_name=True, serialize_by_alias=True):
    """The test of a claim against one of its baselines."""

    baseline: Annotated[str, Field(alias="against")]
    estimate: Estimate | None
    """The difference from the baseline, or the metric itself if that is a constant. None without data."""
    status: Annotated[ClaimStatus, Field(alias="verdict")]


class ClaimResult(BaseModel, frozen=True, validate_by_name=True, serialize_by_alias=True):
    """The test of a claim on one benchmark."""

    claim: Claim
    benchmark: str
    status: Annotated[ClaimStatus, Field(alias="verdict")]
    comparisons: Annotated[list[ClaimComparison], Field(alias="trials")]


def evaluate_claim(claim: Claim, metrics: ExperimentMetrics) -> list[ClaimResult]:
    """Test `claim` on its benchmark, or on every benchmark in `metrics` if it names none."""
    benchmarks = [claim.benchmark] if claim.benchmark else list(metrics)
    if claim.benchmark == "math" and "math" not in metrics and "math500" in metrics:
        benchmarks = ["math500"]  # MATH-500 is a sample of MATH.
    return [_ClaimEvaluator(claim, benchmark, metrics).compute_result() for benchmark in benchmarks]


@dataclass(frozen=True)
class _ClaimEvaluator:
    """Tests one claim on one benchmark."""

    claim: Claim
    benchmark: str
    metrics: ExperimentMetrics

    def compute_result(self) -> ClaimResult:
        comparisons = [self._compare_with(baseline) for baseline in self.claim.baselines]
        status = min((comparison.status for comparison in comparisons), key=list(ClaimStatus).index)
        return ClaimResult(claim=self.claim, benchmark=self.benchmark, status=status, comparisons=comparisons)

    def _compare_with(self, baseline: Baseline) -> ClaimComparison:
        threshold = baseline if isinstance(baseline, float) else 0.0
        estimate = self._compute_estimate(baseline, ALPHA)
        status = _classify_estimate(self.claim, estimate, threshold)
        # Support requires every comparison but refutation only one, so only the latter is corrected
        # for multiple comparisons (Bonferroni).
        if status is ClaimStatus.REFUTED:
            corrected = self._compute_estimate(baseline, ALPHA / len(self.claim.baselines))
            status = _classify_estimate(self.claim, corrected, threshold)
        label = _format_baseline(baseline, self.claim.baseline_factor)
        return ClaimComparison(baseline=label, estimate=estimate, status=status)

    def _compute_estimate(self, baseline: Baseline, alpha: float) -> Estimate | None:
        claim = self.claim
        if not (candidate := self._get_series()):
            return None
        if isinstance(baseline, float):
            if claim.correlated_with and (response := self._get_series(metric=claim.correlated_with)):
                return estimate_correlation(candidate, response)
            return estimate_mean(candidate, claim.metric)
        if isinstance(baseline, MetricReference):
            reference = self._get_series(metric=baseline.metric, benchmark=baseline.benchmark)
            is_paired = baseline.benchmark is None
        else:
            reference, is_paired = self._get_series(strategy=baseline), True
        if not reference:
            return None
        scaled = {index: claim.baseline_factor * value for index, value in reference.items()}
        paired = estimate_paired_difference(candidate, scaled, claim.metric, alpha) if is_paired else None
        return paired or estimate_unpaired_difference(candidate, scaled, alpha)

    def _get_series(
        self, *, benchmark: str | None = None, strategy: str | None = None, metric: str | None = None
    ) -> Series:
        """Return a series, empty if it was not computed. Omitted arguments default to the claim's."""
        metrics_by_strategy = self.metrics.get(benchmark or self.benchmark, {})
        return metrics_by_strategy.get(strategy or self.claim.strategy, {}).get(
            metric or self.claim.metric, {}
        )


def _classify_estimate(claim: Claim, estimate: Estimate | None, threshold: float) -> ClaimStatus:
    """Classify `estimate` by the side of `threshold` that its interval is on."""
    if estimate is None:
        return ClaimStatus.UNTESTED
    if estimate.interval is None or estimate.question_count < MIN_QUESTIONS:
        return ClaimStatus.INCONCLUSIVE
    sign = 1 if claim.direction == "above" else -1
    margin = MARGIN if claim.allows_margin else 0
    lower, upper = sorted(sign * (bound - threshold) + margin for bound in estimate.interval)
    is_strict_gain = is_accuracy(claim.metric) and not claim.allows_margin
    if lower > 0 and not (is_strict_gain and estimate.not_significant):
        return ClaimStatus.SUPPORTED
    is_refuted = upper <= (NEGLIGIBLE_GAIN if is_strict_gain else 0)
    return ClaimStatus.REFUTED if is_refuted else ClaimStatus.INCONCLUSIVE


def _format_baseline(baseline: Baseline, factor: float) -> str:
    if isinstance(baseline, float):
        return f"{baseline:g}"
    name = baseline if isinstance(baseline, str) else str(baseline.metric or baseline.benchmark)
    return name if factor == 1 else f"{factor:g} times {name}"
