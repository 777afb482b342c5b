"""The symbolic-math subprocess: reads a formula and writes its fingerprint, until end of input.

An expression's key is its value, to 40 digits, with each variable at five fixed points. Lists, sets, tuples,
matrices and relations are keyed by their parts, and inequalities in one variable by the set they describe.
"""

import hashlib
import json
import math
import re
import signal
import sys
from dataclasses import dataclass
from fractions import Fraction
from itertools import batched
from typing import Any

import sympy
from latex2sympy2_extended.latex2sympy2 import ConversionConfig, NormalizationConfig, latex2sympy

SIGNIFICANT_DIGITS = 40
GUARD_DIGITS = 20
MAX_EXACT_DIGITS = 4000
"""The digit limit of an exact power or factorial. A larger one is rejected before the timeout."""
SAMPLES = ((0, 1, 0b0000), (1, 9, 0b1111), (20, 40, 0b0000), (2, 5, 0b0101), (1, 3, 0b0011))
"""The range of each sample point's magnitude, and a mask of the variables that are negative there, by their
code modulo 4. The signs distinguish |x| from x, and |xy| from xy."""
SAMPLE_DENOMINATOR = 2**32 + 15
"""A prime, so that sample points have non-terminating decimals and rounding has no ties."""
CONSTANTS = {"i": sympy.I, "e": sympy.E}
REVERSED_RELATIONS = {">": "<", r"\ge": r"\le"}
RELATION = r"=|<|>|\\(?:le|ge|ne|in)(?![a-z])"
SEPARATOR = r"[,;]|\\lor|\\land"
NAME = r"(?:[A-Z]{2,3}|[a-zA-Z]|\\[a-z]+)(?:_\w+|_\{\w+\})?(?:\([a-z]\))?"
ASSIGNMENT = re.compile(rf"\s*({NAME}|\([a-z](?:, ?[a-z])+\))\s*(?:=|\\in(?![a-z]))(.*)")
SET_BUILDER = re.compile(r"\\?\{ ?([a-z]) ?(?:\\in ?\\mathbb\{R\} ?)?(?:\\mid|[|:])(.*?)\\?\}")
GROUP = re.compile(r"(\\?\{|[(\[])(.*?)(\\?\}|[)\]])")
REAL_LINE = sympy.Interval(-sympy.oo, sympy.oo)


