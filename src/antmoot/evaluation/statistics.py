"""Confidence intervals and hypothesis tests for binary outcomes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from antmoot.evaluation.distributions import compute_binomial_cdf

ALPHA = 0.05
POWER = 0.8
BISECTION_STEPS = 50

Interval = tuple[float, float]


def compute_wilson_interval(correct_count: float, question_count: float, alpha: float = ALPHA) -> Interval:
    """Return Wilson's score interval for an accuracy. The counts may be fractional, effective counts."""
    z = _get_critical_value(alpha)
    wrong_count = max(0.0, question_count - correct_count)
    center = correct_count + z * z / 2
    half_width = z * math.sqrt(correct_count * wrong_count / question_count + z * z / 4)
    low, high = ((center + sign * half_width) / (question_count + z * z) for sign in (-1, 1))
    return low if correct_count else 0.0, high if wrong_count else 1.0


def count_effective_rows(question_hashes: NDArray[np.int64]) -> float:
    """Return Kish's effective sample size, which treats copies of a question as fully correlated.

    It is the row count if all questions differ, and the question count if each is repeated equally often.
    """
    copy_counts = np.unique(question_hashes, return_counts=True)[1]
    return len(question_hashes) ** 2 / int((copy_counts**2).sum())


@dataclass(frozen=True)
class PairedCounts:
    """Two strategies on the same questions. A win is a question that only the first answered correctly."""

    questions: float
    wins: float
    losses: float

    def scale_to(self, question_count: float) -> PairedCounts:
        """Return the same rates of wins and losses at the effective sample size `question_count`."""
        factor = question_count / self.questions
        return PairedCounts(question_count, self.wins * factor, self.losses * factor)

    @property
    def gain(self) -> float:
        """The first strategy's accuracy minus the second's."""
        return (self.wins - self.losses) / self.questions

    @property
    def p_value(self) -> float:
        """The two-sided p-value of McNemar's exact test, whose null hypothesis is a gain of zero."""
        return min(1.0, 2 * compute_binomial_cdf(min(self.wins, self.losses), self.wins + self.losses, 0.5))

    def compute_interval(self, alpha: float = ALPHA) -> Interval:
        """Return Tango's score interval for the gain. It has a positive width without discordant pairs."""
        z = _get_critical_value(alpha)
        return self._find_bound(z, -1.0), self._find_bound(z, 1.0)

    def count_questions_to_detect_gain(self, alpha: float) -> float:
        """Estimate the sample size at which the observed gain is significant at `alpha`, with `POWER`."""
        return self._compute_sample_size(self._smoothed_gain, alpha)

    def count_questions_to_exclude(self, gain: float) -> float:
        """Estimate the sample size at which the interval ends below `gain`, with `POWER`."""
        return self._compute_sample_size(gain - self._smoothed_gain, ALPHA)

    @property
    def _smoothed_gain(self) -> float:
        return (self.wins - self.losses) / (self.questions + 2)

    def _compute_sample_size(self, effect: float, alpha: float) -> float:
        if effect <= 0:
            return math.inf
        # Smoothed, because a small sample without discordant pairs does not show that their rate is zero.
        discordant_rate = (self.wins + self.losses + 1) / (self.questions + 2)
        return discordant_rate * ((_get_critical_value(alpha) + NormalDist().inv_cdf(POWER)) / effect) ** 2

    def _find_bound(self, z: float, rejected: float) -> float:
        """Bisect between the observed gain and `rejected` for the last gain that the score test accepts."""
        accepted = self.gain
        for _ in range(BISECTION_STEPS):
            middle = (accepted + rejected) / 2
            if self.questions * (self.gain - middle) ** 2 <= z * z * self._compute_variance(middle):
                accepted = middle
            else:
                rejected = middle
        return accepted

    def _compute_variance(self, gain: float) -> float:
        """Return the variance of one pair, at the maximum-likelihood loss rate for a true gain of `gain`."""
        a = 2 * self.questions
        b = (a - self.wins + self.losses) * gain - self.wins - self.losses
        c = -self.losses * gain * (1 - gain)
        loss_rate = (math.sqrt(max(0.0, b * b - 4 * a * c)) - b) / (2 * a)
        return 2 * loss_rate + gain * (1 - gain)


def adjust_p_values(p_values: Sequence[float]) -> list[float]:
    """Apply Holm's step-down correction, which controls the family-wise error rate. The order is kept."""
    adjusted, running_max = list(p_values), 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        running_max = adjusted[index] = max(running_max, min(1.0, p_values[index] * (len(p_values) - rank)))
    return adjusted


def compute_efficiency(accuracy: float, dollars: float | None) -> float | None:
    """Return accuracy (0 to 1) over dollars per question: Table 3 of the Mixture-of-Trees paper."""
    return accuracy / dollars if dollars else None


def _get_critical_value(alpha: float) -> float:
    return NormalDist().inv_cdf(1 - alpha / 2)
