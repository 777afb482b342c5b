"""Computes the geometry of an accuracy chart. The `svg` macro of `templates/chart.html` renders it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

from antmoot.core.usage import CostUnit
from antmoot.evaluation.formatting import format_cost, format_significant
from antmoot.report.label_layout import Box, Label, Point, place_labels

CHART_SIZES = {"wide": (1040, 440), "narrow": (350, 520)}
"""The width and minimum height in pixels, by the CSS class that selects a chart for the viewport."""
MAX_LABEL_LENGTH = 30

Polyline = Sequence[tuple[float, float]]


@dataclass(frozen=True)
class ChartPoint:
    """A labelled accuracy with its confidence interval, in data coordinates."""

    label: str
    x: float
    accuracy: float
    interval: tuple[float, float]
    is_highlighted: bool = False


@dataclass(frozen=True)
class XAxis:
    """The horizontal axis, in data coordinates."""

    title: str
    bounds: tuple[float, float]
    format_tick: Callable[[float], str]
    describe_value: Callable[[float], str]
    """Returns the end of a point's tooltip, which follows its label and accuracy."""
    logarithmic: bool = False


@dataclass(frozen=True)
class Marker:
    """A point and its error bar, in pixels."""

    tooltip: str
    center: Point
    low_y: float
    high_y: float
    is_highlighted: bool


@dataclass(frozen=True)
class Chart:
    """A chart's geometry, in pixels."""

    width: int
    height: int
    area: Box
    x_title: str
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    markers: list[Marker]
    labels: list[Label]
    dashed_line: list[Point]
    solid_lines: list[list[Point]]


@dataclass(frozen=True)
class Scale:
    """Maps values from `low` to `high` onto pixels from `start` to `end`."""

    low: float
    high: float
    start: float
    end: float
    logarithmic: bool = False

    def to_pixel(self, value: float) -> float:
        transform = math.log if self.logarithmic else float
        low, high, value = map(transform, (self.low, self.high, value))
        return round(self.start + (value - low) / (high - low) * (self.end - self.start), 1)

    def choose_ticks(self, min_spacing: int) -> list[float]:
        """Return the densest sequence of round values that are at least `min_spacing` pixels apart."""
        if self.logarithmic:
            powers = range(math.floor(math.log10(self.low)), math.ceil(math.log10(self.high)) + 1)
            candidates = [
                [mantissa * 10.0**power for power in powers for mantissa in mantissas]
                for mantissas in ((1, 2, 5), (1, 3), (1,))
            ]
        else:
            unit = 10.0 ** math.floor(math.log10((self.high - self.low) / 20))
            steps = [multiple * unit for multiple in (1, 2, 5, 10, 20, 50)]
            candidates = [[index * step for index in range(round(self.high / step) + 1)] for step in steps]
        candidates = [[tick for tick in ticks if self.low <= tick <= self.high] for ticks in candidates]
        for ticks in candidates:
            if all(abs(end - start) >= min_spacing for start, end in pairwise(map(self.to_pixel, ticks))):
                return ticks
        return candidates[-1][::2]


def draw_chart(
    points: Sequence[ChartPoint],
    x_axis: XAxis,
    size: tuple[int, int],
    *,
    accuracy_bounds: tuple[float, float] | None = None,
    dashed_line: Polyline = (),
    solid_lines: Sequence[Polyline] = (),
) -> Chart:
    """Lay out a chart of accuracy against `x_axis`, increasing its height until every label fits.

    Args:
        points: At least one point.
        x_axis: The horizontal axis.
        size: The width and the minimum height, in pixels.
        accuracy_bounds: The vertical range. By default it covers the intervals and `dashed_line`.
        dashed_line: A reference curve, as (x, accuracy) pairs.
        solid_lines: Lines that connect related points, as (x, accuracy) pairs.
    """
    width, height = size
    accuracies = [*(bound for point in points for bound in point.interval), *(y for _, y in dashed_line)]
    texts = [_shorten_label(point.label) for point in points]
    while True:
        area = Box(44, 12, width - 8, height - 48)
        x_scale = Scale(*x_axis.bounds, area.left, area.right - 24, x_axis.logarithmic)
        y_scale = Scale(*(accuracy_bounds or _add_margin(accuracies)), area.bottom, area.top)
        markers = [
            Marker(
                f"{point.label}: {point.accuracy:.1%} {x_axis.describe_value(point.x)}",
                Point(x_scale.to_pixel(point.x), y_scale.to_pixel(point.accuracy)),
                y_scale.to_pixel(point.interval[0]),
                y_scale.to_pixel(point.interval[1]),
                point.is_highlighted,
            )
            for point in points
        ]
        lines = [
            [Point(x_scale.to_pixel(x), y_scale.to_pixel(y)) for x, y in line]
            for line in (dashed_line, *solid_lines)
        ]
        segments = [
            *(
                (Point(marker.center.x, marker.low_y), Point(marker.center.x, marker.high_y))
                for marker in markers
            ),
            *(segment for line in lines for segment in pairwise(line)),
        ]
        if (labels := place_labels(texts, [marker.center for marker in markers], segments, area)) is not None:
            return Chart(
                width=width,
                height=height,
                area=area,
                x_title=x_axis.title,
                x_ticks=[
                    (x_scale.to_pixel(tick), x_axis.format_tick(tick)) for tick in x_scale.choose_ticks(62)
                ],
                y_ticks=[
                    (y_scale.to_pixel(tick), f"{_format_tick(100 * tick)}%")
                    for tick in y_scale.choose_ticks(40)
                ],
                markers=markers,
                labels=labels,
                dashed_line=lines[0],
                solid_lines=lines[1:],
            )
        height = round(height * 1.25)


def draw_cost_charts(
    points: Sequence[ChartPoint],
    unit: CostUnit,
    *,
    dashed_line: Polyline = (),
    solid_lines: Sequence[Polyline] = (),
) -> dict[str, Chart]:
    """Lay out accuracy against cost in each of `CHART_SIZES`. A wide range of costs gets a log scale."""
    costs = [*(point.x for point in points), *(cost for cost, _ in dashed_line)]
    low, high = min(costs), max(costs)
    logarithmic = high > 8 * low > 0
    unit_name, symbol = ("Dollars", "$") if unit == "dollars" else ("Computed tokens", "")
    x_axis = XAxis(
        title=f"{unit_name} per question{' (log scale)' if logarithmic else ''}",
        bounds=(low / 1.4, high * 1.4) if logarithmic else (0, high * 1.15 or 1),
        format_tick=lambda cost: symbol + _format_tick(cost),
        describe_value=lambda cost: f"for {format_cost(cost, unit)}",
        logarithmic=logarithmic,
    )
    return {
        css_class: draw_chart(points, x_axis, size, dashed_line=dashed_line, solid_lines=solid_lines)
        for css_class, size in CHART_SIZES.items()
    }


def _add_margin(accuracies: Sequence[float]) -> tuple[float, float]:
    low, high = min(accuracies), max(accuracies)
    margin = max(0.01, (high - low) / 12)
    return max(0, low - margin), min(1, high + margin)


def _shorten_label(label: str) -> str:
    """Elide the middle of a long label, because the names in a sweep differ at the end."""
    return label if len(label) <= MAX_LABEL_LENGTH else f"{label[:9]}…{label[10 - MAX_LABEL_LENGTH :]}"


def _format_tick(value: float) -> str:
    text = format_significant(value)
    return text.rstrip("0").rstrip(".") if "." in text else text
