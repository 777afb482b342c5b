"""The words and symbols around a value stay in the answer, and distinguish it in votes and grades."""

import pytest

from antmoot import SC, Question
from antmoot.answers import is_correct
from tests.support.scripted import reply_in_sequence, solve_with

PROFIT = "Mara buys a bike for $300 and sells it for $260. What is her profit?"
DISTANCE = "Tom walks 8 km north and 3 km south. How far is he from the start?"
QUERY = "Table t2 has 500 rows, 3 columns and 2 indexes. What query gets the total for user 5?"
PRICE = "4本书每本17元，一共多少钱？"
WHICH = "Which one is it?"


async def vote_on(question, *answers):
    script = reply_in_sequence(*(f"Answer: {answer}" for answer in answers))
    return await solve_with(script, question, SC(samples=len(answers)))


@pytest.mark.parametrize(
    ("question", "text"),
    [
        ("What is the sum of 0x1F and 1 in hex?", "0x20"),
        (QUERY, "SELECT total FROM t2 WHERE id = 5"),
        (QUERY, "df[df.id == 5]"),
        (QUERY, "120/80"),
        (QUERY, "1e10"),
        (QUERY, "555 123 456"),
        (QUERY, "2 + 3 = 5 and 4 more"),
        (WHICH, "git add ."),
        (WHICH, "cd .."),
        (WHICH, "$?"),
        (WHICH, "5 (at most)"),
        ("May I sign?", "Yes, provided that a witness attends"),
        ("Is the drug safe?", "No. Except in the third trimester"),
        (PROFIT, "40, not including tax"),
        (PROFIT, "40 (this is the amount that she lost)"),
        (PROFIT, "CA$40"),
        (DISTANCE, "5 km north"),
        ("Tom has 5 fewer cards than Ann, who has at least 20. How many does Tom have?", "at least 15"),
        ("The loss was 10 in May and the gain 4 in June. What is the total profit?", "a loss of 6"),
        ("Wie hoch ist der Gewinn bei 60 € Kosten und 45 € Erlös?", "15 € Verlust"),
    ],
)
async def test_answer_retains_its_qualifier(question, text):
    assert (await vote_on(question, text)).answer_with_unit == text


@pytest.mark.parametrize(
    ("question", "reply", "expected"),
    [
        (PROFIT, "She paid 300 and got 260.\nShe made a loss of $40.", "She made a loss of $40"),
        (PROFIT, "She got 40 more.\nShe made a profit of $40.", "$40"),
        (PROFIT, "Answer: profit = 40", "40"),
        ("Is Mars a planet?", "Answer: Yes, Mars is a planet.", "Yes"),
        ("27 : 8 = ?", "Antwort: 3,375", "3.375"),
        (PRICE, "答案：六十八元", "68 元"),
        (PRICE, "答案：1万2000", "12000"),
        (PRICE, "答案：两亿三千万零五", "230000005"),
        (PRICE, "答案：一百五", "一百五"),
        (PRICE, "答案：三四元", "三四元"),
        (PRICE, "答案：五千克", "五千克"),
        (PRICE, "答案：三分之一", "三分之一"),
        ("27 * 125 = ?", "Answer: 3,375", "3375"),
        ("Who wrote Emma?", "Answer: Austen<seed:eos>", "Austen"),
        ("Who wrote Emma?", "Answer: Austen[|endofturn|]", "Austen"),
    ],
)
async def test_answer_is_reduced_only_without_loss(question, reply, expected):
    assert (await solve_with(lambda _: reply, question, "cot")).answer_with_unit == expected


@pytest.mark.parametrize(
    ("question", "first", "second"),
    [
        (PROFIT, "40 (loss)", "40 (gain)"),
        (PROFIT, "$40 loss", "$40 gain"),
        (PROFIT, "$40 loss", "$40"),
        (PROFIT, "5%", "5 kg"),
        (DISTANCE, "5 km north", "5 km south"),
        (QUERY, "SELECT total FROM t2 WHERE id = 5", "DELETE FROM t2 WHERE id = 5"),
        (WHICH, "5 mM", "5 mm"),
        (WHICH, "5 mS", "5 ms"),
        (WHICH, "120/80", "150/100"),
        (WHICH, "x = 1", "y = 1"),
        (WHICH, "./a", "../a"),
        (WHICH, "%d", "%D"),
        (WHICH, "userid", "userId"),
        (WHICH, "f'(x)", "f(x)"),
        (WHICH, "má", "mà"),
        (WHICH, "safe (not tested)", "safe (tested)"),
    ],
)
async def test_qualifier_separates_votes_and_grades(question, first, second):
    assert len((await vote_on(question, first, second, second)).votes) == 2
    assert not await is_correct(first, second, Question(question))


@pytest.mark.parametrize(
    ("question", "first", "second"),
    [
        (DISTANCE, "5 km from the start", "5 km"),
        (PROFIT, "$40 profit", "$40"),
        ("How warm is it?", "5 degrees Celsius", "5 °C"),
        (WHICH, "≤ 5", "<= 5"),
        (WHICH, "«Faust»", "Faust"),
        (WHICH, "「東京」", "東京"),
        (WHICH, "Bogotá (Colombia)", "Bogotá"),
        (WHICH, "Gödel", "Godel"),
        (WHICH, "x = 1", "1"),
        (WHICH, "2/4", "1/2"),
        ("¿Es Madrid la capital?", "¡Sí!", "sí"),
    ],
)
async def test_spellings_share_votes_and_grades(question, first, second):
    assert len((await vote_on(question, first, second)).votes) == 1
    assert await is_correct(first, second, Question(question))


async def test_minority_qualifier_does_not_replace_the_majority_spelling():
    assert (await vote_on(PROFIT, "40 loss", "40", "40")).answer_with_unit == "40"


@pytest.mark.parametrize("answer", ["26 dollars daily", "$26 daily", "26 euros en total", "$26 profit"])
async def test_word_that_cannot_reverse_the_sign_is_graded_correct(answer):
    assert await is_correct(answer, "26", Question(PROFIT))
