"""Reads question files as tables, and writes them back with answer columns."""

from antmoot.tables.columns import Columns
from antmoot.tables.description import describe_table
from antmoot.tables.source import QuestionSource, SourceKeywords, open_table
from antmoot.tables.table import Row, Table, sample, slice_rows, split
from antmoot.tables.writer import write_table

__all__ = [
    "Columns",
    "QuestionSource",
    "Row",
    "SourceKeywords",
    "Table",
    "describe_table",
    "open_table",
    "sample",
    "slice_rows",
    "split",
    "write_table",
]
