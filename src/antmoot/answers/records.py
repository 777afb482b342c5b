"""Voting on each field of JSON records, and grading of a record by field."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from math import fsum
from typing import Any, NamedTuple

from antmoot.answers.alignment import align_arrays
from antmoot.answers.json_values import compute_json_key, join_pointer, parse_json

_ABSENT = object()
_NULL_KEY = compute_json_key(None)


class FieldBallot(NamedTuple):
    value: Any
    weight: float
    is_forced: bool = False
    """Whether this value wins regardless of the weights, so that the vote measures its support."""


@dataclass
class FieldVote:
    """The outcome of the vote on one value, including the values inside it."""

    value: Any
    support: float
    """The weight of the winner of the field that has the least."""
    top_weights: tuple[float, float]
    """The weights of the winner and of the runner-up, in the field with the smallest margin."""
    children: dict[str | int, FieldVote] | None = None
    """The votes on the values inside `value`. If None, each of those values has this vote's support."""

    def iterate_support(self, pointer: str = "") -> Iterator[tuple[str, float]]:
        """Yield the JSON Pointer and the support of each field. The root counts only if it has no fields."""
        children = self.children or {
            token: FieldVote(item, self.support, self.top_weights)
            for token, item in iterate_members(self.value)
        }
        if pointer or not children:
            yield pointer, self.support
        for token, child in children.items():
            yield from child.iterate_support(join_pointer(pointer, token))


def iterate_members(value: Any) -> Iterable[tuple[str | int, Any]]:
    if isinstance(value, dict):
        return value.items()
    return enumerate(value) if isinstance(value, list) else ()


def get_least_certain(*top_weights: tuple[float, float]) -> tuple[float, float]:
    """Return the pair of a winner's and a runner-up's weights that has the smallest margin."""
    return min(top_weights, key=lambda pair: (pair[0] - pair[1], -pair[1]))


def vote_on_fields(ballots: Sequence[FieldBallot]) -> FieldVote:
    """Merge JSON values by a weighted plurality vote on each field. Ties go to the earliest ballot."""
    return _vote_on_value(ballots, 0.0, is_absence_forced=False)


def _vote_on_value(
    ballots: Sequence[FieldBallot], absent_weight: float, *, is_absence_forced: bool
) -> FieldVote:
    """Vote on the type of a container or the value of a scalar. An absent property votes with null."""
    if not (absent_weight or is_absence_forced) and _are_identical(ballots):
        weight = _sum_weights(ballots)
        return FieldVote(ballots[0].value, weight, (weight, 0.0))
    groups: dict[str, list[FieldBallot]] = defaultdict(list)
    for ballot in ballots:
        is_container = isinstance(ballot.value, dict | list)
        groups[type(ballot.value).__name__ if is_container else compute_json_key(ballot.value)].append(ballot)
    if absent_weight or is_absence_forced:
        groups[_NULL_KEY].append(FieldBallot(_ABSENT, absent_weight, is_absence_forced))
    winners, *alternatives = sorted(
        groups.values(), key=lambda group: (_has_forced(group), _sum_weights(group)), reverse=True
    )
    weight = _sum_weights(winners)
    value = max(winners, key=lambda ballot: (ballot.is_forced, ballot.weight)).value
    vote = FieldVote(value, weight, (weight, _sum_weights(alternatives[0]) if alternatives else 0.0))
    if isinstance(value, dict):
        votes = _vote_on_properties(winners)
        vote.children = {name: child for name, child in votes.items() if child.value is not _ABSENT}
        vote.value = {name: child.value for name, child in vote.children.items()}
        members = list(votes.values())
    elif isinstance(value, list):
        members = _vote_on_items(winners)
        vote.children = dict(enumerate(child for child in members if child.value is not _ABSENT))
        vote.value = [child.value for child in vote.children.values()]
    else:
        return vote
    vote.support = min(member.support for member in (vote, *members))
    vote.top_weights = get_least_certain(*(member.top_weights for member in (vote, *members)))
    return vote


