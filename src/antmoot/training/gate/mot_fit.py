"""Simulates `mot` on recorded experts, and selects the network, `threshold` and `k_max` by simulation."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product

import numpy as np

from antmoot.strategies.auto.posterior import BoolArray, IntArray
from antmoot.strategies.mot import MoT
from antmoot.strategies.mot.gate import (
    FloatArray,
    GateNetwork,
    compute_weights,
    is_baseline_accepted,
    select_experts,
    select_winner,
)
from antmoot.training.gate.auto_fit import (
    ACCURACY_TOLERANCE,
    MAX_SEARCH_ROWS,
    OperatingPoint,
    Wish,
    select_point,
)
from antmoot.training.gate.mot_data import ExpertDataset
from antmoot.training.gate.mot_trainer import NetworkTrainer, build_gate_loss, compute_cross_entropy

PENALTIES = (0.01, 0.03, 0.1, 0.3)
THRESHOLDS = tuple(index / 10 for index in range(10))
VALIDATION_FRACTION = 0.25
MIN_SELECTION_ROWS = 50
"""Hyperparameters are compared on the validation rows, padded with training rows to this count."""
RANDOM_SAMPLE_COUNT = 20


@dataclass(frozen=True)
class FittedGate:
    """A trained network and its hyperparameters."""

    network: GateNetwork
    penalty: float
    threshold: float
    k_max: int


@dataclass(frozen=True)
class MotSimulationResult:
    """The outcome of `mot`. Arrays have shape (question,)."""

    is_correct: BoolArray
    costs: FloatArray
    expert_counts: IntArray


def simulate_panel(
    dataset: ExpertDataset, scores: FloatArray, mot: MoT, threshold: float, k_max: int
) -> MotSimulationResult:
    """Return the outcome of `mot` without debate, given the gate's `scores` of shape (question, expert)."""
    is_active = select_experts(scores, threshold, mot.k_min, k_max)  # Eq. 7
    is_accepted = is_baseline_accepted(
        compute_weights(scores, is_active=is_active), dataset.approvals
    )  # Eq. 12
    weights = compute_weights(scores, dataset.confidences, mot.alpha, is_active)  # Eq. 9
    is_voting = is_active & (dataset.answer_ids >= 0)
    winners = select_winner(dataset.answer_ids, weights, is_voting, scores)  # Eq. 14
    is_winner_correct = dataset.is_correct[np.arange(len(dataset)), winners]
    expert_costs = dataset.validation_costs + dataset.costs * ~is_accepted[:, None]
    return MotSimulationResult(
        is_correct=np.where(
            ~is_accepted & is_voting.any(axis=1), is_winner_correct, dataset.is_baseline_correct
        ),
        costs=dataset.baseline_costs + (expert_costs * is_active).sum(axis=1),
        expert_counts=is_active.sum(axis=1),
    )


def sample_random_scores(shape: tuple[int, ...]) -> FloatArray:
    """Return `RANDOM_SAMPLE_COUNT` arrays of nearly equal scores: random panels with uniform weights."""
    return 1 + 1e-6 * np.random.default_rng(0).random((RANDOM_SAMPLE_COUNT, *shape))


def fit_network(
    dataset: ExpertDataset,
    questions: FloatArray,
    roles: FloatArray,
    mot: MoT,
    original_indexes: Mapping[int, int],
    seed: int = 0,
) -> FittedGate:
    """Return the cheapest gate whose accuracy is within `ACCURACY_TOLERANCE` of the best.

    `original_indexes` maps the row index of each paraphrase to its original's. Paraphrases are used only for
    training, and only if their original is.
    """
    rng = np.random.default_rng(seed)
    source_indexes = np.array([original_indexes.get(index, index) for index in dataset.indexes.tolist()])
    original_rows = rng.permutation(np.flatnonzero(source_indexes == dataset.indexes))
    validation_rows = original_rows[: max(1, round(VALIDATION_FRACTION * len(original_rows)))]
    training_rows = np.flatnonzero(~np.isin(source_indexes, source_indexes[validation_rows]))
    selection_rows = original_rows[: np.clip(len(validation_rows), MIN_SELECTION_ROWS, MAX_SEARCH_ROWS)]
    selection_set = dataset[selection_rows]

    trainer = NetworkTrainer(dataset, questions, roles, training_rows, validation_rows, rng)
    pretrained = trainer.optimize_network(trainer.initialize_network(), compute_cross_entropy)
    k_max_values = [max(k_max, mot.k_min) for k_max in range(1, min(mot.k_max, len(roles)) + 1)]
    candidates, points = [], []
    for penalty in PENALTIES:
        network = trainer.optimize_network(pretrained, build_gate_loss(penalty, mot.alpha))
        scores = network.compute_probabilities(questions[selection_rows], roles)
        for threshold, k_max in product(THRESHOLDS, k_max_values):
            result = simulate_panel(selection_set, scores, mot, threshold, k_max)
            candidates.append(FittedGate(network, penalty, threshold, k_max))
            points.append(OperatingPoint(result.is_correct.mean(), float(result.costs.mean())))
    target = Wish(accuracy=max(max(points).accuracy - ACCURACY_TOLERANCE, 1e-9))
    return candidates[select_point(target, points)]
