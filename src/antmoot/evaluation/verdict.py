"""Decides whether any strategy justifies its cost over the baseline, and explains the decision."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel

from antmoot.core.usage import CostUnit
from antmoot.evaluation.formatting import (
    format_cost,
    format_count,
    format_difference,
    format_points,
    format_points_range,
)
from antmoot.evaluation.scores import Difference, Scores, compute_differences
from antmoot.evaluation.statistics import ALPHA

MARGIN = 0.03
"""The non-inferiority margin: a strategy is as good as another if its interval excludes a larger deficit."""

_MARGIN_TEXT = f"{100 * MARGIN:g} points"


class Verdict(BaseModel, frozen=True):
    """The conclusion of a comparison."""

    kind: Literal["pays", "as_good", "too_few", "none"]
    headline: str
    reasons: list[str]
    best: str | None = None
    cheapest: str | None = None
    """The cheapest strategy that is non-inferior to `best`."""
    questions_needed: int | None = None
    """For `too_few`, the estimated sample size that would decide the comparison."""


def is_significant_gain(difference: Difference) -> bool:
    return difference.p_value < ALPHA and difference.gain > 0


@dataclass(frozen=True)
class VerdictBuilder:
    """Tests for superiority to the baseline, then for non-inferiority of the baseline."""

    scores: Mapping[str, Scores]
    baseline: str
    differences: Mapping[str, Difference]
    """Each other strategy's difference from the baseline."""
    unit: CostUnit

    def build_verdict(self) -> Verdict:
        if not self.differences:
            reason = f"A verdict needs {self.baseline} and another strategy on the same questions."
            return Verdict(kind="none", headline="Nothing to compare.", reasons=[reason])
        if not any(scores.correct.any() for scores in self.scores.values()):
            reason = "Read a few answers: check the model, the gold answers and any errors."
            return Verdict(kind="none", headline="No strategy got a question right.", reasons=[reason])
        if winners := [name for name in self.differences if is_significant_gain(self.differences[name])]:
            return self._build_superior_verdict(winners)
        # This is an intersection-union test, so the intervals need no correction for multiplicity.
        if all(difference.interval[1] < MARGIN for difference in self.differences.values()):
            return self._build_non_inferior_verdict()
        return self._build_inconclusive_verdict()

    def _build_superior_verdict(self, winners: list[str]) -> Verdict:
        best = max(winners, key=self._get_sort_key)
        cheapest = self._find_cheapest_non_inferior(best)
        reasons = [f"{self._describe_difference(best)}: {self._format_cost(best)}."]
        if cheapest != best:
            reasons.append(self._describe_saving(cheapest, best))
        elif (cheaper := self._compare_cheaper_strategies(best)).keys() - {self.baseline}:
            nearest = max(cheaper, key=lambda name: cheaper[name].gain)
            reasons.append(
                f"Nothing cheaper is shown to be within {_MARGIN_TEXT} of it; the nearest is {nearest}, "
                f"{format_difference(cheaper[nearest])}."
            )
        cheapest_winner = min(winners, key=self._get_cost)
        if self._get_cost(cheapest_winner) < self._get_cost(cheapest):
            reasons.append(
                f"The cheapest that beats {self.baseline} is {cheapest_winner}: "
                f"{format_difference(self.differences[cheapest_winner])}."
            )
        return Verdict(kind="pays", headline=f"{best} pays.", reasons=reasons, best=best, cheapest=cheapest)

    def _build_non_inferior_verdict(self) -> Verdict:
        max_upper_bound = max(difference.interval[1] for difference in self.differences.values())
        reasons = [
            f"No strategy gains {_MARGIN_TEXT} on {self.baseline}: "
            f"the highest 95% interval ends at {format_points(max_upper_bound)}."
        ]
        if (cheapest := self._find_cheapest_non_inferior(self.baseline)) != self.baseline:
            reasons.append(self._describe_saving(cheapest, self.baseline))
        is_single_call = round(self.scores[cheapest].mean_calls) == 1
        headline = "One call is as good." if is_single_call else f"{cheapest} is as good."
        return Verdict(
            kind="as_good", headline=headline, reasons=reasons, best=self.baseline, cheapest=cheapest
        )

    def _build_inconclusive_verdict(self) -> Verdict:
        undecided = [
            name for name, difference in self.differences.items() if difference.interval[1] >= MARGIN
        ]
        leader, sample_size = max(undecided, key=self._get_sort_key), self._estimate_sample_size(undecided)
        reasons = [f"{self._describe_difference(leader)}."]
        if self.differences[leader].interval[0] > 0:
            test_count = len(self.differences)
            correction = f", allowing for {test_count} comparisons" if test_count > 1 else ""
            reasons.append(f"By the exact test{correction}, that could still be luck.")
        reasons.append(f"If the results so far are typical, about {sample_size:,} questions would tell.")
        return Verdict(
            kind="too_few",
            headline="Too few questions to tell.",
            reasons=reasons,
            questions_needed=sample_size,
        )

    def _estimate_sample_size(self, undecided: list[str]) -> int:
        """Return enough questions to detect one gain, or else to exclude all of them, rounded up."""
        all_counts = [self.differences[name].paired_counts for name in undecided]
        alpha = ALPHA / len(self.differences)
        size_to_detect = min(counts.count_questions_to_detect_gain(alpha) for counts in all_counts)
        size_to_exclude = max(counts.count_questions_to_exclude(MARGIN) for counts in all_counts)
        current_size = min(counts.questions for counts in all_counts)
        sample_size = max(min(size_to_detect, size_to_exclude), current_size + 1)
        step: int = 10 ** max(1, math.floor(math.log10(sample_size)) - 1)
        return math.ceil(sample_size / step) * step

    def _compare_cheaper_strategies(self, best: str) -> dict[str, Difference]:
        cheaper = [name for name in self.scores if self._get_cost(name) < self._get_cost(best)]
        return compute_differences([(self.scores[name], self.scores[best]) for name in cheaper], self.unit)

    def _find_cheapest_non_inferior(self, best: str) -> str:
        differences = self._compare_cheaper_strategies(best)
        non_inferior = [
            name
            for name, difference in differences.items()
            if difference.paired_counts.compute_interval(ALPHA / len(differences))[0] > -MARGIN
        ]
        return min([best, *non_inferior], key=self._get_cost)

    def _describe_difference(self, name: str) -> str:
        difference = self.differences[name]
        return (
            f"Against {self.baseline} on {format_count(difference.questions, 'question')}, "
            f"{name} scores {format_difference(difference)}"
        )

    def _describe_saving(self, cheapest: str, best: str) -> str:
        difference = self._compare_cheaper_strategies(best)[cheapest]
        return (
            f"The cheapest that is as good is {cheapest}, at {self._format_cost(cheapest)}: "
            f"it scores {format_points_range(difference.interval)} points against {best}."
        )

    def _get_sort_key(self, name: str) -> tuple[float, float]:
        return self.differences[name].gain, -self._get_cost(name)

    def _get_cost(self, name: str) -> float:
        return self.scores[name].get_mean_cost(self.unit)

    def _format_cost(self, name: str) -> str:
        return f"{format_cost(self._get_cost(name), self.unit)} a question"
