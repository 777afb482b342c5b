"""Renders a gate's report as one HTML page without scripts or network requests."""

from antmoot.evaluation.statistics import compute_wilson_interval
from antmoot.report.chart import Chart, ChartPoint, XAxis, draw_chart, draw_cost_charts
from antmoot.report.viewer.rendering import render_static_page
from antmoot.training.gate.report import GateMetrics, GateReport

CALIBRATION_CHART_SIZE = 440, 400


def render_report_page(report: GateReport) -> str:
    strategies = report.strategies
    return render_static_page(
        "antmoot.training.gate",
        "gate",
        report=report,
        cost_charts={name: _draw_cost_charts(metrics) for name, metrics in strategies.items()},
        calibration_charts={
            name: _draw_calibration_chart(metrics)
            for name, metrics in strategies.items()
            if metrics.calibration
        },
    )


def _draw_cost_charts(metrics: GateMetrics) -> dict[str, Chart]:
    points = [
        ChartPoint(row.name, row.cost, row.accuracy, row.interval, is_highlighted=index == 0)
        for index, row in enumerate(metrics.rows)
    ]
    return draw_cost_charts(points, metrics.unit, dashed_line=metrics.curve)


def _draw_calibration_chart(metrics: GateMetrics) -> Chart:
    points = [
        ChartPoint(
            f"{count:,}", confidence, accuracy, compute_wilson_interval(round(accuracy * count), count)
        )
        for confidence, accuracy, count in metrics.calibration
    ]
    x_axis = XAxis("Confidence", (0, 1), "{:.0%}".format, "at a confidence of {:.1%}".format)
    return draw_chart(
        points, x_axis, CALIBRATION_CHART_SIZE, accuracy_bounds=(0, 1), dashed_line=[(0, 0), (1, 1)]
    )
