"""Converts table rows to training conversations, whose prompts are the ones that strategies send."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from antmoot.answers import recognise, states_answer
from antmoot.core.errors import InputError
from antmoot.core.question import Question
from antmoot.reasoning.examples import SOLUTION_COLUMNS
from antmoot.reasoning.prompts import opening
from antmoot.tables import Columns, Row, Table
from antmoot.tables.cells import format_cell
from antmoot.tables.columns import normalize_column_name
from antmoot.tables.gold import parse_gold, strip_gsm8k_markup
from antmoot.tables.sheet import Record, Sheet
from antmoot.tables.spool import Spool

MAX_ANSWER_LENGTH = 80
"""A gold cell with more characters is treated as a complete reply."""

Conversation = list[dict[str, str]]
TrainingRecord = dict[str, Conversation]
"""A trl dataset row: `prompt` with `completion`, or `prompt` with `chosen` and `rejected`."""


@dataclass(frozen=True)
class SftExample:
    """A question and the reply that supervised fine-tuning teaches for it."""

    question: Question
    reply: str
    has_reasoning: bool
    """False if the reply is only the answer."""


def build_prompt(question: Question) -> Conversation:
    return [{"role": message.role, "content": message.content} for message in opening(question)]


def build_completion(reply: str) -> Conversation:
    return [{"role": "assistant", "content": reply}]


class ExampleExtractor:
    """Extracts each row's worked solution from a solution column or, as in GSM8K, from its gold cell."""

    def __init__(self, table: Table, columns: Columns, solution_column: str | None) -> None:
        sheet = Sheet(table.columns, Spool(Record(row.cells.items(), 0) for row in table), table.writer)
        self.gold_key = next(iter(table.layout.gold_keys), None) or columns.find_column("gold", sheet)
        if solution_column is None:
            keys = {normalize_column_name(key): key for key in sheet.keys}
            self.solution_key = next((keys[name] for name in SOLUTION_COLUMNS if name in keys), None)
        else:
            self.solution_key = Columns(gold=solution_column).find_column("gold", sheet)

    def extract_example(self, row: Row) -> SftExample | None:
        """Return the row's example, or None if the row has neither an answer nor a solution."""
        question, gold = _classify_question(row), row.gold
        if question.kind in ("label", "json", "tools"):
            return SftExample(question, gold, has_reasoning=False) if gold else None
        is_separate_column = self.solution_key != self.gold_key
        solution = format_cell(row.cells.get(self.solution_key or "")) if is_separate_column else ""
        # A cell of aliases holds no worked solution.
        gold_cell = (
            format_cell(cell)
            if gold and isinstance(cell := row.cells.get(self.gold_key or ""), str) and not row.aliases
            else ""
        )
        if parse_gold(gold_cell) != gold_cell:
            solution = solution or strip_gsm8k_markup(gold_cell)
        elif not question.choices and (len(gold_cell) > MAX_ANSWER_LENGTH or "\n" in gold_cell):
            solution, gold = solution or gold_cell, None
        if not (solution or gold):
            return None
        if solution and states_answer(solution.rpartition("\n")[2]) and "\\boxed" not in solution:
            return SftExample(question, solution, has_reasoning=True)
        if not gold:
            return SftExample(replace(question, kind="open"), solution, has_reasoning=True)
        answer_line = gold if question.kind == "open" and not solution else f"Answer: {gold}"
        return SftExample(question, f"{solution}\n{answer_line}".strip(), has_reasoning=bool(solution))

    def extract_examples(self, table: Table) -> Iterator[SftExample]:
        return filter(None, map(self.extract_example, table))


def _classify_question(row: Row) -> Question:
    try:
        row.question.validate()
        return recognise(row.question)
    except InputError as error:
        raise InputError(f"row {row.index + 1}: {error}") from error
