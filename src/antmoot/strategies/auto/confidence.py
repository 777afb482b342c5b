"""The conservative confidence that `auto` reports for a question on which its policy is not calibrated."""

import math

from antmoot.core.solution import Solution

PRIOR_VOTES = 0.5
"""Jeffreys' prior: half a vote for an answer, and half a vote against it."""
LABEL_PROBABILITY_VOTES = 2
"""The number of votes that a label's probability counts as."""


def get_label_probability(solution: Solution) -> float | None:
    """Return the probability of the chosen label, if the backend returned one."""
    return max(solution.reply.labels.values(), default=None) if solution.reply else None


def estimate_agreement(vote_count: float, total_count: int, label_probability: float | None = None) -> float:
    """Return the probability that another attempt gives an answer that has `vote_count` of the votes.

    It is 0.83 for two votes of two, and reaches 0.9 at four of four, which a coin does one time in eight.
    """
    extra_total = 0 if label_probability is None else LABEL_PROBABILITY_VOTES
    extra_votes = extra_total * (label_probability or 0)
    return (vote_count + extra_votes + PRIOR_VOTES) / (total_count + extra_total + 2 * PRIOR_VOTES)


def count_required_attempts(min_confidence: float, dissent_count: int = 0) -> float:
    """Return the attempt count below which the agreement cannot exceed `min_confidence`, or infinity."""
    if min_confidence == 1:
        return math.inf
    return math.floor(round((dissent_count + PRIOR_VOTES) / (1 - min_confidence) - 2 * PRIOR_VOTES, 9)) + 1
