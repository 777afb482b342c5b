"""The HTML pages of a run directory: the comparison report, and the listing of its questions."""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from itertools import groupby, pairwise
from pathlib import Path

from antmoot.batch.results import ResultStore, RowResult
from antmoot.core.errors import InputError
from antmoot.evaluation.comparison import Comparison
from antmoot.evaluation.outcomes import Outcome
from antmoot.evaluation.scores import get_strategy_family
from antmoot.report.chart import Chart, ChartPoint, Polyline, draw_cost_charts
from antmoot.report.details import build_detail_tables
from antmoot.report.table import build_legend, build_sections, format_subtitle
from antmoot.report.viewer import CompressedResult, compress_result
from antmoot.report.viewer.rendering import render_viewer_page

MAX_TRACE_BYTES = 30_000_000
"""The limit on the compressed results that one page embeds."""

QuestionEntry = tuple[object, object]
"""The summary that the page's filters read, and the details that it parses only when the row is opened."""


def render_report(
    comparison: Comparison, outcomes: Mapping[str, Iterable[Outcome]], run_directory: Path
) -> Iterator[str]:
    """Render the report in chunks, with the traces in `run_directory`. It holds one question in memory."""
    with closing(ResultStore(run_directory)) as store:
        yield from render_viewer_page(
            "report",
            title=comparison.title,
            comparison=comparison,
            subtitle=format_subtitle(comparison),
            sections=build_sections(comparison),
            legend=build_legend(comparison),
            detail_tables=build_detail_tables(comparison),
            charts=draw_comparison_charts(comparison),
            names=list(comparison.strategies),
            graded=True,
            questions=_merge_outcomes(comparison, outcomes),
            traces=_compress_within_limit(store.iter_packed()),
        )


def render_listing(run_directory: Path, rows: slice | None = None) -> Iterator[str]:
    """Render the questions of a run in chunks. It holds one question's results in memory."""
    selected_indexes = range(2**63 - 1)[rows or slice(None)]
    with closing(ResultStore(run_directory)) as store:

        def read_rows() -> Iterator[tuple[RowResult, str]]:
            return ((row, trace) for row, trace in store.iter_packed() if row.index in selected_indexes)

        graded_flags = {(row.strategy, row.grade is not None) for row, _ in read_rows()}
        if not graded_flags:
            raise InputError(f"{run_directory} holds no results {'in those rows' if rows else 'of a run'}")
        names = sorted({name for name, _ in graded_flags})
        is_graded = any(is_graded for _, is_graded in graded_flags)

        def build_entries() -> Iterator[QuestionEntry]:
            for _, group in groupby((row for row, _ in read_rows()), key=lambda row: row.index):
                outcomes = {
                    row.strategy: Outcome.from_row_result(row, row.result.question, row.result.usage)
                    for row in group
                }
                yield _build_entry([outcomes.get(name) for name in names], is_graded=is_graded)

        yield from render_viewer_page(
            "listing",
            asset_name="report",
            title=run_directory.resolve().name,
            names=names,
            graded=is_graded,
            questions=build_entries(),
            traces=_compress_within_limit(read_rows()),
        )


def draw_comparison_charts(comparison: Comparison) -> dict[str, Chart]:
    """Lay out accuracy against cost, by CSS class. There is no chart if no strategy has a result."""
    is_in_dollars = comparison.cost_unit == "dollars"
    points = [
        ChartPoint(
            name,
            (metrics.cost if is_in_dollars else metrics.computed_tokens) or 0,
            metrics.accuracy,
            metrics.interval,
            is_highlighted=metrics.frontier,
        )
        for name, metrics in comparison.strategies.items()
        if metrics.accuracy is not None and metrics.interval
    ]
    if not points:
        return {}
    return draw_cost_charts(
        points, comparison.cost_unit, dashed_line=_build_frontier(points), solid_lines=_build_sweeps(points)
    )


def _build_frontier(points: Sequence[ChartPoint]) -> Polyline:
    """Return the step function of the highest accuracy at each cost."""
    frontier = sorted((point.x, point.accuracy) for point in points if point.is_highlighted)
    steps = [corner for start, end in pairwise(frontier) for corner in ((end[0], start[1]), end)]
    return [*frontier[:1], *steps]


def _build_sweeps(points: Sequence[ChartPoint]) -> list[Polyline]:
    """Return a line through the settings of each strategy that has more than one."""
    lines = defaultdict(list)
    for point in points:
        lines[get_strategy_family(point.label)].append((point.x, point.accuracy))
    return [sorted(line) for line in lines.values() if len(line) > 1]


def _merge_outcomes(
    comparison: Comparison, outcomes: Mapping[str, Iterable[Outcome]]
) -> Iterator[QuestionEntry]:
    streams = [
        _validate_outcomes(name, outcomes[name], metrics.questions)
        for name, metrics in comparison.strategies.items()
    ]
    merged = heapq.merge(*streams, key=lambda pair: pair[1].index)
    for _, group in groupby(merged, key=lambda pair: pair[1].index):
        outcome_by_name = dict(group)
        yield _build_entry([outcome_by_name.get(name) for name in comparison.strategies])


def _validate_outcomes(
    name: str, outcomes: Iterable[Outcome], expected_count: int
) -> Iterator[tuple[str, Outcome]]:
    count, previous_index = 0, -1
    for outcome in outcomes:
        if outcome.index <= previous_index:
            raise ValueError(f"the outcomes of {name} are not in row order")
        count, previous_index = count + 1, outcome.index
        yield name, outcome
    if count != expected_count:
        raise ValueError(
            f"{name} was compared on {expected_count} outcomes, but the report was given {count}"
        )


def _build_entry(outcomes: Sequence[Outcome | None], *, is_graded: bool = True) -> QuestionEntry:
    """Build one question's entry from the outcome of each strategy."""
    first_outcome = next(filter(None, outcomes))
    summary = {
        "number": first_outcome.index + 1,
        "text": first_outcome.question,
        "choices": first_outcome.choices,
        "gold": first_outcome.gold,
        "marks": [_get_status(outcome, is_graded) for outcome in outcomes],
        "answers": [outcome and outcome.answer for outcome in outcomes],
    }
    return summary, [outcome and _build_details(outcome) for outcome in outcomes]


def _get_status(outcome: Outcome | None, is_graded: bool) -> str:
    if outcome is None:
        return "missing"
    if outcome.failed:
        return "failed"
    if not is_graded:
        return "finished"
    return "right" if outcome.is_correct else "wrong"


def _build_details(outcome: Outcome) -> dict[str, object]:
    return {
        "reasoning": outcome.reasoning,
        "error": outcome.error,
        "stop": outcome.stop,
        "confidence": outcome.confidence,
        "calibrated": outcome.calibrated,
        "calls": outcome.usage.calls,
        "tokens": outcome.usage.tokens,
        "seconds": round(outcome.seconds, 1),
    }


def _compress_within_limit(
    rows: Iterable[tuple[RowResult, str]],
) -> Iterator[tuple[RowResult, CompressedResult]]:
    """Yield compressed results until they reach `MAX_TRACE_BYTES`. The first is always yielded."""
    total_bytes = 0
    for row, compressed_trace in rows:
        if total_bytes >= MAX_TRACE_BYTES:
            return
        compressed_result = compress_result(row.result, compressed_trace)
        total_bytes += sum(map(len, compressed_result))
        yield row, compressed_result
