"""Few-shot examples, retrieved by their similarity to a question and an expert's role."""

import asyncio
import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from weakref import WeakKeyDictionary

import numpy as np

from antmoot.answers import states_answer
from antmoot.core.errors import InputError
from antmoot.core.files import cache_by_mtime
from antmoot.core.ports import Embedder
from antmoot.core.question import Question
from antmoot.core.run import Run
from antmoot.reasoning.prompts import format_question, join_paragraphs
from antmoot.tables import Row, open_table
from antmoot.tables.gold import strip_gsm8k_markup

DEFAULT_EXAMPLES_PATH = Path(__file__).with_name("examples.json")
SOLUTION_COLUMNS = ("solution", "reasoning", "rationale", "explanation", "completion", "response")
"""The names of the columns that can hold a row's worked solution, in order of priority."""
ROLE_WEIGHT = 0.3
"""The weight of the role's embedding in a query. The question's embedding has the remainder."""


@dataclass(frozen=True)
class FewShotExample:
    """A question with its gold answer and a worked solution."""

    question: Question
    gold: str
    solution: str
    """The worked solution, which ends with its answer."""
    paraphrases: tuple[str, ...] = ()

    def matches_question(self, question_words: list[str]) -> bool:
        """Return whether this example, or a paraphrase of it, is the question with these words."""
        # An example may list its choices after the question, so only a prefix is compared.
        return any(
            _split_words(text)[: len(question_words)] == question_words
            for text in (self.question.text, *self.paraphrases)
        )


class KnowledgeBase:
    """A collection of few-shot examples, embedded once per embedder."""

    def __init__(self, examples: Iterable[FewShotExample]) -> None:
        self.examples = list(examples)
        self._embeddings: WeakKeyDictionary[Embedder, np.ndarray] = WeakKeyDictionary()
        self._locks: WeakKeyDictionary[Embedder, asyncio.Lock] = WeakKeyDictionary()

    async def find_similar(self, run: Run, count: int, role: str = "") -> list[FewShotExample]:
        """Return the `count` most similar examples, excluding the question itself and its paraphrases."""
        embedder = run.embedder
        async with self._locks.setdefault(embedder, asyncio.Lock()):
            if embedder not in self._embeddings:
                texts = [example.question.text for example in self.examples]
                self._embeddings[embedder] = await embedder.embed(texts)
        question_vector, role_vector = await embedder.embed([run.question.text, role or run.question.text])
        query = (1 - ROLE_WEIGHT) * question_vector + ROLE_WEIGHT * role_vector
        similarities = self._embeddings[embedder] @ query
        ranked = (self.examples[index] for index in np.argsort(-similarities, kind="stable"))
        question_words = _split_words(run.question.text)
        return list(
            islice((example for example in ranked if not example.matches_question(question_words)), count)
        )


def format_examples(examples: list[FewShotExample]) -> str:
    """Format examples as the text that precedes the question in a prompt."""
    paragraphs = [
        f"Solved example: {format_question(example.question)}\n{example.solution}" for example in examples
    ]
    return join_paragraphs(*paragraphs, "Now solve:") if paragraphs else ""


def load_knowledge(path: Path | None) -> KnowledgeBase:
    """Load the examples in the table at `path`, or the built-in examples if `path` is None."""
    path = (path or DEFAULT_EXAMPLES_PATH).expanduser()
    if not path.is_file():
        raise InputError(f"there is no file of solved examples at {path}")
    return _read_knowledge(path)


def get_worked_solution(row: Row) -> str:
    """Return the row's reasoning, if it has any, ending with a line that states the answer."""
    cells = {name.strip().lower(): cell for name, cell in row.cells.items()}
    # GSM8K stores its reasoning in the answer column.
    texts = (
        cell.strip() for name in (*SOLUTION_COLUMNS, "answer") if isinstance(cell := cells.get(name), str)
    )
    reasoning = next((strip_gsm8k_markup(text) for text in texts if " " in text), "")
    if states_answer(reasoning):
        return reasoning
    return f"{'' if reasoning == row.gold else reasoning}\nAnswer: {row.gold}".strip()


@cache_by_mtime
def _read_knowledge(path: Path) -> KnowledgeBase:
    examples = [
        FewShotExample(row.question, row.gold, get_worked_solution(row), _get_paraphrases(row))
        for row in open_table(path, graded=True)
        if row.gold and row.question.text
    ]
    if not examples:
        raise InputError(f"{path} contains no solved examples")
    return KnowledgeBase(examples)


def _get_paraphrases(row: Row) -> tuple[str, ...]:
    cell = row.cells.get("paraphrases")
    return tuple(map(str, cell)) if isinstance(cell, list) else ()


def _split_words(text: str) -> list[str]:
    return re.findall(r"\w+", text.casefold())
