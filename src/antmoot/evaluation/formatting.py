"""Formats the numbers in verdicts and reports."""

import math

from antmoot.core.usage import CostUnit
from antmoot.evaluation.scores import Difference
from antmoot.evaluation.statistics import Interval


def format_count(count: int, noun: str) -> str:
    """Format `count` with `noun` in the singular or plural."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_significant(value: float, digits: int = 3) -> str:
    """Format `value` with at least `digits` significant digits, and without an exponent."""
    return f"{value:,.{count_decimals(value, digits)}f}"


def count_decimals(value: float, digits: int) -> int:
    """Return the number of decimal places that show `digits` significant digits of `value`."""
    return max(0, digits - 1 - math.floor(math.log10(value))) if value else 0


def format_points(gain: float) -> str:
    """Format a difference in accuracy as signed percentage points."""
    return f"{100 * gain:+z.1f}"


def format_points_range(interval: Interval) -> str:
    return " to ".join(map(format_points, interval))


def format_cost(cost: float, unit: CostUnit) -> str:
    return f"${format_significant(cost)}" if unit == "dollars" else f"{cost:,.0f} computed tokens"


def format_difference(difference: Difference) -> str:
    """Format the gain, its interval and the cost ratio as a clause."""
    gain = (
        f"{format_points(difference.gain)} points (95% interval {format_points_range(difference.interval)})"
    )
    if difference.cost_ratio is None:
        return f"{gain} where {difference.against} costs nothing"
    return f"{gain} at {format_significant(difference.cost_ratio, 2)} times the cost"
