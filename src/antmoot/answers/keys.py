"""Keys with a detail, such as a unit, and the rule by which different keys vote together."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from decimal import Decimal
from fractions import Fraction

from antmoot.answers.units import compute_measures, is_currency, is_measure
from antmoot.core.solution import Answer

NUMBER_KEY_PREFIX = "number:"
DIGITS_KEY_PREFIX = "digits:"
"""The prefix for a number whose spelling matters, such as the version 3.10."""
_DETAIL_SEPARATOR = "\t"
_REMARK_SEPARATOR = "\v"


def add_detail(key: str, detail: str) -> str:
    """Return `key` with a unit or a remark. Answers with different details are different."""
    return f"{key}{_DETAIL_SEPARATOR}{detail}" if detail else key


def add_remark(key: str, remark: str) -> str:
    """Return `key` with words that qualify it, such as "loss". They follow any other detail."""
    bare_key, detail = split_detail(key)
    return add_detail(bare_key, f"{detail}{_REMARK_SEPARATOR}{remark}") if remark else key


def are_compatible_keys(first: str, second: str) -> bool:
    """Return whether two keys are equal, or one only omits a detail of the other."""
    return first == second or first in _generalize_key(second) or second in _generalize_key(first)


def split_detail(key: str) -> tuple[str, str]:
    """Return the bare key and its detail, which is empty if there is none."""
    if not key.startswith((NUMBER_KEY_PREFIX, "text:", "math:")):
        return key, ""
    bare_key, _, detail = key.partition(_DETAIL_SEPARATOR)
    return bare_key, detail


def resolve_keys(
    answers: Sequence[Answer | None], weights: Iterable[float] | None = None
) -> list[str | None]:
    """Determine which answers vote together.

    Equal quantities in different units merge. An answer without a unit or remark joins the heaviest one that
    adds to it, and so never bridges two.

    Args:
        answers: All the answers of one vote.
        weights: One weight for each answer. None gives each a weight of 1.

    Returns:
        The key under which each answer votes, or None for a missing answer.
    """
    totals: dict[str, float] = defaultdict(float)
    for answer, weight in zip(answers, [1.0] * len(answers) if weights is None else weights, strict=True):
        if answer:
            totals[answer.key] += weight
    targets = _find_targets(totals) if any(split_detail(key)[1] for key in totals) else {}
    return [targets.get(answer.key, answer.key) if answer else None for answer in answers]


def _find_targets(totals: Mapping[str, float]) -> dict[str, str]:
    """Return the key that each key joins."""
    targets = _merge_equal_quantities([key for key in totals if split_detail(key)[1]])
    group_totals: dict[str, float] = defaultdict(float)
    for key, target in targets.items():
        group_totals[target] += totals[key]
    leaders: dict[str, str] = {}
    for key in sorted(targets, key=lambda key: -group_totals[targets[key]]):
        for general_key in _generalize_key(key):
            leaders.setdefault(general_key, targets[key])
    for key in totals:
        general_key = _convert_digits_key(key)
        targets[key] = leaders.get(general_key, targets.get(key, key))
    # A bare number may have joined a key, such as "5 $", that has itself joined "5 $ / day".
    return {key: targets[target] for key, target in targets.items()}


def _generalize_key(key: str) -> list[str]:
    """Return the keys that omit a part of the detail of `key`: all of it, the remark, or a rate's period."""
    bare_key, detail = split_detail(key)
    if _REMARK_SEPARATOR in detail:
        return [bare_key, add_detail(bare_key, detail.partition(_REMARK_SEPARATOR)[0])]
    amount_unit, is_rate, _ = detail.partition(" / ")
    is_speed = any(is_measure(token) and not is_currency(token) for token in amount_unit.split())
    return [bare_key, add_detail(bare_key, amount_unit)] if is_rate and not is_speed else [bare_key]


def _convert_digits_key(key: str) -> str:
    """Return the numeric key of a decimal with trailing zeros, so that 12.50 can join 12.50 €."""
    digits = key.removeprefix(DIGITS_KEY_PREFIX)
    is_decimal = digits != key and "." in digits and digits.replace(".", "", 1).isdecimal()
    return build_number_key(Fraction(Decimal(digits))) if is_decimal else key


def _merge_equal_quantities(keys: Sequence[str]) -> dict[str, str]:
    """Map each key to the first key of an equal quantity."""
    targets = {key: key for key in keys}
    quantities = {
        key: split_detail(key)
        for key in keys
        if key.startswith(NUMBER_KEY_PREFIX) and _REMARK_SEPARATOR not in key
    }
    if len({unit for _, unit in quantities.values()}) < 2:
        return targets
    shared_measures: dict[str, frozenset[Hashable]] = {}
    for key, (bare_key, unit) in quantities.items():
        numerator, _, denominator = bare_key.removeprefix(NUMBER_KEY_PREFIX).partition("/")
        measures = compute_measures(Fraction(Decimal(numerator)) / Fraction(Decimal(denominator or 1)), unit)
        target = next((other for other, shared in shared_measures.items() if shared & measures), key)
        shared_measures[target] = shared_measures.get(target, measures) & measures
        targets[key] = target
    return targets


def build_number_key(value: Fraction) -> str:
    return f"{NUMBER_KEY_PREFIX}{format_fraction(value)}"


def format_fraction(value: Fraction) -> str:
    # Decimal has no limit on the digits in a string conversion, unlike int.
    return f"{Decimal(value.numerator)}/{Decimal(value.denominator)}".removesuffix("/1")
