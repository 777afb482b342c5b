"""The role of each column of a sheet."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from antmoot.core.errors import InputError
from antmoot.tables.cells import format_cell, is_blank
from antmoot.tables.columns import (
    Columns,
    build_ambiguous_column_error,
    build_missing_column_error,
    get_key_by_name,
    normalize_column_name,
    split_column_name,
)
from antmoot.tables.sheet import Sheet
from antmoot.tables.task import TableTask

INSTRUCTION_NAMES = ("instruction", "instructions")
ALIAS_WORDS = {"alias", "aliases"}
GOLD_WORDS = {"answer", "answers", "gold", "label"}


@dataclass(frozen=True)
class Layout:
    """The keys of the columns that a table uses, by role."""

    question_keys: Sequence[str] = ()
    """The columns of the question's text, in order."""
    choice_keys: Sequence[str] = ()
    context_keys: Sequence[str] = ()
    gold_keys: Sequence[str] = ()
    """The gold column, followed by any columns of its aliases."""
    template_keys: Mapping[str, str] = field(default_factory=dict)
    """The column of each placeholder of the template."""

    @property
    def sent_keys(self) -> list[str]:
        """The columns that a model receives."""
        return [*self.question_keys, *self.choice_keys, *self.context_keys]


def resolve_input_layout(sheet: Sheet, columns: Columns, task: TableTask) -> Layout:
    """Return the columns that a model receives. Raise InputError if one is missing or ambiguous."""
    template_keys = {}
    if task.template:
        if columns.question:
            raise InputError("--template and --question-column cannot both be set")
        template_keys = {name: get_key_by_name(name, sheet) for name in task.template.column_names}
    question_keys = list(dict.fromkeys(template_keys.values())) or _find_question_keys(sheet, columns)
    choice_keys = [] if task.declares_output else columns.find_choices(sheet)
    if task.template and not columns.choices and {*choice_keys} & {*question_keys}:
        choice_keys = []
    context_keys = [key for key in columns.find_columns("context", sheet) if key not in question_keys]
    return Layout(question_keys, choice_keys, context_keys, template_keys=template_keys)


def _find_question_keys(sheet: Sheet, columns: Columns) -> list[str]:
    """Return the question column. An instruction column precedes it, as in the Alpaca format."""
    if (question_key := columns.find_column("question", sheet)) is None:
        raise build_missing_column_error("question", sheet.header)
    if columns.question and columns.context is not None:
        return [question_key]
    free_keys = {
        name: key
        for key in sheet.keys
        if (name := normalize_column_name(key)) not in columns.provided_names and key != question_key
    }
    if normalize_column_name(question_key) in INSTRUCTION_NAMES:
        return [question_key, free_keys["input"]] if "input" in free_keys else [question_key]
    return [*(free_keys[name] for name in INSTRUCTION_NAMES if name in free_keys), question_key]


def find_gold_keys(sheet: Sheet, columns: Columns, layout: Layout, labels: Collection[str]) -> list[str]:
    """Return the gold column and its alias columns. An empty column is used only if no other has answers."""
    unsent_keys = [key for key in sheet.keys if key not in layout.sent_keys]
    if columns.gold:
        gold_key = get_key_by_name(columns.gold, sheet)
        if gold_key in layout.template_keys.values():
            raise InputError(f"the template would send the gold column {gold_key!r} to the model")
    elif columns.gold is not None or not (
        gold_key := _detect_gold_key(sheet, columns, unsent_keys, labels) or ""
    ):
        raise build_missing_column_error("gold", sheet.header)
    related_words = ALIAS_WORDS | GOLD_WORDS | split_column_name(gold_key)
    alias_keys = [
        key
        for key in unsent_keys
        if key != gold_key and (words := split_column_name(key)) & ALIAS_WORDS and words <= related_words
    ]
    return [gold_key, *alias_keys]


def _detect_gold_key(
    sheet: Sheet, columns: Columns, keys: Sequence[str], labels: Collection[str]
) -> str | None:
    filled_keys = {key for record in sheet.records for key, cell in record.items() if not is_blank(cell)}
    candidates = [key for key in keys if key in filled_keys]
    if gold_key := columns.find_column("gold", sheet, candidates):
        return gold_key
    empty_key = columns.find_column("gold", sheet, keys)
    if labels:
        matches = [key for key in candidates if _contains_only_labels(sheet, key, labels)]
    else:
        # MGSM has `answer_number` beside an empty `answer`.
        matches = [key for key in candidates if empty_key and split_column_name(key) & GOLD_WORDS]
    if len(matches) > 1:
        raise build_ambiguous_column_error("gold", matches)
    return matches[0] if matches else empty_key


def _contains_only_labels(sheet: Sheet, key: str, labels: Collection[str]) -> bool:
    valid_texts = {"", *map(str.casefold, labels)}
    with suppress(InputError):
        return all(format_cell(record.get(key)).casefold() in valid_texts for record in sheet.records)
    return False
