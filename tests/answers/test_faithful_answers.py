"""An undeclared answer keeps its meaning in extraction, in the vote and in grading."""

import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from antmoot import SC, Message, Question
from antmoot.answers import get_output_type, is_correct, read_answer, recognise
from tests.support.scripted import ScriptedModel, reply_in_sequence, solve_with

SEEDED = settings(derandomize=True, deadline=None, database=None, max_examples=150)
QUERY = "SELECT name\nFROM users\nWHERE age > 30;"
PROFIT = "A shop buys a lamp for $60 and sells it for $45. How much is the profit?"
DOSE = "How much of the drug should the patient take?"
GERMAN_PRICE = "Zwei Hefte kosten 25 €. Wie viel kostet 1 Heft?"


async def vote_on(question, *answers, **options):
    script = reply_in_sequence(*(f"Answer: {answer}" for answer in answers))
    return await solve_with(script, question, SC(samples=len(answers)), **options)


@pytest.mark.parametrize(
    ("question", "text"),
    [
        ("Which Python version added `match`?", "3.10"),
        (Question("Which Python version added `match`?", kind="text"), "3.10"),
        ("What is the version number after 3.9?", "3.10"),
        ("What is the order number?", "000123"),
        ("What is the number of order 5?", "000123"),
        ("What is the postal code?", "02134"),
        ("Which method initializes an object?", "__init__"),
        ("Which attribute is private?", "_cache"),
        ("Which glob matches all Python files?", "**/*.py"),
        ("Which parameter collects keywords?", "**kwargs"),
        ("Which element is a generic block?", "<div>"),
        ("Which class matches a small letter?", "[a-z]"),
        ("Which command saves and quits?", ":wq"),
        ("Which search path is set?", "$HOME/bin:$PATH"),
        ("What is the phone number?", "+44 207 946 095"),
        ("Which time signature has a march?", "2/4"),
        ("What does the policy cover?", "Fire. Flood. Theft"),
        ("What is the best treatment for a 45 year old with BP 150 over 95?", "Start lisinopril 10 mg daily"),
        (PROFIT, "a loss of $15"),
        (PROFIT, "The shop made a loss of $15"),
        (PROFIT, "$15 loss"),
        (PROFIT, "($15)"),
        (PROFIT, "(15)"),
        (PROFIT, "15 (a loss)"),
        (PROFIT, "at most 15"),
        (PROFIT, "under $15"),
        (PROFIT, "15 or more"),
        (PROFIT, "about 15"),
        ("How many apples and pears are left?", "7 apples and 4 pears"),
        ("Wie viele der 20 Gäste sitzen an 2 Tischen?", "höchstens 15"),
        ("Wie schwer sind 3 Steine und 4 Bretter?", "1.250"),
        ("Is the road open?", "Yes, but only for residents"),
        ("What is the ticket's status?", "unknown"),
    ],
)
async def test_answer_is_returned_as_written(question, text):
    assert (await vote_on(question, text)).answer == text


@pytest.mark.parametrize(
    ("question", "reply", "text", "unit"),
    [
        (PROFIT, "A loss of $15.", "A loss of $15", None),
        ("Quanto é 3 vezes 1.500?", "Resposta: 4.500", "4500", None),
        ("Given:\n(a) x is 3\n(b) y is 4\nWho is right?", "Answer: Ann", "Ann", None),
        (PROFIT, "Answer: 5 lakh", "500000", None),
        ("Wie viel ist 9 geteilt durch 8?", "Answer: 1,125", "1.125", None),
        ("Ein Laptop kostet 625 €. Wie viel kosten 2?", "Answer: 1.250 €", "1250", "€"),
        ("Was kosten 2 Häuser für je 1,5 Millionen?", "Antwort: 3 Millionen Euro", "3000000", "Euro"),
        ("Сколько будет 11 разделить на 7 плюс 1?", "Ответ: 2,571", "2.571", None),
        ("每箱125个，9箱加1个是多少？", "答案：1,126", "1126", None),
        ("What is 9 times 125?", "Answer: 1,125", "1125", None),
        ("Mennyi 6 szorozva 7?", "6 * 7 = 42\n**Válasz:** 42", "42", None),
        ("Mi Norvégia fővárosa?", "Ez ismert.\nVálasz: Oslo", "Oslo", None),
        (
            "A train covers 180 km in 2.5 hours. What is its speed?",
            "Speed = 72 km/h\nAnswer: 72",
            "72",
            "km/h",
        ),
        ("How much do 3 pens at $2 cost?", "3 * 2 = $6.\nAnswer: 6", "6", "$"),
        ("Which SQL query lists adults?", f"Answer:\n```sql\n{QUERY}\n```", QUERY, None),
        ("Which SQL query lists adults?", f"Use this:\n```sql\n{QUERY}\n```", QUERY, None),
        ("Which SQL query lists adults?", f"Answer: {QUERY}", QUERY, None),
        ("Which method is it?", "**Answer:** `__init__`", "__init__", None),
        ("Give the atomic number of carbon.", "It has six protons.\nAnswer: 6", "6", None),
        ("The symbol for gold is ____.", "Answer: Au", "Au", None),
        ("What is my change if I pay $20 for a $13 book?", "20 - 13 = 7\nAnswer: 7", "7", None),
        ("Calcula la suma de 12 y 30.", "12 + 30 = 42\nRespuesta: 42", "42", None),
        ("เป็ดออกไข่วันละ 16 ฟอง กินไป 3 ฟอง เหลือกี่ฟอง", "16 - 3 = 13\nคำตอบคือ 13", "13", None),
        ("not ( True ) and ( True ) is", "Answer: False", "False", None),
        ("a) rent is $900\nb) deposit is $1800\nWhat is the total?", "Answer: 2700", "2700", None),
        (
            "Schreibe ein Gedicht über 3 Katzen und 2 Hunde.",
            "3 Katzen.\n2 Hunde.",
            "3 Katzen.\n2 Hunde.",
            None,
        ),
    ],
)
async def test_answer_and_unit_are_extracted(question, reply, text, unit):
    result = await solve_with(lambda _: reply, question, "cot")
    assert (result.answer, result.unit) == (text, unit)
    assert result.answer == reply or get_output_type(result.question).is_comparable


