"""Estimates of means, differences and correlations, with confidence intervals."""

import math
from collections.abc import Collection, Sequence
from statistics import NormalDist, correlation, fmean, variance
from typing import Annotated

from pydantic import BaseModel, Field

from antmoot.evaluation.distributions import compute_student_critical_value
from antmoot.evaluation.statistics import ALPHA, Interval, PairedCounts, compute_wilson_interval
from antmoot.papers.metrics import Series, is_accuracy, is_proportion

MIN_CORRELATION_SAMPLES = 4
"""Fisher's interval has n - 3 in a denominator."""


class Estimate(BaseModel, frozen=True, validate_by_name=True, serialize_by_alias=True):
    """A point estimate with its confidence interval."""

    value: float
    interval: Interval | None
    """None if the standard error cannot be estimated from the sample."""
    question_count: Annotated[int, Field(alias="questions")]
    not_significant: Annotated[bool, Field(alias="lucky")] = False
    """True for a paired difference in accuracy that McNemar's exact test does not find significant."""


def estimate_mean(series: Series, metric: str) -> Estimate:
    """Estimate a mean, with Wilson's interval for binary values and Student's for others."""
    values = series.values()
    mean = fmean(values)
    interval: Interval | None
    if is_proportion(metric) and set(values) <= {0, 1}:
        interval = compute_wilson_interval(int(sum(values)), len(values))
    elif interval := _compute_student_interval(mean, [values], ALPHA):
        upper_bound = 1 if is_proportion(metric) else math.inf
        interval = max(interval[0], 0), min(interval[1], upper_bound)
    return Estimate(value=mean, interval=interval, question_count=len(values))


def estimate_paired_difference(
    candidate: Series, baseline: Series, metric: str, alpha: float
) -> Estimate | None:
    """Estimate `candidate - baseline` on the questions in both series. Return None if there are none."""
    differences = [value - baseline[index] for index, value in candidate.items() if index in baseline]
    if not differences:
        return None
    if is_accuracy(metric):
        counts = PairedCounts(len(differences), wins=differences.count(1), losses=differences.count(-1))
        return Estimate(
            value=counts.gain,
            interval=counts.compute_interval(alpha),
            question_count=len(differences),
            not_significant=counts.p_value >= alpha,
        )
    mean = fmean(differences)
    interval = _compute_student_interval(mean, [differences], alpha)
    return Estimate(value=mean, interval=interval, question_count=len(differences))


def estimate_unpaired_difference(candidate: Series, baseline: Series, alpha: float) -> Estimate:
    """Estimate the difference between the means of two independent samples."""
    difference = fmean(candidate.values()) - fmean(baseline.values())
    interval = _compute_student_interval(difference, [candidate.values(), baseline.values()], alpha)
    return Estimate(value=difference, interval=interval, question_count=min(len(candidate), len(baseline)))


def estimate_correlation(predictor: Series, response: Series) -> Estimate:
    """Estimate Pearson's r, with Fisher's interval."""
    predictor_values, response_values = list(predictor.values()), [response[index] for index in predictor]
    count = len(predictor_values)
    if count < MIN_CORRELATION_SAMPLES or len(set(response_values)) == 1:
        return Estimate(value=0, interval=None, question_count=count)
    # A constant predicts nothing, so its r is 0.
    r = correlation(predictor_values, response_values) if len(set(predictor_values)) > 1 else 0.0
    r = max(-1.0, min(r, 1.0))
    # This is tanh(atanh(r) ± half_width), in a form that is also defined at r = ±1.
    shift = math.tanh(NormalDist().inv_cdf(1 - ALPHA / 2) / math.sqrt(count - 3))
    interval = (r - shift) / (1 - r * shift), (r + shift) / (1 + r * shift)
    return Estimate(value=r, interval=interval, question_count=count)


def _compute_student_interval(
    center: float, samples: Sequence[Collection[float]], alpha: float
) -> Interval | None:
    """Compute Student's interval for the mean of one sample, or the difference between the means of two.

    The smaller sample determines the degrees of freedom, which is conservative.
    """
    if (min_size := min(map(len, samples))) < 2:
        return None
    standard_error = math.sqrt(sum(variance(sample) / len(sample) for sample in samples))
    half_width = compute_student_critical_value(alpha, min_size - 1) * standard_error
    return center - half_width, center + half_width
