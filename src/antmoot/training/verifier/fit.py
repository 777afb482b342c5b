"""Fits a head's weights with a pairwise loss within each question and a pointwise loss over all."""

from itertools import product

import numpy as np
from numpy.typing import NDArray

from antmoot.core.activations import sigmoid
from antmoot.core.errors import InputError
from antmoot.training.optimization import minimize_loss
from antmoot.training.verifier.dataset import SampleDataset

Array = NDArray[np.floating]

L2_PENALTIES = (3.0, 1.0, 0.3, 0.1, 0.03, 0.01)
"""Tried in this order, each from the previous solution, until the validation loss rises."""
VALIDATION_INTERVAL = 6
"""Every sixth question selects the penalty and calibrates the scores."""
MAX_ITERATIONS = 80


class _Objective:
    """The pairwise loss ranks solutions for a vote. The pointwise loss adds difficulty, for stopping."""

    def __init__(self, question_ids: NDArray[np.int_], correct: NDArray[np.bool_]) -> None:
        self._correct = correct
        groups = np.split(np.arange(len(correct)), np.flatnonzero(np.diff(question_ids)) + 1)
        pairs = [pair for rows in groups for pair in product(rows[correct[rows]], rows[~correct[rows]])]
        if not pairs:
            raise InputError(
                "too few questions have both a correct and an incorrect sample: add questions or samples"
            )
        self._positives, self._negatives = np.array(pairs).T

    def evaluate(self, logits: Array) -> tuple[float, Array]:
        """Return the loss, and its gradient with respect to `logits`."""
        count, margins = len(logits), logits[self._positives] - logits[self._negatives]
        pair_gradients = sigmoid(-margins) / len(margins)
        gradient = (
            (sigmoid(logits) - self._correct) / count
            - np.bincount(self._positives, pair_gradients, count)
            + np.bincount(self._negatives, pair_gradients, count)
        )
        pointwise_loss = np.logaddexp(0, np.where(self._correct, -logits, logits)).mean()
        return float(pointwise_loss + np.logaddexp(0, -margins).mean()), gradient


def fit_head(dataset: SampleDataset) -> NDArray[np.float32]:
    """Return the `weights` of a `HeadVerifier`: one row for complete solutions, and one for prefixes."""
    return np.array([_fit_row(dataset, row) for row in range(2)], np.float32)


def compute_logits(weights: Array, features: Array) -> Array:
    """Apply one row of a head's weights to pooled features."""
    return np.asarray(weights[0] + features.astype(np.float32) @ weights[1:])


def _fit_row(dataset: SampleDataset, row: int) -> Array:
    features = dataset.features[:, row].astype(np.float32)
    means, scales = features.mean(axis=0), features.std(axis=0) + 1e-6
    features -= means
    features /= scales
    is_validation = dataset.question_ids % VALIDATION_INTERVAL == 0
    training_features, validation_features = features[~is_validation], features[is_validation]
    training, validation = (
        _Objective(dataset.question_ids[mask], dataset.correct[mask])
        for mask in (~is_validation, is_validation)
    )
    best_loss, weights = np.inf, np.zeros(1 + features.shape[1])
    for penalty in L2_PENALTIES:
        candidate = _fit_weights(training, training_features, weights, penalty)
        loss, _ = validation.evaluate(compute_logits(candidate.astype(np.float32), validation_features))
        if loss >= best_loss:
            break
        best_loss, weights = loss, candidate
    # Platt scaling on the validation questions corrects the shrinkage of the penalty.
    logits = compute_logits(weights.astype(np.float32), validation_features)
    offset, slope = _fit_weights(validation, logits[:, None], np.array([0.0, 1.0]), 1e-3)
    coefficients = slope * weights[1:] / scales
    return np.concatenate([[offset + slope * weights[0] - means @ coefficients], coefficients])


def _fit_weights(objective: _Objective, features: Array, initial_weights: Array, penalty: float) -> Array:
    def evaluate(weights: Array) -> tuple[float, Array]:
        coefficients = weights[1:].astype(np.float32)
        loss, gradient = objective.evaluate(weights[0] + (features @ coefficients).astype(np.float64))
        coefficient_gradient = gradient.astype(np.float32) @ features + penalty * coefficients
        total_loss = loss + penalty / 2 * float(coefficients @ coefficients)
        return total_loss, np.concatenate([[gradient.sum()], coefficient_gradient])

    return minimize_loss(evaluate, initial_weights, MAX_ITERATIONS)
