"""A file's system prompt, template and output type."""

from enum import Enum

import pydantic
import pytest

from antmoot.core.errors import InputError
from antmoot.core.question import Message
from antmoot.tables import Columns, QuestionSource, describe_table, open_table
from antmoot.tables.gradability import has_gradable_gold

TICKETS = {
    "The app crashes when I log in": "bug",
    "Why was I charged $20 and then $35?": "billing",
    "How many seats does the plan include?": "other",
    "My invoice is wrong.": "billing",
    "Where is the export button?": "other",
}
INSTRUCTION = "Classify this support ticket as billing, bug, or other: "
TICKET_ROWS = [{"body": body, "category": label} for body, label in TICKETS.items()]


def get_kinds(rows, **options):
    return [row.question.kind for row in QuestionSource(rows, **options).open_table()]


def test_task_applies_to_every_row(tmp_path):
    path = tmp_path / "t.csv"
    path.write_text("Export\n\nid,Subject,Body,team\n1,Refund,I paid {id} twice,Billing\n2,,,bug\n")
    source = QuestionSource(
        path, system="Triage.", template="{subject}: {body} {{x}}", labels=["billing", "bug"]
    )
    first_row, blank_row = table = source.open_table(graded=True)
    assert (first_row.question.text, blank_row.question.text) == ("Refund: I paid {id} twice {x}", "")
    assert (first_row.question.history, first_row.gold) == ((Message("system", "Triage."),), "billing")
    assert describe_table(table) == [
        "Columns: template 'Subject', 'Body'; gold 'team'; not sent 'id'",
        "Output type: label (2 labels)",
    ]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"template": "{bdy}"}, "no column is named 'bdy'.*'body', 'category'"),
        ({"template": "{body.__class__}"}, "no column is named 'body.__class__'"),
        ({"template": '{body} as {"a": 1}'}, "literal braces"),
        ({"template": "{body"}, "literal braces"),
        ({"template": "Classify."}, "no .column. placeholder"),
        ({"template": "{body} {category}", "columns": Columns(gold="category")}, "would send the gold"),
        (
            {"template": "{body}", "labels": ["bug", "x"], "columns": Columns(gold="category")},
            "row 2: .*'billing'",
        ),
        ({"template": "{body}", "labels": ["a", "b"], "output": {"type": "object"}}, "cannot both"),
        ({"template": "{body}", "labels": ["a", "b"], "kind": "number"}, "contradicts"),
        ({"template": "{body}", "labels": "bug"}, "must be a list"),
    ],
)
def test_invalid_task_is_rejected(options, cause):
    with pytest.raises(InputError, match=cause):
        QuestionSource(TICKET_ROWS, **options).open_table(graded=True)


def test_local_classes_declare_the_output():
    class Booking(pydantic.BaseModel):
        people: int

    team = Enum("Team", {"BUG": "bug", "BILLING": "billing"})
    [labelled] = QuestionSource([{"text": "x", "label": "Bug"}], output=team).open_table(graded=True)
    assert (labelled.gold, labelled.question.output_annotation) == ("bug", team)
    rows = [{"text": "x", "answer": gold} for gold in ({"people": 2}, '{"people": 2}', "{'people': 2}")]
    table = QuestionSource(rows, output=Booking).open_table(graded=True)
    assert {(row.gold, row.question.output_annotation) for row in table} == {('{"people": 2}', Booking)}


def test_fingerprint_covers_the_task_but_not_the_inferred_kind():
    rows = [{"question": "What is 2 + 2?", "answer": "4"}]
    tasks = [
        {},
        {"system": "s"},
        {"labels": ["4", "5"]},
        {"labels": ["4", "6"]},
        {"output": {"type": "integer"}},
    ]
    fingerprints = [QuestionSource(rows, **task).open_table().fingerprint for task in tasks]
    assert len(set(fingerprints)) == len(tasks)
    assert fingerprints[0] == open_table(rows).fingerprint


@pytest.mark.parametrize("has_gold", [True, False])
def test_templated_tickets_have_one_kind(has_gold):
    rows = [
        {"question": INSTRUCTION + body, "answer": gold if has_gold else ""} for body, gold in TICKETS.items()
    ]
    assert set(get_kinds(rows)) == set(get_kinds(TICKET_ROWS, template=INSTRUCTION + "{body}")) == {"text"}


@pytest.mark.parametrize(
    ("golds", "expected"),
    [
        (["42", "7"], "number"),
        (["02134", "10115"], "text"),
        (["Au", "Fe"], "text"),
        ([r"\sqrt{2}", "7"], "math"),
    ],
)
def test_gold_answers_decide_the_kind(golds, expected):
    assert get_kinds([{"question": "กรุณาตอบ", "answer": gold} for gold in golds]) == [expected] * 2


def test_mixed_file_counts_its_types():
    table = QuestionSource(["What is 2 + 2?", "What is 3 * 5?", "Write a poem about ants."]).open_table()
    assert describe_table(table)[1] == "Output types: number (inferred) 2, open (inferred) 1"


@pytest.mark.parametrize("placeholder", ["#DIV/0!", "NaN", "n/a"])
def test_placeholder_gold_is_ignored(placeholder):
    rows = [{"question": "กรุณาตอบ", "answer": gold} for gold in ("7E+00", "2.5", placeholder)]
    assert [(row.question.kind, has_gradable_gold(row)) for row in QuestionSource(rows).open_table()] == [
        ("number", True),
        ("number", True),
        ("number", False),
    ]