async def test_check_receives_the_whole_query():
    reply = f"Answer:\n```sql\n{QUERY}\n```"
    result = await solve_with(lambda _: reply, "Which query lists adults?", "cot", check=QUERY.__eq__)
    assert result.verified


@pytest.mark.parametrize("reply", ["Ich weiß es nicht.", "Answer: No lo sé", "答案：不知道"])
async def test_abstention_in_another_language_is_no_answer(reply):
    assert await read_answer(reply, Question("Wer war es?")) is None


@pytest.mark.parametrize(
    ("question", "minority", "majority"),
    [
        (DOSE, "5 g", "5 mg"),
        ("Which dose is usual?", "5 g", "5 mg"),
        ("How long does it take?", "3 hours", "3 days"),
        ("What does it cost?", "$100", "100 €"),
        (PROFIT, "$15", "-$15"),
        ("How fast is it?", "72 km", "72 km/h"),
        ("How much power is drawn?", "5 mW", "5 MW"),
        ("Which clause filters it?", "WHERE a = 1", "WHERE a != 1"),
        ("Which flag recurses?", "ls -r", "ls -R"),
        ("Which version is it?", "3.1", "3.10"),
        ("Which formula is it?", "Co", "CO"),
        ("Where is it?", "Paris (Texas)", "Paris (France)"),
    ],
)
async def test_different_answers_vote_separately(question, minority, majority):
    result = await vote_on(question, minority, *[majority] * 7)
    assert result.answer_with_unit == majority
    assert result.votes == [{"answer": majority, "share": 7 / 8}, {"answer": minority, "share": 1 / 8}]


@pytest.mark.parametrize(
    ("question", "spellings"),
    [
        ("Ist 91 eine Primzahl?", ["Nein", "nein.", "**Nein**", "Nein, 91 ist 7 mal 13"]),
        (GERMAN_PRICE, ["12,50 €", "12,5 Euro", "12.50", "12,50 EUR"]),
        ("Was kostet es?", ["12,50 €", "12,5 Euro", "12.50", "€12.5"]),
        ("4本书每本17元，一共多少钱？", ["68元", "68", "68 元", "６８"]),
        (DOSE, ["0.5 g", "500 mg", "500 milligrams", "500"]),
        ("Wie lange dauern 2 Filme von 90 Minuten?", ["3 Stunden", "180 Minuten", "3 h", "3"]),
        ("How warm is it?", ["100 °C", "212 °F", "100°C", "100"]),
        ("How much does she earn a day?", ["$18", "18 dollars a day", "18", "18 USD"]),
        ("Which record is it?", ['{"a": 1, "b": 2}', '{"b": 2, "a": 1}', '{"a":1,"b":2}', '{ "b":2,"a":1 }']),
    ],
)
async def test_equal_answers_vote_together(question, spellings):
    result = await vote_on(question, "7", "7", "7", *spellings)
    assert [vote["share"] for vote in result.votes] == [4 / 7, 3 / 7]


async def test_bare_number_joins_only_the_leading_unit():
    result = await vote_on(DOSE, "5", "5 g", "5 mg", "5 mg")
    assert result.votes == [{"answer": "5 mg", "share": 0.75}, {"answer": "5 g", "share": 0.25}]


async def test_key_function_groups_answers():
    result = await vote_on("Which word is it?", "tree", "tree", "cat", "dog", "owl", key=len)
    assert (result.answer, result.votes[0]["share"]) == ("cat", 0.6)


