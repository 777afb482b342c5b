"""Metrics of a verifier: the AUC of its scores, and their gain over a plain vote."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel

from antmoot.evaluation.distributions import compute_student_critical_value
from antmoot.evaluation.statistics import ALPHA, Interval

VOTE_SIZES = (4, 8)


class ScoredSample(NamedTuple):
    answer_key: str
    is_correct: bool
    score: float


class MeanDifference(BaseModel, frozen=True):
    """A mean over questions of paired differences, with its 95% confidence interval."""

    mean: float
    interval: Interval

    @classmethod
    def from_differences(cls, differences: Sequence[float]) -> MeanDifference:
        mean, count = float(np.mean(differences)), len(differences)
        if count == 1:
            return cls(mean=mean, interval=(mean - 1, mean + 1))
        standard_error = np.std(differences, ddof=1) / count**0.5
        half_width = compute_student_critical_value(ALPHA, count - 1) * standard_error
        return cls(mean=mean, interval=(mean - half_width, mean + half_width))


class VerifierMetrics(BaseModel, frozen=True):
    """The quality of one verifier on a set of questions."""

    auc_within_question: float | None
    """The mean AUC of the questions that have both correct and incorrect samples. A vote needs this."""
    auc_over_questions: float | None
    """The AUC of all samples pooled, which mostly measures difficulty. Early stopping needs this."""
    vote_gains: dict[int, MeanDifference]
    """The accuracy of the weighted vote minus that of the plain vote, by the number of samples."""


def compute_metrics(questions: Sequence[Sequence[ScoredSample]]) -> VerifierMetrics:
    """Measure a verifier, given the scored samples of each question in the order of sampling."""
    aucs = [auc for samples in questions if (auc := compute_auc(samples)) is not None]
    sample_count = max(map(len, questions))
    return VerifierMetrics(
        auc_within_question=float(np.mean(aucs)) if aucs else None,
        auc_over_questions=compute_auc([sample for samples in questions for sample in samples]),
        vote_gains={
            size: MeanDifference.from_differences(
                [_compute_vote_gain(samples, size) for samples in questions]
            )
            for size in VOTE_SIZES
            if size <= sample_count
        },
    )


def compute_auc(samples: Sequence[ScoredSample]) -> float | None:
    """Return the probability that a correct sample outscores an incorrect one, or None without both."""
    positives = [sample.score for sample in samples if sample.is_correct]
    negatives = [sample.score for sample in samples if not sample.is_correct]
    if not positives or not negatives:
        return None
    # The mean of the two insertion indexes counts a tie as half.
    indexes = [np.searchsorted(sorted(negatives), positives, side) for side in ("left", "right")]
    return float(np.mean(indexes) / len(negatives))


def _compute_vote_gain(samples: Sequence[ScoredSample], size: int) -> float:
    """Average the gain over disjoint votes of `size` samples."""
    votes = [samples[start : start + size] for start in range(0, max(1, len(samples) - size + 1), size)]
    gains = [
        _grade_vote(voters, [voter.score for voter in voters]) - _grade_vote(voters, [1.0] * len(voters))
        for voters in votes
    ]
    return float(np.mean(gains))


def _grade_vote(samples: Sequence[ScoredSample], weights: Sequence[float]) -> bool:
    totals = defaultdict[str, float](float)
    for sample, weight in zip(samples, weights, strict=True):
        totals[sample.answer_key] += weight
    return max(samples, key=lambda sample: totals[sample.answer_key]).is_correct
