"""A gate's metrics on the held-out questions: the contents of `report.json`."""

from collections.abc import Iterable, Sequence
from typing import Literal

import numpy as np
from pydantic import BaseModel, ConfigDict

from antmoot.core.usage import CostUnit, Usage
from antmoot.evaluation.formatting import format_cost, format_points, format_points_range, format_significant
from antmoot.evaluation.statistics import Interval, PairedCounts, compute_wilson_interval
from antmoot.report.table import BLANK, Column
from antmoot.strategies.auto.policy import Effort, Policy
from antmoot.strategies.mot import MoT
from antmoot.strategies.mot.gate import BoolArray, FloatArray, compute_similarities
from antmoot.training.gate.auto_calibration import compute_calibration_bins, compute_calibration_error
from antmoot.training.gate.auto_data import AttemptDataset
from antmoot.training.gate.auto_fit import evaluate_single_models
from antmoot.training.gate.auto_simulation import SimulationResult, simulate_effort, simulate_policy
from antmoot.training.gate.mot_data import ExpertDataset
from antmoot.training.gate.mot_fit import FittedGate, sample_random_scores, simulate_panel

_STORED_KEYS = {
    "training_count": "trained_on",
    "baseline_name": "yardstick",
    "rows": "lines",
    "notes": "remarks",
}
"""The key in `report.json` of each field that has a different name there."""


class MetricRow(BaseModel, frozen=True):
    """The held-out metrics of one configuration."""

    name: str
    accuracy: float
    interval: Interval
    cost: float
    """The mean cost per question."""
    gain: float | None = None
    """The paired difference in accuracy from the baseline."""
    gain_interval: Interval | None = None


class GateMetrics(BaseModel):
    """The held-out metrics of one strategy."""

    model_config = ConfigDict(
        frozen=True,
        alias_generator=lambda name: _STORED_KEYS.get(name, name),
        validate_by_name=True,
        serialize_by_alias=True,
    )

    unit: CostUnit
    training_count: int
    held_out: list[int]
    """The zero-based indexes of the held-out rows."""
    baseline_name: str
    """The name of the row that gains are relative to."""
    rows: list[MetricRow]
    """The trained gate, and then the alternatives."""
    notes: list[str]
    curve: list[tuple[float, float]] = []
    """The cost and the accuracy of `auto` at each stopping threshold."""
    calibration: list[tuple[float, float, int]] = []
    """The mean confidence, the accuracy and the count of each bin."""
    calibration_error: float | None = None
    has_gold: bool = True
    """If False, an accuracy is the agreement with the vote of all attempts."""

    @property
    def headline(self) -> str:
        """One sentence that compares the gate with the baseline."""
        gate, baseline = self.rows[0], next(row for row in self.rows if row.name == self.baseline_name)
        relative_cost = (
            f"at {format_significant(gate.cost / baseline.cost, 2)} times its cost"
            if baseline.cost
            else "which is free"
        )
        measure = "correct" if self.has_gold else "agreement"
        return (
            f"{gate.accuracy:.1%} {measure} for {format_cost(gate.cost, self.unit)} per question:"
            f" {format_points(gate.gain or 0)} points relative to {baseline.name}, {relative_cost}."
        )

    @property
    def sample_summary(self) -> str:
        """One sentence with the numbers of training and held-out questions."""
        if not self.has_gold:
            return f"Certified on {len(self.held_out):,} questions without gold answers."
        return f"Fitted to {self.training_count:,} questions, and simulated on {len(self.held_out):,} others."

    @property
    def columns(self) -> list[Column]:
        """The formatted table, with one cell for each row."""
        rows = self.rows
        intervals = [format_points_range(row.gain_interval) if row.gain_interval else BLANK for row in rows]
        cost_heading = "Dollars" if self.unit == "dollars" else "Computed tokens"
        return [
            Column("Accuracy" if self.has_gold else "Agreement", [f"{row.accuracy:.1%}" for row in rows]),
            Column("Gain", [BLANK if row.gain is None else format_points(row.gain) for row in rows]),
            Column("95% interval", intervals),
            Column(cost_heading, [format_significant(row.cost) for row in rows]),
        ]


class GateReport(BaseModel, frozen=True):
    """The held-out metrics of each trained strategy, with the warnings and the usage of training."""

    version: Literal[1] = 1
    title: str
    models: list[str]
    strategies: dict[str, GateMetrics]
    warnings: list[str]
    spent: Usage
    """The usage of the collection, over all its resumptions."""


def evaluate_policy(
    policy: Policy, training: AttemptDataset, held_out: AttemptDataset, model_names: Sequence[str]
) -> GateMetrics:
    """Compare `policy` with each model alone. The baseline is the model that was best on `training`."""
    points = evaluate_single_models(training)
    best_index = max(points, key=lambda index: (points[index].accuracy, -points[index].cost))
    draft_columns = {index: held_out.columns_by_action["draft", index][0] for index in points}
    baseline = held_out.is_correct[:, draft_columns[best_index]]
    efforts: dict[str, Effort] = {"auto": "medium", "auto[effort=low]": "low", "auto[effort=high]": "high"}
    results = {name: simulate_effort(policy, held_out, effort) for name, effort in efforts.items()}
    rows = [_build_row(name, result.is_correct, result.costs, baseline) for name, result in results.items()]
    rows += [
        _build_row(
            f"{model_names[index]} alone",
            held_out.is_correct[:, column],
            held_out.uncached_costs[:, column],
            None if index == best_index else baseline,
        )
        for index, column in draft_columns.items()
    ]
    result = results["auto"]
    calibration_error = compute_calibration_error(result.confidences, result.is_correct)
    notes = [
        f"Attempts per question: {_format_attempt_counts(result, held_out, model_names)}.",
        f"Expected calibration error: {calibration_error:.3f}.",
    ]
    if len(model_names) > 1:
        accuracy = compute_random_routing_accuracy(evaluate_single_models(held_out).values(), rows[0].cost)
        notes.append(f"Random routing at the same cost reaches {accuracy:.1%}.")
    accuracies, costs = simulate_policy(policy, held_out).compute_curve()
    return GateMetrics(
        unit=held_out.unit,
        training_count=len(training),
        held_out=held_out.indexes.tolist(),
        baseline_name=f"{model_names[best_index]} alone",
        rows=rows,
        notes=notes,
        curve=sorted(set(zip(costs.tolist(), accuracies.tolist(), strict=True))),
        calibration=compute_calibration_bins(result.confidences, result.is_correct),
        calibration_error=calibration_error,
    )


