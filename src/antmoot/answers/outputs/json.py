"""Answers that are a JSON value that matches a schema."""

import functools
import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from math import fsum
from typing import Any

from pydantic import TypeAdapter

from antmoot.answers.alignment import iterate_leaves
from antmoot.answers.grounding import extract_input_terms, find_ungrounded_fields
from antmoot.answers.json_values import compute_json_key, find_json_texts, format_json, parse_json
from antmoot.answers.outputs.base import OutputType
from antmoot.answers.records import FieldBallot, FieldVote, grade_fields, vote_on_fields
from antmoot.answers.schemas import Schema, compile_schema
from antmoot.core.ports import Request
from antmoot.core.solution import Answer, RecordAnswer, Solution

INSTRUCTIONS = "Reply with only a JSON value that is valid under this JSON Schema:\n{}"

get_type_adapter = functools.lru_cache(64)(TypeAdapter)


@dataclass(frozen=True, kw_only=True)
class JsonAnswer(RecordAnswer):
    value: Any = field(compare=False, repr=False)
    """The parsed text, with exact numbers."""


class JsonOutput(OutputType):
    """A JSON value that is valid under `Question.json_schema`. Its fields vote separately."""

    is_whole_reply = True

    @property
    def schema(self) -> Schema:
        return self.question.json_schema or {"type": "object"}

    @property
    def instructions(self) -> str:
        return INSTRUCTIONS.format(json.dumps(self.schema, ensure_ascii=False))

    def constrain_request(self, request: Request) -> Request:
        return replace(request, json_schema=self.schema)

    async def parse_text(self, text: str) -> Answer | None:
        answer = next(filter(None, map(self._validate_text, find_json_texts(text))), None)
        # A constrained model that has opened a string can only write a missing value as "null".
        if answer and '"null"' in answer.text and "null" not in extract_input_terms(self.question):
            return self._validate_text(format_json(_unquote_nulls(answer.value))) or answer
        return answer

    async def is_correct(self, answer: str, gold: str) -> bool:
        grades = grade_fields(answer, gold)
        return bool(grades) and all(grades.values())

    def get_value(self, answer: Answer) -> Any:
        annotation = self.question.output_annotation
        return (
            get_type_adapter(annotation).validate_json(answer.text) if annotation else json.loads(answer.text)
        )

    def find_ungrounded_fields(self, answer: Answer) -> set[str]:
        return find_ungrounded_fields(_get_parsed_value(answer), self.question)

    def compute_field_confidence(self, answer: Answer, solutions: Sequence[Solution]) -> dict[str, float]:
        # Jeffreys' prior adds half a vote to each side, so that two agreeing attempts give 0.83.
        vote = _measure_support(answer, _build_ballots(solutions, [1.0] * len(solutions)))
        ungrounded = self.find_ungrounded_fields(answer)
        return {
            pointer: (support + 0.5) / (len(solutions) + (pointer in ungrounded) + 1)
            for pointer, support in vote.iterate_support()
        }

    def merge(self, solutions: Sequence[Solution], weights: Sequence[float]) -> Solution | None:
        """Return the record of each field's winner or, if that is invalid, the sample most similar to it."""
        ballots, total_weight = _build_ballots(solutions, weights), fsum(weights)
        if not ballots or not total_weight:
            return None
        value = vote_on_fields(ballots).value
        samples = [solution for solution in solutions if solution.is_valid]
        if answer := self._validate_text(format_json(value)):
            equal_samples = (
                sample for sample in samples if sample.answer and sample.answer.key == answer.key
            )
            best = next(equal_samples, Solution(answer.text, answer))
        else:
            leaves = Counter(iterate_leaves(value))
            overlaps = [(Counter(iterate_leaves(ballot.value)) & leaves).total() for ballot in ballots]
            best = samples[overlaps.index(max(overlaps))]
        assert best.answer
        return best.with_confidence(_measure_support(best.answer, ballots).support / total_weight)

    def count_top_votes(self, solutions: Sequence[Solution]) -> tuple[int, int]:
        ballots = _build_ballots(solutions, [1.0] * len(solutions))
        top_votes, second_votes = vote_on_fields(ballots).top_weights if ballots else (0, 0)
        return round(top_votes), round(second_votes)

    def _validate_text(self, text: str) -> JsonAnswer | None:
        try:
            value = parse_json(text)
        except ValueError:
            return None
        if not compile_schema(self.schema).is_valid(value):
            return None
        answer = JsonAnswer(text, f"json:{compute_json_key(value)}", field_voter=self, value=value)
        try:
            self.get_value(answer)  # A pydantic model may have validators that its schema does not express.
        except ValueError:
            return None
        return answer


def _unquote_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _unquote_nulls(item) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(_unquote_nulls, value))
    return None if value == "null" else value


def _get_parsed_value(answer: Answer) -> Any:
    return answer.value if isinstance(answer, JsonAnswer) else parse_json(answer.text)


def _build_ballots(solutions: Sequence[Solution], weights: Sequence[float]) -> list[FieldBallot]:
    return [
        FieldBallot(_get_parsed_value(solution.answer), weight)
        for solution, weight in zip(solutions, weights, strict=True)
        if solution.answer and solution.is_valid
    ]


def _measure_support(answer: Answer, ballots: Sequence[FieldBallot]) -> FieldVote:
    return vote_on_fields([FieldBallot(_get_parsed_value(answer), 0.0, is_forced=True), *ballots])
