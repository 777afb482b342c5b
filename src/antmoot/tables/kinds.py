"""Inference of one output type for a whole table, from its gold answers and a sample of its rows."""

import os.path
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

from antmoot.answers import recognise
from antmoot.answers.choices import split_choices
from antmoot.core.question import Kind
from antmoot.tables.gradability import has_gradable_gold
from antmoot.tables.table import Row, Table
from antmoot.tables.task import TableTask
from antmoot.tables.words import count_words

SAMPLE_SIZE = 200
DOMINANT_SHARE = 0.9
"""A type is the table's type if more than this share of the sample has it."""
MIN_TEMPLATE_WORDS = 4
MAX_SHORT_ANSWER_WORDS = 12

_QUANTITY = re.compile(r"[-+−]?[$€£¥₹]? ?\d[\d,. ]{0,40}(?:/\d+|[eE][-+]?\d+)? ?[%€$]?")
_IDENTIFIER = re.compile(r"0\d+|\d+\.\d*0|\d+\.\d{1,2}\.\d+|\+\d[\d ]+")
"""Digits that would lose information as a number, such as a postal code or a version."""
_FORMULA = re.compile(r"\\[a-zA-Z]+|[\^√π]")
_ENUMERATION = re.compile(r"[^\W\d]\W?[,/|、，] ?(?:[^\s\d,/|、，]{1,30} ?){1,3}[,/|、，]|[?？]")
"""Alternatives such as "a, b, c", or a question mark. In a template, either asks for a short answer."""
_LABEL_CUE = re.compile(r"\(\w+(?:(?: ?[/|] ?|,? or )\w+)+\) ?[:：]\s*$")
"""The end of a template that names its labels, such as "Sentiment (positive/negative):"."""


def infer_table_kind(table: Table, task: TableTask) -> Table:
    """Return `table` with one inferred kind on its questions, or with a kind for each if they are mixed.

    A question with choices or with a declared kind is unchanged. No row's own gold answer selects its kind.
    """
    stride = max(1, len(table) // SAMPLE_SIZE)
    undeclared_rows = [row for row in islice(table, 0, None, stride) if _is_undeclared(row)]
    sample = [row for row in undeclared_rows if not _has_lettered_options(row)]
    if not sample:
        return table
    guesses = Counter(map(_guess_kind, sample))
    shared_text = _find_shared_text(sample, task)
    golds = [row.gold for row in sample if row.gold and has_gradable_gold(row)]
    has_short_golds = 2 * len(golds) >= len(sample) and _is_dominant(sum(map(_is_short, golds)), len(golds))
    evident_kind = _infer_from_golds(golds, guesses) if has_short_golds else None
    evident_kind = evident_kind or _infer_from_template(shared_text, guesses)
    table_kind = evident_kind or _find_majority_kind(guesses, is_templated=bool(shared_text))
    # Under a template that lists the labels, lettered items in a few rows are those rows' data.
    are_items_data = (
        evident_kind == "text"
        and len(sample) < len(undeclared_rows) < 2 * len(sample)
        and bool(_ENUMERATION.search(_find_shared_text(undeclared_rows, task)))
        and not any(re.fullmatch(r"\(?[A-Za-z]\)?", row.gold or "") for row in undeclared_rows)
    )

    def assign_kind(row: Row) -> Row:
        if not _is_undeclared(row) or (not are_items_data and _has_lettered_options(row)):
            return row
        kind = table_kind or _guess_kind(row)
        # An open-ended reply could not be graded against a short answer.
        kind = "text" if kind == "open" and has_short_golds else kind
        # Evident text counts as declared, so that every row gets the same prompt. A system prompt prevails.
        is_inferred = evident_kind != "text" or bool(row.question.history)
        question = replace(row.question, kind=kind, is_kind_inferred=is_inferred)
        return replace(row, question=question, has_table_kind=True)

    return table.with_rows(map(assign_kind, table))


def _is_undeclared(row: Row) -> bool:
    """Return whether the row's kind is left to inference: it has a text, and no kind or choices."""
    question = row.question
    if question.kind or question.choices or question.labels or question.json_schema or question.tools:
        return False
    return bool(question.text)


def _has_lettered_options(row: Row) -> bool:
    return bool(split_choices(row.question.text)) and _guess_kind(row) == "choice"


def _guess_kind(row: Row) -> Kind:
    return recognise(row.question).kind or "open"


def _infer_from_golds(golds: Sequence[str], guesses: Counter[Kind]) -> Kind | None:
    quantity_count = sum(bool(_QUANTITY.fullmatch(gold)) for gold in golds)
    formula_count = sum(bool(_FORMULA.search(gold)) for gold in golds)
    is_calculation = 2 * (guesses["number"] + guesses["math"]) > guesses.total()
    if not is_calculation and 4 * sum(bool(_IDENTIFIER.fullmatch(gold)) for gold in golds) >= len(golds):
        return "text"
    if 2 * guesses["math"] > guesses.total():
        return "math"
    if _is_dominant(quantity_count + formula_count, len(golds)):
        return "math" if formula_count else "number"
    # A quantity with a unit, such as "5 kg", is not evidence of text.
    word_answer_count = sum(not re.match(r"\W{0,3}\d", gold) for gold in golds) - formula_count
    return "text" if _is_dominant(word_answer_count, len(golds)) else None


def _infer_from_template(shared_text: str, guesses: Counter[Kind]) -> Kind | None:
    """Return "text" if the guesses differ, although every row asks for the same short answer."""
    is_calculation = _is_dominant(guesses["number"] + guesses["math"], guesses.total())
    is_enumerated = len(guesses) > 1 and _ENUMERATION.search(shared_text)
    return "text" if (is_enumerated or _LABEL_CUE.search(shared_text[-200:])) and not is_calculation else None


def _find_majority_kind(guesses: Counter[Kind], *, is_templated: bool) -> Kind | None:
    [(kind, count)] = guesses.most_common(1)
    # Under one template, differences among the guesses come from the rows' data.
    return kind if is_templated or (kind != "open" and _is_dominant(count, guesses.total())) else None


def _find_shared_text(rows: Sequence[Row], task: TableTask) -> str:
    """Return the instruction that all of `rows` contain, or "" if it is too short to be a template."""
    texts = [row.question.text for row in rows]
    prefix = os.path.commonprefix(texts)  # noqa: RUF071
    suffix = os.path.commonprefix([text[len(prefix) :][::-1] for text in texts])[::-1]  # noqa: RUF071
    literals = task.template.literals if task.template else [prefix, suffix]
    shared_text = " ".join([task.system or "", *literals])
    return shared_text if count_words(shared_text) >= MIN_TEMPLATE_WORDS else ""


def _is_short(gold: str) -> bool:
    return "\n" not in gold and count_words(gold) <= MAX_SHORT_ANSWER_WORDS


def _is_dominant(count: int, total: int) -> bool:
    return count > DOMINANT_SHARE * total
