"""The Game of 24: recognizing a puzzle, and checking an answer, since many expressions are correct."""

import re
from dataclasses import dataclass

from antmoot.answers.arithmetic import evaluate_arithmetic
from antmoot.core.errors import InputError
from antmoot.core.question import Question

TARGET = 24
MAX_ANSWER_CHARACTERS = 300
OPERATORS = frozenset("+-*/")

_FOUR_NUMBERS = r"(?:the numbers )?(\d{1,6}(?:,? (?:and )?\d{1,6}|,\d{1,6}){3})"
_PUZZLE_QUESTION = re.compile(
    rf"(?:(?:use|combine) {_FOUR_NUMBERS} to (?:make|get|obtain) 24"
    rf"|make 24 (?:from|using|with) {_FOUR_NUMBERS}"
    rf"|game of 24: {_FOUR_NUMBERS})(?:[.?](\D*))?",
    re.IGNORECASE,
)
_LATEX_FRACTION = re.compile(r"\\[dt]?frac\s*(\{[^{}]*\}|\d)\s*(\{[^{}]*\}|\d)")
_NOTATION_REPLACEMENTS = {
    r"\\(?:left|right|[bB]igg?[lr]?|displaystyle|[ ,;:!()\[\]])|[$`]": "",
    r"\\(?:times|cdot|ast)|\\\*|[×✕·⋅∗xX]": "*",
    r"\\div|[÷⁄∕]": "/",
    "[−–—]": "-",
    r"\\?\{|\[": "(",
    r"\\?\}|\]": ")",
    r"(?<=[\d)])\s*(?=\()|(?<=\))\s*(?=\d)": "*",
    r"\s+": " ",
}


@dataclass(frozen=True)
class Puzzle:
    """Four integers, to be combined into an expression that equals 24."""

    numbers: tuple[int, ...]

    @classmethod
    def parse(cls, cell: object) -> Puzzle:
        """Parse a table cell that holds "4 4 6 8" or a list of numbers."""
        numbers = re.split(r"[\s,]+", str(cell).strip("[]() "))
        if len(numbers) != 4 or not all(re.fullmatch("[0-9]{1,6}", number) for number in numbers):
            raise InputError(f"{str(cell)[:40]!r} is not a puzzle of four non-negative integers")
        return cls(tuple(map(int, numbers)))

    @property
    def question(self) -> Question:
        return Question(
            f"Use the numbers {' '.join(map(str, self.numbers))} to make {TARGET}. Use each number"
            " exactly once, with only + - * / and brackets. Give the whole expression as your answer.",
            kind="text",
        )

    def is_solved_by(self, answer: str) -> bool:
        """Return whether the first expression uses exactly these numbers, and every side equals 24."""
        if len(answer) > MAX_ANSWER_CHARACTERS:
            return False
        sides = [side.strip() for side in _normalize_expression(answer).split("=")]
        if len(sides) > 1 and sides[0] == str(TARGET):
            del sides[0]
        operands = re.findall(r"[0-9.]+", sides[0])
        if sorted(operands) != sorted(map(str, self.numbers)):
            return False
        return set(map(evaluate_arithmetic, sides)) == {TARGET}


def find_puzzle(question: Question) -> Puzzle | None:
    """Return the puzzle if `question` is a Game of 24 under the standard rules, or else None."""
    match = question.kind == "text" and _PUZZLE_QUESTION.fullmatch(" ".join(question.text.split()))
    if not match:
        return None
    listed_operators = OPERATORS.intersection(match[4] or "")
    if listed_operators and listed_operators != OPERATORS:
        return None
    return Puzzle(tuple(map(int, re.findall(r"\d+", match[1] or match[2] or match[3]))))


def _normalize_expression(answer: str) -> str:
    """Convert LaTeX, Markdown and Unicode notation to ASCII arithmetic."""
    text = re.sub(r"\\boxed\{(.*)\}", r"\1", answer.strip().rstrip(".").strip("*"), flags=re.DOTALL)
    while (rewritten := _LATEX_FRACTION.sub(_format_quotient, text)) != text:
        text = rewritten
    for pattern, replacement in _NOTATION_REPLACEMENTS.items():
        text = re.sub(pattern, replacement, text)
    return text


def _format_quotient(fraction: re.Match[str]) -> str:
    return f"(({fraction[1].strip('{}')})/({fraction[2].strip('{}')}))"
