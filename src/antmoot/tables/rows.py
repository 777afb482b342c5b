"""Conversion of a sheet's records to questions with gold answers."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import repeat

from antmoot.core.errors import InputError
from antmoot.core.question import Question
from antmoot.tables import gold, gold_cells
from antmoot.tables.cells import Choices, format_cell, parse_choices, parse_passages
from antmoot.tables.columns import Columns, build_missing_column_error
from antmoot.tables.json_rows import flatten_value
from antmoot.tables.layout import find_gold_keys, resolve_input_layout
from antmoot.tables.sheet import Record, Sheet
from antmoot.tables.spool import Spool
from antmoot.tables.table import Row
from antmoot.tables.task import TableTask

GoldCell = tuple[int, list[str], Choices | None]
"""A record's line or row number, its accepted answers, and its choices."""


class RowParser:
    """Resolves the role of each column of a sheet, and parses its records as rows.

    Args:
        sheet: The records to parse.
        columns: Column names that override automatic detection.
        task: The prompt and output type of every row.
        graded: Whether a valid gold column is required. Aliases are read only for grading.
        key_format: Overrides the detection of how an integer identifies a choice.
    """

    def __init__(
        self, sheet: Sheet, columns: Columns, task: TableTask, *, graded: bool, key_format: str | None = None
    ) -> None:
        if not sheet.records:
            raise InputError("no questions were found")
        self._sheet, self._task, self._graded = sheet, task, graded
        self.layout = resolve_input_layout(sheet, columns, task)
        self._golds: Iterable[Sequence[str]] = repeat(())
        try:
            gold_keys = self._find_gold_keys(columns)
            self._golds = self._parse_golds(gold_keys, key_format)
            self.layout = replace(self.layout, gold_keys=gold_keys)
        except InputError:
            # Invalid gold answers are an error only if they are used for grading.
            if graded:
                raise

    def parse_rows(self) -> Iterator[Row]:
        for index, (record, golds) in enumerate(zip(self._sheet.records, self._golds, strict=False)):
            question = self._parse_with_location(record.source_number, self._parse_question, record)
            for key in self.layout.question_keys:
                if isinstance(cell := record.get(key), Question):
                    record[key] = cell.text
            gold_answer = golds[0] if golds else None
            yield Row(index, self._task.apply_to(question), gold_answer, record, aliases=tuple(golds[1:]))

    def _parse_question(self, record: Record) -> Question:
        if template := self._task.template:
            keys = self.layout.template_keys
            text = template.render(
                {name: _format_text(flatten_value(record.get(key))) for name, key in keys.items()}
            )
        else:
            texts = (_format_text(record.get(key)) for key in self.layout.question_keys)
            text = "\n\n".join(filter(None, texts))
        if isinstance(cell := record.get(self.layout.question_keys[-1]), Question):
            return replace(cell, text=text)
        passages = (
            passage for key in self.layout.context_keys for passage in parse_passages(record.get(key))
        )
        return Question(text, choices=tuple(self._parse_choices(record).texts), context=tuple(passages))

    def _parse_choices(self, record: Record) -> Choices:
        match record.get(self.layout.question_keys[-1]):
            case Question(choices=texts):
                return Choices(texts)
            case {"choices": nested} if not self._task.template:  # The layout of ARC and CommonsenseQA.
                return parse_choices(nested)
        cells = [record.get(key) for key in self.layout.choice_keys]
        return parse_choices(cells[0] if len(cells) == 1 else cells) if cells else Choices()

    def _find_gold_keys(self, columns: Columns) -> list[str]:
        if self._graded or self._task.declares_output or self._task.template:
            return find_gold_keys(self._sheet, columns, self.layout, self._task.labels)
        if (key := columns.find_column("gold", self._sheet)) is None:
            raise build_missing_column_error("gold", self._sheet.header)
        return [key]

    def _parse_gold_cell(self, record: Record, keys: Sequence[str]) -> GoldCell:
        cell, choices = record.get(keys[0]), self._parse_choices(record)
        question = record.get(self.layout.question_keys[-1])
        output = self._task.apply_to(question) if isinstance(question, Question) else self._task
        if output.labels:
            golds = gold_cells.parse_labels(cell, output.labels)
        elif output.kind in ("json", "tools") or output.json_schema is not None:
            golds = gold_cells.parse_record(cell)
        elif self._graded and output.kind != "code":
            golds = [
                alias
                for key in keys
                for alias in gold_cells.parse_aliases(record.get(key), has_choices=bool(choices.texts))
            ]
        else:
            golds = [text] if (text := gold.parse_gold(cell)) else []
        return record.source_number, list(dict.fromkeys(golds)), choices if choices.texts else None

    def _parse_golds(self, keys: Sequence[str], key_format: str | None) -> Spool[list[str]]:
        # The column is read several times, so it is spooled separately from the larger records.
        column = Spool(
            self._parse_with_location(record.source_number, self._parse_gold_cell, record, keys)
            for record in self._sheet.records
        )
        key_format = key_format or gold.detect_key_format(
            ((text, choices) for _, texts, choices in column if choices for text in texts),
            prefers_zero_based=len(self.layout.choice_keys) == 1,
        )
        normalize_number = self._choose_number_normalizer(
            lambda: (text for _, texts, choices in column if not choices for text in texts)
        )
        golds = Spool(
            self._parse_with_location(number, gold_cells.resolve_choice_letters, texts, choices, key_format)
            if choices
            else list(map(normalize_number, texts))
            for number, texts, choices in column
        )
        if not any(golds):
            raise InputError(f"the gold column {keys[0]!r} is empty")
        return golds

    def _choose_number_normalizer(self, iter_golds: Callable[[], Iterator[str]]) -> Callable[[str], str]:
        """Return the function that converts this column's number notation to the plain one."""
        # In a math answer, 1,2 is a list of solutions.
        if self._task.kind == "math" or self._task.declares_output:
            return str
        decimal_comma = self._sheet.decimal_comma
        if decimal_comma != "no" and gold.uses_decimal_comma(
            iter_golds(), is_likely=decimal_comma == "likely"
        ):
            return gold.convert_decimal_comma
        return gold.convert_accounting_negative if gold.uses_accounting_negatives(iter_golds()) else str

    def _parse_with_location[T, *Arguments](
        self, source_number: int, parse: Callable[[*Arguments], T], *arguments: *Arguments
    ) -> T:
        """Call `parse`, and prefix any InputError with the record's line or row number."""
        try:
            return parse(*arguments)
        except InputError as error:
            raise InputError(f"{self._sheet.number_label} {source_number}: {error}") from error


def _format_text(cell: object) -> str:
    if isinstance(cell, Question):
        return cell.text
    return format_cell(cell.get("stem", cell) if isinstance(cell, Mapping) else cell)
