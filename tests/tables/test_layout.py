"""Which columns are sent, and which hold the gold answers."""

import pytest

from antmoot.core.errors import InputError
from antmoot.tables import Columns, QuestionSource, describe_table, open_table

WORD_PROBLEMS = [
    ("Dan had 76 marbles. He lost 25 at school.", "How many are left?", 51),
    ("A baker made 12 pies and 30 buns.", "How many items did she make?", 42),
]
STORIES = [
    (
        "Mira left the harbour at dawn, and by noon her small boat had reached the lighthouse.",
        "Who sailed?",
        "Mira",
    ),
    (
        "The old clock in the hall stopped on the very day that Tomas came home from the war.",
        "What broke?",
        "clock",
    ),
]
CHINESE = [
    ("小明有五个苹果，他给了妹妹两个。", "小明还剩几个苹果？", 3),
    ("公园里有八棵树，工人又种了四棵。", "公园里现在有几棵树？", 12),
]
TABLES = [
    ("Item | Price\npen | $2\nink | $5", "How much is a pen?", 2),
    ("Day | Sales\nMon | 4\nTue | 9", "Best day?", "Tue"),
]
TICKETS = [
    ("Charged twice", "Rate its urgency from 1 to 5.", 4),
    ("Nice logo", "Rate its urgency from 1 to 5.", 1),
]


@pytest.mark.parametrize(
    ("name", "examples"),
    [
        ("Body", WORD_PROBLEMS),
        ("text", STORIES),
        ("Erzählung", STORIES),
        ("材料", CHINESE),
        ("table", TABLES),
        ("c7", TICKETS),
    ],
)
def test_unsent_passage_stops_the_run_by_name(name, examples):
    rows = [{name: passage, "question": question, "answer": gold} for passage, question, gold in examples]
    with pytest.raises(InputError, match=f"--context-column '{name}'"):
        QuestionSource(rows).open_table()
    for context, expected in [(name, (examples[0][0],)), ("", ())]:
        first_row, _ = QuestionSource(rows, Columns(context=context)).open_table()
        assert first_row.question.context == expected


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("id", ["a-17", "b-18"]),
        ("topic", ["Grade 3 word problems about apples"] * 2),
        ("Notiz", ["Von Anna am Montag geprüft.", "Aus dem alten Lehrbuch übernommen."]),
        (
            "Lösungsweg",
            ["Tom has 3 + 4 = 7 apples now.", "She starts with 9 apples and eats 2, so 7 remain."],
        ),
        ("Equation", ["( 3.0 + 4.0 )", "( 9.0 - 2.0 )"]),
        ("gold_explanation", ["Adding the apples that he has to those he buys gives seven in all."] * 2),
        ("meta", [{"source": "workbook", "page": 3}, {"source": "workbook", "page": 4}]),
    ],
)
def test_metadata_and_solutions_are_not_sent(name, cells):
    questions = [
        "Tom has 3 apples and buys 4. How many has he?",
        "Ann has 9 apples and eats 2. How many remain?",
    ]
    rows = [
        {"question": question, name: cell, "answer": 7}
        for question, cell in zip(questions, cells, strict=True)
    ]
    table = QuestionSource(rows).open_table()
    assert [(row.question.text, row.question.context) for row in table] == [(text, ()) for text in questions]
    assert describe_table(table) == [
        f"Columns: question 'question'; gold 'answer'; not sent '{name}'",
        "Output type: number (inferred)",
    ]


@pytest.mark.parametrize("columns", [Columns(), Columns(question="instruction"), Columns(question="input")])
def test_instruction_and_input_are_both_sent(columns):
    rows = [
        {"instruction": "Translate into French.", "input": "Good morning", "output": "Bonjour"},
        {"instruction": "Name a colour.", "input": "", "output": "red"},
    ]
    texts = [row.question.text for row in open_table(rows, columns=columns)]
    assert texts == ["Translate into French.\n\nGood morning", "Name a colour."]


def test_context_accepts_several_columns():
    [row] = open_table([{"question": "q", "a1": "x", "a2": "y"}], columns=Columns(context="a1,a2"))
    assert row.question.context == ("x", "y")


@pytest.mark.parametrize(
    "content",
    [
        "Item,Format\nlogo,png\nmap,svg\n\nnotes,text\nlist,csv\n",
        "Item,Format\nlogo,png\nmap,svg\n\nsurvey,question\nlist,csv\n",
        "Item,Format,Use\nlogo,png,web\nnotes,text,label\nlist,csv,mail\n",
        "Frage\nWer?\nWo?\ntext\nWann?\n",
    ],
)
def test_header_is_not_taken_from_a_data_row(tmp_path, content):
    (tmp_path / "q.csv").write_text(content)
    with pytest.raises(InputError, match="no question column"):
        open_table(tmp_path / "q.csv")


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ({"answer": None, "label": "B", "options": ["x", "y"]}, ["B"]),
        ({"answer": None, "answer_number": 18, "equation_solution": None}, ["18"]),
        ({"answer": ["1972", "December 1972"]}, ["1972", "December 1972"]),
        ({"answer": "['Bobby Scott', 'Bob Russell']"}, ["Bobby Scott", "Bob Russell"]),
        ({"answer": {"aliases": ["NYC", "New York"], "value": "New York", "type": "x"}}, ["New York", "NYC"]),
        (
            {"answers": {"text": ["Denver", "Denver", "Broncos"], "answer_start": [1, 1, 8]}},
            ["Denver", "Broncos"],
        ),
        ({"answers": [{"text": "Denver", "answer_start": 1}]}, ["Denver"]),
        ({"answer": "UK", "answer_aliases": ["Britain"]}, ["UK", "Britain"]),
        ({"answer": "[1, 2]"}, ["[1, 2]"]),
        ({"answer": "[3]"}, ["[3]"]),
        ({"answer": [0, 2], "options": ["x", "y", "z"]}, ["A", "C"]),
        ({"answer": "A, C", "options": ["x", "y", "z"]}, ["A", "C"]),
        ({"answer": "AC", "options": ["DC", "AC", "z"]}, ["B"]),
    ],
)
def test_gold_shapes_give_the_accepted_answers(cells, expected):
    [row] = open_table([{"question": "q", **cells}], graded=True)
    assert row.accepted_answers == expected


@pytest.mark.parametrize(("gold", "cause"), [([2, 3], "list of 2 values"), ({"date": "now"}, "--schema")])
def test_structured_gold_is_not_read_as_aliases(gold, cause):
    with pytest.raises(InputError, match=cause):
        open_table([{"question": "q", "answer": gold}], graded=True)