def _vote_on_properties(objects: Sequence[FieldBallot]) -> dict[str, FieldVote]:
    ballots_by_name: dict[str, list[FieldBallot]] = defaultdict(list)
    for ballot in objects:
        for name, value in ballot.value.items():
            ballots_by_name[name].append(FieldBallot(value, ballot.weight, ballot.is_forced))
    total_weight, has_forced = _sum_weights(objects), _has_forced(objects)
    return {
        name: _vote_on_value(
            ballots,
            total_weight - _sum_weights(ballots),
            is_absence_forced=has_forced and not _has_forced(ballots),
        )
        for name, ballots in ballots_by_name.items()
    }


def _vote_on_items(arrays: Sequence[FieldBallot]) -> list[FieldVote]:
    """Vote on whether each aligned item is present, and then on its value. Sort by mean relative index."""
    total_weight, has_forced = _sum_weights(arrays), _has_forced(arrays)
    ranked_votes = []
    for column in align_arrays([array.value for array in arrays]):
        ballots = [
            FieldBallot(arrays[row].value[index], arrays[row].weight, arrays[row].is_forced)
            for row, index in column.items()
        ]
        weight = _sum_weights(ballots)
        absent_weight = total_weight - weight
        # In a tie, the first array decides, so that two alternative items are not both retained.
        if _has_forced(ballots) if has_forced else (weight, 0 in column) > (absent_weight, False):
            vote = _vote_on_value(ballots, 0.0, is_absence_forced=False)
            vote.top_weights = get_least_certain(vote.top_weights, (weight, absent_weight))
        else:
            vote = FieldVote(_ABSENT, absent_weight, (absent_weight, weight))
        positions = [
            (index + 0.5) / len(arrays[row].value)
            for row, index in column.items()
            if arrays[row].is_forced or not has_forced
        ]
        ranked_votes.append((fsum(positions) / max(len(positions), 1), vote))
    return [vote for _, vote in sorted(ranked_votes, key=lambda pair: pair[0])]


def _are_identical(ballots: Sequence[FieldBallot]) -> bool:
    """Compare by `repr`, because `==` ignores the order of properties and equates `true`, 1 and 1.0."""
    return len({repr(ballot.value) for ballot in ballots}) == 1


def _sum_weights(ballots: Sequence[FieldBallot]) -> float:
    return fsum([ballot.weight for ballot in ballots])


def _has_forced(ballots: Sequence[FieldBallot]) -> bool:
    return any(ballot.is_forced for ballot in ballots)


def grade_fields(answer: str | None, gold: str) -> dict[str, bool]:
    """Grade each field of a record against a gold record.

    Nested objects are graded by property, and arrays whole and in order. An absent property equals null.

    Args:
        answer: The record as JSON text, or None for an abstention, which makes every field wrong.
        gold: The gold record as JSON text.

    Returns:
        Whether each field of either record is correct, by JSON Pointer. Empty if `gold` is not JSON.
    """
    try:
        expected = parse_json(gold)
    except ValueError:
        return {}
    try:
        actual = parse_json(answer or "")
    except ValueError:
        actual = _ABSENT
    return dict(_compare_fields(actual, expected, ""))


def _compare_fields(actual: Any, expected: Any, pointer: str) -> Iterator[tuple[str, bool]]:
    if isinstance(expected, dict) and expected:
        properties = actual if isinstance(actual, dict) else dict.fromkeys(expected, _ABSENT)
        for name in expected | properties:
            yield from _compare_fields(properties.get(name), expected.get(name), join_pointer(pointer, name))
    elif isinstance(expected, list) and isinstance(actual, list) and len(actual) == len(expected):
        pairs = zip(actual, expected, strict=True)
        yield pointer, all(is_equal for pair in pairs for _, is_equal in _compare_fields(*pair, ""))
    else:
        yield pointer, actual is not _ABSENT and compute_json_key(actual) == compute_json_key(expected)
