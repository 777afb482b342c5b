"""The decision rule of `auto`, as pure functions on arrays with a leading question axis.

A live search calls them with one question, and training's simulation with thousands.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from antmoot.strategies.auto.methods import METHODS
from antmoot.strategies.auto.policy import Policy
from antmoot.strategies.auto.posterior import (
    AnswerPosterior,
    BoolArray,
    FloatArray,
    IntArray,
    compute_dependence,
    estimate_success_probabilities,
)
from antmoot.verifiers.features import FEATURE_NAMES

UNFINISHED_REASONS = ("length", "refusal")
MAX_UNFINISHED = 2
"""The number of truncated or refused replies after which a model that gave no answer is unavailable."""
TIE_DIGITS = 9
"""Probabilities that are equal to this many decimal places are tied."""


@dataclass(frozen=True)
class Observation:
    """One new attempt for each question."""

    action_indexes: IntArray
    """Indexes into `Policy.actions`."""
    answer_ids: IntArray
    """As in `AnswerPosterior`. An answer that failed the user's check is `NO_ANSWER`."""
    has_answer: BoolArray
    """Whether the reply had a readable answer, even one that failed the check."""
    is_unfinished: BoolArray
    """Whether the finish reason is in `UNFINISHED_REASONS`."""
    features: FloatArray
    """Shape (question, feature), in the order of `FEATURE_NAMES`."""
    overlaps: FloatArray
    """Shape (question, attempt): the text overlap with each previous attempt, then with itself."""


@dataclass(frozen=True)
class DecisionState:
    """The observations so far. Arrays have shape (question, attempt) unless stated otherwise."""

    choice_counts: IntArray
    """Shape (question,)."""
    action_indexes: IntArray
    answer_ids: IntArray
    has_answer: BoolArray
    is_unfinished: BoolArray
    weights: FloatArray
    """Each attempt's evidence for its answer, in log-odds."""
    overlaps: FloatArray
    """Shape (question, attempt, attempt)."""
    probabilities: FloatArray
    """The probability of each attempt's answer, or 0 if it has none."""

    @classmethod
    def create_empty(cls, choice_counts: IntArray) -> Self:
        shape = len(choice_counts), 0
        ids, flags, values = np.empty(shape, int), np.empty(shape, bool), np.empty(shape)
        return cls(choice_counts, ids, ids, flags, flags, values, np.empty((*shape, 0)), values)

    @property
    def confidences(self) -> FloatArray:
        """The probability of each question's most probable answer, or 0 if it has none."""
        return np.asarray(self.probabilities.max(axis=1, initial=0))


def select_action(
    policy: Policy, state: DecisionState, attempt_counts: IntArray, is_available: BoolArray
) -> tuple[IntArray, FloatArray]:
    """Return each question's best action, and that action's expected accuracy gain per unit cost.

    `attempt_counts` and `is_available` have shape (question, action). The counts include attempts that are
    in flight or failed. The caller makes the attempt if the gain reaches its threshold: the gain is +inf
    while the question has no answer or only a contested program's, and -inf if no action is available.
    """
    actions = policy.actions
    reliabilities, costs, prefill_costs, max_attempts = np.array(
        [(action.reliability, action.cost, action.prefill_cost, action.max_attempts) for action in actions]
    ).T
    is_cached = attempt_counts @ policy.prompt_sharing > 0
    # To replace a wrong answer, an attempt must be correct and a second one must agree with it.
    fix_probabilities = (
        estimate_success_probabilities(reliabilities, policy.correlations, attempt_counts) ** 2
    )
    gains = (1 - state.confidences)[:, None] * fix_probabilities / (costs + prefill_costs * ~is_cached)
    is_allowed = is_available & (attempt_counts < max_attempts) & ~_find_failing_actions(policy, state)
    reads_draft = np.array([METHODS[action.method].reads_draft for action in actions])
    is_allowed &= ~reads_draft | (attempt_counts @ policy.prerequisites > 0)
    gains = np.where(is_allowed, gains, -np.inf)
    is_unresolved = ~(state.answer_ids >= 0).any(axis=1) | find_contested_programs(policy, state)
    needs_answer = is_allowed.any(axis=1) & is_unresolved
    return gains.argmax(axis=1), np.where(needs_answer, np.inf, gains.max(axis=1))


