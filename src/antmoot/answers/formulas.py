"""Conversion of a formula in any notation to an answer, whose key equivalent formulas share."""

import functools
import re
from itertools import chain

from antmoot.answers.keys import add_detail
from antmoot.answers.normalization import (
    TEXT_COMMAND,
    apply_rules,
    compile_rules,
    convert_superscripts,
    convert_to_plain_text,
)
from antmoot.answers.symbolic import Fingerprint, compute_fingerprint
from antmoot.answers.units import normalize_unit
from antmoot.core.question import Question
from antmoot.core.solution import Answer

_MAX_FORMULA_LENGTH = 400

_FUNCTIONS = r"sqrt|pi|infty|arcsin|arccos|arctan|sin|cos|tan|cot|sec|csc|log|ln|exp"
_LATEX_EQUIVALENTS = str.maketrans(
    {"π": r"\pi ", "∞": r"\infty ", "±": r"\pm ", "×": r"\times ", "·": r"\cdot ", "÷": "/", "°": r"^\circ "}
    | {"≤": r"\le ", "≥": r"\ge ", "≠": r"\ne ", "∪": r"\cup ", "∈": r"\in ", "θ": r"\theta "}
)
_UNIT = re.compile(
    rf"(?<=[\w)}}])(?:\\[,;: ]| )*(?P<unit>{TEXT_COMMAND}\{{[a-zA-Z ./]{{2,}}\}}(?:\^\{{?\d\}}?)?"
    r"|\\text\{[a-zA-Z]\}"
    r"|(?<=[\d)}π] )(?:(?:square|cubic|sq\.?) )?(?:units?|[cmk]m|degrees|radians)(?:\^2|²)?)$"
)
_LATEX_RULES = compile_rules(
    (r"\\(?:left|right)\b|\\!|\\?\$", ""),
    (r"(?<!\\)\\[,;: ]|\\q?quad|~", " "),
    (rf"{TEXT_COMMAND}\{{ ?(and|or|e|i) ?\}}", r" \1 "),
    (r",? ?\b(and|or)\b", r" \\l\1 "),
    (r"[(\[] ?\\begin\{(?:array\} ?\{[lcr ]*|matrix)\}", r"\\begin{pmatrix}"),
    (r"\\end\{(?:array|matrix)\} ?[)\]]", r"\\end{pmatrix}"),
    (r"\{bmatrix\}", "{pmatrix}"),
    (r"ℝ|\\mathbb ?R\b|\\R\b", r"\\mathbb{R}"),
    (r"\\backslash|∖", r"\\setminus "),
    (r"\\middle ?\||\\vert\b", "|"),
    (r"\\lt\b", "<"),
    (r"\\gt\b", ">"),
    (r"√ ?([\d.]+|[a-z])", r"\\sqrt{\1}"),
    (r"√", "sqrt"),
    (rf"(?<![\\a-z])({_FUNCTIONS})(?![a-z])", r"\\\1"),
    (r"\*\*", "^"),
    (r"(?<=\d) x (?=\d)", r"\\times "),
    (r"\^(-?\d+)(?<=\d\d)|\^(-\d)", r"^{\1\2}"),
    (r"(\\sqrt|\^)\(((?:[^()]|\([^()]*\))*)\)", r"\1{\2}"),
    (r"(?<=\})\^([a-zA-Z\d]) ", r"^{\1} "),  # The upper limit of a series.
    (r"\\[dt]frac", r"\\frac"),
    (r"<=|\\leq(?:slant)?", r"\\le "),
    (r">=|\\geq(?:slant)?", r"\\ge "),
    (r"!=|\\neq", r"\\ne "),
)
_WORD = re.compile(
    rf"(?<![\w\\^{{])(?!(?:{_FUNCTIONS}|and)\b)(?:[^\W\d_]{{3,}}+|is|of|to|in|no|so|[ap]\.?m)\b"
    r"(?![\^_]| [+=])",
    re.IGNORECASE,
)
_NOT_ARITHMETIC = re.compile(r"^(?!\\?\{ ?[a-z]).*:|^\d+(?:-\d+)+$|^\d+([/.])\d+\1\d")
"""Matches labels, times, ratios, ranges and dates."""
_ASKS_ORDER = re.compile(
    r"\b(?:order|sort|arrange|rank|sequence|respectively)\b(?<!any order)", re.IGNORECASE
)
_NAMES = r"(?:\$?(?<![a-zA-Z\\])[a-zA-Z](?![a-zA-Z])\$?(?:,? and |, ?)?){1,9}"
_POSITIVE_NAMES = re.compile(
    rf"(?<![-+*/^=] )(?<![-+*/^=_\d])({_NAMES}) ?(?:>|≥|\\g[et]q?) ?\d"
    rf"|\b0 ?(?:<|≤|\\l[et]q?) ?({_NAMES})(?! ?[-+*/^])"
    rf"|(?<!-)\b[pP]ositive (?:real |whole )?(?:(?:number|integer|real)s? )?({_NAMES})"
    rf"|({_NAMES}) (?:is|are|be) (?:an? |both |all )?positive"
)
_NAME_TUPLE = re.compile(r"\(([a-z](?:, ?[a-z])+)\)")
_MAX_QUESTION_LENGTH = 2000
ASSIGNMENT_PREFIX = re.compile(r"[a-zA-Z](?:_\{?\w+\}?)? ?= ?")


