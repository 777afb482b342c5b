"""Weighted voting over solutions, grouped by answer key."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import ceil, fsum

from antmoot.answers.keys import resolve_keys
from antmoot.answers.units import COMMON_UNIT
from antmoot.answers.wording import OPEN_KEY_PREFIX, extract_content_words
from antmoot.core.solution import Answer, FieldVoter, RecordAnswer, Solution

_Ballot = tuple[Solution, float]
_VERIFICATION_RANK = {True: 2, None: 1, False: 0}
_MAX_REFERENCES = 32
_TIE_DIGITS = 9
"""Weight shares equal to this many decimals are tied, so that 0.1 + 0.2 does not outrank 0.3."""


@dataclass(frozen=True)
class VoteGroup:
    """The solutions that have the same answer key."""

    answer: Answer
    weight: float
    """The sum of the solutions' weights. For an open-ended reply, it includes overlap with other replies."""
    solutions: tuple[Solution, ...]
    """Sorted by check result, then descending weight, then the most frequent spelling."""


def tally(solutions: Iterable[Solution], weights: Iterable[float] | None = None) -> list[VoteGroup]:
    """Group solutions by answer.

    Args:
        solutions: The voters. A solution without an answer is in no group.
        weights: One weight for each solution. None gives each a weight of 1.

    Returns:
        The groups, best first: by check result, total weight, largest single weight, and input order.

    Raises:
        ValueError: If `weights` and `solutions` differ in length.
    """
    return _rank_groups(_build_ballots(solutions, weights))


def vote(solutions: Iterable[Solution], weights: Iterable[float] | None = None) -> Solution:
    """Select a solution by weighted plurality vote.

    Args:
        solutions: The voters.
        weights: One weight for each solution. None gives each a weight of 1.

    Returns:
        The best solution of the best group. Its confidence is the group's share of the total weight, or None
            for a single voter. If no solution has an answer, the first solution or an empty one.

    Raises:
        ValueError: If `weights` and `solutions` differ in length.
    """
    ballots = _build_ballots(solutions, weights)
    groups = _rank_groups(ballots)
    if not groups:
        return ballots[0][0] if ballots else Solution("", None)
    best = groups[0].solutions[0]
    # A merged record has not passed the user's check, so only unchecked solutions are merged.
    voter = get_field_voter([best]) if best.verified is None and len(ballots) > 1 else None
    if voter and (merged := voter.merge(*zip(*ballots, strict=True))):
        return merged
    share = min(1.0, groups[0].weight / _sum_weights(ballots))
    return groups[0].solutions[0].with_confidence(share if len(ballots) > 1 else None)


def get_field_voter(solutions: Iterable[Solution]) -> FieldVoter | None:
    """Return the voter of the solutions' answers, if they are records."""
    answers = (solution.answer for solution in solutions)
    return next((answer.field_voter for answer in answers if isinstance(answer, RecordAnswer)), None)


def unanimous(solutions: Iterable[Solution]) -> bool:
    """Check whether all solutions agree.

    Args:
        solutions: The solutions to compare.

    Returns:
        Whether there is at least one solution, and all are valid and have the same answer key.
    """
    keys = set(resolve_keys([solution.answer if solution.is_valid else None for solution in solutions]))
    return len(keys) == 1 and None not in keys


def _build_ballots(solutions: Iterable[Solution], weights: Iterable[float] | None) -> list[_Ballot]:
    if weights is None:
        return [(solution, 1.0) for solution in solutions]
    return list(zip(solutions, map(float, weights), strict=True))


def _sum_weights(ballots: Iterable[_Ballot]) -> float:
    return fsum(weight for _, weight in ballots) or 1.0


def _rank_groups(ballots: Sequence[_Ballot]) -> list[VoteGroup]:
    ballots_by_key: dict[str, list[_Ballot]] = defaultdict(list)
    keys = resolve_keys([solution.answer for solution, _ in ballots], [weight for _, weight in ballots])
    for key, ballot in zip(keys, ballots, strict=True):
        if key is not None:
            ballots_by_key[key].append(ballot)
    for members in ballots_by_key.values():
        _sort_members(members)
    # One value can pass the check in one notation and fail it in another.
    direct_weights = {
        key: fsum(weight for solution, weight in members if solution.is_valid == members[0][0].is_valid)
        for key, members in ballots_by_key.items()
    }
    replies = {
        solution.answer.key: solution.answer.text
        for solution, _ in ballots
        if solution.answer and solution.answer.key.startswith(OPEN_KEY_PREFIX)
    }
    group_weights = direct_weights | _compute_overlap_weights(replies, direct_weights)
    total_weight = _sum_weights(ballots)

    ranked_groups = []
    for key, members in ballots_by_key.items():
        best_solution, max_weight = members[0]
        assert best_solution.answer
        rank = (
            _VERIFICATION_RANK[best_solution.verified],
            round(group_weights[key] / total_weight, _TIE_DIGITS),
            max_weight,
        )
        ranked_groups.append(
            (
                rank,
                VoteGroup(
                    best_solution.answer, group_weights[key], tuple(solution for solution, _ in members)
                ),
            )
        )
    return [group for _, group in sorted(ranked_groups, key=lambda pair: pair[0], reverse=True)]


def _sort_members(members: list[_Ballot]) -> None:
    """Sort a group's ballots by check result, weight, having a unit, and the frequency of their spelling."""
    spelling_counts = Counter(solution.answer and solution.answer.text_with_unit for solution, _ in members)

    def rank_ballot(ballot: _Ballot) -> tuple[int, float, bool, int]:
        solution, weight = ballot
        assert solution.answer
        spelling_count = spelling_counts[solution.answer.text_with_unit]
        return _VERIFICATION_RANK[solution.verified], weight, _has_known_unit(solution.answer), spelling_count

    members.sort(key=rank_ballot, reverse=True)


def _has_known_unit(answer: Answer) -> bool:
    """Return whether the unit is common or is in the question, unlike the word in "40 loss"."""
    return bool(
        answer.unit
        and (answer.text_with_unit != answer.text or COMMON_UNIT.fullmatch(answer.unit) or answer.unit == "%")
    )


def _compute_overlap_weights(replies: dict[str, str], weights: dict[str, float]) -> dict[str, float]:
    """Add to each reply's weight every other reply's weight times the Jaccard index of their word sets.

    Among many replies, the overlap is estimated from evenly spaced references, so the time is linear.
    """
    if len(replies) < 2:
        return {}
    vocabularies = {key: extract_content_words(text) for key, text in replies.items()}
    keys = list(replies)
    references = keys[:: ceil(len(keys) / _MAX_REFERENCES)]
    total_weight, reference_weight = (fsum(weights[key] for key in subset) for subset in (keys, references))

    def estimate_overlap(key: str) -> float:
        words, overlap = vocabularies[key], 0.0
        for other_key in references:
            if other_key != key and (common_count := len(words & vocabularies[other_key])):
                overlap += (
                    weights[other_key]
                    * common_count
                    / (len(words) + len(vocabularies[other_key]) - common_count)
                )
        sampled_weight = reference_weight - weights[key] * (key in references)
        return overlap * (total_weight - weights[key]) / sampled_weight if overlap and sampled_weight else 0.0

    return {key: weights[key] + estimate_overlap(key) for key in keys}
