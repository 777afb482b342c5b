from decimal import Decimal
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from antmoot.answers import is_correct, read_answer, resolve_keys, states_answer
from antmoot.core.question import Question

SEEDED = settings(derandomize=True, deadline=None, database=None, max_examples=50)
NUMERIC_KINDS = ["number", "math", "text"]
OPTIONS = ("a red dwarf", "a red dwarf pair", "1/2", "vitamin A", "none of the above")


async def extract_answer(reply, kind="number", question="What is it?"):
    return await read_answer(
        reply, Question(question, choices=OPTIONS if kind == "choice" else (), kind=kind)
    )


async def extract_answer_text(*args):
    answer = await extract_answer(*args)
    return answer and answer.text


@pytest.mark.parametrize(
    ("reply", "text"),
    [
        ("Answer: -$1,250.50", "-1250.5"),
        ("**Answer:** **18**.", "18"),
        ("**Final Answer**:\n\n\\[\n\\frac{2}{6}\n\\]", "1/3"),
        ("### Answer\n42", "42"),
        ("Answer: $18$", "18"),
        ("Answer: x = 4", "4"),
        ("Answer: 1 1/2", "3/2"),
        ("Answer: 1½", "3/2"),
        (r"\boxed{-1\frac{1}{4}}", "-5/4"),
        (r"\boxed{\$32,\!348}", "32348"),
        (r"\boxed{\text{Answer: 5}}", "5"),
        (r"\textbf{Answer:} 5", "5"),
        (r"Answer: 1.5 \times 10^{3}", "1500"),
        ("Answer: 2.5e-3", "0.0025"),
        ("Answer: 1\u202f200", "1200"),
        ("Answer：１８", "18"),
        ("The answer is 18!", "18"),
        ("<answer>7</answer>", "7"),
        ("#### 18", "18"),
        ("Answer: <18> ✅", "18"),
        ("Answer: -0.0", "0"),
        ('{"reasoning": "The answer is 3, or \\frac{8}{2}.", "answer": "4"}', "4"),
        ('```json\n{\n "answer": 4,\n "checked": 2\n}\n```', "4"),
        ('{"answer": "\\frac{1}{2}"}', "1/2"),
        ('{"answer": "\\\\frac{1}{2}"}', "1/2"),
        ("Answer: 18\n\nQuestion: And twice that?\nAnswer: 36", "18"),
        ("Answer: 18\nIf the answer is 20, a crate was counted twice.", "18"),
        ("Answer: 18\nSo the answer is consistent with step 2.", "18"),
        ("Answer: 18\nAnswer: ...", "18"),
        pytest.param("Answer: " + "7" * 5000, "7" * 5000, id="5000 digits"),
    ],
)
async def test_marked_number_has_one_key_for_every_kind(reply, text):
    number, math, words = [await extract_answer(reply, kind) for kind in NUMERIC_KINDS]
    assert number.text == math.text == text
    assert len(set(resolve_keys([number, math, words]))) == 1


@pytest.mark.parametrize(
    ("reply", "text"),
    [
        ("Answer: 18 dollars a day", "18"),
        ("Answer: about 72 km/h", "72"),
        ("Answer: 12 cm²", "12"),
        ("Answer: twenty-one", "21"),
        ("Answer: 18 eggs in 3 days", "18 eggs in 3 days"),
        ("Answer: She has five apples.", "5"),
        ("Answer: 18 (9 eggs at $2 each)", "18"),
        ("Answer: 18, since 9 eggs sell for $2 each", "18"),
        ("Answer: 9 eggs * $2 = $18", "18"),
        ("Answer: 128 - 24 + 2 = 106", "106"),
        ("Answer: Gerald has $50 left after spending $100.", "50"),
        ("Answer: 1/2 or 0.5", "1/2"),
        ("Answer: 2^10", "1024"),
        ("Answer: 35%", "35%"),
        ("First, 5 + 3 = 8.\nA: 8", "8"),
        ("So it takes **4 litres** in 16 minutes.", "4"),
        ("She pays $5 for one and $20 for all. I hope that helps!", "20"),
        ("Answer: To begin, we count all of the 16 eggs in the box. She eats 3. That leaves 13.", "13"),
        ("The answer is found by adding.\nThat makes 12.", "12"),
        ("#### 1. Add the eggs\nThat makes 12.", "12"),
    ],
)
async def test_number_is_extracted_from_prose(reply, text):
    assert await extract_answer_text(reply, "number", "Gerald spends $100. What is left?") == text


