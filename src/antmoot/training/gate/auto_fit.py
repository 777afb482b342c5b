"""Fits the policy of `auto` to a target: selects its actions and its stopping thresholds."""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np
from pydantic import Field, model_validator

from antmoot.core.strategy import Options
from antmoot.strategies.auto.methods import METHODS
from antmoot.strategies.auto.policy import Action, Policy
from antmoot.strategies.auto.posterior import FloatArray
from antmoot.training.gate.auto_calibration import (
    StateBatch,
    calibrate_policy,
    compute_answer_probabilities,
    measure_actions,
)
from antmoot.training.gate.auto_data import AttemptDataset
from antmoot.training.gate.auto_simulation import THRESHOLD_GRID, simulate_policy

EFFORT_MULTIPLIERS = {"low": 3, "medium": 1, "high": 0.2}
"""Each effort's threshold, as a multiple of the threshold that meets the target."""
ACCURACY_TOLERANCE = 0.01
"""How far below the best accuracy the default target lies."""
GENERALIZATION_MARGIN = 0.13
"""To allow for overfitting, the tolerance is reduced by this value over the square root of the row count."""
MAX_SEARCH_ROWS = 2000
"""The number of questions on which candidates are compared. Weights and thresholds are fitted on all."""
MIN_COST_SAVING = 0.03
"""The fraction of the cost that dropping an action must save. Smaller savings are mostly noise."""
COST_WINDOW = np.geomspace(1 / 1.3, 1.3, 21)
"""The multiples of a target cost over which a candidate's expected accuracy is averaged."""


class Wish(Options):
    """The target that `train_gate` fits `auto` to.

    Args:
        accuracy: Select the cheapest policy that reaches this accuracy.
        cost: Select the most accurate policy whose mean cost per question is at most this value, in dollars,
            or in computed tokens if the models have no price.

    Raises:
        ValueError: Both are set, or one is out of range.
    """

    accuracy: float | None = Field(default=None, gt=0, le=1)
    cost: float | None = Field(default=None, gt=0)

    @model_validator(mode="after")
    def _check_exclusive(self) -> Self:
        if self.accuracy and self.cost:
            raise ValueError(
                f"accuracy and cost are mutually exclusive:"
                f" got accuracy={self.accuracy:g}, cost={self.cost:g}"
            )
        return self


class OperatingPoint(NamedTuple):
    accuracy: float
    cost: float
    """The mean cost per question."""


def select_point(target: Wish, points: Iterable[OperatingPoint]) -> int:
    """Return the index of the point that best meets `target`, or of the closest if none meets it."""
    accuracies, costs = np.array(list(points)).T
    return _select_index(target, accuracies, costs)


def evaluate_single_models(dataset: AttemptDataset) -> dict[int, OperatingPoint]:
    """Return the accuracy and the cost of one draft, by model index."""
    costs = dataset.uncached_costs
    return {
        model_index: OperatingPoint(dataset.is_correct[:, columns[0]].mean(), costs[:, columns[0]].mean())
        for (method, model_index), columns in dataset.columns_by_action.items()
        if method == "draft"
    }


def fit_policy(dataset: AttemptDataset, target: Wish | None = None, *, seed: int = 0) -> Policy:
    """Fit a policy. The default target is the best single model's accuracy, less `ACCURACY_TOLERANCE`.

    With one model, a single call would meet that target, so the default thresholds are used instead.
    """
    rng = np.random.default_rng(seed)
    policy = Policy(
        actions=tuple(measure_actions(dataset)),
        kinds=tuple(np.unique(dataset.kinds).tolist()),
        verifier_identity=dataset.verifier_identity,
    )
    policy = calibrate_policy(policy, dataset, _sample_random_states(dataset, rng))
    if not (target and (target.accuracy or target.cost)):
        if len(single_models := evaluate_single_models(dataset)) < 2:
            return _recalibrate_policy(policy, dataset, policy.thresholds["medium"])
        tolerance = max(ACCURACY_TOLERANCE - GENERALIZATION_MARGIN / len(dataset) ** 0.5, 0)
        target = Wish(accuracy=max(max(single_models.values()).accuracy - tolerance, 1e-9))
    policy = _prune_actions(policy, dataset[rng.permutation(len(dataset))[:MAX_SEARCH_ROWS]], target)
    policy = _recalibrate_policy(policy, dataset, _tune_threshold(policy, dataset, target).threshold)
    threshold = _tune_threshold(policy, dataset, target).threshold
    return policy.with_fields(
        thresholds={effort: threshold * multiplier for effort, multiplier in EFFORT_MULTIPLIERS.items()}
    )


def limit_to_recorded_attempts(policy: Policy, dataset: AttemptDataset) -> Policy:
    """Limit each action to its number of recorded attempts, so that a live run matches the simulation."""
    columns = dataset.columns_by_action
    return policy.with_fields(
        actions=[
            action.model_copy(update={"max_attempts": len(columns[action.method, action.model_index])})
            for action in policy.actions
        ]
    )


class _TunedPolicy(NamedTuple):
    policy: Policy
    threshold: float
    point: OperatingPoint
    used_actions: list[Action]


