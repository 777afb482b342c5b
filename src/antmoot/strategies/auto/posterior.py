"""The probability of each answer, given attempts whose errors are correlated.

Arrays have shape (question, attempt) unless stated otherwise.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

FloatArray = NDArray[np.float64]
IntArray = NDArray[np.int_]
BoolArray = NDArray[np.bool_]

NOT_ATTEMPTED, NO_ANSWER = -2, -1
OVERLAP_DEPENDENCE = 0.25
"""The fraction of two attempts' remaining independence that is lost when their texts are identical."""


@dataclass(frozen=True)
class AnswerPosterior:
    """A softmax over each question's distinct answers and the outcome "none of these"."""

    answer_ids: IntArray
    """Equal non-negative ids for equal answers, or `NO_ANSWER`, or `NOT_ATTEMPTED`."""
    dependence: FloatArray
    """Shape (question, attempt, attempt): 0 for independent errors, and 1 on the diagonal."""
    choice_counts: IntArray
    """Each question's number of choices, or 0 if it is not multiple-choice."""

    @property
    def agreement(self) -> BoolArray:
        """Shape (question, attempt, attempt): whether both attempts give the same answer."""
        ids = self.answer_ids
        return np.asarray((ids[:, :, None] == ids[:, None]) & (ids >= 0)[:, None])

    def pool_values(self, values: FloatArray) -> FloatArray:
        """Sum `values` (question, attempt, value) over the attempts that agree with each attempt.

        Each term is discounted by its attempt's dependence on the others in the sum.
        """
        agreement = self.agreement
        discounts = 1 / np.maximum((agreement * self.dependence).sum(axis=2), 1)
        return np.asarray(agreement @ (discounts[..., None] * values))

    def compute_shares(self) -> FloatArray:
        """Return 1 over the number of attempts that give each attempt's answer, or 0 if it has none."""
        return np.asarray((self.answer_ids >= 0) / np.maximum(self.agreement.sum(axis=2), 1))

    def compute_disagreement(self) -> tuple[FloatArray, FloatArray]:
        """Return the logs of each question's distinct outcome count and of its fraction of unused choices."""
        answer_counts = self.compute_shares().sum(axis=1)
        outcome_counts = answer_counts + (self.answer_ids == NO_ANSWER).sum(axis=1)
        unused = np.maximum(self.choice_counts - answer_counts, 0.01) / np.maximum(self.choice_counts - 1, 1)
        return np.log(np.maximum(outcome_counts, 1)), np.log(np.where(self.choice_counts > 0, unused, 1))

    def compute_probabilities(
        self, weights: FloatArray, none_logit: float, none_logit_slope: float
    ) -> FloatArray:
        """Return the probability of each attempt's answer, given each attempt's weight in log-odds."""
        log_outcome_counts, log_unused_choices = self.compute_disagreement()
        logits = self.pool_values(weights[..., None])[..., 0]
        none_logits = none_logit + none_logit_slope * log_outcome_counts + log_unused_choices
        return compute_softmax(logits, self.compute_shares(), none_logits)


def compute_softmax(logits: FloatArray, shares: FloatArray, none_logits: FloatArray) -> FloatArray:
    """Normalize `logits` against `none_logits`. With `shares`, a repeated answer counts once."""
    max_logits = np.maximum(logits.max(axis=1, initial=-np.inf), none_logits)
    odds = np.exp(logits - max_logits[:, None]) * (shares > 0)
    return np.asarray(odds / ((odds * shares).sum(axis=1) + np.exp(none_logits - max_logits))[:, None])


def compute_dependence(correlations: FloatArray, overlaps: FloatArray) -> FloatArray:
    """Combine the error correlation of two attempts' actions with the overlap of their texts."""
    dependence = correlations + (1 - correlations) * OVERLAP_DEPENDENCE * overlaps
    return np.maximum(dependence, np.eye(dependence.shape[-1]))


def compute_overlap(first: str, second: str) -> float:
    """Return the length of the common prefix as a fraction of the longer text."""
    pairs = enumerate(zip(first, second, strict=False))
    prefix_length = next((index for index, (a, b) in pairs if a != b), min(len(first), len(second)))
    return prefix_length / max(len(first), len(second), 1)


def estimate_success_probabilities(
    reliabilities: FloatArray, correlations: FloatArray, attempt_counts: IntArray
) -> FloatArray:
    """Return the probability that each action is correct, given that all previous attempts were wrong.

    `attempt_counts` and the result have shape (question, action).
    """
    return np.asarray(reliabilities / (1 + attempt_counts @ (correlations / (1 - correlations))))