def find_contested_programs(policy: Policy, state: DecisionState) -> BoolArray:
    """Return whether a program's answer leads with no second vote, although another attempt disagrees.

    The features of a program say little about its logic, so they must not settle a disagreement.
    """
    is_program = np.array([action.method == "program" for action in policy.actions])[state.action_indexes]
    has_answer = state.answer_ids >= 0
    is_leading = has_answer & (state.probabilities == state.confidences[:, None])
    is_lone_program = (is_leading.sum(axis=1) == 1) & (is_leading & is_program).any(axis=1)
    return np.asarray(is_lone_program & (has_answer.sum(axis=1) > 1))


def compute_weights(policy: Policy, action_indexes: IntArray, features: FloatArray) -> FloatArray:
    """Return each attempt's evidence in log-odds. `features` has one more axis than `action_indexes`."""
    action_weights = np.array([action.weight for action in policy.actions])[action_indexes]
    feature_weights = np.array([policy.feature_weights.get(name, 0) for name in FEATURE_NAMES])
    return np.asarray(action_weights + (features * feature_weights).sum(axis=-1))


def update_state(policy: Policy, state: DecisionState, observation: Observation) -> DecisionState:
    """Return `state` with `observation` appended and the probabilities recomputed."""
    new_weights = compute_weights(policy, observation.action_indexes, observation.features)
    weights = np.column_stack([state.weights, new_weights])
    action_indexes = np.column_stack([state.action_indexes, observation.action_indexes])
    answer_ids = np.column_stack([state.answer_ids, observation.answer_ids])
    overlaps = np.pad(state.overlaps, ((0, 0), (0, 1), (0, 1)))
    overlaps[:, -1] = overlaps[:, :, -1] = observation.overlaps
    posterior = build_posterior(policy, action_indexes, answer_ids, overlaps, state.choice_counts)
    return DecisionState(
        choice_counts=state.choice_counts,
        action_indexes=action_indexes,
        answer_ids=answer_ids,
        has_answer=np.column_stack([state.has_answer, observation.has_answer]),
        is_unfinished=np.column_stack([state.is_unfinished, observation.is_unfinished]),
        weights=weights,
        overlaps=overlaps,
        probabilities=posterior.compute_probabilities(weights, policy.none_logit, policy.none_logit_slope),
    )


def rank_answers(policy: Policy, state: DecisionState) -> IntArray:
    """Return each question's attempt indexes, best first. Attempts without an answer come last.

    The order is by probability, then prose before a letter or a program (a reader needs the reasoning),
    then by weight, then by index.
    """
    is_prose = np.array([METHODS[action.method].is_prose for action in policy.actions])[state.action_indexes]
    probabilities = state.probabilities.round(TIE_DIGITS)
    return np.lexsort((-state.weights, ~is_prose, -probabilities, state.answer_ids < 0))


def build_posterior(
    policy: Policy,
    action_indexes: IntArray,
    answer_ids: IntArray,
    overlaps: FloatArray,
    choice_counts: IntArray,
) -> AnswerPosterior:
    """Build the posterior of attempts under the policy's correlations. Shapes are as in `DecisionState`."""
    correlations = policy.correlations[action_indexes[:, :, None], action_indexes[:, None]]
    return AnswerPosterior(answer_ids, compute_dependence(correlations, overlaps), choice_counts)


def _find_failing_actions(policy: Policy, state: DecisionState) -> BoolArray:
    """Return, with shape (question, action), whether the action's model has reached `MAX_UNFINISHED`."""
    model_indexes = np.array([action.model_index for action in policy.actions])
    is_same_model = model_indexes[state.action_indexes][..., None] == model_indexes
    unfinished_counts = (is_same_model & state.is_unfinished[..., None]).sum(axis=1)
    has_answered = (is_same_model & state.has_answer[..., None]).any(axis=1)
    return np.asarray((unfinished_counts >= MAX_UNFINISHED) & ~has_answered)
