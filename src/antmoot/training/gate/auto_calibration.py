"""Estimates the parameters of a policy from recorded attempts, and measures its calibration."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from antmoot.strategies.auto.decision import build_posterior, compute_weights
from antmoot.strategies.auto.methods import METHODS
from antmoot.strategies.auto.policy import (
    Action,
    Policy,
    format_action_name,
    get_default_correlation,
)
from antmoot.strategies.auto.posterior import (
    NO_ANSWER,
    NOT_ATTEMPTED,
    AnswerPosterior,
    BoolArray,
    FloatArray,
    IntArray,
    compute_softmax,
)
from antmoot.training.gate.auto_data import AttemptDataset
from antmoot.training.gate.auto_simulation import NO_COLUMN
from antmoot.training.optimization import minimize_loss
from antmoot.verifiers.features import FEATURE_NAMES, PRIOR_FEATURE_WEIGHTS

CORRELATION_PRIOR_ROWS = 20
"""The number of questions that the default correlation counts as."""
PRIOR_STANDARD_DEVIATIONS = {
    "shared_weight": 3.0,
    "action_offset": 1.0,
    "feature_weight": 1.0,
    "none_logit": 3.0,
    "none_logit_slope": 1.0,
}
"""The width of the Gaussian prior around the untrained policy, in the order of the parameter vector."""
CALIBRATION_BIN_COUNT = 10


class StateBatch(NamedTuple):
    """One search state for each question, as a training sample for calibration."""

    columns: IntArray
    """Shape (question, attempt): the dataset columns of the attempts so far, or `NO_COLUMN`."""
    sample_weights: FloatArray
    """Shape (question,)."""


def measure_actions(dataset: AttemptDataset) -> list[Action]:
    """Estimate each action's reliability, costs and correlations. Its weight is the untrained policy's."""
    is_attempted, columns_by_action = dataset.is_attempted, dataset.columns_by_action

    def compute_mean(values: FloatArray, columns: list[int]) -> float:
        return float(values[:, columns][is_attempted[:, columns]].mean())

    central_index = max(model_index for _, model_index in columns_by_action)
    reference_columns = columns_by_action.get(("draft", central_index)) or next(
        columns for (_, model_index), columns in columns_by_action.items() if model_index == central_index
    )
    reference_cost = compute_mean(dataset.uncached_costs, reference_columns) or 1.0
    return [
        Action(
            method=method,
            model_index=model_index,
            reliability=(dataset.is_correct[:, columns].sum() + 1) / (is_attempted[:, columns].sum() + 2),
            weight=Policy.create_untrained(1).actions[0].weight,
            cost=max(compute_mean(dataset.costs, columns) / reference_cost, 1e-6),
            prefill_cost=compute_mean(dataset.prefill_costs, columns) / reference_cost,
            max_attempts=METHODS[method].max_attempts,
            correlations={
                format_action_name(other_method, other_index): _estimate_correlation(
                    dataset, columns, other_columns, get_default_correlation(model_index, other_index)
                )
                for (other_method, other_index), other_columns in columns_by_action.items()
            },
        )
        for (method, model_index), columns in columns_by_action.items()
        if is_attempted[:, columns].any()
    ]


def _estimate_correlation(
    dataset: AttemptDataset, columns: list[int], other_columns: list[int], prior: float
) -> float:
    """Return the correlation of correctness between two actions' attempts, shrunk toward `prior`."""
    column_pairs = [(column, other) for column in columns for other in other_columns if column != other]
    first, second = np.array(column_pairs, int).reshape(-1, 2).T
    has_both = dataset.is_attempted[:, first] & dataset.is_attempted[:, second]
    grades = np.array(
        [dataset.is_correct[:, first][has_both], dataset.is_correct[:, second][has_both]], float
    )
    if not grades.size or not grades.std(axis=1).all():
        return prior
    row_count = int(has_both.any(axis=1).sum())
    estimate = np.average([np.corrcoef(grades)[0, 1], prior], weights=[row_count, CORRELATION_PRIOR_ROWS])
    return round(float(np.clip(estimate, 0.05, 0.95)), 3)


def calibrate_policy(policy: Policy, dataset: AttemptDataset, states: Sequence[StateBatch]) -> Policy:
    """Return `policy` with the weights that maximize the posterior of the correct answers in `states`."""
    untrained_policy, action_count = Policy.create_untrained(1), len(policy.actions)
    terms = [_build_likelihood_term(policy, dataset, state) for state in states]
    # A feature that never occurred keeps the untrained policy's weight, which is 0 for some features.
    feature_means = [
        (PRIOR_FEATURE_WEIGHTS if has_occurred else untrained_policy.feature_weights)[name]
        for name, has_occurred in zip(FEATURE_NAMES, dataset.features.any(axis=(0, 1)), strict=True)
    ]
    none_means = [untrained_policy.none_logit, untrained_policy.none_logit_slope]
    means = np.array([untrained_policy.actions[0].weight, *[0] * action_count, *feature_means, *none_means])
    deviations = np.repeat(
        list(PRIOR_STANDARD_DEVIATIONS.values()), [1, action_count, len(FEATURE_NAMES), 1, 1]
    )

    def compute_loss(parameters: FloatArray) -> tuple[float, FloatArray]:
        loss = (((parameters - means) / deviations) ** 2).sum() / 2
        gradient = (parameters - means) / deviations**2
        for term in terms:
            term_loss, term_gradient = term.compute_loss(parameters)
            loss, gradient = loss + term_loss, gradient + term_gradient
        return float(loss), gradient

    parameters = minimize_loss(compute_loss, means).round(3).tolist()
    shared_weight, *weights, none_logit, none_logit_slope = parameters
    return policy.with_fields(
        actions=[
            action.model_copy(update={"weight": round(shared_weight + offset, 3)})
            for action, offset in zip(policy.actions, weights[:action_count], strict=True)
        ],
        feature_weights=dict(zip(FEATURE_NAMES, weights[action_count:], strict=True)),
        none_logit=none_logit,
        none_logit_slope=none_logit_slope,
    )


