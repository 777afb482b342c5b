"""Accuracy against coverage: the effect of withholding the answers below a confidence threshold."""

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from antmoot.evaluation.scores import Scores
from antmoot.evaluation.statistics import Interval, compute_wilson_interval, count_effective_rows

DEFAULT_PRECISION = 0.95
MAX_CURVE_POINTS = 20
MIN_SELECTION_QUESTIONS = 5
"""A threshold is chosen only if it answers at least this many questions of the selection half."""
SELECTION_ALPHA = 0.32
"""The threshold is chosen by a lower bound one standard error below the accuracy, to limit overfitting."""
THRESHOLD_STEPS = 1000
"""Confidences are rounded down to multiples of 1 / THRESHOLD_STEPS, so that a printed threshold is exact."""

RowMask = NDArray[np.bool_]


class CoveragePoint(BaseModel, frozen=True):
    """The rows that are answered at one threshold."""

    min_confidence: float
    answered: int
    coverage: float
    """`answered` as a fraction of all rows."""
    accuracy: float | None
    """The accuracy of the answered rows, or None if there is none."""
    interval: Interval | None


class Threshold(BaseModel, frozen=True):
    """The `min_confidence` for a target precision, chosen on half of the questions and tested on the rest."""

    precision: float
    """The target accuracy of the answered rows."""
    min_confidence: float | None = None
    """None if no threshold reaches `precision` on the selection half."""
    held_out: CoveragePoint | None = None
    """The result of `min_confidence` on the rows that had no part in its choice."""
    is_reached: bool = False
    """Whether the held-out accuracy is at least `precision`."""


def compute_coverage_curve(scores: Scores) -> list[CoveragePoint]:
    """Return points at evenly spaced coverages, by increasing threshold. It is empty without confidences."""
    confidences = _round_confidences(scores)
    if not len(known := confidences[~np.isnan(confidences)]):
        return []
    thresholds = np.quantile(known, np.linspace(0, 1, MAX_CURVE_POINTS, endpoint=False), method="lower")
    all_rows = np.ones(len(scores), dtype=bool)
    return [_measure_threshold(scores, all_rows, float(threshold)) for threshold in np.unique(thresholds)]


def choose_threshold(scores: Scores, precision: float) -> Threshold | None:
    """Choose and test a threshold. Return None if no answer has a confidence."""
    confidences = _round_confidences(scores)
    if not (has_confidence := ~np.isnan(confidences)).any():
        return None
    # Copies of a question stay in one half. The hashes' order is independent of the file's order.
    is_selection_row = np.unique(scores.question_hashes, return_inverse=True)[1] % 2 == 0
    candidates = []
    for threshold in map(float, np.unique(confidences[is_selection_row & has_confidence])):
        is_answered = is_selection_row & (confidences >= threshold)
        sample_size = count_effective_rows(scores.question_hashes[is_answered])
        accuracy = float(scores.correct[is_answered].mean())
        if sample_size >= MIN_SELECTION_QUESTIONS and accuracy >= precision:
            lower_bound, _ = compute_wilson_interval(accuracy * sample_size, sample_size, SELECTION_ALPHA)
            candidates.append((min(lower_bound, precision), -threshold))
    if not candidates:
        return Threshold(precision=precision)
    # This is the lowest threshold whose bound reaches the target, or else the one with the highest bound.
    min_confidence = -max(candidates)[1]
    held_out = _measure_threshold(scores, ~is_selection_row, min_confidence)
    is_reached = (held_out.accuracy or 0) >= precision
    return Threshold(
        precision=precision, min_confidence=min_confidence, held_out=held_out, is_reached=is_reached
    )


def _round_confidences(scores: Scores) -> NDArray[np.float64]:
    return np.floor(scores.confidences * THRESHOLD_STEPS) / THRESHOLD_STEPS


def _measure_threshold(scores: Scores, rows: RowMask, threshold: float) -> CoveragePoint:
    is_answered = rows & (_round_confidences(scores) >= threshold)
    answered_count = int(is_answered.sum())
    return CoveragePoint(
        min_confidence=threshold,
        answered=answered_count,
        coverage=answered_count / int(rows.sum()),
        accuracy=float(scores.correct[is_answered].mean()) if answered_count else None,
        interval=scores.compute_interval(is_answered) if answered_count else None,
    )