def evaluate_agreement(policy: Policy, dataset: AttemptDataset) -> GateMetrics:
    """Compare `policy` with the vote of all attempts, by which `dataset` is graded."""
    trajectories = simulate_policy(policy, dataset)
    result, full_vote = (trajectories.apply_threshold(value) for value in (policy.thresholds["medium"], 0))
    agreements, costs = trajectories.compute_curve()
    return GateMetrics(
        unit=dataset.unit,
        training_count=0,
        held_out=dataset.indexes.tolist(),
        baseline_name="the full vote",
        rows=[
            _build_row("auto", result.is_correct, result.costs, full_vote.is_correct),
            _build_row("the full vote", full_vote.is_correct, full_vote.costs, None),
        ],
        notes=[f"Attempts per question: {result.attempt_counts.mean():.2f}."],
        curve=sorted(set(zip(costs.tolist(), agreements.tolist(), strict=True))),
        has_gold=False,
    )


def evaluate_network(
    gate: FittedGate,
    training_count: int,
    held_out: ExpertDataset,
    questions: FloatArray,
    roles: FloatArray,
    mot: MoT,
) -> GateMetrics:
    """Compare `gate` with other ways to select experts. The baseline is selection by similarity."""
    scores, similarities = (
        gate.network.compute_probabilities(questions, roles),
        compute_similarities(questions, roles),
    )
    trained = simulate_panel(held_out, scores, mot, gate.threshold, gate.k_max)
    untrained = simulate_panel(held_out, similarities, mot, 0, mot.k_max)
    dense = simulate_panel(held_out, similarities, mot, 0, len(roles))
    samples = [
        simulate_panel(held_out, sample, mot, 0, mot.k_max) for sample in sample_random_scores(scores.shape)
    ]
    random_accuracies = np.mean([sample.is_correct for sample in samples], axis=0)
    random_costs = np.mean([sample.costs for sample in samples], axis=0)
    baseline = untrained.is_correct
    return GateMetrics(
        unit=held_out.unit,
        training_count=training_count,
        held_out=held_out.indexes.tolist(),
        baseline_name="similarity",
        rows=[
            _build_row("trained gate", trained.is_correct, trained.costs, baseline),
            _build_row("similarity", untrained.is_correct, untrained.costs, None),
            _build_row("random experts", random_accuracies, random_costs, None),
            _build_row("every expert", dense.is_correct, dense.costs, baseline),
            _build_row("baseline alone", held_out.is_baseline_correct, held_out.baseline_costs, baseline),
        ],
        notes=[
            f"The gate activates {trained.expert_counts.mean():.1f} of {len(roles)} experts on average"
            f" (threshold {gate.threshold:g}, k_max {gate.k_max}, λ = β = {gate.penalty:g}).",
            "Debate cannot be simulated, so no row includes it.",
        ],
    )


def compute_random_routing_accuracy(points: Iterable[tuple[float, float]], cost: float) -> float:
    """Return the best accuracy at `cost` of a random mixture of two models, given as (accuracy, cost)."""
    points = list(points)
    cost = max(cost, min(model_cost for _, model_cost in points))
    return max(
        low_accuracy + (high_accuracy - low_accuracy) * min((cost - low_cost) / (high_cost - low_cost), 1)
        if high_cost > low_cost
        else low_accuracy
        for low_accuracy, low_cost in points
        for high_accuracy, high_cost in points
        if low_cost <= cost
    )


def _format_attempt_counts(
    result: SimulationResult, dataset: AttemptDataset, model_names: Sequence[str]
) -> str:
    """Return the mean number of attempts by each action that was used, in descending order."""
    means = {
        f"{method} by {model_names[model_index]}": np.isin(result.columns, columns).sum() / len(dataset)
        for (method, model_index), columns in dataset.columns_by_action.items()
    }
    return ", ".join(
        f"{mean:.2f} {name}" for name, mean in sorted(means.items(), key=lambda item: -item[1]) if mean
    )


def _build_row(
    name: str, grades: BoolArray | FloatArray, costs: FloatArray, baseline: BoolArray | None
) -> MetricRow:
    """Summarize per-question `grades`, which are fractional for a mean over random samples."""
    pairs = None
    if baseline is not None:
        pairs = PairedCounts(len(grades), int((grades > baseline).sum()), int((grades < baseline).sum()))
    return MetricRow(
        name=name,
        accuracy=float(grades.mean()),
        interval=compute_wilson_interval(round(float(grades.sum())), len(grades)),
        cost=float(costs.mean()),
        gain=pairs.gain if pairs else None,
        gain_interval=pairs.compute_interval() if pairs else None,
    )
