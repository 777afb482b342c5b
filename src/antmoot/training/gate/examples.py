"""Derives paraphrases and solved examples for `mot` from the training questions."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from pydantic import BaseModel, Field

from antmoot.answers import is_correct, states_answer
from antmoot.batch.results import RowResult
from antmoot.core.ports import Request
from antmoot.core.question import Message, Question
from antmoot.core.run import Run
from antmoot.core.solution import Answer, Solution
from antmoot.core.strategy import Strategy
from antmoot.reasoning.examples import get_worked_solution, load_knowledge
from antmoot.strategies.auto.methods import SAMPLING_TEMPERATURE
from antmoot.tables import Row
from antmoot.training.gate.auto_data import read_attempt_records

PARAPHRASE_INSTRUCTION = (
    "Rewrite this question in other words. Keep every number and fact. Write only the question."
)
EXAMPLE_METHODS = ("draft", "sample")
"""The methods whose correct replies can serve as solved examples."""
MIN_EXAMPLE_COUNT = 8
"""With fewer examples, the built-in ones give better results."""
MAX_EXAMPLE_COUNT = 500
"""Every example is embedded when a process first uses the gate."""
MAX_EXAMPLE_LENGTH = 2000
"""In characters. Examples are part of every expert's prompt."""

Paraphrases = Mapping[int, list[str]]
"""The paraphrases of each question, by row index."""


class ParaphraseRecord(BaseModel):
    """The `details` of a `ParaphraseCollector`'s result."""

    paraphrases: list[str] = []


class ParaphraseCollector(Strategy):
    """Samples paraphrases from the central model. As a strategy, it is journaled and can resume."""

    name = "paraphrase"

    count: int = Field(ge=1, le=8)

    async def solve(self, run: Run) -> Solution:
        original = run.question.text
        messages = (Message("user", f"{PARAPHRASE_INSTRUCTION}\n\n{original}"),)
        request = Request(messages, run.reply_tokens, SAMPLING_TEMPERATURE)
        replies = await run.map(lambda _: run.ask(request, purpose="paraphrase"), range(self.count))
        texts = dict.fromkeys(reply.text.strip() for reply in replies if reply.finish == "stop")
        record = ParaphraseRecord(
            paraphrases=[text for text in texts if _is_valid_paraphrase(text, original)]
        )
        run.details.update(record.model_dump())
        return Solution("", Answer("", ""))


def read_paraphrases(results: Iterable[RowResult]) -> Paraphrases:
    return {row.index: ParaphraseRecord.model_validate(row.result.details).paraphrases for row in results}


def insert_paraphrases(rows: Sequence[Row], paraphrases: Paraphrases) -> tuple[list[Row], dict[int, int]]:
    """Return each row followed by its paraphrases under new indexes, and each new index's original."""
    all_rows, original_indexes, next_index = [], {}, max(row.index for row in rows) + 1
    for row in rows:
        all_rows.append(row)
        for text in paraphrases.get(row.index, ()):
            all_rows.append(replace(row, index=next_index, question=replace(row.question, text=text)))
            original_indexes[next_index] = row.index
            next_index += 1
    return all_rows, original_indexes


async def build_solved_examples(
    training_rows: Sequence[Row], attempt_results: Iterable[RowResult], paraphrases: Paraphrases
) -> list[dict[str, object]]:
    """Pair each question with its row's solution, or else with the strongest model's correct reply."""
    # A prompt shows an example without its context or history, so the example must have neither.
    rows = [row for row in training_rows if not (row.question.context or row.question.history)]
    rows = rows[:MAX_EXAMPLE_COUNT]
    row_solutions = {row.index: get_worked_solution(row) for row in rows}
    solutions = {index: text for index, text in row_solutions.items() if not text.startswith("Answer:")}
    for result in attempt_results:
        if result.index in row_solutions and result.index not in solutions:
            solutions[result.index] = await _find_correct_reply(result)
    examples = [
        build_question_record(row.question, row.gold)
        | {"solution": solution, "paraphrases": paraphrases.get(row.index, [])}
        for row in rows
        if (solution := solutions.get(row.index)) and len(row.question.text + solution) <= MAX_EXAMPLE_LENGTH
    ]
    return examples if len(examples) >= MIN_EXAMPLE_COUNT else []


def read_solved_examples(path: Path) -> list[dict[str, object]]:
    """Read the user's knowledge file as records, so that the gate can store a copy."""
    return [
        build_question_record(example.question, example.gold)
        | {"solution": example.solution, "paraphrases": example.paraphrases}
        for example in load_knowledge(path).examples
    ]


def build_question_record(question: Question, gold: str | None) -> dict[str, object]:
    """Return a record that `open_table` can read."""
    optional_fields = {"choices": list(question.choices), "context": list(question.context)}
    return {
        "question": question.text,
        **{name: values for name, values in optional_fields.items() if values},
        "answer": gold,
    }


async def _find_correct_reply(row: RowResult) -> str:
    """Return the correct reply by the model that is latest in the pool, or "" if there is none."""
    trace, question = row.result.trace, row.result.question
    for record in sorted(read_attempt_records(trace), key=lambda record: -record.model_index):
        if record.method in EXAMPLE_METHODS and await is_correct(
            record.answer, row.accepted_answers, question
        ):
            return next(call.text for call in reversed(trace.calls) if call.path == record.call).strip()
    return ""


def _is_valid_paraphrase(text: str, original: str) -> bool:
    """A paraphrase inherits the gold answer, so it must keep the numbers and state no answer."""
    has_same_numbers = set(re.findall(r"\d+", text)) == set(re.findall(r"\d+", original))
    return has_same_numbers and text not in ("", original) and not states_answer(text)