@dataclass(frozen=True)
class Fingerprinter:
    """Computes the keys of formulas, under what a question states about its variables."""

    positive_names: list[str]
    name_order: list[str]

    def compute_fingerprint(self, latex: str) -> dict[str, Any]:
        """Return the fields of `symbolic.Fingerprint`."""
        if real_set := _parse_real_set(latex):
            return {"key": _format_real_set(real_set[0]), "variable": real_set[1]}
        parts = _split_top_level(latex, SEPARATOR)[::2]
        parts = [part for part in parts if part.strip()]
        assignments = [ASSIGNMENT.fullmatch(part) for part in parts]
        names = [assignment[1] if assignment else "" for assignment in assignments]
        values = [match[2] if match else part for match, part in zip(assignments, parts, strict=True)]
        if len(set(names) - {""}) > 1:
            return self._fingerprint_assignments(names, [self.compute_key(value) for value in values])
        keys = [self._compute_item_key(variant) for value in values for variant in _expand_signs(value)]
        if (
            len(set(keys)) == 1 and len({value.strip() for value in values}) > 1
        ):  # One value in two notations.
            return {"key": keys[0]}
        if len(keys) > 1:
            # A repeated number may be a multiple root, but a repeated point is the same solution.
            unique = [key for index, key in enumerate(keys) if key[0] != "(" or key not in keys[:index]]
            return {"key": _format_set(unique), "sequence": "" if names[0] else ",".join(keys)}
        if names[0].startswith("(") and (group := GROUP.fullmatch(values[0].strip())):
            items = [self.compute_key(item) for item in _split_top_level(group[2], "[,;]")[::2]]
            return self._fingerprint_assignments(re.findall("[a-z]", names[0]), items) | {"key": keys[0]}
        is_equation = len(names[0]) == 1 and "|" in keys[0] and "=" in latex
        alternatives = [self._compute_item_key(latex)] if is_equation and keys[0][0] not in "([{" else []
        return {"key": keys[0], "variable": names[0], "alternatives": alternatives}

    def compute_key(self, latex: str) -> str:
        key: str = self.compute_fingerprint(latex)["key"]
        return key

    def _fingerprint_assignments(self, names: list[str], keys: list[str]) -> dict[str, Any]:
        """Fingerprint "x = 1, y = 2". If the names repeat in a cycle, each cycle is one solution."""
        names = [re.sub("[{}]", "", name) for name in names]
        pairs, period = list(zip(names, keys, strict=True)), len(set(names))
        solutions = [dict(solution) for solution in batched(pairs, period, strict=False)]
        if any(len(solution) < period for solution in solutions):
            return {"key": ",".join(map("=".join, pairs))}
        order = self.name_order if set(self.name_order) == set(names) else sorted(set(names))
        key = _format_set([",".join(map("=".join, sorted(solution.items()))) for solution in solutions])
        tuples = ["(" + ",".join(solution[name] for name in order) + ")" for solution in solutions]
        are_roots = len({name.partition("_")[0] for name in names}) == 1  # Such as x_1 and x_2.
        alternatives = [_format_set(tuples), *([_format_set(keys)] if are_roots else [])]
        return {"key": key, "assignments": key, "sequence": ",".join(keys), "alternatives": alternatives}

    def _compute_item_key(self, latex: str) -> str:
        latex = latex.strip()
        if latex in (r"\emptyset", r"\varnothing", r"\{\}", "{}"):
            return "{}"
        if len(parts := _split_top_level(latex, RELATION)) > 1:
            return self._compute_relation_key(parts)
        if len(parts := _split_top_level(latex, r"\\cup")) > 1:
            return "union" + _format_set([self._compute_item_key(part) for part in parts[::2]])
        if matrix := re.fullmatch(r"\\begin\{pmatrix\}((?:(?!\\begin).)*)\\end\{pmatrix\}", latex):
            rows = [row.split("&") for row in matrix[1].split(r"\\") if row.strip()]
            return _format_matrix([[self._compute_item_key(entry) for entry in row] for row in rows])
        if (group := GROUP.fullmatch(latex)) and (parts := _split_top_level(group[2], "[,;]")[::2]):
            if group[1].endswith("{"):
                return self.compute_key(",".join(dict.fromkeys(map(str.strip, parts))))
            if len(parts) > 1:
                return group[1] + ",".join(map(self._compute_item_key, parts)) + group[3]
        expression = _parse_expression(latex)
        if expression.is_Matrix:
            entries = sympy.Matrix(expression.doit()).tolist()
            return _format_matrix([[_format_values(self._sample(entry)) for entry in row] for row in entries])
        return _format_values(self._sample(expression))

    def _compute_relation_key(self, parts: list[str]) -> str:
        if parts[1] in REVERSED_RELATIONS and set(parts[1::2]) <= REVERSED_RELATIONS.keys():
            parts = [REVERSED_RELATIONS.get(part, part) for part in reversed(parts)]
        if len(parts) == 3:
            left, operator, right = parts
            differences = self._sample(_parse_expression(f"{left}-({right})"))
            if len(set(differences)) > 1:
                # An equation is invariant under nonzero scaling, and an inequality under positive scaling.
                scale = differences[0] if operator in ("=", r"\ne") else abs(differences[0])
                return f"{_format_values([difference / scale for difference in differences])} {operator} 0"
        return " ".join(
            part if index % 2 else self._compute_item_key(part) for index, part in enumerate(parts)
        )

    def _sample(self, expression: Any) -> list[Any]:
        """Evaluate `expression` exactly at each sample point. A variable's value depends on its name."""
        symbols = expression.free_symbols
        has_series = expression.has(sympy.Sum, sympy.Product)
        if has_series and any("_" in symbol.name for symbol in symbols):
            raise ValueError("a subscript may depend on the index of the series")
        values = []
        for index, (low, high, sign_mask) in enumerate(SAMPLES):
            point = {}
            for symbol in symbols:
                digest = int.from_bytes(hashlib.sha256(f"{symbol.name}{index}".encode()).digest()[:4])
                is_negative = sign_mask >> sum(symbol.name.encode()) % 4 & 1
                value = low + (high - low) * sympy.Rational(digest, SAMPLE_DENOMINATOR)
                value = -value if is_negative and symbol.name not in self.positive_names else value
                # The limits of a series must be integers.
                point[symbol] = CONSTANTS.get(
                    symbol.name, sympy.Integer(3 + digest % 11) if has_series else value
                )
            values.append(_evaluate_node(expression, point))
        return values


def _expand_signs(latex: str) -> set[str]:
    return {latex.replace(r"\pm", first).replace(r"\mp", second) for first, second in ("+-", "-+")}


def _format_set(items: list[str]) -> str:
    return items[0] if len(items) == 1 else "{" + ",".join(sorted(items)) + "}"


def _format_matrix(rows: list[list[str]]) -> str:
    """Format a matrix. A vector has the key of a tuple."""
    return "(" + (";" if len(rows[0]) > 1 else ",").join(map(",".join, rows)) + ")"


