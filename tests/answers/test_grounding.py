"""Strings of an extracted record that have no basis in the input."""

import json

import pytest

from antmoot import Message, Question
from antmoot.answers.grounding import find_ungrounded_fields
from tests.support.scripted import ScriptedModel, solve_with

SCHEMA = {"type": "object", "properties": {"status": {"enum": ["paid", "open"]}}}
TEXT = "Acme billed us on March 5, 2024, from Zürich. Call 555-123-4567."


def make_question(text=TEXT, **fields):
    return Question(text, kind="json", json_schema=SCHEMA, **fields)


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        ({"vendor": "ACME", "lines": [{"item": "Consulting"}]}, {"/lines/0/item"}),
        ({"vendor": "Acme Inc.", "day": "05", "date": "2024-03-05"}, set()),
        ({"vendor": "Acme", "city": "Zurich", "phone": "5551234567"}, set()),
        ({"vendor": "Acme", "status": "open", "total": 99, "note": "", "due": None}, set()),
        ({"title": "A poem", "status": "paid"}, set()),
    ],
    ids=["invented", "reformatted", "respelled", "exempt", "not an extraction"],
)
def test_find_ungrounded_fields(record, expected):
    assert find_ungrounded_fields(record, make_question()) == expected


def test_input_is_every_text_but_the_system_prompt():
    history = [Message("system", "For example, Globex."), Message("user", "I am in Lyon.")]
    question = make_question("我叫王芳", history=history, context=["Invoice 17"])
    record = {"vendor": "Globex", "city": "Lyon", "name": "王芳", "id": "17", "country": "法国"}
    assert find_ungrounded_fields(record, question) == {"/vendor", "/country"}


async def test_ungrounded_field_lowers_confidence_and_costs_no_call():
    async def extract_record(city):
        model = ScriptedModel(lambda _: json.dumps({"vendor": "Acme", "city": city}))
        return await solve_with(model, make_question(), "auto")

    grounded, invented = await extract_record(None), await extract_record("Paris")
    assert invented.field_confidence == pytest.approx({"/vendor": 2.5 / 3, "/city": 2.5 / 4})
    assert (grounded.confidence, invented.confidence) == pytest.approx((2.5 / 3, 2.5 / 4))
    assert grounded.usage.calls == invented.usage.calls == 2


@pytest.mark.parametrize(
    ("text", "types", "expected"),
    [
        (TEXT, ["string", "null"], None),
        (TEXT, "string", "null"),
        ("I am Mr Null.", ["string", "null"], "null"),
    ],
)
async def test_quoted_null_is_a_missing_value_unless_it_may_be_meant(text, types, expected):
    question = Question(text, kind="json", json_schema={"type": "array", "items": {"type": types}})
    result = await solve_with(ScriptedModel(lambda _: '["null", "a"]'), question, "cot")
    assert result.value == [expected, "a"]
