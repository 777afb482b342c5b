"""Exact evaluation of expressions with +, -, * and /. The expression is parsed, never executed."""

import ast
import operator
import re
from collections.abc import Callable
from fractions import Fraction

MAX_EXPRESSION_LENGTH = 300
OPERATIONS: dict[type[ast.operator], Callable[[Fraction, Fraction], Fraction]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
}


def evaluate_arithmetic(expression: str) -> Fraction | None:
    """Return the exact value of `expression`, or None if it is not arithmetic or divides by zero."""
    if len(expression) > MAX_EXPRESSION_LENGTH or not re.fullmatch(r"[0-9.+\-*/() ]+", expression):
        return None
    try:
        return _evaluate_node(ast.parse(expression.strip(), mode="eval").body)
    except SyntaxError, ValueError, ZeroDivisionError, MemoryError, RecursionError:
        return None


def _evaluate_node(node: ast.expr) -> Fraction:
    match node:
        case ast.Constant(value=int(number)):
            return Fraction(number)
        case ast.Constant(value=float(number)):
            return Fraction(str(number))
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return -_evaluate_node(operand)
        case ast.BinOp(left=left, op=op, right=right) if type(op) in OPERATIONS:
            return OPERATIONS[type(op)](_evaluate_node(left), _evaluate_node(right))
    raise ValueError(f"unsupported syntax node: {type(node).__name__}")
