"""Renders a comparison as Markdown."""

import re
from collections.abc import Iterable, Sequence

from antmoot.evaluation.comparison import Comparison
from antmoot.report.details import build_detail_tables
from antmoot.report.table import build_legend, build_sections, format_subtitle

# Matches inline markup, GitHub's autolinks and emoji codes, and list markers.
_MARKUP = re.compile(r"[\\`*_\[\]<>|&~$#@]|:(?=\S)|(?<=www)\.|^[-+]", re.IGNORECASE)
_LIST_NUMBER = re.compile(r"^\d+(?=[.)](?: |$))")


def render_markdown(comparison: Comparison) -> str:
    verdict = comparison.verdict
    blocks = [
        f"# {_escape_text(comparison.title)}",
        _escape_text(format_subtitle(comparison)),
        f"**{_escape_text(verdict.headline)}** {_escape_text(' '.join(verdict.reasons))}",
        *(f"> {_escape_text(caution)}" for caution in comparison.warnings),
    ]
    for title, columns in build_sections(comparison).items():
        header = ["Strategy", *(column.heading for column in columns)]
        names = map(_escape_text, comparison.strategies)
        rows = zip(names, *(column.cells for column in columns), strict=True)
        blocks += [f"## {title}", _render_table(header, rows)]
    blocks.append(_escape_text(build_legend(comparison)))
    if comparison.equal_cost:
        blocks += [
            "## Against a vote",
            "\n".join(f"- {_escape_text(line)}" for line in comparison.equal_cost),
        ]
    for table in build_detail_tables(comparison):
        escaped_rows = ([*map(_escape_text, row)] for row in table.rows)
        blocks += [
            f"## {_escape_text(table.title)}",
            _render_table([*map(_escape_text, table.header)], escaped_rows),
            _escape_text(table.note),
        ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _render_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    alignments = [":--", *("--:" for _ in header[1:])]
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, alignments, *rows))


def _escape_text(text: str) -> str:
    """Return `text` as one line that Markdown renders literally."""
    line = " ".join("".join(char if char.isprintable() else " " for char in text).split())
    return _LIST_NUMBER.sub(r"\g<0>\\", _MARKUP.sub(r"\\\g<0>", line))
