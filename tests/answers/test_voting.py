from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from antmoot.answers import read_answer, tally, unanimous, vote
from antmoot.core.question import Question
from antmoot.core.solution import Answer, Solution

SEEDED = settings(derandomize=True, deadline=None, database=None, max_examples=50)


def make_solution(key, verified=None, call=""):
    return Solution("", Answer(key, key) if key else None, verified=verified, call=call)


def make_voters(*keys):
    return [make_solution(key, call=str(index)) for index, key in enumerate(keys)]


def test_vote_returns_top_solution_of_top_group():
    winner = vote(make_voters("a", "b", "b", None), [3, 1.5, 2.5, 1])
    assert (winner.call, winner.confidence) == ("2", 0.5)


def test_tally_sorts_by_descending_weight():
    groups = tally(make_voters("a", None, "b", "b"))
    assert [(group.answer.key, group.weight, len(group.solutions)) for group in groups] == [
        ("b", 2, 2),
        ("a", 1, 1),
    ]


def test_vote_breaks_ties_by_max_weight_then_order():
    assert vote(make_voters("a", "a", "b"), [0.1, 0.2, 0.3]).call == "2"
    assert vote(make_voters("b", "a", "a", "b")).call == "0"


def test_check_result_outranks_weight():
    assert vote([make_solution("a"), make_solution("b", True)], [100, 0]).answer.key == "b"
    assert vote([make_solution("a", False), make_solution("b")], [100, 0]).answer.key == "b"
    assert vote([make_solution("a", False), make_solution("a", True)], [100, 1]).verified
    assert vote([make_solution(None), make_solution("a", False)]).answer.key == "a"


def test_rejected_solutions_add_no_weight():
    assert (
        vote(
            [make_solution("a", False), make_solution("a", True), make_solution("b", True)], [9, 1, 2]
        ).answer.key
        == "b"
    )


def test_vote_handles_too_few_voters():
    assert vote([]) == Solution("", None)
    assert vote(make_voters(None, None)).call == "0"
    assert vote([make_solution("a").with_confidence(0.9)]).confidence is None


def test_unanimous_requires_all_solutions_valid():
    assert unanimous(make_voters("a", "a"))
    for solutions in (
        [],
        make_voters("a", "b"),
        make_voters("a", None),
        make_voters(None),
        [make_solution("a"), make_solution("a", False)],
    ):
        assert not unanimous(solutions)


async def test_vote_selects_open_reply_with_most_overlap():
    replies = ["Cats purr.", "Tea is hot.", "Tea is hot and green.", "Green and hot."]
    solutions = [Solution(reply, await read_answer(reply, Question("Say something."))) for reply in replies]
    winner = vote(solutions)
    assert winner.reasoning == "Tea is hot and green."
    assert winner.confidence == pytest.approx((0 + 3 / 5 + 1 + 3 / 5) / 4)
    assert vote(solutions, [5, 1, 1, 1]).reasoning == "Cats purr."
    assert not unanimous(solutions)


@SEEDED
@given(
    st.lists(st.tuples(st.sampled_from(["a", "b", "c", None]), st.integers(1, 9)), min_size=2), st.randoms()
)
def test_vote_winner_has_largest_share_in_any_order(ballots, random):
    totals = Counter(key for key, weight in ballots if key for _ in range(weight))
    random.shuffle(ballots)
    keys, weights = zip(*ballots, strict=True)
    winner = vote(make_voters(*keys), weights)
    assert {group.answer.key: group.weight for group in tally(make_voters(*keys), weights)} == totals
    if totals:
        assert totals[winner.answer.key] == max(totals.values())
        assert winner.confidence == pytest.approx(max(totals.values()) / sum(weights))
