"""Whether a row has a gold answer that a reply could match."""

import re

from antmoot.answers import is_gradable
from antmoot.tables.table import Row

MISSING_VALUE = re.compile(r"#(?:DIV/0|NULL|NUM|REF|VALUE|SPILL|CALC)!|#NAME\?|NaN|nan")
"""The errors of spreadsheet formulas, and a data frame's missing value."""


def has_gradable_gold(row: Row) -> bool:
    """Return whether any of the row's accepted answers is more than a placeholder such as "N/A"."""
    if row.question.kind in ("label", "json"):
        return bool(row.gold)  # It was validated, and "unknown" may be a label.
    return any(
        not MISSING_VALUE.fullmatch(gold) and is_gradable(gold, row.question) for gold in row.accepted_answers
    )
