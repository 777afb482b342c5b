"""Writes a comparison's files, and the page of a run or a result."""

import json
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path

from pydantic import ValidationError

from antmoot.batch.results import RESULTS_FILE
from antmoot.core.errors import AntmootError, InputError
from antmoot.core.files import wrap_write_errors, write_atomically
from antmoot.core.result import Result
from antmoot.evaluation.comparison import Comparison
from antmoot.evaluation.outcomes import Outcome
from antmoot.report.markdown import render_markdown
from antmoot.report.pages import render_listing, render_report
from antmoot.report.viewer import result_page

REPORT_FILE = "report.html"
MAX_RESULT_FILE_BYTES = 400_000_000
"""The limit on a result's JSON file, because a browser cannot hold a much longer string."""


def write_reports(
    comparison: Comparison, outcomes: Mapping[str, Iterable[Outcome]], output_directory: Path
) -> Path:
    """Write comparison.json, comparison.md and report.html. None is replaced until all three are complete.

    Args:
        comparison: The result of `compare`.
        outcomes: The outcomes that were compared, by strategy name, in row order.
        output_directory: Created if necessary. The page embeds the traces of a run stored there.

    Returns:
        The path of report.html.

    Raises:
        AntmootError: A file cannot be written.
        ValueError: `outcomes` is out of order, or its counts differ from those in `comparison`.
    """
    contents: dict[str, Iterable[str]] = {
        "comparison.json": [json.dumps(comparison.model_dump(), indent=2), "\n"],
        "comparison.md": [render_markdown(comparison)],
        REPORT_FILE: render_report(comparison, outcomes, output_directory),
    }
    try:
        output_directory.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            for name, chunks in contents.items():
                write_text(stack.enter_context(write_atomically(output_directory / name)), chunks)
    except OSError as error:
        raise AntmootError(
            f"the report cannot be written to {output_directory}: {error.strerror or error}"
        ) from error
    return output_directory / REPORT_FILE


def write_text(path: Path, chunks: Iterable[str]) -> None:
    """Write `chunks` as UTF-8, replacing lone surrogates."""
    with path.open("w", encoding="utf-8", errors="replace", newline="\n") as file:
        file.writelines(chunks)


def ensure_page(source: Path, rows: slice | None = None, out: Path | None = None) -> Path:
    """Write the page of a run directory or a result's JSON file, unless its report is up to date."""
    if not source.is_dir():
        if rows:
            raise InputError("--rows is for a run directory")
        return save_result(_load_result(source), out or source.with_suffix(".view.html"))
    if not (source / RESULTS_FILE).is_file():
        raise InputError(f"{source} holds no results of a run")
    report_path = source / REPORT_FILE
    is_up_to_date = (
        report_path.is_file() and report_path.stat().st_mtime >= (source / RESULTS_FILE).stat().st_mtime
    )
    if is_up_to_date and not (rows or out):
        return report_path
    return _write_page(render_listing(source, rows), out or source / "view.html")


def save_result(result: Result, target: Path) -> Path:
    """Write the viewer page of `result` to `target`, and return `target`."""
    return _write_page([result_page(result)], target)


def validate_page_path(target: Path) -> None:
    """Validate a page's path. The page replaces that file, so it must not be a result or a table."""
    if target.suffix.lower() not in {".html", ".htm"}:
        raise InputError(f"the page's file name must end in .html, got {target}")
    if not target.parent.is_dir():
        raise InputError(f"{target} cannot be written: there is no directory {target.parent}")


def _write_page(chunks: Iterable[str], target: Path) -> Path:
    validate_page_path(target)
    with wrap_write_errors(target), write_atomically(target) as temporary_path:
        write_text(temporary_path, chunks)
    return target


def _load_result(path: Path) -> Result:
    if path.stat().st_size > MAX_RESULT_FILE_BYTES:
        raise InputError(f"{path} is too large to view: the limit is {MAX_RESULT_FILE_BYTES // 10**6} MB")
    hint = "give a run directory, or the output of ask --json"
    try:
        # Given bytes, json also decodes the UTF-16 that PowerShell's > writes.
        return Result.model_validate(json.loads(path.read_bytes()))
    except ValidationError as error:
        if error.errors()[0]["loc"] == ("version",):
            raise InputError(f"{path} is in another format: upgrade antmoot") from None
        raise InputError(f"{path} is not a result: {hint}") from None
    except ValueError, RecursionError:
        raise InputError(f"{path} is not one JSON document: {hint}") from None
