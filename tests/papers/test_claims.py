"""Tests of claims on hand-written metrics."""

import pytest
from scipy import stats

from antmoot.papers.claims import ClaimStatus, evaluate_claim
from antmoot.papers.estimates import estimate_correlation, estimate_mean, estimate_paired_difference
from antmoot.papers.experiments import Claim


def make_series(values):
    return dict(enumerate(map(float, values)))


def make_paired_metrics(wins, losses, ties):
    return {
        "candidate": {"accuracy": make_series([1] * wins + [0] * losses + [1] * ties)},
        "baseline": {"accuracy": make_series([0] * wins + [1] * losses + [1] * ties)},
    }


def compute_status(strategies, other_benchmarks=None, **claim):
    claim = Claim(
        **{"statement": "", "strategy": "candidate", "baselines": ["baseline"], "benchmark": "first"} | claim
    )
    [result] = evaluate_claim(claim, {"first": strategies, **(other_benchmarks or {})})
    return result.status


@pytest.mark.parametrize(
    ("counts", "claim", "expected"),
    [
        ((12, 1, 40), {}, ClaimStatus.SUPPORTED),
        ((1, 12, 40), {}, ClaimStatus.REFUTED),
        ((1, 12, 40), {"direction": "below"}, ClaimStatus.SUPPORTED),
        ((6, 4, 40), {}, ClaimStatus.INCONCLUSIVE),
        ((9, 0, 0), {}, ClaimStatus.INCONCLUSIVE),
        # The interval is above zero, but McNemar's exact test is not significant.
        ((4, 0, 16), {}, ClaimStatus.INCONCLUSIVE),
        ((0, 0, 50), {}, ClaimStatus.INCONCLUSIVE),
        ((0, 0, 1000), {}, ClaimStatus.REFUTED),
        ((0, 0, 50), {"allows_margin": True}, ClaimStatus.INCONCLUSIVE),
        ((0, 3, 500), {"allows_margin": True}, ClaimStatus.SUPPORTED),
        ((0, 15, 85), {"allows_margin": True}, ClaimStatus.REFUTED),
        ((15, 0, 85), {"allows_margin": True, "direction": "below"}, ClaimStatus.REFUTED),
        ((12, 1, 40), {"baselines": ["baseline", "absent"]}, ClaimStatus.UNTESTED),
        ((1, 12, 40), {"baselines": ["baseline", "absent"]}, ClaimStatus.REFUTED),
    ],
)
def test_accuracy_claim_status(counts, claim, expected):
    assert compute_status(make_paired_metrics(*counts), **claim) is expected


def test_math_claim_falls_back_to_math500():
    gain, loss = make_paired_metrics(12, 1, 40), make_paired_metrics(1, 12, 40)
    assert compute_status({}, {"math500": gain}, benchmark="math") is ClaimStatus.SUPPORTED
    assert compute_status({}, {"math500": gain, "math": loss}, benchmark="math") is ClaimStatus.REFUTED


def test_refutation_is_corrected_for_multiple_comparisons():
    strategies = make_paired_metrics(3, 11, 36)
    strategies |= {name: {"accuracy": make_series([0] * 50)} for name in "abcd"}
    assert compute_status(strategies) is ClaimStatus.REFUTED
    assert compute_status(strategies, baselines=["baseline", *"abcd"]) is ClaimStatus.INCONCLUSIVE


def test_claim_applies_baseline_factor():
    calls = {"candidate": {"calls": make_series([7, 8] * 10)}, "baseline": {"calls": make_series([10] * 20)}}
    assert compute_status(calls, metric="calls", direction="below") is ClaimStatus.SUPPORTED
    assert (
        compute_status(calls, metric="calls", direction="below", baseline_factor=0.63) is ClaimStatus.REFUTED
    )
    assert (
        compute_status(calls, metric="calls", direction="below", baselines=[7.6]) is ClaimStatus.INCONCLUSIVE
    )


def test_different_benchmarks_are_compared_unpaired():
    first, second = ({"candidate": {"steps": make_series(range(start, start + 12))}} for start in (1, 0))
    claim = {"metric": "steps", "baselines": [{"benchmark": "second"}]}
    assert compute_status(first, {"second": second}, **claim) is ClaimStatus.INCONCLUSIVE
    assert compute_status(first, **claim) is ClaimStatus.UNTESTED


def test_correlation_claim_handles_constant_series():
    claim = {"metric": "share", "correlated_with": "accuracy", "baselines": [0.5]}
    grades = make_series([0, 1] * 20)
    assert (
        compute_status({"candidate": {"share": grades, "accuracy": grades}}, **claim) is ClaimStatus.SUPPORTED
    )
    assert (
        compute_status({"candidate": {"share": make_series([1] * 40), "accuracy": grades}}, **claim)
        is ClaimStatus.REFUTED
    )
    assert (
        compute_status({"candidate": {"share": grades, "accuracy": make_series([1] * 40)}}, **claim)
        is ClaimStatus.INCONCLUSIVE
    )


def test_proportion_claim_uses_wilson_interval():
    assert (
        compute_status({"candidate": {"share": make_series([1] * 10)}}, metric="share", baselines=[0.82])
        is ClaimStatus.INCONCLUSIVE
    )
    assert (
        compute_status({"candidate": {"share": make_series([1] * 30)}}, metric="share", baselines=[0.82])
        is ClaimStatus.SUPPORTED
    )


def test_intervals_match_scipy():
    xs, ys = [3, 5, 4, 9, 7, 6, 8], [1, 4, 4, 6, 7, 2, 5]
    for actual, expected in [
        (estimate_mean(make_series(xs), "calls"), stats.ttest_1samp(xs, 0)),
        (
            estimate_paired_difference(make_series(xs), make_series(ys), "calls", 0.05),
            stats.ttest_rel(xs, ys),
        ),
        (estimate_correlation(make_series(xs), make_series(ys)), stats.pearsonr(xs, ys)),
    ]:
        assert actual.interval == pytest.approx(tuple(expected.confidence_interval()))
