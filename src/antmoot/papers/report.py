"""The report of an experiment, as a JSON document and as plain text."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Annotated, Literal

from pydantic import BaseModel, Field
from rich import box
from rich.console import Console
from rich.table import Column, Table

from antmoot.evaluation.formatting import format_count, format_significant
from antmoot.papers.claims import ClaimComparison, ClaimResult
from antmoot.papers.estimates import Estimate
from antmoot.papers.experiments import Claim
from antmoot.papers.metrics import is_proportion


class Measurement(BaseModel, frozen=True, validate_by_name=True, serialize_by_alias=True):
    """The mean of one metric for one strategy on one benchmark."""

    benchmark: str
    metric: Annotated[str, Field(alias="measure")]
    strategy: str
    estimate: Estimate


class ExperimentReport(BaseModel, frozen=True, validate_by_name=True, serialize_by_alias=True):
    """The measurements and claim results of an experiment. The aliases are the stored keys."""

    version: Literal[1] = 1
    experiment: str
    title: str
    models: list[str]
    options: dict[str, str]
    """The options that the user set."""
    measurements: Annotated[list[Measurement], Field(alias="figures")]
    claim_results: Annotated[list[ClaimResult], Field(alias="rulings")]
    notes: list[str]
    report_paths: Annotated[list[str], Field(alias="reports")]
    """The path of each run's HTML report, relative to the output directory."""

    def format_text(self) -> str:
        return "".join(f"{line.rstrip()}\n" for line in self._generate_lines())

    def _generate_lines(self) -> Iterator[str]:
        yield f"{self.experiment}: {self.title}"
        yield ", ".join([*self.models, *(f"{key}={value}" for key, value in self.options.items())])
        for benchmark, measurements in groupby(self.measurements, lambda measurement: measurement.benchmark):
            yield from ("", benchmark, *_format_table(measurements))
        for claim, results in groupby(self.claim_results, lambda result: result.claim):
            yield from ("", claim.statement)
            for result in results:
                yield f"  {result.benchmark}: {result.status}"
                yield from (
                    f"    {_format_comparison(claim, comparison)}" for comparison in result.comparisons
                )
        for note in self.notes:
            yield from ("", note)


def _format_table(measurements: Iterable[Measurement]) -> list[str]:
    numeric_columns = (Column(heading, justify="right") for heading in ("Mean", "95% interval", "Questions"))
    table = Table(
        "Metric", "Strategy", *numeric_columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False
    )
    for measurement in measurements:
        estimate = measurement.estimate
        value, interval = _format_estimate(estimate, as_percent=is_proportion(measurement.metric))
        table.add_row(
            measurement.metric, measurement.strategy, value, interval, f"{estimate.question_count:,}"
        )
    console = Console(width=1000, color_system=None, markup=False, emoji=False, force_jupyter=False)
    with console.capture() as capture:
        console.print(table)
    return capture.get().splitlines()


def _format_comparison(claim: Claim, comparison: ClaimComparison) -> str:
    estimate = comparison.estimate
    if estimate is None:
        return f"against {comparison.baseline}: no data"
    sample_size = format_count(estimate.question_count, "question")
    if estimate.interval is None:
        return f"against {comparison.baseline}: no interval from {sample_size}"
    as_percent = is_proportion(claim.metric) and not claim.correlated_with
    if isinstance(claim.baselines[0], float):
        value, interval = _format_estimate(estimate, as_percent=as_percent)
        return f"{'r' if claim.correlated_with else claim.metric} = {value} ({interval}) on {sample_size}"
    value, interval = _format_estimate(estimate, as_percent=as_percent, percent_suffix=" points")
    sign = "+" if estimate.value > 0 else ""
    return f"{claim.metric} against {comparison.baseline}: {sign}{value} ({interval}) on {sample_size}"


def _format_estimate(estimate: Estimate, *, as_percent: bool, percent_suffix: str = "%") -> tuple[str, str]:
    """Format the value and the interval of `estimate`."""

    def format_number(value: float) -> str:
        if as_percent:
            return f"{100 * value:z.1f}"
        return ("-" if value < 0 else "") + format_significant(abs(value))

    interval = " to ".join(map(format_number, estimate.interval)) if estimate.interval else "-"
    return format_number(estimate.value) + (percent_suffix if as_percent else ""), interval
