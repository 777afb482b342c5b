"""Rewrites a program for Monty. This module only parses the program, and never executes it."""

import ast
import warnings
from functools import cache
from importlib.resources import files

PRINT_LAST_VALUE = "if _last is not None: print(_last)"
ORDERING_OPERATORS = (ast.Lt, ast.LtE, ast.Gt, ast.GtE)


def build_snippets(program: str) -> list[str]:
    """Return the source snippets to run, in order. The program's last expression is assigned to `_last`."""
    with warnings.catch_warnings(action="ignore"):
        tree = ast.parse(program, "program")
    if tree.body and isinstance(last_statement := tree.body[-1], ast.Expr):
        tree.body[-1] = ast.Assign([ast.Name("_last", ast.Store())], last_statement.value)
    prelude = []
    if "Fraction" in program or "fractions" in program:
        prelude, tree = [_read_prelude()], _FractionTransformer().visit(tree)
    # The program is a separate snippet, because an import from `__future__` must come first.
    return [*prelude, "_last = None", ast.unparse(ast.fix_missing_locations(tree))]


@cache
def _read_prelude() -> str:
    return files(__package__).joinpath("prelude.py").read_text(encoding="utf-8")


def _build_call(function: str, *arguments: ast.expr) -> ast.expr:
    return ast.Call(ast.Name(function, ast.Load()), list(arguments), [])


def _build_assignment(name: str, value: str) -> ast.stmt:
    return ast.parse(f"{name} = {value}").body[0]


class _FractionTransformer(ast.NodeTransformer):
    """Adapts a program to the prelude's `Fraction`.

    Monty cannot order class instances, and treats all of them as truthy, even a zero fraction. So operands
    of an ordering are wrapped in the prelude's `_rank`, and operands of a truth test in `_truth`.
    """

    def visit_Import(self, node: ast.Import) -> list[ast.stmt]:
        return [
            _build_assignment(alias.asname or alias.name, "_fractions")
            if alias.name == "fractions"
            else ast.Import([alias])
            for alias in node.names
        ]

    def visit_ImportFrom(self, node: ast.ImportFrom) -> list[ast.stmt]:
        if node.module != "fractions":
            return [node]
        return [
            _build_assignment(alias.asname or name, f"_fractions.{name}")
            for alias in node.names
            for name in [alias.name.replace("*", "Fraction")]
        ]

    def generic_visit(self, node: ast.AST) -> ast.AST:
        super().generic_visit(node)
        match node:
            case ast.If() | ast.While() | ast.IfExp() | ast.Assert():
                node.test = _build_call("_truth", node.test)
            case ast.UnaryOp(op=ast.Not()):
                node.operand = _build_call("_truth", node.operand)
            case ast.BoolOp():
                node.values = [_build_call("_truth", value) for value in node.values]
            case ast.comprehension():
                node.ifs = [_build_call("_truth", test) for test in node.ifs]
            case ast.Call(func=ast.Name("bool"), args=[value]):
                node.args = [_build_call("_truth", value)]
            case ast.Call(func=ast.Name("any" | "all"), args=[values]):
                node.args = [_build_call("_truths", values)]
            case ast.Call(func=ast.Name("filter"), args=[test, values]):
                node.args = [_build_call("_through", ast.Name("_truth", ast.Load()), test), values]
            case ast.Call(func=ast.Name("sorted" | "min" | "max") | ast.Attribute(attr="sort")):
                keywords = {keyword.arg: keyword.value for keyword in node.keywords}
                key = keywords.get("key", ast.Constant(None))
                keywords["key"] = _build_call("_through", ast.Name("_rank", ast.Load()), key)
                node.keywords = [ast.keyword(name, value) for name, value in keywords.items()]
            case ast.Compare() if any(isinstance(operator, ORDERING_OPERATORS) for operator in node.ops):
                node.left = _build_call("_rank", node.left)
                node.comparators = [_build_call("_rank", value) for value in node.comparators]
        return node
