import functools
import math

import numpy as np
import pytest
from scipy import optimize, stats

from antmoot.evaluation.statistics import (
    PairedCounts,
    adjust_p_values,
    compute_efficiency,
    compute_wilson_interval,
)

Z = stats.norm.ppf(0.975)


@pytest.mark.parametrize(
    ("correct_count", "question_count", "expected"),
    [
        (81, 263, (0.2553, 0.3662)),
        (15, 148, (0.0624, 0.1605)),
        (0, 20, (0, 0.1611)),
        (1, 29, (0.0061, 0.1718)),
        (20, 20, (0.8389, 1)),
    ],
)
def test_wilson_interval_matches_published_values(correct_count, question_count, expected):
    """The values are from Newcombe (1998), "Two-sided confidence intervals for the single proportion"."""
    assert compute_wilson_interval(correct_count, question_count) == pytest.approx(expected, abs=5e-5)


@pytest.mark.parametrize(("wins", "losses"), [(1, 0), (6, 0), (1, 7), (5, 5), (40, 22), (1020, 990)])
def test_mcnemar_p_value_is_twice_the_binomial_tail(wins, losses):
    tail = sum(math.comb(wins + losses, count) for count in range(min(wins, losses) + 1))
    expected = min(1, 2 * tail / 2 ** (wins + losses))
    assert PairedCounts(100_000, wins, losses).p_value == pytest.approx(expected)


@pytest.mark.parametrize(
    "pairs",
    [PairedCounts(21, 1, 7), PairedCounts(5, 2, 0), PairedCounts(200, 30, 12), PairedCounts(10, 5, 5)],
)
def test_tango_bounds_match_numerical_score_test(pairs):
    counts = np.array([pairs.wins, pairs.losses, pairs.questions - pairs.wins - pairs.losses])

    def compute_pearson_statistic(gain):
        def get_cell_probabilities(loss):
            return np.array([loss + gain, loss, 1 - 2 * loss - gain])

        fit = optimize.minimize_scalar(
            lambda loss: -counts @ np.log(get_cell_probabilities(loss)),
            bounds=(max(0, -gain), (1 - gain) / 2),
            options={"xatol": 1e-10},
        )
        return stats.chisquare(counts, pairs.questions * get_cell_probabilities(fit.x)).statistic

    low, high = pairs.compute_interval()
    assert low < pairs.gain < high
    assert [compute_pearson_statistic(low), compute_pearson_statistic(high)] == pytest.approx(
        [Z**2, Z**2], rel=1e-4
    )


@pytest.mark.parametrize("questions", [1, 10, 1000])
def test_tango_interval_has_positive_width_at_extremes(questions):
    half_width = Z**2 / (questions + Z**2)
    assert PairedCounts(questions, 0, 0).compute_interval() == pytest.approx((-half_width, half_width))
    assert PairedCounts(questions, 0, 0).p_value == 1
    assert PairedCounts(questions, questions, 0).compute_interval() == pytest.approx((1 - 2 * half_width, 1))
    assert PairedCounts(questions, 0, questions).compute_interval() == pytest.approx((-1, 2 * half_width - 1))


@pytest.mark.parametrize("questions", [5, 20, 200])
@pytest.mark.parametrize(("win", "loss"), [(0.01, 0.01), (0.05, 0), (0.15, 0.05), (0.3, 0.3)])
def test_intervals_have_nominal_coverage(questions, win, loss):
    samples = np.random.default_rng(0).multinomial(questions, [win, loss, 1 - win - loss], size=2000).tolist()
    get_paired_interval = functools.cache(
        lambda wins, losses: PairedCounts(questions, wins, losses).compute_interval()
    )
    get_wilson_interval = functools.cache(compute_wilson_interval)

    def compute_coverage(intervals, true_value):
        return np.mean([low <= true_value <= high for low, high in intervals])

    assert (
        compute_coverage([get_paired_interval(wins, losses) for wins, losses, _ in samples], win - loss)
        >= 0.92
    )
    assert (
        compute_coverage(
            [get_wilson_interval(concordant, questions) for *_, concordant in samples], 1 - win - loss
        )
        >= 0.89
    )


def test_holm_correction_steps_down_and_preserves_order():
    assert adjust_p_values([0.01, 0.04, 0.03, 0.005]) == pytest.approx([0.03, 0.06, 0.06, 0.02])
    assert adjust_p_values([0.6, 0.7]) == [1, 1]


def test_sample_size_is_infinite_without_effect():
    assert PairedCounts(100, 5, 9).count_questions_to_detect_gain(0.05) == math.inf
    assert PairedCounts(100, 9, 1).count_questions_to_exclude(0.03) == math.inf


@pytest.mark.parametrize(
    ("accuracy", "dollars", "expected"),
    [
        (0.918, 0.011, 83.4),
        (0.955, 0.026, 36.7),
        (0.962, 0.011, 87.4),
        (0.845, 0.012, 70.4),
        (0.916, 0.023, 39.8),
        (0.939, 0.009, 104.3),
    ],
)
def test_efficiency_matches_table_3_of_mixture_of_trees(accuracy, dollars, expected):
    assert math.floor(10 * compute_efficiency(accuracy, dollars)) / 10 == expected
