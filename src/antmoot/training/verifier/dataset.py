"""Sampling solutions with their hidden states, and loading them as arrays."""

import base64
from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from antmoot.answers import is_correct, resolve_keys
from antmoot.batch.results import RowResult
from antmoot.core.errors import InputError
from antmoot.core.ports import Projection
from antmoot.core.run import Run
from antmoot.core.solution import Solution
from antmoot.core.strategy import Strategy
from antmoot.core.verifier import Candidate, get_score_value, score_candidate
from antmoot.reasoning.attempts import attempt
from antmoot.reasoning.prompts import opening
from antmoot.verifiers.head import pool_steps
from antmoot.verifiers.signals import SignalVerifier

HIDDEN_STATES = Projection("hidden states")


class SampleRecord(BaseModel):
    """One sampled solution, as a `sample` note stores it."""

    answer: str
    key: str
    signal_score: float
    features: str
    """Base64 of float16 values: the pooled states of the solution, then those of one random prefix."""


class SampleCollector(Strategy):
    """Samples solutions, and records the features from which a head learns."""

    name = "verifier samples"

    samples: int
    temperature: float

    async def load_resources(self, run: Run) -> None:
        SignalVerifier().prepare(run)
        run.projection = HIDDEN_STATES

    async def solve(self, run: Run) -> Solution:
        solutions = await run.map(lambda _: attempt(run, temperature=self.temperature), range(self.samples))
        for solution, key in zip(
            solutions, resolve_keys([solution.answer for solution in solutions]), strict=True
        ):
            await self._record_sample(run, solution, key)
        return solutions[0]

    async def _record_sample(self, run: Run, solution: Solution, key: str | None) -> None:
        if solution.reply is None or solution.reply.step_states is None:
            raise InputError(f"{run.model().name} has no hidden states: a head needs an embedded model")
        if solution.answer and key and len(states := solution.reply.step_states):
            prefix_length = run.random().randint(1, max(1, len(states) - 1))
            features = np.concatenate([*pool_steps(states), *pool_steps(states[:prefix_length])])
            candidate = Candidate.from_solution(opening(run.question), solution)
            record = SampleRecord(
                answer=solution.answer.text_with_unit,
                key=key,
                signal_score=get_score_value(await score_candidate(run, SignalVerifier(), candidate)),
                features=base64.b64encode(features.astype("<f2").tobytes()).decode(),
            )
            run.note("sample", **record.model_dump())


@dataclass(frozen=True)
class SampleDataset:
    """Graded solutions, one per row of each array."""

    question_ids: NDArray[np.int_]
    answer_keys: NDArray[np.str_]
    correct: NDArray[np.bool_]
    signal_scores: NDArray[np.float64]
    features: NDArray[np.float16]
    """The shape is (solutions, 2, features): each complete solution, then its prefix."""

    def select(self, mask: NDArray[np.bool_]) -> Self:
        return replace(self, **{field.name: getattr(self, field.name)[mask] for field in fields(self)})


async def load_samples(rows: Iterable[RowResult]) -> SampleDataset:
    """Grade the samples that `SampleCollector` recorded. Question ids count the rows from 0."""
    samples = []
    for question_id, row in enumerate(rows):
        grades: dict[str, bool] = {}
        for note in row.result.trace.notes:
            if note.kind != "sample" or not row.accepted_answers:
                continue
            record = SampleRecord.model_validate(note.data)
            if record.answer not in grades:
                grades[record.answer] = await is_correct(
                    record.answer, row.accepted_answers, row.result.question
                )
            features = np.frombuffer(base64.b64decode(record.features), "<f2").reshape(2, -1)
            samples.append((question_id, record.key, grades[record.answer], record.signal_score, features))
    if not samples:
        raise InputError("no sampled solution has a readable answer, so there is nothing to learn from")
    return SampleDataset(*map(np.array, zip(*samples, strict=True)))