def _parse_real_set(latex: str) -> tuple[Any, str] | None:
    """Return the set that constant intervals or linear inequalities describe, and its variable's name."""
    if builder := SET_BUILDER.fullmatch(latex.strip()):
        real_set = _parse_real_set(builder[2])
        return (real_set[0], "") if real_set and real_set[1] == builder[1] else None
    if not re.search(r"[<>]|\\(?:[lgn]e|cup|setminus)(?![a-z])|\\mathbb\{R\}", latex):
        return None
    parts = _split_top_level(latex, SEPARATOR)
    try:
        conditions = [_parse_condition(part.strip()) for part in parts[::2] if part.strip()]
        sets = [condition[0] for condition in conditions]
        (name,) = {condition[1] for condition in conditions}
    except ValueError, TypeError:
        return None
    if r"\lor" in parts:
        return None if r"\land" in parts else (sympy.Union(*sets), name)
    # Conditions after a comma or "and" hold together, unless they exclude each other.
    intersection = sympy.Intersection(*sets)
    return (sympy.Union(*sets) if intersection.is_empty else intersection), name


def _parse_condition(latex: str) -> tuple[Any, str]:
    parts = _split_top_level(latex, RELATION)
    if len(parts) == 1:
        return _parse_set_expression(latex), ""
    if parts[1:-1] == [r"\in"]:
        return _parse_set_expression(parts[2]), parts[0].strip()
    sides = [_parse_with_constants(side) for side in parts[::2]]
    (variable,) = set().union(*(side.free_symbols for side in sides))
    solutions = REAL_LINE
    for left, operator, right in zip(sides, parts[1::2], sides[1:], strict=False):
        is_reversed = operator in REVERSED_RELATIONS
        operator, difference = (
            REVERSED_RELATIONS.get(operator, operator),
            right - left if is_reversed else left - right,
        )
        if difference.has(sympy.oo, -sympy.oo):
            if difference.subs(variable, 0) != -sympy.oo:
                raise ValueError("the inequality has no solution")
            continue
        # Only linear inequalities are solved, so that a repeated question is not taken for its answer.
        slope = difference.diff(variable)
        if not (slope.is_number and slope.is_nonzero) or operator == r"\in":
            raise ValueError("the relation is not linear")
        bound = -difference.subs(variable, 0) / slope
        if operator in ("=", r"\ne"):
            solutions &= sympy.FiniteSet(bound) if operator == "=" else REAL_LINE - sympy.FiniteSet(bound)
        else:
            limits = (-sympy.oo, bound) if slope > 0 else (bound, sympy.oo)
            solutions &= sympy.Interval(*limits, operator == "<", operator == "<")
    return solutions, variable.name


def _parse_set_expression(latex: str) -> Any:
    latex = latex.strip()
    if len(parts := _split_top_level(latex, r"\\cup")) > 1:
        return sympy.Union(*map(_parse_set_expression, parts[::2]))
    if len(parts := _split_top_level(latex, r"\\setminus|-(?= ?\\\{)")) == 3:
        return _parse_set_expression(parts[0]) - _parse_set_expression(parts[2])
    if latex == r"\mathbb{R}":
        return REAL_LINE
    group = GROUP.fullmatch(latex)
    items = [_parse_with_constants(item) for item in _split_top_level(group[2], "[,;]")[::2]] if group else []
    if not group or not items or not all(item.is_number and item.is_extended_real for item in items):
        raise ValueError("not a set of real constants")
    if group[1].endswith("{"):
        return sympy.FiniteSet(*items)
    low, high = items
    if low >= high:
        raise ValueError("the interval is empty")
    return sympy.Interval(low, high, group[1] == "(", group[3] == ")")


def _parse_with_constants(latex: str) -> Any:
    """Parse a side of an inequality. A function's value, such as f(x), is one variable."""
    latex = latex.strip()
    if re.fullmatch(r"[a-zA-Z]\([a-z]\)", latex):
        return sympy.Symbol(latex)
    if len(_split_top_level(latex.strip("()[]"), "[,;]")) > 1:
        raise ValueError("a tuple is not a number")
    expression = _parse_expression(latex)
    return _evaluate_node(
        expression, {symbol: CONSTANTS.get(symbol.name, symbol) for symbol in expression.free_symbols}
    )


def _format_real_set(real_set: Any) -> str:
    if isinstance(real_set, sympy.Union):
        return "union" + _format_set([_format_real_set(part) for part in real_set.args])
    if isinstance(real_set, sympy.Interval):
        bounds = ",".join(_format_values([bound]) for bound in (real_set.start, real_set.end))
        return "[("[bool(real_set.left_open)] + bounds + "])"[bool(real_set.right_open)]
    return _format_set([_format_values([value]) for value in real_set])


