"""The equations of Mixture-of-Trees' gate and vote, for a live run and for training.

The last axis of an array is the expert, or the dimension of an embedding. Any axis before it is the question.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from antmoot.core.activations import sigmoid

FloatArray = NDArray[np.floating]
BoolArray = NDArray[np.bool_]

TIE_DIGITS = 9
"""Sums of weights that are equal to this many decimal places are tied."""


@dataclass(frozen=True)
class GateNetwork:
    """Eq. 6: a two-layer perceptron over a question's embedding, a role's embedding and their product.

    The field names are the tensor names in `network.safetensors`.
    """

    hidden_weights: FloatArray
    hidden_bias: FloatArray
    output_weights: FloatArray
    output_bias: FloatArray

    def forward(self, questions: FloatArray, roles: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return each expert's activation probability, and the hidden layer's output."""
        question_weights, role_weights, product_weights = np.split(self.hidden_weights, 3)
        # With the roles folded into the weights, one matrix product covers every question and role.
        weights_by_role = question_weights[:, None] + roles.T[:, :, None] * product_weights[:, None]
        inputs = np.tensordot(questions, weights_by_role, 1) + roles @ role_weights + self.hidden_bias
        hidden = np.maximum(inputs, 0)
        return sigmoid(hidden @ self.output_weights + self.output_bias), hidden

    def compute_probabilities(self, questions: FloatArray, roles: FloatArray) -> FloatArray:
        return self.forward(questions, roles)[0]


def compute_similarities(questions: FloatArray, roles: FloatArray) -> FloatArray:
    """Return the untrained gate's scores: cosines rescaled to [0, 1]. They are not probabilities."""
    return np.asarray((1 + np.matvec(roles, questions)) / 2)


def rank_experts(scores: ArrayLike) -> NDArray[np.int_]:
    """Return each expert's rank by descending score, from 0. Ties are ordered by index."""
    return np.argsort(np.argsort(-np.asarray(scores), kind="stable"))


def select_experts(scores: ArrayLike, threshold: float, k_min: int, k_max: int) -> BoolArray:
    """Eq. 7: return a mask of the top `k_max` experts that reach `threshold`, and of the top `k_min`."""
    ranks = rank_experts(scores)
    return (ranks < k_min) | ((ranks < k_max) & (np.asarray(scores, float) >= threshold))


def compute_weights(
    scores: ArrayLike, confidences: ArrayLike = 1, alpha: float = 1, is_active: ArrayLike = True
) -> FloatArray:
    """Eq. 9: return the active experts' normalized weights. If all would be 0, they are equal."""
    weights = np.asarray(scores, float) * np.asarray(confidences, float) ** alpha * np.asarray(is_active)
    weights = np.where(weights.any(axis=-1, keepdims=True), weights, is_active)
    return np.asarray(weights / weights.sum(axis=-1, keepdims=True))


def is_accepting(approvals: ArrayLike) -> BoolArray:
    """Eq. 11: return whether each expert accepts the baseline, given its probability of saying Yes."""
    return np.asarray(approvals) > 0.5


def is_baseline_accepted(weights: FloatArray, approvals: ArrayLike) -> BoolArray:
    """Eq. 12: return whether the experts that accept the baseline have more than half of the weight."""
    return np.asarray((weights * is_accepting(approvals)).sum(axis=-1).round(TIE_DIGITS) > 0.5)


def select_winner(
    answer_ids: NDArray[np.int_], weights: FloatArray, is_voting: BoolArray, scores: FloatArray
) -> NDArray[np.int_]:
    """Eq. 14: return the index of the voter with the most weight among those whose answer has the most.

    This is `answers.vote` on arrays, for closed answers without a check. A live run calls `vote` itself,
    which also ranks open-ended replies and checked answers.
    """
    agreement = answer_ids[..., :, None] == answer_ids[..., None, :]
    support = (agreement * weights[..., None, :]).sum(axis=-1).round(TIE_DIGITS)
    # Remaining ties go to the answer that appears first in order of score, and then to its first voter.
    ranks = rank_experts(scores)
    answer_ranks = np.where(agreement & is_voting[..., None, :], ranks[..., None, :], np.inf).min(axis=-1)
    return np.lexsort((-ranks, -answer_ranks, weights, support, is_voting))[..., -1]
