"""Scores code by the examples in the question's docstrings, which it runs in the sandbox."""

import ast
import re
from dataclasses import dataclass
from itertools import islice, takewhile
from typing import Self

from antmoot.answers import get_output_type
from antmoot.answers.outputs.code import parse_python
from antmoot.core.question import Question
from antmoot.core.run import Run
from antmoot.core.verifier import Candidate, Score
from antmoot.reasoning.execution import MAX_INPUTS, evaluate_expressions

PASS_SCORE, FAIL_SCORE = 0.6, 0.05
"""A pass is only just above `DEFAULT_SCORE`, which a program gets if it cannot run in the sandbox."""

MAX_LINE_LENGTH = 300
"""A longer expression can nest too deeply for `ast.unparse`."""

# A transcript outside a docstring may show the faulty behaviour that the question asks to fix.
_DOCSTRING_QUOTES = re.compile("\"{3}|'{3}")
_EXAMPLE = re.compile(r"^[ \t]*>>> (.+)(?=\n?(.*))", re.MULTILINE)
_FUNCTION_NAME = re.compile(r"\bdef (\w+)")
_RESULT_SEPARATOR = re.compile(r"(?<=\))\s*(?:(?:#\s*)?(?:=+>?|-+>|[→⇒➞])|#\s*returns\s)")
"""The text between a call and its result, as in `f(1) == 2`, `f(1) => 2` and `f(1)  # returns 2`."""


@dataclass(frozen=True)
class DoctestVerifier:
    """The default verifier of a code question that has examples. It makes no model call."""

    assertions: tuple[str, ...]
    """Python expressions that are True for a correct program."""
    name = identity = "doctests"

    @classmethod
    def from_question(cls, question: Question) -> Self | None:
        if not get_output_type(question).is_executable:
            return None
        docstrings = _DOCSTRING_QUOTES.split(question.text)[1::2]
        examples = (example for docstring in docstrings for example in _EXAMPLE.finditer(docstring))
        assertions = (_build_assertion(*example.groups()) for example in islice(examples, MAX_INPUTS))
        # The examples after a statement may depend on it.
        usable_assertions = tuple(takewhile(bool, assertions))
        if not usable_assertions:
            names = set(_FUNCTION_NAME.findall(question.text))
            lines = (line for docstring in docstrings for line in docstring.splitlines())
            assertions = (_build_inline_assertion(line, names) for line in lines)
            usable_assertions = tuple(islice(filter(None, assertions), MAX_INPUTS))
        return cls(usable_assertions) if usable_assertions else None

    def prepare(self, run: Run) -> None:
        pass

    async def score(self, run: Run, candidate: Candidate) -> Score | None:
        answer = candidate.solution.answer if candidate.solution else None
        if not answer or not (tree := parse_python(answer.text)):
            return None
        outputs = await evaluate_expressions(run, tree, self.assertions)
        if "False" in outputs:
            return Score(FAIL_SCORE)
        return Score(PASS_SCORE) if outputs == ["True"] * len(self.assertions) else None


def _build_assertion(source: str, next_line: str) -> str:
    """Return the assertion of a comparison, or of a call with a literal result on the next line, or ""."""
    expression, expected = _parse_expression(source), _parse_expression(next_line)
    if expected is None:
        return ast.unparse(expression) if isinstance(expression, ast.Compare) else ""
    is_printed = isinstance(expression, ast.Call) and ast.unparse(expression.func) == "print"
    if expression is None or is_printed or not _is_literal(expected):
        return ""
    return ast.unparse(ast.Compare(expression, [ast.Eq()], [expected]))


def _build_inline_assertion(line: str, function_names: set[str]) -> str:
    """Return the assertion of a line that has only a call with literal arguments and its result, or ""."""
    for separator in _RESULT_SEPARATOR.finditer(line if len(line) <= MAX_LINE_LENGTH else ""):
        call_text = line[: separator.start()].lstrip(" \t*-")
        match _parse_expression(call_text):
            case ast.Call(ast.Name(name), arguments, keywords) if name in function_names:
                is_constant = all(map(_is_literal, [*arguments, *keywords]))
                result_text = line[separator.end() :]
                has_result = _is_exact_value(result_text.strip())
                return _build_assertion(call_text, result_text) if is_constant and has_result else ""
    return ""


def _is_exact_value(text: str) -> bool:
    """Return whether `text` is a literal, and not prose that parses as one, such as `1,000` or `[1, ...]`."""
    if (expression := _parse_expression(text)) is None or "..." in text:
        return False
    try:
        value = ast.literal_eval(expression)
    except ValueError, TypeError:
        return False
    return not isinstance(value, tuple) or (text[0], text[-1]) == ("(", ")")


def _is_literal(tree: ast.AST) -> bool:
    return not any(isinstance(node, ast.Name) for node in ast.walk(tree))


def _parse_expression(text: str) -> ast.expr | None:
    match parse_python(text.strip()) if len(text) <= MAX_LINE_LENGTH else None:
        case ast.Module(body=[ast.Expr(value=expression)]):
            return expression
    return None
