"""Accuracy by label and by field, and the confusion among labels."""

from collections import Counter

from pydantic import BaseModel

from antmoot.answers.records import grade_fields
from antmoot.evaluation.outcomes import Outcome

NO_ANSWER = "(no answer)"
OTHER_ANSWER = "(other)"
MAX_UNDECLARED_LABELS = 30
"""Text answers count as labels if there are at most this many gold answers, with two rows each on average."""
MAX_FIELDS = 500


class LabelMetrics(BaseModel, frozen=True):
    """One strategy's results for one label."""

    questions: int
    """The number of rows whose gold answer is the label."""
    accuracy: float | None
    """The fraction of those rows that were answered correctly: the label's recall."""
    precision: float | None
    """The fraction of the rows answered with the label that were correct, or None if there is none."""


class Breakdown:
    """Accumulates the counts of one strategy's outcomes. Its size does not grow with the number of rows."""

    def __init__(self) -> None:
        self._pair_counts: Counter[tuple[str, str]] = Counter()
        self._gold_counts: Counter[str] = Counter()
        self._field_error_counts: Counter[str] = Counter()
        self._record_count = 0
        self._has_declared_labels = self._has_other_answers = False

    def add_outcome(self, outcome: Outcome) -> None:
        answer = None if outcome.failed else outcome.answer
        if outcome.kind == "json":
            self._record_count += 1
            for pointer, is_correct in grade_fields(answer, outcome.gold).items():
                if pointer in self._field_error_counts or len(self._field_error_counts) < MAX_FIELDS:
                    self._field_error_counts[pointer] += not is_correct
        self._has_declared_labels |= outcome.kind == "label"
        is_possible_label = outcome.kind == "text" and len(self._gold_counts) <= MAX_UNDECLARED_LABELS
        if outcome.gold and (outcome.kind == "label" or is_possible_label):
            self._gold_counts[outcome.gold] += 1
            self._pair_counts[outcome.gold, outcome.gold if outcome.is_correct else answer or NO_ANSWER] += 1
        else:
            self._has_other_answers = True

    def compute_field_accuracies(self) -> dict[str, float]:
        """Return the accuracy by JSON Pointer. A field that neither record of a row has is correct."""
        return {
            pointer: 1 - count / self._record_count for pointer, count in self._field_error_counts.items()
        }

    def build_confusion(self) -> dict[str, dict[str, int]]:
        """Return row counts by gold label and then by answer, or nothing if the answers are not labels."""
        is_closed_set = (
            2 <= len(self._gold_counts) <= min(MAX_UNDECLARED_LABELS, self._gold_counts.total() / 2)
        )
        if not self._has_declared_labels and (self._has_other_answers or not is_closed_set):
            return {}
        spellings = {gold.casefold(): gold for gold in self._gold_counts}
        confusion = {gold: Counter[str]() for gold in sorted(self._gold_counts)}
        for (gold, answer), count in self._pair_counts.items():
            if not self._has_declared_labels and answer not in (gold, NO_ANSWER):
                label = spellings.get(answer.casefold(), gold)
                answer = OTHER_ANSWER if label == gold else label
            confusion[gold][answer] += count
        return {gold: dict(counts.most_common()) for gold, counts in confusion.items()}


def compute_label_metrics(confusion: dict[str, dict[str, int]]) -> dict[str, LabelMetrics]:
    """Return the metrics of each label that is a gold answer or an answer in `confusion`."""
    answer_counts = Counter[str]()
    for counts in confusion.values():
        answer_counts.update(counts)
    metrics = {}
    for label in sorted({*confusion, *answer_counts} - {NO_ANSWER, OTHER_ANSWER}):
        counts = confusion.get(label, {})
        row_count, correct_count = sum(counts.values()), counts.get(label, 0)
        metrics[label] = LabelMetrics(
            questions=row_count,
            accuracy=correct_count / row_count if row_count else None,
            precision=correct_count / answer_counts[label] if answer_counts[label] else None,
        )
    return metrics