def strip_calculation(text: str) -> str:
    """Return the last side of a calculation, such as "2 + 3 = 5". An equation is returned unchanged."""
    # An "=" inside braces, such as the lower limit of a sum, does not separate two sides.
    depth, position = 0, 0
    for token in re.finditer(r"[{}]|(?<![<>!])=", text):
        depth += {"{": 1, "}": -1}.get(token[0], 0)
        position = token.start() if token[0] == "=" and depth <= 0 else position
    left_side, right_side = text[:position], text[position + 1 :]
    is_list = re.search(r"=.*(?:[;,](?!\d{3}\b)(?!\d+ )|\b(?:and|or)\b)", left_side[:_MAX_FORMULA_LENGTH])
    is_arithmetic = not re.search(
        r"(?<![\\a-z])[a-z](?![a-z])|[,<>!] ", left_side.replace(" x ", "*").lower()
    )
    is_chain = ASSIGNMENT_PREFIX.match(left_side) and not re.search(",| (?:and|or) ", left_side)
    if not left_side or is_list or ASSIGNMENT_PREFIX.fullmatch(f"{left_side}="):
        return text
    return right_side.strip() if is_arithmetic or is_chain else text


def split_unit(text: str) -> tuple[str, str]:
    """Split a formula from the unit at its end, which is empty if there is none."""
    unit = _UNIT.search(text, max(0, len(text) - 100))
    return (text[: unit.start()], unit["unit"]) if unit else (text, "")


async def parse_formula(text: str, question: Question) -> Answer | None:
    """Parse normalized `text` as a formula. Return None if it is prose."""
    latex = _prepare_latex(text, question)
    if latex is None:
        return None
    fingerprint = await _fingerprint_latex(latex, question)
    if fingerprint is None:
        assignment = ASSIGNMENT_PREFIX.match(latex)
        spelling = latex[assignment.end() if assignment else 0 :].replace(" ", "")
        return Answer(text, "latex:" + re.sub(r"(?<=[_^])\{(\w)\}", r"\1", spelling))
    key = fingerprint.key
    unit = _get_unit_detail(text)
    if re.fullmatch(r"-?\d+(?:/\d+)?", key):
        return Answer(
            key if question.kind == "number" and "_" not in text else text, add_detail(f"number:{key}", unit)
        )
    return Answer(text, add_detail(f"math:{key}", unit))


async def fingerprint_formula(text: str, question: Question) -> Fingerprint | None:
    """Return the fingerprint of normalized `text`, or None if it is prose or cannot be evaluated."""
    latex = _prepare_latex(text, question)
    return await _fingerprint_latex(latex, question) if latex else None


def _get_unit_detail(text: str) -> str:
    unit = split_unit(text)[1]
    return normalize_unit(convert_to_plain_text(unit)) if unit else ""


def _prepare_latex(text: str, question: Question) -> str | None:
    """Return the LaTeX of a formula without its unit, or None. A list whose order is asked for is a tuple."""
    # JSON and Markdown double each backslash.
    if "\\\\" in text and not re.search(r"(?<!\\)\\(?!\\)", text):
        text = text.replace("\\\\", "\\")
    formula = split_unit(text)[0]
    if not is_formula(formula):
        return None
    latex = convert_to_latex(formula)
    items = re.sub(r"\\land|\\lor", ",", latex[:_MAX_FORMULA_LENGTH])
    if re.fullmatch(r"[^(){}=<>]+,[^(){}=<>]+", items) and _ASKS_ORDER.search(question.text[-400:]):
        return "(" + re.sub(r"\\land|\\lor", ",", latex) + ")"
    return latex


async def _fingerprint_latex(latex: str, question: Question) -> Fingerprint | None:
    if len(latex) > _MAX_FORMULA_LENGTH:
        return None
    if not re.search(r"(?<![\\a-zA-Z])[a-zA-Z]", latex):  # A constant does not depend on the question.
        return await compute_fingerprint(latex)
    return await compute_fingerprint(latex, *_find_variable_facts(question.text[-_MAX_QUESTION_LENGTH:]))


@functools.lru_cache(256)
def _find_variable_facts(question_text: str) -> tuple[list[str], list[str]]:
    """Return the variables that a question states to be positive, and those of the last tuple it names."""
    text = re.sub(r"\\[()]", "$", question_text)
    positive_lists = " ".join(filter(None, chain.from_iterable(_POSITIVE_NAMES.findall(text))))
    name_tuples = _NAME_TUPLE.findall(text) or [""]
    return sorted(set(re.findall(r"\b[a-zA-Z]\b", positive_lists))), re.findall("[a-z]", name_tuples[-1])


def convert_to_latex(text: str) -> str:
    """Convert a normalized formula in any notation to the LaTeX subset that the parser accepts."""
    return apply_rules(_LATEX_RULES, convert_superscripts(text).translate(_LATEX_EQUIVALENTS))


def is_formula(text: str) -> bool:
    symbols = re.sub(rf"(?:{TEXT_COMMAND}|\\begin\{{array\}} ?|\\begin|\\end)\{{[^{{}}]*\}}", "", text)
    has_mathematics = re.search(r"[\d\\+^=<>/|π√∞²³ℝ≤≥≠]|\b[a-z] ?- ?[a-z]\b|^-?(?:[a-z]|pi)$", symbols)
    return bool(has_mathematics) and not _WORD.search(symbols) and not _NOT_ARITHMETIC.search(symbols)
