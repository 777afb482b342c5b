"""Features that predict whether a reply is correct and need no additional model call."""

import math
import re
from collections import Counter
from collections.abc import Mapping
from fractions import Fraction

from antmoot.answers import get_output_type
from antmoot.answers.arithmetic import evaluate_arithmetic
from antmoot.answers.quantities import parse_quantity
from antmoot.core.ports import Reply
from antmoot.core.question import Question
from antmoot.core.solution import Solution
from antmoot.core.verifier import Score

ERROR_DESCRIPTIONS = {
    "false_equation": "a false equation",
    "loop": "a repeated line",
    "uncountable": "a count that is negative or not an integer",
    "unsupported": "an answer that is absent from the reasoning",
}
UNCERTAINTY_FEATURES = ("surprise", "entropy", "digit_entropy", "label_odds")
FEATURE_NAMES = (
    *ERROR_DESCRIPTIONS,
    *UNCERTAINTY_FEATURES,
    "unused",
    "length",
    "thought",
    "thinking",
    "verifier",
)
"""A feature is 0 for a typical reply, and if it cannot be measured. The names are keys in `gate.json`."""
PRIOR_FEATURE_WEIGHTS = {
    "false_equation": -1.5,
    "loop": -2.0,
    "uncountable": -1.0,
    "unsupported": -0.5,
    "unused": -0.5,
    "surprise": -0.3,
    "entropy": -0.5,
    "digit_entropy": -1.0,
    "label_odds": 0.5,
    "length": -0.2,
    "thought": 2.9,
    "thinking": -1.0,
    "verifier": 1.0,
}
"""Log-odds per unit of each feature, until they are fitted."""

MAX_SCANNED_LENGTH = 20_000
MAX_CHECKED_DECIMALS = 3
TYPICAL_SURPRISAL = 0.2
TYPICAL_ENTROPY = 0.3
TYPICAL_DIGIT_ENTROPY = 2
TYPICAL_REPLY_TOKENS = 120
TYPICAL_THINKING_TOKENS = 1000
MIN_THINKING_TOKENS = 300
MAX_PROBABILITY = 0.99999
MIN_RELATIVE_SCORE = 0.05

_NUMBER = r"\d++(?:\.\d++)?+"
# Does not match a fragment of a longer formula, as in "x + 2 * 3 = 10" or "half of 4 + 2 = 4".
_EQUATION = re.compile(
    rf"""(?:^|=\ ?|(?<!\d)[:,]|[:,]\ |(?<=[A-Za-z][a-z])(?<!\bof)(?<!times)(?<!plus)(?<!minus)(?<!\bby)\ )
    (?P<left>\(*+{_NUMBER}\)*+(?:\ ?[-+*/]\ ?\(*+{_NUMBER}\)*+)++)
    (?=\ ?=\ ?(?P<right>-?{_NUMBER})
      (?![\w^:/(]|\ ?[-+*/(%^]|\ \d|\ (?:R|rem|with|mod|and\ a|[bm]illion|thousand)))""",
    re.VERBOSE,
)


def extract_features(question: Question, reply: Reply, solution: Solution) -> dict[str, float]:
    """Return the features that can be measured for `reply`, by name."""
    if reply.labels:
        return {"label_odds": _compute_logit(min(max(reply.labels.values()), 0.999))}
    text, token_count = solution.reasoning[:MAX_SCANNED_LENGTH], max(reply.usage.completion_tokens, 1)
    features: dict[str, float] = {}
    if get_output_type(question).supports_steps:  # Code and records repeat lines legitimately.
        features = {"false_equation": float(has_false_equation(text)), "loop": float(has_repeated_line(text))}
    # Hosted models omit their thinking from the reply but count it in the usage.
    if reply.thinking or token_count > len(reply.text.encode(errors="replace")) + TYPICAL_REPLY_TOKENS:
        features |= {
            "thought": min(token_count / MIN_THINKING_TOKENS, 1),
            "thinking": math.log(max(token_count / TYPICAL_THINKING_TOKENS, 1)),
        }
    else:
        features["length"] = math.log(max(token_count / TYPICAL_REPLY_TOKENS, 0.25))
    if reply.logprob is not None:
        features["surprise"] = min(-reply.logprob / TYPICAL_SURPRISAL, 5) - 1
    if reply.entropy is not None:
        features["entropy"] = min(reply.entropy / TYPICAL_ENTROPY, 5) - 1
    if reply.digit_entropy is not None and question.kind in ("number", "math"):
        features["digit_entropy"] = math.log((1 + reply.digit_entropy) / (1 + TYPICAL_DIGIT_ENTROPY))
    if question.kind == "number" and solution.answer and (number := parse_quantity(solution.answer.text)):
        features |= _extract_number_features(question, text, number.value)
    return features


