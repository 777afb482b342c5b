"""Per-question scores of a strategy, and paired differences between strategies."""

import math
from array import array
from collections.abc import Iterable, Sequence
from functools import reduce

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from antmoot.core.errors import InputError
from antmoot.core.usage import CostUnit, Usage
from antmoot.evaluation.breakdown import Breakdown
from antmoot.evaluation.outcomes import Outcome
from antmoot.evaluation.statistics import (
    Interval,
    PairedCounts,
    adjust_p_values,
    compute_wilson_interval,
    count_effective_rows,
)

RowIndexes = NDArray[np.int64]


class Scores:
    """The numeric fields of one strategy's outcomes, sorted by row index."""

    def __init__(self, name: str, outcomes: Iterable[Outcome]) -> None:
        self.name = name
        self.usage = Usage()
        self.failed_count = 0
        self.seconds = 0.0
        indexes, correct, dollars, tokens, exact_match, f1 = array("q"), *(array("d") for _ in range(5))
        question_hashes, confidences = array("q"), array("d")
        self.breakdown = Breakdown()
        for outcome in outcomes:
            self.breakdown.add_outcome(outcome)
            question_hashes.append(~outcome.index if outcome.question_hash is None else outcome.question_hash)
            is_answered = outcome.answer is not None and not outcome.failed
            confidences.append(
                outcome.confidence if is_answered and outcome.confidence is not None else math.nan
            )
            self.usage += outcome.usage
            self.failed_count += outcome.failed
            self.seconds += outcome.seconds
            indexes.append(outcome.index)
            correct.append(outcome.is_correct)
            dollars.append(outcome.usage.cost or 0)
            tokens.append(outcome.usage.computed_tokens)
            for values, value in ((exact_match, outcome.exact_match), (f1, outcome.f1)):
                if value is not None:
                    values.append(0 if outcome.failed else value)
        self.indexes: RowIndexes
        self.indexes, order = np.unique(np.asarray(indexes), return_index=True)
        if len(self.indexes) != len(indexes):
            raise InputError(f"{name} has more than one outcome for a row")
        self.correct = np.asarray(correct, dtype=bool)[order]
        self.question_hashes: NDArray[np.int64] = np.asarray(question_hashes)[order]
        self.confidences: NDArray[np.float64] = np.asarray(confidences)[order]
        """NaN for a row without an answer or a confidence."""
        self.costs = {"dollars": np.asarray(dollars)[order], "tokens": np.asarray(tokens)[order]}
        self.exact_match, self.f1 = (
            sum(values) / len(indexes) if values else None for values in (exact_match, f1)
        )

    def __len__(self) -> int:
        return len(self.indexes)

    @property
    def accuracy(self) -> float:
        return float(self.correct.mean())

    @property
    def mean_calls(self) -> float:
        return self.usage.calls / len(self)

    def compute_interval(self, rows: NDArray[np.bool_] | slice = slice(None)) -> Interval:
        """Return the Wilson interval of the accuracy on `rows`, at their effective sample size."""
        sample_size = count_effective_rows(self.question_hashes[rows])
        return compute_wilson_interval(float(self.correct[rows].mean()) * sample_size, sample_size)

    def get_mean_cost(self, unit: CostUnit) -> float:
        return _compute_mean_cost(self.costs[unit])

    def select_rows(self, indexes: RowIndexes, unit: CostUnit) -> tuple[NDArray[np.bool_], float]:
        """Return whether each row in `indexes` is correct, and the mean cost of those rows."""
        positions = np.searchsorted(self.indexes, indexes)
        return self.correct[positions], _compute_mean_cost(self.costs[unit][positions])


class Difference(BaseModel, frozen=True):
    """A strategy's paired difference from the strategy `against`, on the questions that both reached."""

    against: str
    questions: int
    wins: int
    losses: int
    gain: float
    interval: Interval
    p_value: float
    """Adjusted for all the differences that were tested together."""
    cost_ratio: float | None
    """The ratio of the mean costs, or None if `against` cost nothing."""
    effective_questions: float | None = None
    """The sample size of `interval` and `p_value`. It is less than `questions` if rows are repeated."""

    @property
    def paired_counts(self) -> PairedCounts:
        counts = PairedCounts(self.questions, self.wins, self.losses)
        return counts.scale_to(self.effective_questions or self.questions)


def compute_differences(pairs: Iterable[tuple[Scores, Scores]], unit: CostUnit) -> dict[str, Difference]:
    """Test each (candidate, baseline) pair as one family of hypotheses, keyed by the candidate's name.

    A pair that shares no question is omitted.
    """
    differences = {
        candidate.name: difference
        for candidate, baseline in pairs
        if (difference := _compute_difference(candidate, baseline, unit))
    }
    p_values = adjust_p_values([difference.p_value for difference in differences.values()])
    return {
        name: difference.model_copy(update={"p_value": p_value})
        for (name, difference), p_value in zip(differences.items(), p_values, strict=True)
    }


def find_pareto_frontier(all_scores: Sequence[Scores], unit: CostUnit) -> set[str]:
    """Return the strategies that no other dominates in accuracy and cost, on the rows that all reached."""
    if not all_scores or not len(indexes := find_shared_rows(all_scores)):
        return set()
    points: dict[str, tuple[int, float]] = {}
    for scores in all_scores:
        correct, cost = scores.select_rows(indexes, unit)
        points[scores.name] = int(correct.sum()), cost
    return {name for name, point in points.items() if not _is_dominated(point, points.values())}


def find_shared_rows(all_scores: Iterable[Scores]) -> RowIndexes:
    """Return the indexes of the rows that every strategy reached."""
    all_indexes = (scores.indexes for scores in all_scores)
    return reduce(lambda first, second: np.intersect1d(first, second, assume_unique=True), all_indexes)


def get_strategy_family(name: str) -> str:
    """Return a strategy's name without its swept options, such as `sc` for `sc[samples=4]`."""
    return name.partition("[")[0]


def _compute_mean_cost(costs: NDArray[np.float64]) -> float:
    # Rounded, so that equal costs compare equal regardless of the order of summation.
    return round(float(costs.mean()), 12)


def _is_dominated(point: tuple[int, float], points: Iterable[tuple[int, float]]) -> bool:
    correct_count, cost = point
    return any(other != point and other[0] >= correct_count and other[1] <= cost for other in points)


def _compute_difference(candidate: Scores, baseline: Scores, unit: CostUnit) -> Difference | None:
    if not len(indexes := find_shared_rows([candidate, baseline])):
        return None
    candidate_correct, candidate_cost = candidate.select_rows(indexes, unit)
    baseline_correct, baseline_cost = baseline.select_rows(indexes, unit)
    win_count = int((candidate_correct & ~baseline_correct).sum())
    loss_count = int((baseline_correct & ~candidate_correct).sum())
    sample_size = count_effective_rows(candidate.question_hashes[np.searchsorted(candidate.indexes, indexes)])
    counts = PairedCounts(len(indexes), win_count, loss_count).scale_to(sample_size)
    return Difference(
        against=baseline.name,
        questions=len(indexes),
        effective_questions=sample_size,
        wins=win_count,
        losses=loss_count,
        gain=counts.gain,
        interval=counts.compute_interval(),
        p_value=counts.p_value,
        cost_ratio=candidate_cost / baseline_cost if baseline_cost else None,
    )
