"""Formats a comparison's table as text, for the terminal, Markdown and HTML."""

from collections.abc import Callable
from dataclasses import dataclass

from antmoot.evaluation.comparison import Comparison
from antmoot.evaluation.formatting import (
    count_decimals,
    format_count,
    format_points,
    format_points_range,
    format_significant,
)

BLANK = "-"


@dataclass(frozen=True)
class Column:
    heading: str
    cells: list[str]
    """One cell for each strategy."""


def build_sections(comparison: Comparison) -> dict[str, list[Column]]:
    """Return the columns by section title. A column without any value is omitted, as is an empty section."""
    rows = comparison.strategies.values()
    gains = [row.difference for row in rows]
    has_missing_rows = any(row.missing for row in rows)
    decimal_count = count_decimals(min((row.cost for row in rows if row.cost), default=0), digits=2)
    columns_by_title = {
        "Accuracy": [
            _build_column(
                "Questions", "{:,}".format, [row.questions if has_missing_rows else None for row in rows]
            ),
            _build_column("Right", format_percent, [row.accuracy for row in rows]),
            _build_column("95% interval", format_percent_range, [row.interval for row in rows]),
            _build_column("Gain", lambda gain: format_points(gain.gain), gains),
            _build_column("95% interval", lambda gain: format_points_range(gain.interval), gains),
            _build_column("EM", format_percent, [row.exact_match for row in rows]),
            _build_column("F1", format_percent, [row.f1 for row in rows]),
            _build_column("Failed", "{:,}".format, [row.failed or None for row in rows], blank="0"),
            _build_column("Frontier", lambda _: "yes", [row.frontier or None for row in rows], blank=""),
        ],
        "Cost a question": [
            _build_column("Calls", "{:,.1f}".format, [row.calls for row in rows]),
            _build_column("Prompt", "{:,.0f}".format, [row.prompt_tokens for row in rows]),
            _build_column("Cached", "{:,.0f}".format, [row.cached_tokens for row in rows]),
            _build_column("Completion", "{:,.0f}".format, [row.completion_tokens for row in rows]),
            _build_column("Dollars", lambda cost: f"{cost:,.{decimal_count}f}", [row.cost for row in rows]),
            _build_column("Seconds", "{:,.2f}".format, [row.seconds for row in rows]),
            _build_column("Efficiency", format_significant, [row.efficiency for row in rows]),
        ],
    }
    return {title: list(filter(None, columns)) for title, columns in columns_by_title.items() if any(columns)}


def format_subtitle(comparison: Comparison) -> str:
    return ", ".join([format_count(comparison.questions, "question"), *comparison.models])


def build_legend(comparison: Comparison) -> str:
    rows = comparison.strategies.values()
    cost = "dollars" if comparison.cost_unit == "dollars" else "computed tokens (all but the cached ones)"
    sentences = [
        f"Gain is in points over {comparison.baseline}, on the same questions.",
        f"The frontier is the best accuracy for each budget of {cost}.",
    ]
    if any(row.efficiency is not None for row in rows):
        sentences.append("Efficiency is accuracy over dollars.")
    if any(row.calls and row.cost is None for row in rows):
        sentences.append("Dollars are not shown where a model's price is unknown.")
    return " ".join(sentences)


def _build_column[T](
    heading: str, format_value: Callable[[T], str], values: list[T | None], blank: str = BLANK
) -> Column | None:
    if all(value is None for value in values):
        return None
    return Column(heading, [blank if value is None else format_value(value) for value in values])


def format_percent(fraction: float) -> str:
    return f"{fraction:.1%}"


def format_percent_range(interval: tuple[float, float]) -> str:
    return " to ".join(f"{100 * bound:.1f}" for bound in interval)
