"""Answers that are one label of a closed set."""

import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum
from functools import cached_property
from typing import Any, Literal, get_args, get_origin

from antmoot.answers.markers import find_marked_answers
from antmoot.answers.outputs.base import OutputType
from antmoot.core.ports import Reply, Request
from antmoot.core.solution import Answer, RecordAnswer, Solution

INSTRUCTIONS = "Choose one of these labels:\n{}\n\nReply with only the label, exactly as it is written above."
ODDS_PER_VOTE = 3
"""The odds that one vote stands for. A label with a probability of 0.9 has the evidence of two votes."""
MAX_PROBABILITY = 0.99
"""The cap on a model's probability for its own label, which is not calibrated."""

_DECORATION = " \t\r\n\"'`*.,!“”„«»「」。"
_SEGMENT_SEPARATOR = re.compile(r"[\n{}：。]|[:.](?=[\s\"*])|\*\*| [-–—(]| is ")
_MAX_SEARCHED_LENGTH = 4000


@dataclass(frozen=True, kw_only=True)
class LabelAnswer(RecordAnswer):
    probability: float | None = None
    """The model's probability for the label, if the backend reports it."""


class LabelOutput(OutputType):
    """One of `Question.labels`, as the user spelled it. Its probability weights its vote."""

    is_whole_reply = True

    @property
    def instructions(self) -> str:
        return INSTRUCTIONS.format("\n".join(self.question.labels))

    def constrain_request(self, request: Request) -> Request:
        return replace(request, allowed_texts=tuple(self.question.labels))

    async def parse_reply(self, reply: Reply) -> Answer | None:
        answer = await super().parse_reply(reply)
        if isinstance(answer, LabelAnswer):
            return replace(answer, probability=reply.labels.get(answer.text))
        return None

    async def parse_text(self, text: str) -> Answer | None:
        label = self._match_label(text) or self._find_label(text)
        return LabelAnswer(label, f"label:{label}", field_voter=self) if label else None

    async def is_correct(self, answer: str, gold: str) -> bool:
        return (self._match_label(answer) or answer) == (self._match_label(gold) or gold)

    def get_value(self, answer: Answer) -> Any:
        return get_label_values(self.question.output_annotation).get(answer.text, answer.text)

    def merge(self, solutions: Sequence[Solution], weights: Sequence[float]) -> Solution | None:
        """Return the label with the most weight, where each weight is scaled by the label's probability."""
        groups = _group_by_label(solutions, weights)
        if not groups or not (total_weight := math.fsum(weights)):
            return None
        scores = {
            label: math.fsum(weight * (_get_probability(solution) or 1.0) for solution, weight in group)
            for label, group in groups.items()
        }
        label = max(scores, key=scores.__getitem__)
        return groups[label][0][0].with_confidence(scores[label] / total_weight)

    def count_top_votes(self, solutions: Sequence[Solution]) -> tuple[int, int]:
        """Count a label's votes, or the votes that its probability stands for if those are more."""
        counts = []
        for group in _group_by_label(solutions, [1.0] * len(solutions)).values():
            probability = min(MAX_PROBABILITY, *(_get_probability(solution) or 0.5 for solution, _ in group))
            evidence = math.log(probability / (1 - probability), ODDS_PER_VOTE)
            counts.append(max(len(group), math.floor(round(evidence, 9))))
        top_votes, second_votes, *_ = sorted([*counts, 0, 0], reverse=True)
        return top_votes, second_votes

    @cached_property
    def _labels_by_spelling(self) -> dict[str, list[str]]:
        labels_by_spelling = defaultdict(list)
        for label in self.question.labels:
            labels_by_spelling[_normalize_label(label)].append(label)
        return dict(labels_by_spelling)

    def _match_label(self, text: str) -> str | None:
        """Return the label that all of `text` spells, or None if there is not exactly one."""
        for spelling in (text, text.strip(), text.strip(_DECORATION)):
            if spelling in self.question.labels:
                return spelling
        labels = self._labels_by_spelling.get(_normalize_label(text) or text, [])
        return labels[0] if len(labels) == 1 else None

    def _find_label(self, reply: str) -> str | None:
        """Return the label after an answer marker, or else the only one that is a clause of its own."""
        marked_answer = next(find_marked_answers(reply), None)
        if marked_answer and (label := self._match_label(marked_answer.text)):
            return label
        text = marked_answer.text if marked_answer else reply[-_MAX_SEARCHED_LENGTH:]
        labels = set(map(self._match_label, _SEGMENT_SEPARATOR.split(text))) - {None}
        return labels.pop() if len(labels) == 1 else None


def get_label_values(annotation: object) -> dict[str, object]:
    """Return the members of an `Enum` or a `Literal` by their labels. Any other type has none."""
    if isinstance(annotation, type) and issubclass(annotation, Enum):
        members: Sequence[object] = list(annotation)
    else:
        members = get_args(annotation) if get_origin(annotation) is Literal else ()
    return {_get_label(member): member for member in members}


def _get_label(member: object) -> str:
    if isinstance(member, Enum):
        return member.value if isinstance(member.value, str) else member.name
    return str(member)


def _normalize_label(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().replace("_", " ").split()).strip(
        _DECORATION
    )


def _get_probability(solution: Solution) -> float | None:
    return solution.answer.probability if isinstance(solution.answer, LabelAnswer) else None


def _group_by_label(
    solutions: Sequence[Solution], weights: Sequence[float]
) -> dict[str, list[tuple[Solution, float]]]:
    groups = defaultdict(list)
    for solution, weight in zip(solutions, weights, strict=True):
        if solution.answer and solution.is_valid:
            groups[solution.answer.key].append((solution, weight))
    return groups
