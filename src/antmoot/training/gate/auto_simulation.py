"""Runs the decision rule of `auto` on recorded attempts, for all questions and all thresholds at once."""

from dataclasses import dataclass

import numpy as np

from antmoot.strategies.auto.decision import (
    DecisionState,
    Observation,
    rank_answers,
    select_action,
    update_state,
)
from antmoot.strategies.auto.policy import Effort, Policy
from antmoot.strategies.auto.posterior import NO_ANSWER, NOT_ATTEMPTED, BoolArray, FloatArray, IntArray
from antmoot.training.gate.auto_data import AttemptDataset

NO_COLUMN = -1
THRESHOLD_GRID = np.geomspace(1e-4, 1e4, 1601)


@dataclass(frozen=True)
class SimulationResult:
    """The outcome of `auto` at one threshold. Arrays have shape (question,) unless stated otherwise."""

    is_correct: BoolArray
    confidences: FloatArray
    costs: FloatArray
    attempt_counts: IntArray
    columns: IntArray
    """Shape (attempt,): the dataset column of every attempt on every question."""


@dataclass(frozen=True)
class Trajectories:
    """The attempts of `auto` without a threshold. A threshold only truncates them.

    Arrays have shape (question, step). Those after `gains` are the values after the step.
    """

    columns: IntArray
    """The attempt's dataset column, or `NO_COLUMN` if no action was available."""
    gains: FloatArray
    """The attempt's expected gain per unit cost, as returned by `select_action`."""
    answer_ids: IntArray
    """The best answer, as in `AttemptDataset.answer_ids`."""
    is_correct: BoolArray
    confidences: FloatArray
    costs: FloatArray

    def apply_threshold(self, threshold: float) -> SimulationResult:
        """Stop each question before its first attempt whose gain is below `threshold`."""
        is_attempted = np.minimum.accumulate(self.gains >= threshold, axis=1)
        attempt_counts = is_attempted.sum(axis=1)
        last_step = np.arange(len(attempt_counts)), np.maximum(attempt_counts - 1, 0)
        return SimulationResult(
            is_correct=self.is_correct[last_step],
            confidences=self.confidences[last_step],
            costs=self.costs[last_step],
            attempt_counts=attempt_counts,
            columns=self.columns[is_attempted],
        )

    def compute_curve(self, answer_probabilities: FloatArray | None = None) -> tuple[FloatArray, FloatArray]:
        """Return the accuracy and the mean cost at each threshold in `THRESHOLD_GRID`.

        With `answer_probabilities`, of shape (question, answer id), the accuracy is its expected value.
        """
        # An attempt is made at every threshold up to the minimum gain so far.
        min_gains = np.minimum.accumulate(self.gains, axis=1)
        threshold_counts = np.searchsorted(THRESHOLD_GRID, min_gains, side="right").ravel()

        def compute_means(values: FloatArray) -> FloatArray:
            increments = np.diff(values, axis=1, prepend=0).ravel()
            totals = np.bincount(threshold_counts, increments, len(THRESHOLD_GRID) + 1)
            return np.cumsum(totals[::-1])[-2::-1] / len(values)

        if answer_probabilities is None:
            scores = self.is_correct.astype(float)
        else:
            scores = np.take_along_axis(answer_probabilities, self.answer_ids, axis=1)
        return compute_means(scores).round(12), compute_means(self.costs)


def simulate_policy(policy: Policy, dataset: AttemptDataset, effort: Effort = "medium") -> Trajectories:
    """Simulate up to the attempt limit of `effort`. An action is available while it has recorded attempts.

    Recorded replies are never aborted, so `policy.early_abort` has no effect.
    """
    rows, action_range = np.arange(len(dataset)), np.arange(len(policy.actions))
    column_table, is_recorded = _build_column_table(policy, dataset), dataset.is_attempted
    attempt_counts = np.zeros((len(rows), len(action_range)), int)
    state = DecisionState.create_empty(dataset.choice_counts)
    columns, costs, steps = np.empty((len(rows), 0), int), np.zeros(len(rows)), []
    for _ in range(min(policy.get_max_attempts(effort), int((column_table != NO_COLUMN).sum()))):
        next_columns = column_table[action_range, attempt_counts]
        is_available = (next_columns != NO_COLUMN) & is_recorded[rows[:, None], next_columns]
        action_indexes, gains = select_action(policy, state, attempt_counts, is_available)

        is_running, column = gains >= 0, next_columns[rows, action_indexes]
        is_cached = (attempt_counts * policy.prompt_sharing[action_indexes]).any(axis=1)
        step_costs = dataset.costs[rows, column] + dataset.prefill_costs[rows, column] * ~is_cached
        costs = costs + is_running * step_costs
        attempt_counts[rows, action_indexes] += is_running
        columns = np.column_stack([columns, np.where(is_running, column, NO_COLUMN)])
        state = update_state(policy, state, _build_observation(dataset, action_indexes, columns))

        best_steps = rank_answers(policy, state)[:, 0]
        is_correct = dataset.is_correct[rows, columns[rows, best_steps]] & (state.confidences > 0)
        answer_ids = np.maximum(state.answer_ids[rows, best_steps], NO_ANSWER)
        steps.append((gains, answer_ids, is_correct, state.confidences, costs))
    return Trajectories(columns, *(np.column_stack(values) for values in zip(*steps, strict=True)))


def simulate_effort(policy: Policy, dataset: AttemptDataset, effort: Effort = "medium") -> SimulationResult:
    """Return the outcome of `Auto(effort=effort)` with `policy`."""
    return simulate_policy(policy, dataset, effort).apply_threshold(policy.thresholds[effort])


def _build_column_table(policy: Policy, dataset: AttemptDataset) -> IntArray:
    """Return the dataset column of each (action, repetition), padded with at least one `NO_COLUMN`."""
    table = np.full((len(policy.actions), len(dataset.slots) + 1), NO_COLUMN)
    columns_by_action = dataset.columns_by_action
    for index, action in enumerate(policy.actions):
        columns = columns_by_action[action.method, action.model_index]
        table[index, : len(columns)] = columns
    return table


def _build_observation(dataset: AttemptDataset, action_indexes: IntArray, columns: IntArray) -> Observation:
    """Return the observation of the last of each question's `columns`."""
    rows, column = np.arange(len(dataset)), columns[:, -1]
    answer_ids = np.where(column != NO_COLUMN, dataset.answer_ids[rows, column], NOT_ATTEMPTED)
    return Observation(
        action_indexes=action_indexes,
        answer_ids=answer_ids,
        has_answer=answer_ids >= 0,
        is_unfinished=(column != NO_COLUMN) & dataset.is_unfinished[rows, column],
        features=dataset.features[rows, column],
        overlaps=dataset.overlaps[rows[:, None], column[:, None], columns].astype(float),
    )