def compute_verifier_feature(score: Score) -> float:
    """Return the score's logit, compressed beyond about ±2 because extreme scores are overconfident."""
    return 2 * math.asinh(_compute_logit(score.value) / 2)


def compute_relative_verifier_feature(score: Score, max_weight: float) -> float:
    """Return the log of the score's ratio to the question's best, for a scale that is not a probability."""
    return math.log(max(score.weight / max_weight, MIN_RELATIVE_SCORE))


def vectorize_features(features: Mapping[str, float]) -> list[float]:
    """Return the values in the order of `FEATURE_NAMES`, with 0 for a missing feature."""
    return [features.get(name, 0.0) for name in FEATURE_NAMES]


def should_abort(lines: str) -> bool:
    """Return whether the complete `lines` of a partial reply already contain an error."""
    return has_false_equation(lines) or has_repeated_line(lines)


def has_false_equation(text: str) -> bool:
    lines = _normalize_math(text).splitlines()
    return any(
        _is_false_equation(match["left"], match["right"])
        for line in lines
        for match in _EQUATION.finditer(line)
    )


def has_repeated_line(text: str) -> bool:
    """Return whether a line of more than 20 characters occurs at least three times."""
    return any(count > 2 and len(line) > 20 for line, count in Counter(text.splitlines()).items())


def _compute_logit(probability: float) -> float:
    probability = min(max(probability, 1 - MAX_PROBABILITY), MAX_PROBABILITY)
    return math.log(probability / (1 - probability))


def _is_false_equation(left: str, right: str) -> bool:
    """Return whether `left` differs from `right`, allowing rounding in either direction and percentages."""
    value, stated_value = evaluate_arithmetic(left), evaluate_arithmetic(right)
    if value is None or stated_value is None or left.count("/") > 1:  # 6 / 1/2 is ambiguous.
        return False
    if value == stated_value:
        return False
    tolerance = Fraction(1, 10 ** min(len(right.partition(".")[2]), MAX_CHECKED_DECIMALS))
    return all(abs(number - stated_value) >= tolerance for number in (value, 100 * value))


def _extract_number_features(question: Question, text: str, answer: Fraction) -> dict[str, float]:
    reasoning = text.rpartition("\n")[0]
    question_numbers, reasoning_numbers = (
        _extract_numbers(question.text[:MAX_SCANNED_LENGTH]),
        _extract_numbers(reasoning),
    )
    is_count = "how many" in question.text[-MAX_SCANNED_LENGTH:].lower()
    return {
        "uncountable": float(is_count and (answer < 0 or answer.denominator > 1)),
        "unsupported": float(
            "=" in reasoning and "```" not in reasoning and abs(answer) not in reasoning_numbers
        ),
        "unused": sum(not {number, number / 100} & reasoning_numbers for number in question_numbers)
        / len(question_numbers)
        if question_numbers and reasoning_numbers
        else 0,
    }


def _extract_numbers(text: str) -> set[Fraction]:
    numerals = set(re.findall(_NUMBER, _normalize_math(text)))
    return {Fraction(digits) for digits in numerals if len(digits) < 100}


def _normalize_math(text: str) -> str:
    text = re.sub(r"\\?[$€£]|\\[][()]|(?<=\d),(?=\d{3}\b)", "", text)
    text = re.sub(r"\\times|\\cdot\b|×|(?<=\d )x(?= \d)", "*", re.sub(r"\\div|÷", "/", text))
    return re.sub(r"\\[a-z]+", "#", text)  # Any other LaTeX command starts a formula.
