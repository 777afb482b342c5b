import json
from pathlib import Path

import pytest

from antmoot.answers import exact_match, is_correct, is_gradable, read_answer, token_f1
from antmoot.core.question import Question

CASES = [json.loads(line) for line in Path(__file__).with_name("cases.jsonl").read_text().splitlines()]
GASES = ("copper", "granite", "helium", "maple")


@pytest.mark.parametrize("case", CASES, ids=[case["why"] for case in CASES])
async def test_is_correct_handles_edge_cases(case):
    question = Question("What is it?", choices=case.get("choices", ()), kind=case["kind"])
    answer = await read_answer(case["response"], question)
    assert await is_correct(answer and answer.text, case["gold"], question) is case["correct"]


@pytest.mark.parametrize("kind", ["number", "math", "text", "open"])
@pytest.mark.parametrize(
    ("answer", "gold", "correct"),
    [
        ("7", "7.0", True),
        ("1200", "1,200", True),
        ("18", "$18", True),
        ("18", " 18 dollars\n", True),
        ("18", "She sells 16 - 7 = <<16-7=9>>9 eggs.\nShe makes 9 * 2 = $18.\n#### 18", True),
        ("9", "She sells 16 - 7 = <<16-7=9>>9 eggs.\nShe makes 9 * 2 = $18.\n#### 18", False),
        ("3/8", r"So it is $\boxed{\frac38}$.", True),
        ("1/3", "0.333333333333333", True),
        ("0.33", "1/3", False),
        ("1/3", r"0.\overline{3}", True),
        (r"-2.1\overline{6}", "-13/6", True),
        (r"0.\overline{3}", "0.3", False),
        ("24", "2 dozen", True),
        ("35", "35%", True),
        ("0.35", "35%", True),
        ("35%", "35", True),
        ("35", "0.35", False),
        ("15 centimetres", "15 cm", True),
        ("15 hours", "15 minutes", False),
        ("-5", "5", False),
        ("2√3", r"\sqrt{12}", True),
        ("3:45 pm", "3:45 P.M.", True),
        ("3", "3:45 pm", False),
        ("tuesday", "Tuesday.", True),
        ("unknown", "Unknown", True),
        (None, "0", False),
        ("", "", False),
    ],
)
async def test_is_correct_accepts_gold_notations(answer, gold, correct, kind):
    assert await is_correct(answer, gold, Question("What is it?", kind=kind)) is correct


@pytest.mark.parametrize(("kind", "correct"), [("number", True), ("math", True), ("text", False)])
async def test_leading_zero_matters_only_in_text(kind, correct):
    assert await is_correct("70", "070", Question("What is it?", kind=kind)) is correct


@pytest.mark.parametrize("gold", ["C", "c", "(c)", " C. ", "Helium", "C) helium"])
async def test_choice_is_graded_by_letter_or_text(gold):
    question = Question("Which is a gas?", choices=GASES)
    assert [await is_correct(letter, gold, question) for letter in "ABCD"] == [False, False, True, False]


@pytest.mark.parametrize(
    ("answer", "gold", "exact", "f1"),
    [
        ("The Eiffel Tower!", "eiffel tower", True, 1),
        ("South Dakota", "North Dakota", False, 0.5),
        ("new york new york", "New York City", False, 4 / 7),
        ("yes it is", "yes", False, 0),
        ("1.5", "15", True, 1),
        ("", "The The", True, 0),
        (None, "The The", False, 0),
    ],
)
def test_hotpot_metrics_match_reference_script(answer, gold, exact, f1):
    assert exact_match(answer, gold) is exact
    assert token_f1(answer, gold) == pytest.approx(f1)


@pytest.mark.parametrize(
    ("answer", "gold", "correct"), [("Yes", "TRUE", True), ("false", "no", True), ("No", "true", False)]
)
async def test_boolean_gold_matches_yes_and_no(answer, gold, correct):
    assert await is_correct(answer, gold, Question("Is ice cold?")) is correct


@pytest.mark.parametrize("gold", [None, "", "N/A", "n/a.", "#N/A"])
def test_is_gradable_rejects_abstentions(gold):
    assert not is_gradable(gold, Question("Who wrote it?"))


@pytest.mark.parametrize(
    ("gold", "question"),
    [
        ("0", "How many?"),
        ("None", "Which of them?"),
        ("Na", "Sodium?"),
        ("Unknown", "Who wrote it?"),
        ("Unknown", "Is it?\nA) Yes\nB) Unknown"),
    ],
)
def test_is_gradable_accepts_other_gold_answers(gold, question):
    assert is_gradable(gold, Question(question))
