"""The built-in multiple-choice policy: where it applies, and when it thinks."""

import pytest

from antmoot import Auto, Question
from antmoot.backends.embedded import DEFAULT_MODEL
from antmoot.core.ports import Capacity
from antmoot.strategies.auto.scheduler import THINKING_PROBABILITY
from tests.support.scripted import ScriptedModel, get_purposes, solve_with

QUESTION = Question(
    "Which of the following best describes what happens to water when energy from the Sun heats it?",
    ["It changes to a gas", "It changes to a solid", "Its mass increases", "Its temperature decreases"],
)
FOREIGN_QUESTION = Question("Welches Tier legt keine Eier?", ["Huhn", "Katze", "Forelle", "Krokodil"])


def make_model(glance_probabilities, name=DEFAULT_MODEL):
    model = ScriptedModel(
        lambda request: glance_probabilities if request.labels else "Water is heated.\nAnswer: A",
        name=name,
        prefills=True,
    )
    model.capacity = Capacity(default_thinking=False)
    return model


async def test_glance_and_one_agreeing_solution_suffice():
    result = await solve_with(make_model({"A": 0.95, "B": 0.05}), QUESTION, "auto")
    assert get_purposes(result)[0] == "glance"
    assert (result.answer, result.usage.calls, result.is_calibrated) == ("A", 2, True)


async def test_moderate_doubt_does_not_lead_to_thinking():
    result = await solve_with(make_model({"A": 0.6, "B": 0.4}), QUESTION, Auto(attempts=3))
    assert (result.answer, get_purposes(result)) == ("A", ["glance", "sample", "sample"])
    assert result.trace.notes[1].data["beliefs"][0]["probability"] < THINKING_PROBABILITY


async def test_disagreement_leads_to_thinking():
    result = await solve_with(make_model({"B": 0.95, "A": 0.05}), QUESTION, "auto")
    assert get_purposes(result)[:3] == ["glance", "sample", "think"]
    assert (result.answer, result.is_calibrated) == ("A", False)


@pytest.mark.parametrize(
    ("name", "question", "options"),
    [
        ("another", QUESTION, {}),
        (DEFAULT_MODEL, FOREIGN_QUESTION, {}),
        (DEFAULT_MODEL, QUESTION, {"prompt_style": "detailed"}),
        (DEFAULT_MODEL, QUESTION, {"reasoning_effort": "low"}),
    ],
)
async def test_policy_is_not_used_outside_its_training_conditions(name, question, options):
    result = await solve_with(make_model({"A": 0.95, "B": 0.05}, name), question, Auto(**options))
    assert (get_purposes(result), result.is_calibrated) == (["draft", "sample"], False)
