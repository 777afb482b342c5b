"""The binomial and Student distributions agree with SciPy's."""

import pytest
from scipy import special, stats

from antmoot.evaluation.distributions import compute_binomial_cdf, compute_student_critical_value


@pytest.mark.parametrize("trial_count", [1, 2, 59, 1000, 1_000_000])
@pytest.mark.parametrize("probability", [0, 0.001, 0.05, 0.5, 0.99, 1])
def test_binomial_cdf_matches_scipy(trial_count, probability):
    mean = round(trial_count * probability)
    for success_count in {0, 1, mean // 2, max(mean - 1, 0), mean, trial_count - 1, trial_count}:
        expected = stats.binom.cdf(success_count, trial_count, probability)
        assert compute_binomial_cdf(success_count, trial_count, probability) == pytest.approx(
            expected, rel=1e-7, abs=1e-300
        )


@pytest.mark.parametrize(("success_count", "trial_count"), [(0, 0.01), (0.4, 1.7), (12.5, 40.25)])
def test_binomial_cdf_accepts_fractional_counts(success_count, trial_count):
    expected = special.betainc(trial_count - success_count, success_count + 1, 0.5)
    assert compute_binomial_cdf(success_count, trial_count, 0.5) == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("degrees_of_freedom", [1, 2, 9, 500, 100_000])
@pytest.mark.parametrize("alpha", [0.5, 0.05, 1e-5])
def test_student_critical_value_matches_scipy(alpha, degrees_of_freedom):
    expected = stats.t.isf(alpha / 2, degrees_of_freedom)
    assert compute_student_critical_value(alpha, degrees_of_freedom) == pytest.approx(expected, rel=1e-8)