def _split_top_level(latex: str, separator: str) -> list[str]:
    """Split outside brackets, retaining the separators. Return [] on an unmatched closing bracket."""
    parts, depth, start = [], 0, 0
    for token in re.finditer(rf"([(\[{{])|([)\]}}])|{separator}", latex):
        depth += bool(token[1]) - bool(token[2])
        if depth < 0:
            return []
        if depth == 0 and not token[2]:
            parts += [latex[start : token.start()], token[0]]
            start = token.end()
    return [*parts, latex[start:]]


def _parse_expression(latex: str) -> Any:
    if re.fullmatch(r"-?\d*\.?\d+", latex):
        return sympy.Rational(latex)
    return latex2sympy(
        latex.removeprefix("+"),
        convert_degrees=bool(re.search(r"\\(?:sin|cos|tan|cot|sec|csc)", latex)),
        normalization_config=NormalizationConfig(malformed_operators=True, nits=True, boxed="none"),
        conversion_config=ConversionConfig(lowercase_symbols=False),
    )


def _evaluate_node(node: Any, point: dict[Any, Any]) -> Any:
    """Evaluate `node` exactly, with the value of each variable in `point`."""
    if node.is_Symbol:
        return point[node]
    if isinstance(node, sympy.Sum | sympy.Product):
        return node.subs(point).doit()
    if node.is_Float:
        return sympy.Rational(str(node))
    if not node.args:
        return node
    args = [_evaluate_node(arg, point) for arg in node.args]
    if isinstance(node, sympy.UnevaluatedExpr):
        return args[0]
    if node.is_Pow:
        base, exponent = args
        magnitude = max(abs(base.p), base.q) if base.is_Rational else abs(base.evalf()) + 2
        _check_digit_count(abs(exponent.evalf()) * math.log10(magnitude))
        return sympy.Pow(base, exponent, evaluate=bool(base.is_Rational and exponent.is_Integer))
    if isinstance(node, sympy.factorial | sympy.binomial | sympy.gamma | sympy.exp):
        _check_digit_count(abs(args[-1].evalf()) * 3)
    return node.func(*args)


def _check_digit_count(digit_count: float) -> None:
    if digit_count > MAX_EXACT_DIGITS:
        raise OverflowError(f"the result would have more than {MAX_EXACT_DIGITS} digits")


def _format_values(values: list[Any]) -> str:
    """Format sampled values. A constant rational stays exact, to match the key of the plain number."""
    if len(set(values)) == 1 and (values[0].is_Rational or values[0] in (sympy.oo, -sympy.oo)):
        return str(values[0])
    return "|".join(dict.fromkeys(map(_format_value, values)))


def _format_value(value: Any) -> str:
    try:
        number = value.evalf(SIGNIFICANT_DIGITS + GUARD_DIGITS, strict=True)
    except sympy.PrecisionExhausted:
        if abs(value.evalf(SIGNIFICANT_DIGITS)) < 1e-100:  # Terms that cancel.
            return "0"
        number = value.evalf(SIGNIFICANT_DIGITS + GUARD_DIGITS)
    real, imaginary = (Fraction(str(part)) for part in number.as_real_imag())
    tolerance = (abs(real) + abs(imaginary)) / 10 ** (SIGNIFICANT_DIGITS + GUARD_DIGITS // 2)
    return _format_component(real, tolerance) + (
        f"+{_format_component(imaginary, tolerance)}i" if abs(imaginary) > tolerance else ""
    )


def _format_component(part: Fraction, tolerance: Fraction) -> str:
    approximation = part.limit_denominator(10**9)
    if abs(part - approximation) <= tolerance < Fraction(1, 10**30):
        return str(approximation)
    return str(sympy.Rational(part).evalf(SIGNIFICANT_DIGITS))


def _set_cpu_timeout(timeout_seconds: float) -> None:
    """Make the OS terminate this process after the CPU time, even inside native code. 0 disables it."""
    if sys.platform != "win32":
        signal.setitimer(signal.ITIMER_PROF, timeout_seconds)


def serve_requests(timeout_seconds: float) -> None:
    # The parser builds its tables lazily, so warm it up before any timeout applies.
    Fingerprinter([], []).compute_fingerprint(r"\frac{2\sqrt{3}}{x^2+1}-(y+\pi)")
    print("ready", flush=True)
    for line in sys.stdin:
        _set_cpu_timeout(timeout_seconds)
        try:
            latex, positive_names, name_order = json.loads(line)
            fingerprint = Fingerprinter(positive_names, name_order).compute_fingerprint(latex)
        except Exception:  # The parser raises bare Exception.
            fingerprint = None
        _set_cpu_timeout(0)
        print(json.dumps(fingerprint), flush=True)


if __name__ == "__main__":
    serve_requests(float(sys.argv[1]))
