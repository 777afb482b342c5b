"""The confidence that `auto` reports, and the questions for which it is calibrated."""

import itertools
import random

import pytest

from antmoot import Auto, Engine, Message, Question
from antmoot.strategies.auto.domain import QuestionDomain
from tests.strategies.auto.support import QUESTION, make_answering_model, write_gate
from tests.support.scripted import ScriptedModel, solve_with

TICKETS = [
    Question(f"{opening} my {product} {problem}. Which team should handle it?", kind="text")
    for opening, product, problem in itertools.product(
        ["Hello,", "Since Monday", "Please help:"],
        ["invoice", "password", "export", "subscription"],
        ["is wrong", "does not work", "was charged twice"],
    )
]


async def test_two_agreeing_replies_are_weak_evidence():
    result = await solve_with(make_answering_model(42, 42), QUESTION, "auto")
    assert (result.usage.calls, result.stop) == (2, "confident")
    assert 0.7 < result.confidence < 5 / 6


@pytest.mark.parametrize("effort", ["low", "medium", "high"])
@pytest.mark.parametrize("labels", [(), ("heads", "tails")])
async def test_min_confidence_withholds_most_coin_flips(effort, labels):
    def flip_coin(request):
        side = random.Random(f"{request.seed} {request.messages[-1].content}").choice(["heads", "tails"])
        return side if labels else f"Flip {request.seed}.\nAnswer: {side}"

    auto, kind = Auto(min_confidence=0.9, effort=effort), "label" if labels else "text"
    async with Engine(ScriptedModel(flip_coin)) as engine:
        questions = [
            Question(f"Which side is toss {index}?", kind=kind, labels=labels) for index in range(100)
        ]
        results = [await engine.solve(question, auto) for question in questions]
    assert 0 < sum(result.answer is not None for result in results) <= 20
    assert all(result.stop == "unsure" for result in results if result.answer is None)


@pytest.mark.parametrize(("min_confidence", "max_calls"), [(0.83, 3), (0.9, 6), (0.95, 13)])
async def test_min_confidence_is_reached_by_agreement(min_confidence, max_calls):
    result = await solve_with(make_answering_model(*[2] * 24), QUESTION, Auto(min_confidence=min_confidence))
    assert result.answer == "2" and result.confidence >= min_confidence
    assert 2 < result.usage.calls <= max_calls


async def test_min_confidence_extends_search_after_disagreement():
    result = await solve_with(make_answering_model(1, *[2] * 7), QUESTION, Auto(min_confidence=0.7))
    assert result.answer == "2" and result.confidence >= 0.7 and result.usage.calls > 3


async def test_unreachable_min_confidence_warns_without_extra_attempts():
    result = await solve_with(make_answering_model(*[2] * 24), QUESTION, Auto(min_confidence=0.99))
    assert (result.answer, result.usage.calls, result.votes[0]["answer"]) == (None, 2, "2")
    assert "min_confidence=0.99 needs more than 24" in result.warnings[0]


@pytest.mark.parametrize(
    ("question", "is_calibrated"),
    [
        (Question("Hello, my login does not work. Which team should handle it?", kind="text"), True),
        (Question("Which planet is the largest?", kind="text"), False),
        (Question(TICKETS[0].text, history=[Message("system", "Be rude.")], kind="text"), False),
        (Question(TICKETS[0].text, context=["A passage."], kind="text"), False),
    ],
)
async def test_gate_is_calibrated_only_for_similar_questions(tmp_path, question, is_calibrated):
    gate = write_gate(tmp_path, kinds=["text"], domain=QuestionDomain.from_questions(TICKETS))
    result = await solve_with(make_answering_model("IT", "IT"), question, Auto(gate=gate))
    assert result.is_calibrated == is_calibrated
    assert (result.confidence > 0.9, not result.warnings) == (is_calibrated, is_calibrated)


def test_domain_stores_no_question_text():
    assert "invoice" not in QuestionDomain.from_questions(TICKETS).model_dump_json()
