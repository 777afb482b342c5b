import pytest

from antmoot.answers import recognise
from antmoot.core.errors import InputError
from antmoot.core.question import Question

EXAMPLES = {
    "open": [
        "hello", "Thanks!", "How are you?", "write a poem",
        "Write a 200-word story about 3 pigs.", "explain entropy",
        "Could you please summarise this: prices rose 5% in 2023.", "Why is the sky blue?", "What is love?",
        "How do I reverse a list in Python?", "What should I cook tonight?",
        "Tell me a joke", "My cat is ill.",
        "What's the best way to learn the piano?", "What is the difference between TCP and UDP?",
        "Give me 5 ideas for a party", "Translate 'good morning' into French", "Who are you?",
        r"Prove that $\sqrt{2}$ is irrational.", "Write a function that returns x^2 + 1.",
        "Explain (a) inflation and (b) deflation.", "Fix this:\n```\nx = 1 +\n```",
        "Plan 3 days in Rome for $500.",
        "What do you think about remote work?", "I have 2 kids and 1 dog. Any tips for a holiday?",
        "Fix this code: for i in range(10): print(i +)", "Compare Python 2 and Python 3",
        "How does a 4-stroke engine work?", "What are the benefits of sleep?",
        "Debug this: for i in range(10): x = i + 1", "Add a title to my 3 slides.",
        "I have $500 and 3 days. What should I see in Rome?",
    ],
    "text": [
        "Who wrote Hamlet?", "who wrote hamlet", "Can you tell me who wrote Hamlet?", "Is 91 a prime number?",
        "What is the capital of Peru?", "Which team won the 1998 World Cup?",
        "Name the longest river in Asia.",
        "When did Apollo 11 land?", "Use 4, 9, 10 and 13 once each to make 24.",
        "If today is Friday, what day is it in 10 days?",
        "What is the capital of France? Explain your reasoning.", "Who wrote Emma? Thank you!",
        "Which planet is largest?\n1. Mars\n2. Jupiter\n3. Venus",
    ],
    "number": [
        "What is 17% of 240?", "2+2", "12 * 13 = ?", "How many legs has a spider?", "How tall is Everest?",
        "A train covers 180 km in 2.5 hours. What is its speed?", "Convert 5 miles to km",
        "I buy 3 pens at $2 and a pad at $4. How much do I pay?", "Write 0.35 as a fraction.",
        "Tom has (a) 3 apples and (b) 4 pears. How many has he in all?",
        "Determine the number of ways to seat the guests.", "A shirt costs $20, less 15%. Find the price.",
        "Multiply 12 by 13.", "Sum the integers from 1 to 100.", "Give me the sum of 17 and 25.",
        "Help me work out 15% of 80.", "My brother is twice my age. I am 7. What is his age?",
        "Plan A costs $20 a month and plan B costs $35. What is the yearly difference?",
        "An employee earns $18 an hour and works 37.5 hours. What is the pay?",
    ],
    "math": [
        "Simplify (x+3)^2 - 9.", "Solve 2x + 3 = 7", r"Write $\frac{3}{20}$ as a decimal.",
        "Expand $(x - a)(x - b)$.", "If $P(A) = 0.2$ and $P(B) = 0.5$, find $P(A)P(B)$.",
        "Let f(x) = x^2.\n(a) Find f(2).\n(b) Find f(3).", "What is the derivative of sin(x)?",
    ],
}  # fmt: skip


@pytest.mark.parametrize(("kind", "text"), [(kind, text) for kind in EXAMPLES for text in EXAMPLES[kind]])
def test_recognise_classifies_kind(kind, text):
    assert recognise(Question(text)) == Question(text, kind=kind)


@pytest.mark.parametrize(
    "options",
    [
        "\nA) red\nB) dark blue\nC) 2.5",
        "\r\nA. red\r\nB. dark blue\r\nC. 2.5\r\nAnswer:",
        "\n\nOptions:\n- **A.** red\n- **B.** dark blue\n- **C.** 2.5\n",
        " (a) red (b) dark blue (c) 2.5",
        " A) red, B) dark blue, or C) 2.5",
        " A. red B. dark blue C. 2.5",
        " Answer Choices: (A) red (B) dark blue (C) 2.5",
    ],
)
@pytest.mark.parametrize("kind", [None, "choice"])
def test_recognise_extracts_choices_idempotently(options, kind):
    question = recognise(Question("Which is it?" + options, kind=kind))
    assert question == Question("Which is it?", choices=("red", "dark blue", "2.5"), kind="choice")
    assert recognise(question) == question


def test_recognise_retains_trailing_instruction():
    question = recognise(Question("Which?\nA) red\nB) blue\nThink of the sky."))
    assert (question.text, question.choices) == ("Which?\nThink of the sky.", ("red", "blue"))


def test_recognise_retains_explicit_kind():
    question = Question("Which? A) red B) blue", kind="open")
    assert recognise(question) == question


def test_context_implies_text_kind_except_for_tasks():
    assert recognise(Question("What is Zorbium?", context=["A metal."])).kind == "text"
    assert recognise(Question("Summarise this.", context=["A metal."])).kind == "open"


def test_choice_kind_requires_choices():
    with pytest.raises(InputError, match="needs choices"):
        recognise(Question("Which?", kind="choice"))
