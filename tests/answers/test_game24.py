import pytest

from antmoot import Question
from antmoot.answers import recognise
from antmoot.answers.game24 import Puzzle, find_puzzle
from antmoot.core.errors import InputError

PUZZLE = Puzzle.parse("4 4 6 8")


@pytest.mark.parametrize(
    "answer",
    [
        "(4+8)*(6-4)",
        "(4 + 8) * (6 - 4) = 24.",
        "24 = (4+8)(6−4)",
        "**(4+8) × (6-4) = 12 x 2 = 24**",
        "[4+8] · [6-4]",
        r"$\left(4+8\right) \times (6-4)$",
        r"\[ \boxed{(4+8) \cdot (6-4) = 24} \]",
    ],
)
def test_puzzle_accepts_notation_variants(answer):
    assert PUZZLE.is_solved_by(answer)


@pytest.mark.parametrize("answer", ["8 ÷ (3 - 8 ÷ 3)", r"\frac{8}{3 - \dfrac{8}{3}}", r"8/(3-\frac83)"])
def test_puzzle_uses_exact_arithmetic(answer):
    assert Puzzle.parse([3, 3, 8, 8]).is_solved_by(answer)


@pytest.mark.parametrize(
    "answer",
    [
        "",
        "24",
        "4*6",
        "4*6*4/4",
        "4+4+6+8 = 24",
        "4+4+6+8 = 4*6",
        "(4+8)*(6-4) = 25",
        "48/(6-4)",
        "6*8/(4-4)",
        "(8//4)*6+4",
        "4**4**6**8",
        "(4+8)*(6-4) or 4*6",
        "__import__('os').getpid()",
        "(" * 149 + "4" + ")" * 149,
        "-" * 299 + "4",
        "9" * 100_000,
    ],
    ids=lambda answer: answer[:25],
)
def test_puzzle_rejects_wrong_and_adversarial_answers(answer):
    assert not PUZZLE.is_solved_by(answer)


def test_puzzle_requires_four_numbers():
    with pytest.raises(InputError, match="four non-negative integers"):
        Puzzle.parse("1 2 3")


@pytest.mark.parametrize(
    ("text", "is_game"),
    [
        ("Use 4, 4, 6 and 8 to make 24.", True),
        ("make 24 from 4 4 6 8", True),
        ("Game of 24: 4,4,6,8", True),
        ("Use 4 4 6 8 to make 240.", False),
        ("Use 4 4 6 to make 24.", False),
        ("Use 4 4 6 8 to make 24. Only + and * are allowed.", False),
        ("Use 4 4 6 8 to make 24. How many ways are there?", False),
    ],
)
def test_find_puzzle_recognizes_standard_rules_only(text, is_game):
    assert bool(find_puzzle(recognise(Question(text)))) == is_game