@pytest.mark.parametrize(
    "text",
    [
        r"2\sqrt{3}", "2√3", r"3\pi", "2x + 1", "3:45 pm", "3 pm", "Tuesday", "March 3, 2024", "3 May",
        "2024-01-05", "12/31/1899", "10-15",
        "5 to 10", "between 5 and 10", "3:4", "(7, 3)", "3, 5", "2 hours 30 minutes", "two thirds",
        "two and a half", "one hundred and five", "more than 5", "Apollo 11",
        "1/0", "52_8", "5 figs and 3 pears",
    ],
)  # fmt: skip
async def test_non_scalar_text_is_not_parsed_as_number(text):
    assert await extract_answer_text(f"Answer: {text}") == text


@pytest.mark.parametrize("kind", [*NUMERIC_KINDS, "choice"])
@pytest.mark.parametrize(
    "reply",
    [
        "",
        "Answer:",
        "Answer: ...",
        "Answer: <a few words>",
        "I don't know.",
        "Answer: 5\nNo, wait.\nAnswer: I don’t know",
        "There are 5 boxes. The total cannot be determined.",
        r"Answer: 4. No, it is \boxed{\frac{1}{",
        r"\boxed{. }",
        r"Answer: \boxed{. }",
        "So far 5 + 3 =",
        '{"answer": null}',
        "<think>Answer: 5",
    ],
)
async def test_reply_without_answer_abstains(reply, kind):
    assert await extract_answer(reply, kind) is None


async def test_list_index_is_not_an_answer():
    assert await extract_answer("1. Add them.\n2. Halve that.") is None


@pytest.mark.parametrize("reply", ["Answer: 2 dozen", "She has two dozen eggs in the end."])
async def test_dozens_are_expanded_unless_requested(reply):
    assert await extract_answer_text(reply, "number", "She buys a dozen more. How many eggs has she?") == "24"
    assert await extract_answer_text(reply, "number", "How many dozens of eggs has she?") == "2"


async def test_percent_is_a_unit_only_when_requested():
    answer = await extract_answer("Answer: 35%", "number", "What percentage?")
    assert (answer.text, answer.key, answer.unit) == ("35", (await extract_answer("Answer: 35")).key, "%")
    assert (await extract_answer("Answer: 35%")).key == (await extract_answer("Answer: 0.35")).key


@pytest.mark.parametrize(
    ("reply", "letter"),
    [
        ("Answer: b", "B"),
        ("Answer: [d]", "D"),
        (r"\boxed{\text{(C)}}", "C"),
        ("Answer: A red dwarf pair", "B"),
        ("Answer: A. a red dwarf", "A"),
        ("Answer: Vitamin A", "D"),
        ("Answer: It must be vitamin A, because carrots have it", "D"),
        ("Answer: 0.5", "C"),
        ("Answer: None of the above.", "E"),
        ("The correct option is (B), not (A).", "B"),
        ("B) a red dwarf pair\nThey orbit each other.", "B"),
        ("(A) is too faint. So option C fits best.", "C"),
        ("Answer: A or B", None),
        ("Answer: (A) and (C)", None),
        ("Answer: Z", None),
        ("A is wrong.", None),
        ("A good question.", None),
        ("A. too faint\nB. too bright", None),
    ],
)
async def test_choice_is_extracted(reply, letter):
    assert await extract_answer_text(reply, "choice") == letter


