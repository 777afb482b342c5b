from math import exp, log

import numpy as np
import pytest

from antmoot.strategies.auto.posterior import (
    NO_ANSWER,
    NOT_ATTEMPTED,
    AnswerPosterior,
    compute_dependence,
    compute_overlap,
    estimate_success_probabilities,
)


def compute_probabilities(answer_ids, weights, *, correlation=0.5, overlap=0.0, choice_count=0):
    shape = (1, len(answer_ids), len(answer_ids))
    dependence = compute_dependence(np.full(shape, correlation), np.full(shape, overlap))
    posterior = AnswerPosterior(np.array([answer_ids]), dependence, np.array([choice_count]))
    return posterior.compute_probabilities(np.array([weights], float), none_logit=1, none_logit_slope=2)[
        0
    ].tolist()


def test_probabilities_are_softmax_over_discounted_weights_and_none():
    agreed_odds, single_odds, none_odds = exp((2 + 1) / 1.5), exp(1.5), exp(1 + 2 * log(3))
    total = agreed_odds + single_odds + none_odds
    assert compute_probabilities([0, 1, 0, NO_ANSWER, NOT_ATTEMPTED], [2, 1.5, 1, 9, 9]) == pytest.approx(
        [agreed_odds / total, single_odds / total, agreed_odds / total, 0, 0]
    )


def test_overlap_and_correlation_reduce_evidence():
    disjoint, similar, identical = (
        compute_probabilities([0, 0], [2, 2], overlap=overlap)[0] for overlap in (0, 0.5, 1)
    )
    assert (
        compute_probabilities([0, 0], [2, 2], correlation=0.1)[0]
        > disjoint
        > similar
        > identical
        > compute_probabilities([0], [2])[0]
    )


def test_exhausted_choices_leave_no_probability_for_none():
    assert (
        sum(compute_probabilities([0, 1], [3, 3], choice_count=2))
        > 0.99
        > sum(compute_probabilities([0, 1], [3, 3], choice_count=4))
    )


def test_success_probability_after_failures_matches_beta_prior():
    # Beta(1, 1) gives a correlation of 1/3, and Laplace's rule 1/5 after three failures.
    assert estimate_success_probabilities(
        np.array([0.5]), np.array([[1 / 3]]), np.array([[3.0]])
    ) == pytest.approx(0.2)


def test_overlap_is_common_prefix_fraction():
    assert [compute_overlap("abcd", other) for other in ("abxd", "ab", "abcd", "")] == [0.5, 0.5, 1, 0]
