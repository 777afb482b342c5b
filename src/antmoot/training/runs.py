"""The graded runs and the stored report that adapter training and XoT training share."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BaseModel, Field

from antmoot.batch.options import RunOptions
from antmoot.batch.results import load_results
from antmoot.batch.session import open_session
from antmoot.core.errors import AntmootError
from antmoot.core.files import load_document, write_atomically
from antmoot.core.strategy import Strategy
from antmoot.core.usage import Usage
from antmoot.evaluation.grading import grade_answer
from antmoot.evaluation.statistics import Interval, PairedCounts, compute_wilson_interval
from antmoot.tables import Table

REPORT_FILE = "training.json"


async def run_graded(options: RunOptions, table: Table, strategy: Strategy) -> Usage:
    """Answer and grade every row of `table` in the directory `options.out`, and return the run's usage.

    Raises:
        AntmootError: A limit stopped the run, or every row failed.
    """
    async with open_session(options, table, {strategy.name: strategy}, grade_answer) as runner:
        await runner.solve_rows()
    status = runner.status
    if status.unfinished:
        raise AntmootError(f"{status.stopped}: raise the limit and run again to resume")
    if status.failed == status.planned:
        raise AntmootError(f"every question failed: {status.first_error}")
    return status.spent


def load_grades(run_directory: Path) -> list[bool]:
    """Return whether each row of the run was answered correctly."""
    return [bool(row.grade and row.grade.correct) for row in load_results(run_directory)]


class RoundMetrics(BaseModel, frozen=True, validate_by_name=True, serialize_by_alias=True):
    """The held-out accuracy after a training round. Round 0 is the untrained model."""

    number: int
    sample_count: Annotated[int, Field(alias="lessons")]
    """The number of preference pairs or search states that the round trained on."""
    accuracy: float
    interval: Interval
    gain_interval: Interval
    """The confidence interval of the accuracy gain over round 0, paired by question."""

    @classmethod
    def from_grades(
        cls, number: int, sample_count: int, grades: Sequence[bool], initial_grades: Sequence[bool]
    ) -> Self:
        """Compute the metrics from the held-out grades of this round and of round 0."""
        grade_pairs = list(zip(grades, initial_grades, strict=True))
        counts = PairedCounts(len(grades), grade_pairs.count((True, False)), grade_pairs.count((False, True)))
        return cls(
            number=number,
            sample_count=sample_count,
            accuracy=sum(grades) / len(grades),
            interval=compute_wilson_interval(sum(grades), len(grades)),
            gain_interval=counts.compute_interval(),
        )


class TrainingReport(BaseModel, frozen=True, validate_by_name=True, serialize_by_alias=True):
    """The contents of `training.json`. Each kind of training adds its metrics in a subclass."""

    version: Literal[1] = 1
    trained_on: int
    """The number of training rows."""
    held_out: int
    """The number of held-out rows."""
    skipped_count: Annotated[int, Field(alias="left_out")]
    """The number of rows that were skipped, because they have no answer or could not be used in full."""

    @classmethod
    def load(cls, directory: Path) -> Self | None:
        """Load the report in `directory`, or return None if there is none."""
        path = directory / REPORT_FILE
        return load_document(cls, path) if path.exists() else None

    def save(self, directory: Path) -> None:
        """Write the report to `directory` atomically."""
        with write_atomically(directory / REPORT_FILE) as partial_path:
            partial_path.write_text(self.model_dump_json(indent=2), "utf-8")