@pytest.mark.parametrize(
    ("reply", "text"),
    [
        ("Answer: **St. Louis**. It is on the river.", "St. Louis"),
        ('Answer: "J. K. Rowling"', "J. K. Rowling"),
        ("Answer: Yes, both are Welsh.", "Yes"),
        ("Answer: No Country for Old Men", "No Country for Old Men"),
        ("Answer: 12 Angry Men", "12 Angry Men"),
        ("Answer: 007", "007"),
        ("Answer: 1.5 miles", "1.5 miles"),
        ("Answer: (10 - 4) * (13 - 9) = 24", "(10 - 4) * (13 - 9) = 24"),
        ("The answer is in Paris.", "in Paris"),
        ("Paris.", "Paris"),
        ("It is on the Seine. Therefore, Paris.", "Paris"),
        ("Try scales. Play every day.", "Try scales. Play every day."),
    ],
)
async def test_short_text_is_extracted(reply, text):
    assert await extract_answer_text(reply, "text") == text


@pytest.mark.parametrize(
    ("first", "second", "is_equal"),
    [
        ("The Beatles", "beatles", True),
        ("J. K. Rowling", "JK Rowling", True),
        ("Zoë Smith-Jones", "zoe smith jones", True),
        ("C++", "C#", False),
        ("vitamin A", "vitamin", False),
        ("12 Monkeys", "12 Angry Men", False),
        ("काम", "कम", False),
    ],
)
async def test_text_key_ignores_formatting(first, second, is_equal):
    keys = set(resolve_keys([await extract_answer(f"Answer: {text}", "text") for text in (first, second)]))
    assert (len(keys) == 1) is is_equal


async def test_open_reply_is_not_truncated():
    assert (
        await extract_answer_text("<think>Hm.</think>Roses are red.\nAnswer: 5\n", "open")
        == "Roses are red.\nAnswer: 5"
    )


@pytest.mark.parametrize(
    "text", ["Answer: 5", "so the answer is 5", r"\boxed{5}", "#### 5", "Answer:\nParis"]
)
def test_states_answer_accepts_marked_answer(text):
    assert states_answer(text)


@pytest.mark.parametrize(
    "text",
    [
        "5 + 3 = 8", "Answer:", "**Answer:**", "Answer: ...",
        "Answer: <number>", r"Put it in \boxed{}.", r"\boxed{5",
        "#### Step 2", "To find the answer: add 3 and 4.", "The answer is obtained by adding.",
        "Now we can work out the answer", "<think>Answer: 5</think>Next, halve it.",
    ],
)  # fmt: skip
def test_states_answer_rejects_incomplete_step(text):
    assert not states_answer(text)


@SEEDED
@given(
    st.decimals(-(10**12), 10**12, places=3),
    st.sampled_from(["{}", "{:,}", "${:,}", "**{}**", "\\({}\\)"]),
    st.sampled_from(["Answer: {}", "I had 3. The answer is {}.", "\\boxed{{{}}} after 2 tries"]),
    st.sampled_from(["number", "math"]),
)
async def test_number_key_is_independent_of_notation(value, number_format, marker, kind):
    answer = await extract_answer(marker.format(number_format.format(value)), kind)
    equal, different = [
        await extract_answer(f"Answer: {other}") for other in (Fraction(value), value + Decimal("0.001"))
    ]
    assert Decimal(answer.text) == value
    keys = resolve_keys([answer, equal, different])
    assert keys[0] == keys[1] != keys[2]


FRAGMENTS = [
    "Answer: ", "the answer is ", "\\boxed{", '"answer": "', "#### ", "\\frac{",
    "\\text{", "}", "$", "**", "(", ")",
    " or ", "=", ", ", ". ", "\n", "-", "/", "%", "0", "12", "1e9", "٣", "A", "x",
    "cm", "two ", "İ", "\ud800", " ",
]  # fmt: skip