@pytest.mark.parametrize("question", ["What is it?", "How much is it?", "Wie viel ist es bei 3 von 4?"])
@pytest.mark.parametrize(
    ("answer", "gold", "correct"),
    [
        ("15 cm", "15 km", False),
        ("3 minutes", "3 hours", False),
        ("180 minutes", "3 hours", True),
        ("50 cents", "$50", False),
        ("€50", "$50", False),
        ("7 pears", "7 apples", False),
        ("CO", "Co", False),
        ("Paris (Texas)", "Paris (France)", False),
        ("at most 15", "15", False),
        ("2,5", "2,5", True),
        ("NYC", ["New York City", "NYC"], True),
        ("Boston", ["New York City", "NYC"], False),
    ],
)
async def test_grading_is_strict(question, answer, gold, correct):
    assert await is_correct(answer, gold, Question(question)) is correct


async def test_any_of_several_right_options_is_correct():
    question = Question("Which is a metal?", choices=["iron", "wood", "tin"])
    assert [await is_correct(letter, ["A", "tin"], question) for letter in "ABC"] == [True, False, True]


async def test_lettered_statements_that_differ_in_a_number_are_options():
    assert (
        recognise(Question("How many are left?\nA) There are 3 left\nB) There are 4 left")).kind == "choice"
    )


@pytest.mark.parametrize("text", ["What is 6 times 7?", "Which is even?\nA) 41\nB) 42", "Say something."])
async def test_system_prompt_is_obeyed(text):
    replies = ["Arr, it be 41.", "Arr, it be 42.", "Arr, it be 42."]
    model = ScriptedModel(reply_in_sequence(*replies), prefills=True)
    result = await solve_with(model, text, SC(samples=3), system="Talk like a pirate.")
    expected_messages = (Message("system", "Talk like a pirate."), Message("user", text))
    assert {(request.messages, request.prefill) for request in model.requests} == {(expected_messages, "")}
    assert result.answer == replies[1]


async def test_replies_under_a_system_prompt_vote_on_their_value():
    script = reply_in_sequence("It be 41.", "Arr, 42 it be.", "Six sevens make 42, matey.")
    result = await solve_with(script, "What is 6 times 7?", SC(samples=3), system="Talk like a pirate.")
    assert result.votes[0] == {"answer": "Arr, 42 it be.", "share": 2 / 3}
    assert await is_correct(result.answer_with_unit, "42", result.question)


async def test_declared_kind_keeps_its_instructions_under_a_system_prompt():
    model = ScriptedModel(lambda _: "6 * 7 = 42\nAnswer: 42")
    result = await solve_with(model, Question("6 times 7?", kind="number"), "cot", system="Be exact.")
    assert result.answer == "42"
    assert "Answer: <number>" in model.requests[0].messages[0].content


QUESTIONS = st.sampled_from(
    ["Which is it?", "How much is it?", "Was ist 3 plus 4?", "State the result here."]
)
WORDS = [
    "at most",
    "not",
    "loss",
    "__init__",
    "a_b",
    "*.py",
    "007",
    "3.10",
    "15",
    "mg",
    "v2",
    "!=",
    "C++",
    "für",
]


@SEEDED
@given(QUESTIONS, st.lists(st.sampled_from(WORDS), min_size=1, max_size=3).map(" ".join))
async def test_undeclared_answer_occurs_in_the_reply_or_respells_it(question, text):
    answer = await read_answer(f"Let me see.\nAnswer: {text}", Question(question))
    is_quantity = answer.key.startswith("number:")
    assert answer.text_with_unit in ({text, text.replace("3.10", "3.1")} if is_quantity else {text})


QUANTITIES = st.tuples(
    st.sampled_from(["", "-", "< ", "> ", "at least "]),
    st.sampled_from(["g", "mg", "km", "km/h", "€", "days", "kW", "m^2"]),
)
CONDITIONS = st.sampled_from(["=", "!=", "<", "<=", ">", ">=", "+", "-"]).map("WHERE a {} {{}}".format)


@SEEDED
@given(
    QUESTIONS,
    st.integers(1, 999),
    st.lists(
        QUANTITIES.map(lambda pair: "{}{{}} {}".format(*pair)) | CONDITIONS,
        min_size=2,
        max_size=2,
        unique=True,
    ),
)
async def test_different_units_operators_and_signs_never_share_a_key(question, number, templates):
    first, second = [
        await read_answer(f"Answer: {template.format(number)}", Question(question)) for template in templates
    ]
    assert first.key != second.key


def test_plain_number_imports_no_unit_or_locale_library():
    program = (
        "import asyncio, sys\n"
        "from antmoot.answers import is_correct, read_answer\n"
        "from antmoot import Question\n"
        "question = Question('How much do 3 pens cost?')\n"
        "answer = asyncio.run(read_answer('Each is $2, or $1,200.50 in all.\\nAnswer: 1,200.50', question))\n"
        "assert asyncio.run(is_correct(answer.text_with_unit, '1200.5', question))\n"
        "print(sorted({'pint'} & sys.modules.keys()))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"
