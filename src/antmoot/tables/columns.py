"""Detection of the header row, and of the question, gold, choices and context columns."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import takewhile
from string import ascii_lowercase

from antmoot.core.errors import InputError
from antmoot.tables.cells import is_blank
from antmoot.tables.sheet import Sheet

# For each role, the preferred column names, then generic names that apply only if none of those is present.
DEFAULT_NAMES = {
    "question": ("question questions questiontext problem prompt query input", "text task instruction q"),
    "gold": (
        "answer answers gold goldanswer answerkey correctanswer finalanswer expected expectedanswer"
        " expectedoutput referenceanswer groundtruth target",
        "solution label reference correct key output",
    ),
    "choices": ("choices options",),
    "context": ("context contexts passage passages paragraph paragraphs",),
}
MAX_LISTED_NAMES = 12
MAX_HEADER_SEARCH_ROWS = 50
MAX_TITLE_ROWS = 3

Grid = Sequence[Sequence[object]]


@dataclass(frozen=True)
class Columns:
    """Column names that override detection. None detects the column, and "" disables it.

    Args:
        question: The column of question texts.
        gold: The column of gold answers.
        choices: One column that contains a list, or several column names separated by commas.
        context: The column of passages, or several column names separated by commas.
    """

    question: str | None = None
    gold: str | None = None
    choices: str | None = None
    context: str | None = None

    @property
    def provided_names(self) -> set[str]:
        """The normalized names that are set, which detection assigns to no other role."""
        names = [name for name in vars(self).values() if name]
        return {normalize_column_name(part) for name in names for part in (name, *name.split(","))}

    def has_preferred_question_name(self, row: Iterable[object]) -> bool:
        """Return whether `row` has a name for the question column that is not generic, unlike "text"."""
        names = {normalize_column_name(cell) for cell in row if isinstance(cell, str)}
        return any(names & tier for tier in self._get_name_tiers("question")[:1])

    def detect_roles(self, row: Iterable[object]) -> set[str]:
        """Return the roles for which `row` would have a column if it were the header."""
        names = {normalize_column_name(cell) for cell in row if isinstance(cell, str)}
        return {role for role in DEFAULT_NAMES if any(names & tier for tier in self._get_name_tiers(role))}

    def find_column(self, role: str, sheet: Sheet, candidates: Collection[str] | None = None) -> str | None:
        """Return the key of the column for `role`, or None. Raise InputError if it is ambiguous.

        Detection considers the keys in `candidates`, or all keys if it is None.
        """
        provided_name: str | None = getattr(self, role)
        if provided_name:
            return get_key_by_name(provided_name, sheet)
        for tier in self._get_name_tiers(role):
            names = tier - self.provided_names
            keys = [
                key
                for key, name in sheet.keys.items()
                if normalize_column_name(name) in names and (candidates is None or key in candidates)
            ]
            if len(keys) > 1:
                keys = _drop_duplicate_columns(keys, sheet)
            if len(keys) > 1:
                raise build_ambiguous_column_error(role, keys)
            if keys:
                return keys[0]
        return None

    def find_columns(self, role: str, sheet: Sheet) -> list[str]:
        """Return the keys for a role that accepts several names separated by commas."""
        provided_name: str | None = getattr(self, role)
        if provided_name and "," in provided_name and provided_name not in sheet.keys:
            return [get_key_by_name(name, sheet) for name in provided_name.split(",")]
        return [key] if (key := self.find_column(role, sheet)) else []

    def find_choices(self, sheet: Sheet) -> list[str]:
        """Return the key of the column that lists the choices, or one key for each option column."""
        keys = self.find_columns("choices", sheet)
        return _find_option_columns(sheet) if not keys and self.choices is None else keys

    def _get_name_tiers(self, role: str) -> list[set[str]]:
        provided_name: str | None = getattr(self, role)
        if provided_name is None:
            return [set(names.split()) for names in DEFAULT_NAMES[role]]
        return [{normalize_column_name(provided_name)}] if provided_name else []


def normalize_column_name(name: str) -> str:
    """Return `name` case-folded, without spaces and punctuation."""
    return re.sub(r"[\W_]+", "", name.casefold()) or name


def split_column_name(name: str) -> set[str]:
    """Return the case-folded words of a name such as "answer_number" or "answerNumber"."""
    return set(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()))


def format_column_names(names: Sequence[object]) -> str:
    formatted = ", ".join(repr(str(name)[:40]) for name in names[:MAX_LISTED_NAMES])
    return formatted + (", ..." if len(names) > MAX_LISTED_NAMES else "")


def build_missing_column_error(role: str, names: Sequence[object]) -> InputError:
    return InputError(
        f"no {role} column was found among {format_column_names(names)}: name it with --{role}-column"
    )


def build_ambiguous_column_error(role: str, keys: Sequence[str]) -> InputError:
    return InputError(
        f"several columns could be the {role} ({format_column_names(keys)}): name one with --{role}-column"
    )


def get_key_by_name(provided_name: str, sheet: Sheet) -> str:
    if provided_name in sheet.keys:
        return provided_name
    keys = [key for key in sheet.keys if normalize_column_name(key) == normalize_column_name(provided_name)]
    if len(keys) != 1:
        raise InputError(
            f"no column is named {provided_name!r}: the columns are {format_column_names(list(sheet.keys))}"
        )
    return keys[0]


def _drop_duplicate_columns(keys: list[str], sheet: Sheet) -> list[str]:
    """Return only the first key if the other columns duplicate it, as in AIME, and otherwise all keys."""
    for record in sheet.records:
        first_cell, *other_cells = (record.get(key) for key in keys)
        if any(cell != first_cell and not is_blank(cell) for cell in other_cells):
            return keys
    return keys[:1]


def _find_option_columns(sheet: Sheet) -> list[str]:
    keys = {normalize_column_name(key): key for key in sheet.keys}
    for prefix in ("option", "choice", "answer", ""):
        for labels in (ascii_lowercase, range(26), range(1, 27)) if prefix else (ascii_lowercase,):
            option_keys = [
                keys[name] for name in takewhile(keys.__contains__, (f"{prefix}{label}" for label in labels))
            ]
            # Columns a and b alone are more likely to be operands than options.
            if (
                len(option_keys) >= 2
                and option_keys != ["a", "b"]
                and (prefix != "answer" or labels == ascii_lowercase)
            ):
                return option_keys
    return []


def find_header(rows: Grid, columns: Columns) -> int | None:
    """Return the index of the row that names the question column, or None."""
    header_indexes = [index for index in range(len(rows)) if _is_header(rows, index, columns)]
    # A single cell may be a title, so prefer a row with several names.
    return next(
        (index for index in header_indexes if _count_nonblank_cells(rows[index]) > 1),
        next(iter(header_indexes), None),
    )


def build_missing_header_error(rows: Grid, columns: Columns) -> InputError:
    names = [cell for cell in max(rows, key=_count_nonblank_cells, default=()) if not is_blank(cell)]
    if not names:
        return InputError(f"no questions were found: the first {MAX_HEADER_SEARCH_ROWS} lines are empty")
    if columns.question:
        return InputError(
            f"no column is named {columns.question!r}: the columns are {format_column_names(names)}"
        )
    return InputError(
        f"{build_missing_column_error('question', names)}, or add a header row if there is none"
    )


def _is_header(rows: Grid, index: int, columns: Columns) -> bool:
    roles = columns.detect_roles(rows[index])
    if "question" not in roles:
        return False
    next_row = next((row for row in rows[index + 1 :] if _count_nonblank_cells(row)), ())
    if _count_nonblank_cells(rows[index]) == 1 < _count_nonblank_cells(next_row) and columns.detect_roles(
        next_row
    ):
        return False  # A title, such as "Questions", above the header.
    # A data row may contain a column name such as "text". The more that the rows above it resemble a table,
    # the more evidence a header needs, because those rows are discarded.
    width = _count_nonblank_cells(rows[index])
    previous_widths = list(map(_count_nonblank_cells, rows[:index]))
    title_count = sum(map(bool, previous_widths))
    full_width_count = sum(previous_width >= max(2, width) for previous_width in previous_widths)
    is_preferred, follows_blank = (
        columns.has_preferred_question_name(rows[index]),
        previous_widths[-1:] == [0],
    )
    if len(roles) > 1 and (is_preferred or len(roles) == width):
        return True
    if full_width_count:
        return follows_blank and (bool(columns.question) or (is_preferred and full_width_count == 1))
    if width == 1:
        return title_count <= (MAX_TITLE_ROWS if is_preferred else follows_blank)
    return is_preferred or len(roles) > 1 or title_count <= MAX_TITLE_ROWS


def _count_nonblank_cells(row: Sequence[object]) -> int:
    return sum(not is_blank(cell) for cell in row)
