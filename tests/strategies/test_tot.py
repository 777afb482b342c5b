import pytest

from antmoot import Budget, ModelError, ToT
from tests.support.scripted import (
    ScriptedModel,
    get_last_prompt,
    get_purposes,
    get_reviewed_text,
    reply_in_sequence,
    solve_with,
)

QUESTION = "How many legs have 3 cats?"


def make_planning_model(ballot):
    """Return a model that generates five plans and five solutions in a fixed order."""
    plans, answers = (
        reply_in_sequence(*(f"Try way {n}." for n in "abcde")),
        reply_in_sequence(*(f"Answer: {n}" for n in "67879")),
    )

    def script(request):
        if request.labels:
            return ballot(request)
        return plans(request) if "Give a plan" in get_last_prompt(request) else answers(request)

    return ScriptedModel(script)


async def test_tot_counts_text_ballots_for_plan_and_solution():
    model = make_planning_model(reply_in_sequence("1", "2", "Plan 2", "?", "2", "3", "3", "1", "3", "2"))
    result = await solve_with(model, QUESTION, ToT())
    assert get_purposes(result) == ["plan"] * 5 + ["vote"] * 5 + ["solve"] * 5 + ["vote"] * 5
    assert get_last_prompt(model.requests[10]).endswith("Follow this plan: Try way b.")
    assert (result.answer, result.confidence, model.max_in_flight) == ("8", 0.6, 5)


async def test_tot_needs_one_ballot_with_label_probabilities():
    result = await solve_with(make_planning_model(lambda _: {"1": 0.1, "4": 0.9}), QUESTION, ToT())
    assert (result.answer, get_purposes(result).count("vote")) == ("9", 2)


async def test_tot_falls_back_to_majority_vote_when_ballots_fail():
    def raise_model_error(_):
        raise ModelError("too long")

    result = await solve_with(make_planning_model(raise_model_error), QUESTION, ToT())
    assert (result.answer, result.error) == ("7", None)
    assert result.warnings


async def test_tot_check_overrides_ballots():
    result = await solve_with(
        make_planning_model(lambda _: "1"), QUESTION, ToT(), check=lambda answer: answer == "9"
    )
    assert (result.answer, result.stop, get_purposes(result)[-1]) == ("9", "verified", "solve")


@pytest.mark.parametrize(("calls", "plans"), [(1, 0), (4, 3), (20, 5)])
async def test_tot_planning_reserves_budget_for_solution(calls, plans):
    result = await solve_with(make_planning_model(lambda _: "1"), QUESTION, ToT(), budget=Budget(calls=calls))
    assert (result.answer, get_purposes(result).count("plan"), bool(result.warnings)) == (
        "6",
        plans,
        plans < 5,
    )


async def test_tot_strips_answer_from_plan():
    model = ScriptedModel(lambda _: "Multiply. The answer is 11.\nAnswer: 11")
    result = await solve_with(model, QUESTION, ToT())
    assert result.details["plan"] == "Multiply."


def reply_with_wrong_greedy_path(request):
    """Make the greedy first step plausible but wrong, and the sampled first step correct."""
    if request.labels:
        reviewed_text = get_reviewed_text(request)
        return "No" if "Answer: 7" in reviewed_text else "Yes" if "Answer: 12" in reviewed_text else "Maybe"
    if not request.prefill:
        return "Multiply 3 by 4.\n" if request.temperature else "Add 3 and 4.\nAnswer: 7"
    if request.prefill == "Multiply 3 by 4.\n" and not request.temperature:
        return "Answer: 12"
    return "Answer: 7" if "Add" in request.prefill else "Think more.\nAnswer: 7"


@pytest.mark.parametrize("search", ["bfs", "dfs"])
async def test_tot_search_abandons_wrong_first_step(search):
    result = await solve_with(
        ScriptedModel(reply_with_wrong_greedy_path, prefills=True), QUESTION, ToT(search=search)
    )
    assert (result.answer, result.reasoning) == ("12", "Multiply 3 by 4.\nAnswer: 12")


async def test_tot_dfs_returns_best_leaf_at_node_limit():
    result = await solve_with(
        ScriptedModel(reply_with_wrong_greedy_path, prefills=True), QUESTION, ToT(search="dfs", nodes=6)
    )
    assert result.answer == "7"


@pytest.mark.parametrize(("expected", "max_depth"), [("7", 0), ("12", 1)])
async def test_tot_bfs_stops_at_depth_of_verified_answer(expected, max_depth):
    model = ScriptedModel(reply_with_wrong_greedy_path, prefills=True)
    result = await solve_with(model, QUESTION, ToT(search="bfs"), check=lambda answer: answer == expected)
    assert (result.answer, result.stop) == (expected, "verified")
    assert max(request.prefill.count("\n") for request in model.requests) == max_depth


async def test_tot_returns_draft_if_timeout_interrupts_planning():
    model = ScriptedModel(
        lambda _: "Answer: 12", latency=lambda request: 60 if "plan" in get_last_prompt(request) else 0
    )
    result = await solve_with(model, QUESTION, ToT(), budget=Budget(seconds=0.5))
    assert (result.answer, result.stop) == ("12", "timeout")
