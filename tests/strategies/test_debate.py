import re

import pytest

from antmoot import Debate
from tests.support.scripted import ScriptedModel, get_last_prompt, get_purposes, reply_in_sequence, solve_with

QUESTION = "How many legs have 3 cats?"
MODERATED = Debate(form="moderated")


def make_model(answers, moderator_labels=""):
    answer = reply_in_sequence(*("Hmm." if value == "?" else f"Answer: {value}" for value in answers))
    moderator_script = reply_in_sequence(*moderator_labels)
    return ScriptedModel(lambda request: (moderator_script if request.labels else answer)(request))


async def test_debate_agents_keep_history_and_vote_on_last_round():
    model = make_model("112455")
    result = await solve_with(model, QUESTION, Debate())
    second_round = model.requests[3:]
    assert [request.messages[-2].content[-1] for request in second_round] == ["1", "1", "2"]
    assert ["".join(re.findall(r"Answer: (\d)", get_last_prompt(request))) for request in second_round] == [
        "12",
        "12",
        "11",
    ]
    assert (result.answer, model.max_in_flight) == ("5", 3)


async def test_debate_agent_keeps_answer_after_unreadable_revision():
    result = await solve_with(make_model("112??2"), QUESTION, Debate())
    assert result.answer == "1"


@pytest.mark.parametrize(
    ("answers", "moderator_labels", "answer", "stop", "calls"),
    [
        ("77", "", "7", "agreed", 2),
        ("?8", "", "8", "unopposed", 2),
        ("78", "2", "8", "ruled", 3),
        ("7856", "01", "5", "ruled", 6),
        ("785634", "0?02", "8", "judged", 10),
    ],
)
async def test_moderated_debate_stop_reasons(answers, moderator_labels, answer, stop, calls):
    result = await solve_with(make_model(answers, moderator_labels), QUESTION, MODERATED)
    assert (result.answer, result.stop, result.usage.calls) == (answer, stop, calls)


async def test_moderated_debate_responds_to_latest_turn():
    model = make_model("7856", "01")
    await solve_with(model, QUESTION, MODERATED)
    turns = [get_last_prompt(request) for request in model.requests[1:] if not request.labels]
    assert [re.search(r"Answer: (\d)", turn)[1] for turn in turns] == ["7", "8", "5"]


@pytest.mark.parametrize(
    ("strategy", "expected", "calls"), [(Debate(), "8", 3), (MODERATED, "7", 1), (MODERATED, "5", 3)]
)
async def test_debate_stops_at_verified_answer(strategy, expected, calls):
    result = await solve_with(make_model("785"), QUESTION, strategy, check=lambda answer: answer == expected)
    assert (result.answer, result.stop, len(get_purposes(result))) == (expected, "verified", calls)