def _select_index(target: Wish, accuracies: FloatArray, costs: FloatArray) -> int:
    if target.cost:
        return int(np.lexsort((costs, -accuracies, np.maximum(costs, target.cost)))[0])
    return int(np.lexsort((costs, -np.minimum(accuracies, target.accuracy or 1)))[0])


def _tune_threshold(
    policy: Policy, dataset: AttemptDataset, target: Wish, answer_probabilities: FloatArray | None = None
) -> _TunedPolicy:
    """Find the threshold at which `policy` best meets `target`. See `Trajectories.compute_curve`."""
    trajectories = simulate_policy(policy, dataset)
    accuracies, costs = trajectories.compute_curve(answer_probabilities)
    if target.cost:
        # More attempts seldom lower the accuracy, so a decrease below the target cost is treated as noise.
        index = int(np.argmax(costs <= max(target.cost, costs.min())))
        accuracy = np.interp(target.cost * COST_WINDOW, costs[::-1], accuracies[::-1]).mean()
    else:
        index = _select_index(target, accuracies, costs)
        accuracy = accuracies[index]
    threshold = float(THRESHOLD_GRID[index])
    columns = np.unique(trajectories.apply_threshold(threshold).columns).tolist()
    used_keys = {dataset.slots[column][:2] for column in columns}
    used_actions = [action for action in policy.actions if (action.model_index, action.method) in used_keys]
    return _TunedPolicy(policy, threshold, OperatingPoint(accuracy, costs[index]), used_actions)


def _prune_actions(policy: Policy, dataset: AttemptDataset, target: Wish) -> Policy:
    """Drop one action at a time while that meets `target` better. Then compare with each action alone."""
    # At equal cost, candidates differ on few questions, so their graded accuracies differ mostly by noise.
    # The posterior given every recorded attempt has less variance, and ranks them better on new questions.
    probabilities = compute_answer_probabilities(policy, dataset) if target.cost else None

    def tune_subsets(subsets: Iterable[list[Action]]) -> list[_TunedPolicy]:
        return [
            _tune_threshold(subset, dataset, target, probabilities)
            for subset in _filter_feasible_policies(policy, dataset, subsets)
        ]

    best = _tune_threshold(policy, dataset, target, probabilities)
    while len(actions := best.policy.actions) > 1:
        candidates = tune_subsets(
            [action for action in actions if action is not dropped] for dropped in best.used_actions
        )
        accuracy, cost = best.point
        point_to_beat = OperatingPoint(accuracy, cost if target.cost else cost * (1 - MIN_COST_SAVING))
        index = select_point(target, [point_to_beat, *(candidate.point for candidate in candidates)])
        if index == 0:
            break
        best = candidates[index - 1]
    candidates = [best, *tune_subsets([action] for action in policy.actions)]
    return candidates[select_point(target, (candidate.point for candidate in candidates))].policy


def _filter_feasible_policies(
    policy: Policy, dataset: AttemptDataset, subsets: Iterable[list[Action]]
) -> list[Policy]:
    """Return `policy` with each subset that has a recorded first action for every kind of question."""
    is_attempted, columns = dataset.is_attempted, dataset.columns_by_action

    def covers_kinds(actions: list[Action]) -> bool:
        first_actions = (action for action in actions if not METHODS[action.method].reads_draft)
        first_columns = [columns[action.method, action.model_index][0] for action in first_actions]
        return set(dataset.kinds[is_attempted[:, first_columns].any(axis=1)]) == set(dataset.kinds)

    return [policy.with_fields(actions=subset) for subset in subsets if covers_kinds(subset)]


def _sample_random_states(dataset: AttemptDataset, rng: np.random.Generator) -> list[StateBatch]:
    """Sample subsets of one to five attempts. Each question has a total weight of 2."""
    sizes = range(1, min(len(dataset.slots), 5) + 1)
    permutation_count = max(1, min(8, MAX_SEARCH_ROWS // len(dataset)))
    is_missing = ~dataset.is_attempted
    permutations = [np.argsort(rng.random(is_missing.shape) + is_missing) for _ in range(permutation_count)]
    weights = np.full(len(dataset), 2 / (len(sizes) * permutation_count))
    return [StateBatch(permutation[:, :size], weights) for permutation in permutations for size in sizes]


def _recalibrate_policy(policy: Policy, dataset: AttemptDataset, threshold: float) -> Policy:
    """Calibrate on the states that `policy` reaches, which random states only approximate.

    Half of a question's weight is on its final state, whose confidence is the reported one. The other half
    is spread over the states that high effort visits.
    """
    trajectories = simulate_policy(policy, dataset)
    final_sizes = trajectories.apply_threshold(threshold).attempt_counts
    max_sizes = trajectories.apply_threshold(threshold * EFFORT_MULTIPLIERS["high"]).attempt_counts
    states = [
        StateBatch(
            trajectories.columns[:, :size],
            (final_sizes == size) + (max_sizes >= size) / np.maximum(max_sizes, 1),
        )
        for size in range(1, max_sizes.max() + 1)
    ]
    return calibrate_policy(policy, dataset, states)
