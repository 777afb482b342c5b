"""The printable description of how a table was read."""

from collections import Counter

from antmoot.answers import recognise
from antmoot.core.errors import InputError
from antmoot.tables.columns import format_column_names
from antmoot.tables.table import Row, Table


def describe_table(table: Table) -> list[str]:
    """Describe the columns that a table uses and its output type.

    Args:
        table: The table to describe.

    Returns:
        The lines to print. They quote column names from the source.
    """
    layout = table.layout
    used_keys = {*layout.sent_keys, *layout.gold_keys}
    keys_by_role = {
        "template" if layout.template_keys else "question": layout.question_keys,
        "choices": layout.choice_keys,
        "context": layout.context_keys,
        "gold": layout.gold_keys,
        "not sent": [name for name in table.columns if name and name not in used_keys],
    }
    roles = [f"{role} {format_column_names(keys)}" for role, keys in keys_by_role.items() if keys]
    type_counts = Counter(_describe_type(row) for row in table)
    counts = ", ".join(f"{name} {count:,}" for name, count in type_counts.most_common())
    return [
        f"Columns: {'; '.join(roles)}",
        f"Output type: {next(iter(type_counts))}" if len(type_counts) == 1 else f"Output types: {counts}",
    ]


def _describe_type(row: Row) -> str:
    question = row.question
    try:
        kind = recognise(question).kind
    except InputError:
        return "invalid"
    if question.labels:
        return f"{kind} ({len(question.labels):,} labels)"
    is_inferred = row.has_table_kind or not (question.kind or question.choices)
    return f"{kind} (inferred)" if is_inferred else str(kind)