@settings(SEEDED, max_examples=300)
@given(
    st.lists(st.sampled_from(FRAGMENTS), max_size=10).map("".join),
    st.sampled_from([*NUMERIC_KINDS, "choice"]),
)
async def test_extracted_answer_is_graded_equal_to_itself(reply, kind):
    if answer := await extract_answer(reply, kind):
        question = Question("What is it?", choices=OPTIONS if kind == "choice" else (), kind=kind)
        assert await is_correct(answer.text, answer.text, question)


@pytest.mark.parametrize("kind", ["number", "math"])
@pytest.mark.parametrize(
    ("reply", "canonical"),
    [
        ("Answer: $18 (3 x 6)", "18"),
        ("Answer: 18 [1]", "18"),
        ("Answer: 72 km/h (20 m/s)", "72"),
        ("Answer: 1/6 (≈16.7%)", "1/6"),
        ("Answer: 25% (1/4)", "0.25"),
        ("Answer: 2 (x + 1)", "2x + 2"),
        (r"Answer: 2 (1 + \sqrt{3})", r"2 + 2\sqrt{3}"),
        ("Answer: 12 V", "12"),
        ("Answer: 50 kHz", "50"),
        ("Answer: 18 m2", "18"),
        ("Answer: $45k", "45000"),
        ("Answer: $1.2M", "1200000"),
        ("Answer: 3.5 bn", "3500000000"),
        ("Answer: 18\n\nNote: with 10% tax the answer would be 19.8.", "18"),
        ("Answer: 18\nWait, I miscounted. The answer is 20.", "20"),
        ("If each costs 6, the answer is 18.", "18"),
        ("The total is **$18**.\n\nLet me know if you want to try 4 pens!", "18"),
        ("The total is $18.\n\nCheck: 18 / 3 = 6", "18"),
        ("Answer:\n- x = 2\n- x = 3", "x = 3 or x = 2"),
        ("**Answer:**\n1. Each of the pens costs 6.\n2. So all three together cost 18.", "18"),
    ],
)
async def test_number_key_ignores_surrounding_text(reply, canonical, kind):
    answers = [await extract_answer(text, kind) for text in (reply, f"Answer: {canonical}")]
    assert len(set(resolve_keys(answers))) == 1


@pytest.mark.parametrize(
    ("reply", "canonical", "is_equal"),
    [
        ("Answer: No (91 = 7 × 13)", "no", True),
        ("Answer: **No** — 91 = 7 × 13", "no", True),
        ("No, 91 is not prime.\n\nIt equals 7 × 13.", "no", True),
        ("Answer: No Doubt", "no", False),
        ("Answer: Canberra (not Sydney)", "Canberra", True),
        ("Answer: iron (II)", "iron (III)", False),
        ("Answer: July 4th, 1776", "4 July 1776", True),
        ("Answer: 1776-07-04", "the 4th of July, 1776", True),
        ("Answer: 1776-04-07", "4 July 1776", False),
        ("Answer:\n1. Mercury\n2. Venus", "Mercury, Venus", True),
    ],
)
async def test_text_key_ignores_remarks(reply, canonical, is_equal):
    answers = [await extract_answer(text, "text") for text in (reply, f"Answer: {canonical}")]
    assert (len(set(resolve_keys(answers))) == 1) is is_equal


@pytest.mark.parametrize("name", ["Roe v. Wade", "Sgt. Pepper", "No. 10", "No. 10 Downing Street"])
async def test_abbreviation_does_not_end_a_name(name):
    assert (await read_answer(f"Answer: {name}. That is all.", Question("Which one?"))).text == name


async def test_no_is_extracted_before_a_number():
    assert (await read_answer("Answer: No. 10 is even.", Question("Is 10 prime?", kind="text"))).text == "No"