@dataclass(frozen=True)
class _LikelihoodTerm:
    """The parts of a `StateBatch`'s posterior that do not depend on the fitted parameters."""

    inputs: FloatArray
    """Shape (question, attempt, parameter): an answer's logit is linear in these."""
    shares: FloatArray
    log_outcome_counts: FloatArray
    log_unused_choices: FloatArray
    is_correct: BoolArray
    sample_weights: FloatArray

    def compute_loss(self, parameters: FloatArray) -> tuple[float, FloatArray]:
        """Return the weighted negative log-likelihood of the correct outcome, and its gradient."""
        none_logits = parameters[-2] + parameters[-1] * self.log_outcome_counts + self.log_unused_choices
        probabilities = self.shares * compute_softmax(self.inputs @ parameters[:-2], self.shares, none_logits)
        none_probabilities, is_none_correct = 1 - probabilities.sum(axis=1), ~self.is_correct.any(axis=1)
        correct_probabilities = probabilities * self.is_correct
        likelihoods = np.maximum(
            correct_probabilities.sum(axis=1) + none_probabilities * is_none_correct, 1e-300
        )
        residuals = (probabilities - correct_probabilities / likelihoods[:, None]) * self.sample_weights[
            :, None
        ]
        none_residuals = self.sample_weights * (none_probabilities - is_none_correct)
        none_gradient = [none_residuals.sum(), none_residuals @ self.log_outcome_counts]
        gradient = np.concatenate([np.tensordot(residuals, self.inputs, 2), none_gradient])
        return float(-self.sample_weights @ np.log(likelihoods)), gradient


def compute_answer_probabilities(policy: Policy, dataset: AttemptDataset) -> FloatArray:
    """Return the probability of each answer given all recorded attempts, with shape (question, answer id).

    An extra last column of zeros is the probability of `NO_ANSWER`.
    """
    rows, answer_ids = np.arange(len(dataset))[:, None], dataset.answer_ids
    columns = np.tile(np.arange(len(dataset.slots)), (len(dataset), 1))
    action_indexes, posterior = _build_state_posterior(policy, dataset, columns)
    weights = compute_weights(policy, action_indexes, dataset.features)
    probabilities = np.zeros((len(dataset), int(answer_ids.max(initial=0)) + 2))
    probabilities[rows, np.maximum(answer_ids, NO_ANSWER)] = posterior.compute_probabilities(
        weights, policy.none_logit, policy.none_logit_slope
    )
    return probabilities


def _build_state_posterior(
    policy: Policy, dataset: AttemptDataset, columns: IntArray
) -> tuple[IntArray, AnswerPosterior]:
    """Return the action indexes and the posterior of the attempts in `columns`, as in `StateBatch`."""
    rows, has_column = np.arange(len(dataset))[:, None], columns != NO_COLUMN
    # A slot whose action is not in the policy occurs only as padding, so its index is arbitrary.
    index_by_action = {
        (action.model_index, action.method): index for index, action in enumerate(policy.actions)
    }
    action_indexes = np.array([index_by_action.get(slot[:2], 0) for slot in dataset.slots])[columns]
    return action_indexes, build_posterior(
        policy,
        action_indexes,
        answer_ids=np.where(has_column, dataset.answer_ids[rows, columns], NOT_ATTEMPTED),
        overlaps=dataset.overlaps[rows[..., None], columns[:, :, None], columns[:, None]].astype(float),
        choice_counts=dataset.choice_counts,
    )


def _build_likelihood_term(policy: Policy, dataset: AttemptDataset, state: StateBatch) -> _LikelihoodTerm:
    has_weight = state.sample_weights > 0
    dataset, columns = dataset[has_weight], state.columns[has_weight]
    rows, has_column = np.arange(len(dataset))[:, None], columns != NO_COLUMN
    action_indexes, posterior = _build_state_posterior(policy, dataset, columns)
    one_hot_actions = np.eye(len(policy.actions))[action_indexes]
    inputs = np.dstack([np.ones(columns.shape), one_hot_actions, dataset.features[rows, columns]])
    return _LikelihoodTerm(
        posterior.pool_values(inputs),
        posterior.compute_shares(),
        *posterior.compute_disagreement(),
        is_correct=dataset.is_correct[rows, columns] & has_column,
        sample_weights=state.sample_weights[has_weight],
    )


def compute_calibration_bins(
    confidences: FloatArray, is_correct: BoolArray
) -> list[tuple[float, float, int]]:
    """Return the mean confidence, the accuracy and the count of each non-empty, equal-width bin."""
    bin_indexes = np.minimum((confidences * CALIBRATION_BIN_COUNT).astype(int), CALIBRATION_BIN_COUNT - 1)
    masks = (bin_indexes == index for index in np.unique(bin_indexes))
    return [
        (float(confidences[mask].mean()), float(is_correct[mask].mean()), int(mask.sum())) for mask in masks
    ]


def compute_calibration_error(confidences: FloatArray, is_correct: BoolArray) -> float:
    """Return the expected calibration error."""
    bins = compute_calibration_bins(confidences, is_correct)
    return sum(abs(confidence - accuracy) * count for confidence, accuracy, count in bins) / max(
        len(is_correct), 1
    )
