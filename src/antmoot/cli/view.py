"""`antmoot view`: show a result or a run in the browser."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from antmoot.cli import flags
from antmoot.cli.files import check_output_path
from antmoot.cli.options import parse_row_range
from antmoot.core.terminal import escape_control_characters


def view_results(
    source: Annotated[
        Path,
        typer.Argument(
            exists=True, metavar="PATH", help="Show this run directory, or this output of `ask --json`."
        ),
    ],
    rows: flags.RowsFlag = None,
    output_path: Annotated[
        Path | None,
        typer.Option(
            "--out",
            dir_okay=False,
            metavar="FILE",
            help="Write the page to this file. By default it is written in or next to PATH.",
        ),
    ] = None,
    open_browser: Annotated[
        bool, typer.Option("--open/--no-open", help="Open the page in a browser.")
    ] = True,
) -> None:
    """Show the reasoning trace of a result or a run as a self-contained HTML page."""
    import webbrowser

    from antmoot.report.writer import ensure_page

    check_output_path("--out", output_path, [source])
    page_path = ensure_page(source, parse_row_range(rows), output_path)
    typer.echo(escape_control_characters(str(page_path)))
    if open_browser and _has_graphical_browser():
        webbrowser.open(page_path.resolve().as_uri())


def _has_graphical_browser() -> bool:
    """Check for a display. Without one, `webbrowser` starts a text browser, which cannot render the page."""
    return sys.platform in {"darwin", "win32"} or any(
        os.environ.get(name) for name in ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")
    )
