"""The label output type, and the declaration of outputs."""

from enum import Enum
from typing import Literal

import pytest

from antmoot import SC, Question, Reply, Usage
from antmoot.answers import is_correct
from antmoot.answers.declaration import declare_output
from antmoot.core.errors import InputError
from tests.support.scripted import ScriptedModel, reply_in_sequence, solve_with

LABELS = ["billing", "Bug", "card_arrival", "unknown", "C", "C#", "C++", "000", "退款"]


class Severity(Enum):
    LOW = "low"
    HIGH = "high"


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        *((label, label) for label in LABELS),
        ("BUG.", "Bug"),
        ("**Card arrival**", "card_arrival"),
        ("c#", "C#"),
        ('{"label": "billing"}', "billing"),
        ("Kategorie: billing", "billing"),
        ("The category is billing.", "billing"),
        ("billing\n\nThe customer was charged twice, which is not a bug.", "billing"),
        ("Options: bug\nAnswer: unknown", "unknown"),
        ("<think>bug</think>退款。", "退款"),
        ("This is not billing.", None),
        ("billing or bug", None),
        ("billing\nbug", None),
        ("debugging", None),
        ("0", None),
    ],
)
async def test_label_is_returned_as_the_user_spelled_it(reply, expected):
    assert (await solve_with(lambda _: reply, "A ticket", "cot", output=LABELS)).answer == expected


async def test_label_prompt_shares_everything_before_the_row():
    model = ScriptedModel(lambda _: "Bug")
    for ticket in ("How many invoices are there?", "Write me a poem"):
        await solve_with(model, ticket, "cot", output=LABELS, system="You triage tickets.")
    first, second = model.requests
    assert first.messages[:-1] == second.messages[:-1]
    assert "\n".join(LABELS) in first.messages[0].content
    assert first.messages[-1].content == "How many invoices are there?"
    assert first.allowed_texts == tuple(LABELS)


@pytest.mark.parametrize(
    ("output", "reply", "expected"),
    [(Severity, "High", Severity.HIGH), (Literal[1, 2], "2", 2), (["a", "b"], "b", "b")],
)
async def test_label_value_has_the_declared_type(output, reply, expected):
    assert (await solve_with(lambda _: reply, "A ticket", "cot", output=output)).value == expected


def build_reply(label, probability):
    return Reply(label, Usage(calls=1), labels={label: probability})


async def test_label_probability_outweighs_a_narrow_majority():
    script = reply_in_sequence(build_reply("Bug", 0.2), build_reply("Bug", 0.2), build_reply("billing", 0.7))
    assert (await solve_with(script, "A ticket", SC(samples=3), output=LABELS)).answer == "billing"


@pytest.mark.parametrize(("probability", "expected_calls"), [(0.9, 1), (1.0, 1), (0.6, 2)])
async def test_label_probability_ends_sampling(probability, expected_calls):
    result = await solve_with(lambda _: build_reply("Bug", probability), "A ticket", "auto", output=LABELS)
    assert result.usage.calls == expected_calls


@pytest.mark.parametrize(
    ("answer", "gold", "expected"),
    [("Bug", "bug", True), ("unknown", "unknown", True), ("C", "C++", False), ("000", "0", False)],
)
async def test_label_grading(answer, gold, expected):
    assert await is_correct(answer, gold, declare_output(Question("A ticket"), LABELS)) is expected


@pytest.mark.parametrize(
    ("question", "keywords", "message"),
    [
        (Question("q"), {"output": []}, "at least one label"),
        (Question("q"), {"output": ["a", "a"]}, "given 2 times"),
        (Question("q"), {"output": ["a", " "]}, "not blank"),
        (Question("q"), {"output": "billing"}, "not a string"),
        (Question("q"), {"output": 5}, "must be a pydantic model"),
        (Question("q", kind="label"), {}, "0 labels"),
        (Question("q", kind="number"), {"output": ["a"]}, "contradicts"),
        (Question("q"), {"tools": [{"type": "web_search"}]}, "each of tools"),
        (Question("q"), {"tools": [{"name": "f", "parameters": {"type": "dict"}}]}, "tool 'f'"),
        (Question("q", tool_choice="g"), {"tools": [{"name": "f"}]}, "tool_choice 'g'"),
    ],
)
def test_declare_output_refuses_bad_input(question, keywords, message):
    with pytest.raises(InputError, match=message):
        declare_output(question, **keywords)
