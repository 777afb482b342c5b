"""Terminal rendering of a strategy comparison. This module imports rich, so commands import it lazily."""

from collections.abc import Iterator, Sequence

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table

from antmoot.core.terminal import escape_control_characters
from antmoot.evaluation.comparison import Comparison
from antmoot.report.details import build_detail_tables
from antmoot.report.table import Column, build_legend, build_sections, format_subtitle

COLUMN_SPACING = 2


def print_comparison(comparison: Comparison) -> None:
    """Print the tables of `comparison`. The verdict comes last, so that it stays on the screen."""
    print_paragraph(f"{comparison.title}: {format_subtitle(comparison)}", "bold")
    for title, columns in build_sections(comparison).items():
        print_paragraph(f"\n{title}", "bold")
        print_table(list(comparison.strategies), columns)
    print_paragraph(f"\n{build_legend(comparison)}", "dim")
    for table in build_detail_tables(comparison):
        print_paragraph(f"\n{table.title}", "bold")
        print_grid(table.header, table.rows)
        if table.note:
            print_paragraph(table.note, "dim")
    if comparison.equal_cost:
        print_paragraph("\nAgainst a vote", "bold")
        for sentence in comparison.equal_cost:
            print_paragraph(sentence)
    for warning in comparison.warnings:
        print_paragraph(f"\n{warning}", "yellow")
    print_paragraph(f"\n{comparison.verdict.headline}", "bold")
    print_paragraph(" ".join(comparison.verdict.reasons))


def print_paragraph(text: str, style: str = "") -> None:
    """Print `text` literally, wrapped to the terminal width."""
    _create_console().print(escape_control_characters(text), style=style)


def print_table(row_names: Sequence[str], columns: Sequence[Column], name_heading: str = "Strategy") -> None:
    """Print `columns` beside `row_names`, as several tables if they exceed the terminal width."""
    console = _create_console()
    row_names = [escape_control_characters(name) for name in row_names]
    name_width = min(max(map(cell_len, [name_heading, *row_names])), console.width // 3)
    for index, column_group in enumerate(_split_columns(columns, console.width - name_width)):
        if index:
            console.line()
        console.print(_build_table(name_heading, row_names, name_width, column_group))


def print_grid(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Print a table whose first column names the rows. Cells may contain untrusted text."""
    row_names, *cells_by_column = zip(*(map(escape_control_characters, row) for row in rows), strict=True)
    name_heading, *headings = map(escape_control_characters, header)
    print_table(row_names, list(map(Column, headings, map(list, cells_by_column), strict=True)), name_heading)


def _create_console() -> Console:
    return Console(markup=False, emoji=False, highlight=False)


def _split_columns(columns: Sequence[Column], max_width: int) -> Iterator[list[Column]]:
    """Split `columns` into groups of at most `max_width` characters. Otherwise rich truncates numbers."""
    group: list[Column] = []
    for column in columns:
        if group and sum(map(_measure_column, [*group, column])) > max_width:
            yield group
            group = []
        group.append(column)
    yield group


def _measure_column(column: Column) -> int:
    return COLUMN_SPACING + max(map(cell_len, [column.heading, *column.cells]))


def _build_table(
    name_heading: str, row_names: Sequence[str], name_width: int, columns: Sequence[Column]
) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, COLUMN_SPACING - 1))
    table.add_column(name_heading, max_width=name_width, overflow="fold")
    for column in columns:
        table.add_column(column.heading, justify="right", no_wrap=True)
    for row in zip(row_names, *(column.cells for column in columns), strict=True):
        table.add_row(*row)
    return table
