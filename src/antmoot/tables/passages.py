"""Detection of unsent columns that the questions depend on.

Such a column is reported rather than sent, because it could also be an explanation that reveals the answer.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile

from antmoot.tables.columns import normalize_column_name, split_column_name
from antmoot.tables.table import Table
from antmoot.tables.words import STEM_LENGTH, count_words, extract_terms

SAMPLE_SIZE = 100
MAX_EXAMINED_CHARACTERS = 2000
MIN_PROSE_WORDS = 4
MIN_PASSAGE_WORDS = 12
MIN_SELF_CONTAINED_WORDS = 30
ANSWER_WORDS = frozenset(
    {"answer", "answers", "gold", "expected", "target", "output", "completion", "response"}
    | {"solution", "solutions", "reasoning", "rationale", "explanation", "paraphrases"}
)
"""A column with one of these words in its name describes the answer, and is never input."""
DATA_COLUMN_NAMES = ("input", "text")
"""A question column with one of these names may hold only the data that an instruction applies to."""

_NUMBER = re.compile(r"\d+(?:[.,]\d+)*")
_CALCULATION = re.compile(
    r"[\d)] ?[-+*/×÷x·] ?[$(]?\d[^=\n]{0,40}=|\\boxed|####"
    r"|\A[-+*/×÷^=()\d.\s]*[+*/×÷^=(][-+*/()\d.\s]{0,200}\Z"
)
_SENTENCE_END = re.compile(r"[.!?:。！？।]\W?\Z")


@dataclass(frozen=True)
class _Sample:
    question: str
    cell: str
    has_context: bool


def find_unsent_inputs(table: Table, solution_column: str | None = None) -> list[str]:
    """Return the unsent text columns that at least half of their rows' questions appear to depend on."""
    solution_name = normalize_column_name(solution_column or "")
    is_data_column = any(
        normalize_column_name(key) in DATA_COLUMN_NAMES for key in table.layout.question_keys
    )
    # An instruction or a passage usually precedes its question, and a note follows it.
    leading_keys = set(takewhile(lambda key: key not in table.layout.question_keys, table.columns))
    return [
        key
        for key, samples in _collect_samples(table).items()
        if normalize_column_name(key) != solution_name
        and _is_input_column(key, samples, may_instruct=is_data_column or key in leading_keys)
    ]


def _collect_samples(table: Table) -> dict[str, list[_Sample]]:
    """Return the first non-blank text cells of each column that has no role."""
    skipped_keys = {*table.layout.sent_keys, *table.layout.gold_keys}
    skipped_keys.update(key for key in table.columns if split_column_name(key) & ANSWER_WORDS)
    samples: dict[str, list[_Sample]] = defaultdict(list)
    if skipped_keys >= {*table.columns}:
        return samples
    for row in table:
        question = row.question.text[-MAX_EXAMINED_CHARACTERS:]
        for key, cell in row.cells.items():
            if key not in skipped_keys and (text := _extract_text(cell).strip()[:MAX_EXAMINED_CHARACTERS]):
                samples[key].append(_Sample(question, text, bool(row.question.context)))
                if len(samples[key]) == SAMPLE_SIZE:
                    skipped_keys.add(key)
    return samples


def _extract_text(cell: object) -> str:
    """Return the text in a cell. A mapping of short values is metadata, so only its prose counts."""
    match cell:
        case str():
            return cell
        case Mapping():
            texts = (
                _extract_text(item)
                for name, item in cell.items()
                if not split_column_name(str(name)) & ANSWER_WORDS
            )
            return "\n".join(filter(_is_prose, texts))
        case list() | tuple():
            return "\n".join(
                " ".join(map(str, item.values())) if isinstance(item, Mapping) else str(item) for item in cell
            )
    return ""


def _is_prose(text: str) -> bool:
    word_count = count_words(text[:MAX_EXAMINED_CHARACTERS])
    return word_count >= MIN_PROSE_WORDS or (word_count >= 2 and bool(_SENTENCE_END.search(text[-2:])))


def _is_input_column(key: str, samples: Sequence[_Sample], *, may_instruct: bool) -> bool:
    if _distinguishes_rows(samples):
        return True
    prose = [sample for sample in samples if _is_prose(sample.cell) and not _CALCULATION.search(sample.cell)]
    if "system" in split_column_name(key):
        return 2 * len(prose) >= len(samples)
    cell_counts = Counter(sample.cell for sample in prose)
    function_words = _find_function_words({sample.question for sample in prose})
    needed_count = sum(
        _is_cell_needed(
            sample, function_words, is_shared=cell_counts[sample.cell] > 1, may_instruct=may_instruct
        )
        for sample in prose
    )
    return 2 * needed_count >= len(samples)


def _distinguishes_rows(samples: Sequence[_Sample]) -> bool:
    """Return whether most rows would be the same question but for a cell of several words."""
    cells_by_question = defaultdict(set)
    for sample in samples:
        if (
            not sample.has_context
            and count_words(_NUMBER.sub("", sample.cell)) >= 2
            and (terms := extract_terms(sample.cell))
        ):
            cells_by_question[sample.question].add(frozenset(terms))
    return 2 * sum(len(cells_by_question[sample.question]) > 1 for sample in samples) > len(samples)


def _find_function_words(questions: set[str]) -> set[str]:
    """Return the short terms that many questions contain, such as articles."""
    term_counts = Counter(term for question in questions for term in extract_terms(question))
    min_count = max(2, len(questions) / 4)
    return {term for term, count in term_counts.items() if len(term) < STEM_LENGTH and count >= min_count}


def _is_cell_needed(
    sample: _Sample, function_words: set[str], *, is_shared: bool, may_instruct: bool
) -> bool:
    """Return whether a question appears to depend on a cell of prose. If `is_shared`, rows repeat it."""
    word_count, question_word_count = count_words(sample.cell), count_words(sample.question)
    is_long, is_sentence = word_count >= MIN_PASSAGE_WORDS, bool(_SENTENCE_END.search(sample.cell[-2:]))
    if not is_long and (sample.has_context or (is_shared and not is_sentence)):
        return False  # A title or a category.
    is_related = bool((extract_terms(sample.question) & extract_terms(sample.cell)) - function_words)
    question_numbers, cell_numbers = _NUMBER.findall(sample.question), set(_NUMBER.findall(sample.cell))
    if len(question_numbers) >= 2:
        # The question has operands. A cell that repeats them all is a solution, unless it is a long text.
        is_solution = cell_numbers >= {*question_numbers} and word_count < 4 * question_word_count
        return is_related and not is_solution and (is_long or len(cell_numbers - {*question_numbers}) >= 2)
    if question_word_count >= max(MIN_SELF_CONTAINED_WORDS, word_count):
        return False
    has_operands = len(cell_numbers) >= 2 and (is_sentence or "\n" in sample.cell)
    return is_related or has_operands or (may_instruct and is_sentence) or (is_long and not is_shared)
