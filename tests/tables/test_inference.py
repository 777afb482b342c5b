"""The position of a column and a shared template determine what is sent, and the output type."""

import pytest

from antmoot import InputError
from antmoot.tables import QuestionSource

TICKETS = ["I was charged $30 twice", "Why does it crash?", "How many seats are there?", "a) login b) reset"]


def collect_kinds(template):
    rows = [{"question": template.format(f"{ticket} {index}")} for index, ticket in enumerate(TICKETS * 3)]
    return {row.question.kind for row in QuestionSource(rows).open_table()}


def test_template_with_labels_treats_lettered_items_as_data():
    assert collect_kinds("Ordne das Ticket zu (Zahlung, Fehler, Sonstiges):\n{}") == {"text"}


def test_template_that_ends_in_its_labels_asks_for_text():
    assert collect_kinds("Review: {}\nSentiment (positive or negative):") >= {"text"}


@pytest.mark.parametrize(
    ("column", "cells"),
    [
        ("Anweisung", ["Übersetze das ins Englische."] * 2),
        ("email", ["Please send the parcel on Monday.", "Kind regards, your landlord Bob."]),
    ],
)
def test_sentence_column_is_input_only_before_the_question(column, cells):
    pairs = list(zip(cells, ["When is it due?", "Who wrote?"], strict=True))
    with pytest.raises(InputError, match=column):
        QuestionSource([{column: cell, "question": text} for cell, text in pairs]).open_table()
    assert len(QuestionSource([{"question": text, column: cell} for cell, text in pairs]).open_table()) == 2
