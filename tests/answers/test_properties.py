"""Property tests of answer extraction and voting."""

from string import ascii_uppercase

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from antmoot.answers import read_answer, recognise, tally, unanimous, vote
from antmoot.core.question import Question
from antmoot.core.solution import Answer, Solution

SEEDED = settings(derandomize=True, deadline=None, database=None, max_examples=50)
TREES = ["oak", "ash", "elm", "fir", "yew", "silver birch", "birch", "red maple"]

kinds = st.sampled_from(["number", "math", "text", "open"])
drafts = st.lists(
    st.sampled_from(["Answer: 3", r"\boxed{4}", "the answer is 5", "6 * 7 = 42", "Hm", "\n", ". ", " "])
).map("".join)
solutions = st.builds(
    lambda key, verified: Solution("", key and Answer(key, key), verified=verified),
    st.sampled_from(["a", "b", "c", None]),
    st.sampled_from([None, None, True, False]),
)
ballots = st.lists(st.tuples(solutions, st.integers(0, 9)), min_size=2)


def run_vote(ballots):
    return vote(*zip(*ballots, strict=True))


@SEEDED
@given(drafts, drafts, st.sampled_from(["<think>", ""]), kinds)
async def test_extraction_ignores_think_tags(thinking, reply, start_tag, kind):
    question = Question("What is it?", kind=kind)
    assert await read_answer(f"{start_tag}{thinking}</think>{reply}", question) == await read_answer(
        reply, question
    )
    assert await read_answer(f"<think>{thinking}", question) is None


@SEEDED
@given(drafts, st.integers(), st.sampled_from(["number", "math", "text"]), st.sampled_from(["\n", "\r\n"]))
async def test_last_marker_overrides_drafts(draft, number, kind, newline):
    reply = f"{draft}\nAnswer: {number}\n".replace("\n", newline)
    assert (await read_answer(reply, Question("What is it?", kind=kind))).text == str(number)


@SEEDED
@given(
    st.lists(st.sampled_from(TREES), min_size=2, unique=True),
    st.sampled_from(["{letter}) {tree}", "({letter}) {tree}", "{letter}. {tree}"]),
    st.sampled_from(
        ["Answer: {letter}", "The answer is **({letter})**.", "Answer: {tree}", "It is the {tree}."]
    ),
    st.data(),
)
async def test_option_is_selected_at_any_index(trees, option_format, reply_format, data):
    options = [{"letter": letter, "tree": tree} for letter, tree in zip(ascii_uppercase, trees, strict=False)]
    question = recognise(Question("\n".join(["Which tree?", *map(option_format.format_map, options)])))
    assert list(question.choices) == trees
    selected = data.draw(st.sampled_from(options))
    assert (await read_answer(reply_format.format_map(selected), question)).text == selected["letter"]


@settings(SEEDED, max_examples=15)
@given(st.integers(1, 99), st.integers(1, 99))
async def test_product_key_equals_only_its_expansion(a, b):
    forms = [f"(x+{a})(x+{b})", f"x^2+{a + b}x+{a * b}", f"x^2+{a + b}x+{a * b + 1}"]
    product, expanded, different = [
        await read_answer(f"Answer: {form}", Question("?", kind="math")) for form in forms
    ]
    assert product.key == expanded.key != different.key


@SEEDED
@given(ballots)
def test_vote_winner_has_best_check_result(ballots):
    check_results = {solution.verified for solution, _ in ballots if solution.answer}
    winner = run_vote(ballots)
    assert bool(winner.answer) == bool(check_results)
    if check_results:
        assert winner.verified is next(result for result in (True, None, False) if result in check_results)
        assert 0 <= winner.confidence <= 1


@SEEDED
@given(ballots)
def test_tally_partitions_answers(ballots):
    voters, weights = zip(*ballots, strict=True)
    groups = tally(voters, weights)
    grouped = [(id(solution), group.answer.key) for group in groups for solution in group.solutions]
    assert sorted(grouped) == sorted((id(voter), voter.answer.key) for voter in voters if voter.answer)
    assert unanimous(voters) == (len(groups) == 1 and all(voter.is_valid for voter in voters))


@SEEDED
@given(ballots, st.sampled_from([1e-12, 0.1, 3, 1e12]))
def test_vote_is_invariant_to_weight_scale(ballots, scale):
    winner, scaled = run_vote(ballots), run_vote([(solution, weight * scale) for solution, weight in ballots])
    assert (scaled.answer, scaled.confidence) == (winner.answer, pytest.approx(winner.confidence))


@SEEDED
@given(ballots, st.integers(1, 9))
def test_vote_winner_survives_extra_support_or_abstention(ballots, weight):
    winner = run_vote(ballots)
    assert run_vote([*ballots, (winner, weight)]).answer == winner.answer
    assert run_vote([(Solution("", None), weight), *ballots]).answer == winner.answer
