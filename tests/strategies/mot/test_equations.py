"""The equations of Mixture-of-Trees, against values calculated by hand."""

import numpy as np
import pytest

from antmoot.answers import vote
from antmoot.core.solution import Answer, Solution
from antmoot.strategies.mot.gate import (
    GateNetwork,
    compute_similarities,
    compute_weights,
    rank_experts,
    select_experts,
    select_winner,
)


def test_eq_6_network_matches_manual_forward_pass():
    network = GateNetwork(
        hidden_weights=np.array([[1, 0], [0, 0], [0, -3], [1, 0], [2, 0], [0, 0]], dtype=float),
        hidden_bias=np.array([0.0, 1.0]),
        output_weights=np.array([0.5, -2.0]),
        output_bias=np.array(-0.5),
    )
    # Role 1: features (1 0 1 0 1 0), hidden (3, 0), logit 1.
    # Role 2: features (1 0 0 1 0 0), hidden (2, 1), logit -1.5.
    assert network.compute_probabilities(np.array([1.0, 0]), np.eye(2)) == pytest.approx(
        [0.731059, 0.182426], abs=1e-6
    )


def test_untrained_gate_rescales_cosines():
    roles = np.array([[0.6, 0.8], [-1, 0], [0, 1]])
    assert compute_similarities(np.array([1.0, 0]), roles) == pytest.approx([0.8, 0, 0.5])


@pytest.mark.parametrize(
    ("threshold", "k_min", "k_max", "active"),
    [
        (0.7, 1, 4, [1, 3, 4]),
        (0.7, 1, 2, [1, 3]),
        (0.95, 1, 4, [1]),
        (0.95, 2, 4, [1, 3]),
        (0.95, 3, 2, [1, 3, 4]),
        (0, 1, 4, [1, 3, 4, 2]),
    ],
)
def test_eq_7_applies_threshold_and_count_limits(threshold, k_min, k_max, active):
    scores = [0.1, 0.9, 0.69, 0.8, 0.7]
    is_active = select_experts(scores, threshold, k_min, k_max)
    assert [index for index in rank_experts(scores).argsort() if is_active[index]] == active


def test_eq_9_weights_combine_score_and_confidence():
    # 0.9 · 0.25 = 0.225 and 0.6 · 1 = 0.6, of 0.825.
    assert compute_weights([0.9, 0.6], [0.5, 1.0], alpha=2) == pytest.approx([3 / 11, 8 / 11])
    assert compute_weights([0.9, 0.6], [0.5, 1.0], alpha=0) == pytest.approx([0.6, 0.4])
    assert compute_weights([0.9, 0.6], [0.0, 0.0], alpha=1).tolist() == [0.5, 0.5]


def test_eq_14_on_arrays_selects_same_expert_as_vote():
    rng, shape = np.random.default_rng(0), (500, 5)
    # Few distinct values produce many ties.
    answer_ids, scores = rng.integers(-1, 3, shape), rng.integers(1, 4, shape) / 10
    weights = compute_weights(scores, rng.integers(3, size=shape) / 2)
    winners = select_winner(answer_ids, weights, answer_ids >= 0, scores)
    for row in np.flatnonzero((answer_ids >= 0).any(axis=1)):
        panel = rank_experts(scores[row]).argsort()
        answers = [
            Answer(str(answer_id), str(answer_id)) if answer_id >= 0 else None
            for answer_id in answer_ids[row]
        ]
        solutions = [Solution("", answers[index], call=str(index)) for index in panel]
        assert vote(solutions, weights[row, panel]).call == str(winners[row])
