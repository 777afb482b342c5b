"""The tables of a comparison by label, by field and by confidence, for the terminal, Markdown and HTML."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from antmoot.evaluation.breakdown import NO_ANSWER, OTHER_ANSWER
from antmoot.evaluation.comparison import Comparison, StrategyMetrics
from antmoot.evaluation.coverage import CoveragePoint, Threshold
from antmoot.report.table import BLANK, format_percent, format_percent_range

MAX_MATRIX_LABELS = 10
"""With more labels, the confusion table lists the most frequent errors instead of a matrix."""
MAX_LISTED_CONFUSIONS = 15
LISTED_COVERAGES = (1.0, 0.75, 0.5, 0.25)
COVERAGE_HEADER = ("min_confidence", "Answered", "Right", "95% interval")

MetricsByStrategy = Mapping[str, StrategyMetrics]


@dataclass(frozen=True)
class DetailTable:
    """A table of plain text. Its title and cells may contain the user's labels, which need escaping."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    """The first cell of each row is its name."""
    note: str = ""


def build_detail_tables(comparison: Comparison) -> list[DetailTable]:
    """Return the tables that apply to the comparison's output type and confidences."""
    strategies = comparison.strategies
    tables = [
        _build_label_table(strategies),
        *(_build_confusion_table(name, metrics.confusion) for name, metrics in strategies.items()),
        _build_field_table(strategies),
        _build_coverage_table(strategies),
        *_build_threshold_tables(strategies),
    ]
    return [table for table in tables if table.rows]


def _build_label_table(strategies: MetricsByStrategy) -> DetailTable:
    rows = []
    for label in sorted({label for metrics in strategies.values() for label in metrics.labels}):
        all_metrics = [metrics.labels.get(label) for metrics in strategies.values()]
        row_count = max(metrics.questions for metrics in all_metrics if metrics)
        pairs = [
            (metrics.accuracy, metrics.precision) if metrics else (None, None) for metrics in all_metrics
        ]
        rows.append([label, f"{row_count:,}", *(_format_share(share) for pair in pairs for share in pair)])
    return DetailTable(
        "Accuracy by label",
        ["Label", "Rows", *(f"{name} {metric}" for name in strategies for metric in ("right", "precision"))],
        rows,
        "Right is the share of a label's rows that got it. "
        "Precision is the share of its answers that were right.",
    )


def _build_confusion_table(name: str, confusion: Mapping[str, Mapping[str, int]]) -> DetailTable:
    title = f"Confusion: {name}"
    answers = {*confusion, *(answer for counts in confusion.values() for answer in counts)}
    if len(answers - {NO_ANSWER, OTHER_ANSWER}) <= MAX_MATRIX_LABELS:
        columns = sorted(answers, key=lambda answer: (answer not in confusion, answer))
        rows = [
            [gold, *(f"{counts.get(answer, 0):,}" for answer in columns)]
            for gold, counts in confusion.items()
        ]
        return DetailTable(title, ["Gold label", *columns], rows, "Each column is an answer.")
    errors = [
        (count, gold, answer)
        for gold, counts in confusion.items()
        for answer, count in counts.items()
        if answer != gold
    ]
    errors.sort(key=lambda error: -error[0])
    rows = [[gold, answer, f"{count:,}"] for count, gold, answer in errors[:MAX_LISTED_CONFUSIONS]]
    note = f"The {len(rows)} most frequent of {len(errors):,} confusions. comparison.json has them all."
    return DetailTable(title, ["Gold label", "Answer", "Rows"], rows, note if len(errors) > len(rows) else "")


def _build_field_table(strategies: MetricsByStrategy) -> DetailTable:
    pointers = dict.fromkeys(pointer for metrics in strategies.values() for pointer in metrics.fields)
    rows = [
        [
            pointer or "(whole value)",
            *(_format_share(metrics.fields.get(pointer)) for metrics in strategies.values()),
        ]
        for pointer in pointers
    ]
    note = "A record is right only if all of its fields are. A list is graded whole."
    return DetailTable("Accuracy by field", ["Field", *strategies], rows, note)


def _build_coverage_table(strategies: MetricsByStrategy) -> DetailTable:
    rows = [
        [name, *_format_point(point)]
        for name, metrics in strategies.items()
        if len(metrics.coverage) > 1
        for point in _select_points(metrics.coverage)
    ]
    note = "Right is the accuracy of the rows whose confidence is at least min_confidence."
    return DetailTable("Accuracy against coverage", ["Strategy", *COVERAGE_HEADER], rows, note)


def _select_points(curve: Sequence[CoveragePoint]) -> list[CoveragePoint]:
    def find_nearest(coverage: float) -> CoveragePoint:
        return min(curve, key=lambda point: abs(point.coverage - coverage))

    return list(dict.fromkeys(map(find_nearest, LISTED_COVERAGES)))


def _build_threshold_tables(strategies: MetricsByStrategy) -> Iterator[DetailTable]:
    if thresholds := {name: metrics.threshold for name, metrics in strategies.items() if metrics.threshold}:
        yield DetailTable(
            f"Threshold for a precision of {100 * next(iter(thresholds.values())).precision:g}%",
            ["Strategy", *COVERAGE_HEADER, "Reached"],
            [[name, *_format_threshold(threshold)] for name, threshold in thresholds.items()],
            "min_confidence was chosen on half of the questions, and the figures are from the other half.",
        )


def _format_threshold(threshold: Threshold) -> list[str]:
    if not threshold.held_out:
        return ["none found", BLANK, BLANK, BLANK, "no"]
    return [*_format_point(threshold.held_out), "yes" if threshold.is_reached else "no"]


def _format_point(point: CoveragePoint) -> list[str]:
    return [
        f"{point.min_confidence:.3f}",
        f"{format_percent(point.coverage)} ({point.answered:,})",
        _format_share(point.accuracy),
        format_percent_range(point.interval) if point.interval else BLANK,
    ]


def _format_share(share: float | None) -> str:
    return BLANK if share is None else format_percent(share)
