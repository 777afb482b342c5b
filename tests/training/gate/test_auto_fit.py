"""Fitting `auto`'s policy to synthetic models with known accuracies and costs."""

from dataclasses import replace

import numpy as np
import pytest

from antmoot.strategies.auto.posterior import NO_ANSWER, NOT_ATTEMPTED
from antmoot.training.gate.auto_calibration import (
    compute_answer_probabilities,
    compute_calibration_error,
    measure_actions,
)
from antmoot.training.gate.auto_data import AttemptDataset, AttemptSlot
from antmoot.training.gate.auto_fit import Wish, fit_policy
from antmoot.training.gate.auto_simulation import THRESHOLD_GRID, simulate_effort, simulate_policy
from antmoot.training.gate.report import compute_random_routing_accuracy
from antmoot.verifiers.features import FEATURE_NAMES


def make_dataset(accuracies, costs, *, rows=1500, slots=None, duplicate_columns=()):
    """Return an `AttemptDataset` in which answer 0 is correct. `duplicate_columns` are copies of column 0."""
    rng, shape = np.random.default_rng(0), (rows, len(accuracies))
    answers = np.where(rng.random(shape) < accuracies, 0, rng.integers(1, 9, shape))
    answers[:, list(duplicate_columns)] = answers[:, :1]
    return AttemptDataset(
        "dollars",
        np.arange(rows),
        slots=tuple(
            AttemptSlot(*slot) for slot in slots or [(model, "draft", 0) for model in range(len(accuracies))]
        ),
        kinds=np.full(rows, "number"),
        choice_counts=np.zeros(rows, int),
        answer_ids=answers,
        is_correct=answers == 0,
        is_unfinished=np.zeros(shape, bool),
        features=rng.normal(scale=0.1, size=(*shape, len(FEATURE_NAMES))),
        overlaps=np.zeros((*shape, len(accuracies)), np.float16),
        costs=np.broadcast_to(costs, shape).astype(float),
        prefill_costs=np.zeros(shape),
    )


def fit_and_evaluate(dataset, target=None):
    policy = fit_policy(dataset[:700], target)
    return policy, simulate_effort(policy, dataset[700:])


POOL_DATASET = make_dataset([0.7, 0.7, 0.8, 0.92], [1, 1, 3, 50])


def test_default_policy_matches_best_model_at_lower_cost_and_is_calibrated():
    _, result = fit_and_evaluate(POOL_DATASET)
    assert result.is_correct.mean() > 0.92 - 0.025
    assert result.costs.mean() < 50 / 4
    assert compute_calibration_error(result.confidences, result.is_correct) < 0.04


def test_target_is_met_on_held_out_questions():
    (_, cost_result), (_, accuracy_result) = (
        fit_and_evaluate(POOL_DATASET, Wish(cost=3)),
        fit_and_evaluate(POOL_DATASET, Wish(accuracy=0.95)),
    )
    assert cost_result.costs.mean() < 3.2
    assert cost_result.is_correct.mean() > 0.8
    assert accuracy_result.is_correct.mean() > 0.93


def test_policy_uses_only_best_model_when_cheap_models_do_not_help():
    _, result = fit_and_evaluate(make_dataset([0.3, 0.3, 0.9], [2, 2, 5]))
    assert result.costs.mean() == pytest.approx(5, rel=0.03)


def test_minimal_cost_target_keeps_action_for_every_kind():
    dataset = make_dataset([0.8, 0.8], [10, 1], slots=((0, "draft", 0), (0, "glance", 0)))
    policy, _ = fit_and_evaluate(
        replace(dataset, kinds=np.resize(["number", "choice"], len(dataset))), Wish(cost=1)
    )
    assert "draft" in [action.method for action in policy.actions]


def test_single_model_policy_resamples_when_uncertain():
    slots = ((0, "draft", 0), *((0, "sample", repetition) for repetition in range(3)))
    _, result = fit_and_evaluate(make_dataset([0.6] * 4, [1] * 4, slots=slots))
    assert result.is_correct.mean() > 0.75
    assert result.attempt_counts.mean() < 3.5


def test_measure_actions_recovers_reliability_and_correlation():
    first, _, third = measure_actions(make_dataset([0.6, 0.6, 0.8], [1, 1, 4], duplicate_columns=[1]))
    assert (first.reliability, third.reliability, first.cost) == pytest.approx((0.6, 0.8, 0.25), abs=0.03)
    assert first.correlations["draft@2"] < 0.1 < 0.9 < first.correlations["draft@1"]


def test_curve_matches_outcome_at_each_threshold():
    trajectories = simulate_policy(fit_policy(POOL_DATASET[:200], Wish(accuracy=1)), POOL_DATASET[200:400])
    outcomes = [trajectories.apply_threshold(threshold) for threshold in THRESHOLD_GRID]
    accuracies, costs = trajectories.compute_curve()
    assert accuracies == pytest.approx([outcome.is_correct.mean() for outcome in outcomes])
    assert costs == pytest.approx([outcome.costs.mean() for outcome in outcomes])
    assert len(set(costs)) > 10


def test_expected_accuracy_estimates_graded_accuracy():
    policy, dataset = fit_policy(POOL_DATASET[:700], Wish(accuracy=1)), POOL_DATASET[700:]
    trajectories = simulate_policy(policy, dataset)
    expected_accuracies, _ = trajectories.compute_curve(compute_answer_probabilities(policy, dataset))
    assert expected_accuracies == pytest.approx(trajectories.compute_curve()[0], abs=0.03)


def test_answer_probabilities_are_indexed_by_answer_id():
    policy = fit_policy(POOL_DATASET[:200], Wish(accuracy=1))
    answer_ids = np.array([[3, 3, 3, 0], [NO_ANSWER, NOT_ATTEMPTED, NO_ANSWER, 2]])
    probabilities = compute_answer_probabilities(policy, replace(POOL_DATASET[:2], answer_ids=answer_ids))
    assert [np.flatnonzero(row).tolist() for row in probabilities] == [[0, 3], [2]]
    assert probabilities.argmax(axis=1).tolist() == [3, 2]
    assert not probabilities[:, NO_ANSWER].any()


def test_calibration_error_and_random_routing_match_manual_values():
    assert compute_calibration_error(np.array([0.95, 0.95, 0.2, 1]), np.array([1, 0, 0, 1])) == pytest.approx(
        1.1 / 4
    )
    points = [(0.5, 1), (0.55, 3), (0.9, 5)]
    assert [compute_random_routing_accuracy(points, cost) for cost in (0.5, 3, 9)] == pytest.approx(
        [0.5, 0.7, 0.9]
    )
