"""Answers that are a mathematical expression."""

import re
from dataclasses import replace

from antmoot.answers.formulas import fingerprint_formula, parse_formula, strip_calculation
from antmoot.answers.markers import MarkedAnswer
from antmoot.answers.normalization import normalize_text
from antmoot.answers.outputs.number import NumberOutput
from antmoot.answers.symbolic import Fingerprint
from antmoot.core.question import Question
from antmoot.core.solution import Answer

_COORDINATES = {"x", "y", "z"}
_RELATION = re.compile(r"[=<>≤≥≠∈]|\\(?:[lgn]eq?|[lg]t|in)\b")
_INEQUALITY_SIGN = r"(?:[<>!]=|[<>≤≥≠]|\\(?:[lgn]eq?|[lg]t)(?:slant)?\b)"
_INEQUALITY = rf"(?:-?[\d./]++ ?{_INEQUALITY_SIGN} ?)?\b[a-z] ?{_INEQUALITY_SIGN} ?-?\d[\d./]*+"
_MATH_SPAN = rf"\$[^$]{{1,200}}+\$|\\\(.{{1,200}}?\\\)|{_INEQUALITY}"
_LAST_MATH_SPANS = re.compile(rf"(?:{_MATH_SPAN})(?:,? (?:or|and) (?:{_MATH_SPAN}))*+")
_CONDITION_INTRODUCTION = re.compile(
    r"\b(?:for|all|when|whenever|if|since|where|as|because|given|with|provided|assuming|satisf\w+)"
    r"(?: that| the \w+)? $|\($",
    re.IGNORECASE,
)
_SOLE_FORMULA = re.compile(r"(\$\$?)[^$]{1,400}\1\.?")
_RATIO = re.compile(r"(?:[^=]{1,40}:[^=]{1,40}= ?)?(\d+(?: ?: ?\d+)+)")
_COORDINATE_EQUATION = re.compile(r"[xyz] ?=[^=]+")
_ASKS_LINE = re.compile(r"\b(?:line|asymptote|axis|directrix|plane)\b")


class MathOutput(NumberOutput):
    """A formula in LaTeX. Equivalent formulas have equal keys."""

    answer_format = "<result in LaTeX>"
    examples = (
        (
            Question("Find $x$ if $4x + 1 = 2x + 8$."),
            "Subtracting $2x + 1$ from both sides gives $2x = 7$.\nSo $x = \\frac{7}{2}$.\n"
            "Answer: $\\frac{7}{2}$",
        ),
        (
            Question("A square has area 18. How long is its side?"),
            "The side $s$ satisfies $s^2 = 18$.\nSo $s = \\sqrt{18} = 3\\sqrt{2}$.\nAnswer: $3\\sqrt{2}$",
        ),
    )

    async def parse_unmarked(self, sentences: list[str], reply: str) -> Answer | None:
        if _SOLE_FORMULA.fullmatch(reply):
            return await self.parse_marked(MarkedAnswer(normalize_text(reply), is_explicit=True))
        inequality = _find_concluding_inequality(sentences[-1])
        answer = await parse_formula(inequality, self.question) if inequality else None
        return answer or await super().parse_unmarked(sentences, reply)

    async def parse_value(self, text: str) -> Answer | None:
        if ratio := _RATIO.fullmatch(text):
            return Answer(text, f"ratio:{ratio[1].replace(' ', '')}")
        answer = await super().parse_value(text)
        # The lines x = 3 and y = 3 differ only in their variable.
        if answer and _COORDINATE_EQUATION.fullmatch(text) and _ASKS_LINE.search(self.question.text[-400:]):
            return replace(answer, text=text)
        return answer

    async def are_equivalent(self, actual: str, expected: str) -> bool:
        if _RELATION.search(actual) or _RELATION.search(expected):
            first, second = [
                await fingerprint_formula(strip_calculation(text), self.question)
                for text in (actual, expected)
            ]
            if first and second and (verdict := _compare_notations(first, second)) is not None:
                return verdict
        return await super().are_equivalent(actual, expected)


def _find_concluding_inequality(sentence: str) -> str:
    """Return the inequalities that end the mathematics of a sentence, unless they state a condition."""
    for spans in list(_LAST_MATH_SPANS.finditer(sentence))[-1:]:
        is_condition = _CONDITION_INTRODUCTION.search(sentence[: spans.start()][-40:])
        is_last = not re.search(r"\d", sentence[spans.end() :])
        if is_last and not is_condition and re.search(_INEQUALITY_SIGN, spans[0]):
            text = normalize_text(spans[0].replace("$", ""))
            return text if re.search(r"(?<![\\a-z])[a-z](?![a-z])", text) else ""
    return ""


def _compare_notations(first: Fingerprint, second: Fingerprint) -> bool | None:
    """Compare formulas by their variables and alternative notations. None leaves the verdict to the keys."""
    if first.assignments and second.assignments:
        return first.assignments == second.assignments
    if first.key in second.alternatives or second.key in first.alternatives:
        return True
    if first.variable != second.variable and {first.variable, second.variable} <= _COORDINATES:
        return bool(set(first.alternatives) & set(second.alternatives))
    if (first.assignments or second.assignments) and first.sequence == second.sequence:
        return True
    return None
