"""Certifies a threshold of `auto` by learn-then-test (Angelopoulos et al., arXiv 2110.01052).

Thresholds are tested from the most cautious to the cheapest with an exact binomial test, and the last one
before the first failure is selected. This needs no correction for multiple tests.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile

import numpy as np

from antmoot.evaluation.distributions import compute_binomial_cdf
from antmoot.strategies.auto.policy import Policy
from antmoot.strategies.auto.posterior import BoolArray, FloatArray, IntArray
from antmoot.training.gate.auto_data import AttemptDataset
from antmoot.training.gate.auto_fit import EFFORT_MULTIPLIERS, limit_to_recorded_attempts
from antmoot.training.gate.auto_simulation import THRESHOLD_GRID, simulate_policy

SIGNIFICANCE = 0.05
"""The probability, over the sample of questions, that a certified bound does not hold."""
ASSUMPTION = "if future questions come from the same distribution, and the models do not change"
CONFIDENCE_MARGIN = 1e-4
"""A collection rounds text overlaps, so a live confidence differs from the simulated one by up to this."""
THRESHOLD_SCALES = (1, 0.2, 0.04, 0.008, 0.0016, 0)
MIN_RELATIVE_COVERAGE = 0.95
"""The cheapest threshold is selected whose correct answers are this fraction of the best threshold's."""


def count_required_rows(bound: float) -> int:
    """Return the number of questions that certifies `bound` if none of them is a loss."""
    return math.ceil(math.log(SIGNIFICANCE) / math.log1p(-bound))


def count_certified(loss_counts: IntArray, row_counts: IntArray | int, bound: float) -> int:
    """Return how many candidates, from the first, have a certified loss rate of at most `bound`."""
    candidates = np.column_stack(np.broadcast_arrays(loss_counts, row_counts)).tolist()
    p_values = (compute_binomial_cdf(loss_count, row_count, bound) for loss_count, row_count in candidates)
    return len(list(takewhile(lambda p_value: p_value <= SIGNIFICANCE, p_values)))


def build_unlabeled_policy(dataset: AttemptDataset, model_count: int) -> Policy:
    """Return the untrained policy, extended to every recorded attempt. It is not fitted to any answer."""
    methods = list(dict.fromkeys(slot.method for slot in dataset.slots))
    untrained = Policy.create_untrained(model_count).with_methods(methods)
    recorded = dataset.columns_by_action
    policy = untrained.with_fields(
        actions=[action for action in untrained.actions if (action.method, action.model_index) in recorded],
        kinds=np.unique(dataset.kinds).tolist(),
        is_calibrated=False,
        verifier_identity=dataset.verifier_identity,
        max_attempts=len(dataset.slots),
        # Certification makes it safe to accept a first answer after short thinking.
        feature_weights=untrained.feature_weights | {"thinking": -1.0},
    )
    return limit_to_recorded_attempts(policy, dataset)


def grade_by_full_vote(policy: Policy, dataset: AttemptDataset) -> AttemptDataset:
    """Return `dataset` with the answer that `policy` selects from all attempts as the gold answer."""
    answer_ids = simulate_policy(policy, dataset).answer_ids[:, -1]
    return replace(
        dataset, is_correct=(dataset.answer_ids == answer_ids[:, None]) & (dataset.answer_ids >= 0)
    )


def certify_disagreement(policy: Policy, dataset: AttemptDataset, bound: float) -> Policy:
    """Return `policy` with the highest threshold whose answers differ from the full vote's within `bound`.

    `dataset` has at least `count_required_rows` questions, so the full vote itself is certified.
    """
    trajectories = simulate_policy(policy, dataset)
    full_vote = trajectories.answer_ids[:, -1:]
    agreements, _ = replace(trajectories, is_correct=trajectories.answer_ids == full_vote).compute_curve()
    loss_counts = np.rint((1 - agreements) * len(dataset)).astype(int)
    thresholds: Sequence[float] = [0.0, *THRESHOLD_GRID.tolist()]
    return _set_threshold(policy, thresholds[count_certified(loss_counts, len(dataset), bound)])


def tune_for_coverage(policy: Policy, training: AttemptDataset, bound: float) -> Policy:
    """Lower the stopping threshold of `policy` if that lets it answer more questions within `bound`.

    An attempt that cannot correct a wrong answer may still reveal it, which the expected gain ignores.
    """
    trajectories = simulate_policy(policy, training)
    coverages = {}
    for threshold in (policy.thresholds["medium"] * scale for scale in THRESHOLD_SCALES):
        result = trajectories.apply_threshold(threshold)
        min_confidence = certify_error(result.confidences, result.is_correct, bound)
        is_answered = result.confidences >= (math.inf if min_confidence is None else min_confidence)
        coverages[threshold] = (is_answered & result.is_correct).mean()
    min_coverage = MIN_RELATIVE_COVERAGE * max(coverages.values())
    return _set_threshold(policy, max(key for key, coverage in coverages.items() if coverage >= min_coverage))


def certify_error(confidences: FloatArray, is_correct: BoolArray, bound: float) -> float | None:
    """Return the lowest confidence above which the error rate is certified to be at most `bound`, if any."""
    order = np.argsort(-confidences, kind="stable")
    confidences, error_counts = confidences[order], np.cumsum(~is_correct[order])
    # A threshold cannot separate equal confidences.
    row_counts = np.flatnonzero(np.diff(confidences, append=-1) < -2 * CONFIDENCE_MARGIN) + 1
    # If half of the rows allow it, the first test is large enough to pass with one error.
    required_count = count_required_rows(bound)
    row_counts = row_counts[row_counts >= np.clip(len(order) // 2, required_count, 2 * required_count)]
    if not (certified_count := count_certified(error_counts[row_counts - 1], row_counts, bound)):
        return None
    return max(float(confidences[row_counts[certified_count - 1] - 1]) - CONFIDENCE_MARGIN, 0.0)


def _set_threshold(policy: Policy, threshold: float) -> Policy:
    return policy.with_fields(
        thresholds={effort: threshold * multiplier for effort, multiplier in EFFORT_MULTIPLIERS.items()}
    )
