"""The training data of `auto`: collects attempts, and loads them as graded arrays."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, BeforeValidator, Field, field_validator

from antmoot.answers import is_correct, resolve_keys, vote
from antmoot.batch.results import RowResult
from antmoot.core.ports import Finish
from antmoot.core.run import Run
from antmoot.core.solution import Solution
from antmoot.core.strategy import split_list
from antmoot.core.trace import Trace
from antmoot.core.usage import CostUnit, Usage, choose_cost_unit
from antmoot.strategies.auto.decision import UNFINISHED_REASONS
from antmoot.strategies.auto.methods import (
    METHODS,
    Attempt,
    Method,
    get_prompt_key,
    is_applicable,
    run_method,
)
from antmoot.strategies.auto.posterior import (
    NO_ANSWER,
    NOT_ATTEMPTED,
    BoolArray,
    FloatArray,
    IntArray,
    compute_overlap,
)
from antmoot.training.gate.dataset import Prices, QuestionArrays, reprice_call
from antmoot.verifiers.features import FEATURE_NAMES, vectorize_features
from antmoot.verifiers.option import VerifiedStrategy

NOTE_KIND = "attempt"
VERIFIER_KEY = "verifier"
OPT_IN_METHODS = ("skim", "think")
"""The first omits passages, and the second costs many times more than the others."""
_STORED_KEYS = {"model_index": "model", "features": "signals"}


class AttemptRecord(
    BaseModel, alias_generator=lambda name: _STORED_KEYS.get(name, name), validate_by_name=True
):
    """The note of one attempt. Its usage and finish reason are in the trace's call at path `call`."""

    method: Method
    model_index: int
    call: str
    answer: str | None
    key: str | None
    features: dict[str, float]
    overlaps: list[float]
    """The text overlap with each attempt on the question, in the order of their notes."""


class AttemptCollector(VerifiedStrategy):
    """Makes independent attempts with each method on each model, and writes an `AttemptRecord` for each."""

    name = "survey"

    methods: Annotated[tuple[Method, ...], BeforeValidator(split_list)] = tuple(
        method for method, spec in METHODS.items() if not spec.reads_history and method not in OPT_IN_METHODS
    )
    samples: int = Field(default=3, ge=1, le=64)
    """The number of attempts by each sampled method."""
    varied: int | None = Field(default=None, ge=0)
    """The number of models, from the pool's first, that use methods other than `draft`. Default: all."""

    @field_validator("methods")
    @classmethod
    def _check_methods(cls, methods: tuple[Method, ...]) -> tuple[Method, ...]:
        for method in methods:
            if METHODS[method].reads_history:
                raise ValueError(f"{method} reads previous attempts, so it cannot be replayed")
        return tuple(dict.fromkeys(methods))

    def create_default_verifier(self, run: Run) -> None:
        """A gate has one verifier for all its questions, so it cannot depend on the question."""

    async def solve(self, run: Run) -> Solution:
        verifier = self.create_verifier(run)
        run.details[VERIFIER_KEY] = verifier.identity if verifier else None
        schedule = [
            (method, model_index)
            for model_index in range(len(run.pool))
            for method in self.methods
            for _ in range(self.samples if METHODS[method].is_sampled else 1)
            if is_applicable(method, run.question)
            if method == "draft" or self.varied is None or model_index < self.varied
        ]

        attempts: dict[int, Attempt] = {}

        async def run_attempt(index: int) -> tuple[int, Attempt]:
            method, model_index = schedule[index]
            repetition = schedule[:index].count(schedule[index])
            return index, await run_method(
                run,
                method,
                run.pool[model_index],
                repetition=repetition,
                history=list(attempts.values()),
                verifier=verifier,
                controls_thinking="think" in self.methods,
            )

        for reads_draft in (False, True):
            stage = [
                index
                for index, (method, _) in enumerate(schedule)
                if METHODS[method].reads_draft == reads_draft
            ]
            attempts |= await run.map(run_attempt, stage) if stage else []
        keys = resolve_keys([attempt.valid_answer for attempt in attempts.values()])
        for (index, attempt), key in zip(attempts.items(), keys, strict=True):
            method, model_index = schedule[index]
            record = AttemptRecord(
                method=method,
                model_index=model_index,
                call=attempt.solution.call,
                answer=attempt.solution.answer.text_with_unit if attempt.solution.answer else None,
                key=key,
                features=attempt.features,
                overlaps=[round(compute_overlap(attempt.text, other.text), 3) for other in attempts.values()],
            )
            run.note(NOTE_KIND, **record.model_dump(by_alias=True))
        return vote(attempt.solution for attempt in attempts.values()).with_stop_reason("vote")


def read_attempt_records(trace: Trace) -> list[AttemptRecord]:
    return [AttemptRecord.model_validate(note.data) for note in trace.notes if note.kind == NOTE_KIND]


class AttemptSlot(NamedTuple):
    """Identifies a column of an `AttemptDataset`."""

    model_index: int
    method: Method
    repetition: int
    """The number of previous attempts by the same method and model."""


@dataclass(frozen=True)
class AttemptDataset(QuestionArrays):
    """Graded attempts. Arrays have shape (question, slot) unless stated otherwise."""

    slots: tuple[AttemptSlot, ...]
    kinds: NDArray[np.str_]
    """Shape (question,)."""
    choice_counts: IntArray
    """Shape (question,)."""
    answer_ids: IntArray
    is_correct: BoolArray
    is_unfinished: BoolArray
    features: FloatArray
    """Shape (question, slot, feature)."""
    overlaps: NDArray[np.float16]
    """Shape (question, slot, slot)."""
    costs: FloatArray
    prefill_costs: FloatArray
    """The additional cost of an attempt that is the first to use its prompt."""
    verifier_identity: str | None = None
    """The verifier whose score the `verifier` feature is."""

    @property
    def is_attempted(self) -> BoolArray:
        return np.asarray(self.answer_ids != NOT_ATTEMPTED)

    @property
    def uncached_costs(self) -> FloatArray:
        return self.costs + self.prefill_costs

    @property
    def columns_by_action(self) -> dict[tuple[Method, int], list[int]]:
        """The column indexes of each pair of a method and a model index, in order of repetition."""
        columns = defaultdict(list)
        for column, slot in enumerate(self.slots):
            columns[slot.method, slot.model_index].append(column)
        return dict(columns)


@dataclass(frozen=True)
class _GradedAttempt:
    record: AttemptRecord
    is_correct: bool
    usage: Usage
    finish: Finish | None


@dataclass(frozen=True)
class _GradedQuestion:
    index: int
    kind: str
    choice_count: int
    verifier_identity: str | None
    attempts: dict[AttemptSlot, _GradedAttempt]


async def load_attempt_dataset(results: Iterable[RowResult], prices: Prices | None = None) -> AttemptDataset:
    """Grade the results of an `AttemptCollector`. The questions are in order of row index."""
    questions = [await _grade_question(result, prices or {}) for result in results]
    questions.sort(key=lambda question: question.index)
    slots = sorted({slot for question in questions for slot in question.attempts})
    shape = len(questions), len(slots)
    dataset = AttemptDataset(
        choose_cost_unit(attempt.usage for question in questions for attempt in question.attempts.values()),
        indexes=np.array([question.index for question in questions], int),
        slots=tuple(slots),
        kinds=np.array([question.kind for question in questions], str),
        choice_counts=np.array([question.choice_count for question in questions], int),
        answer_ids=np.full(shape, NOT_ATTEMPTED),
        is_correct=np.zeros(shape, bool),
        is_unfinished=np.zeros(shape, bool),
        features=np.zeros((*shape, len(FEATURE_NAMES))),
        overlaps=np.zeros((*shape, len(slots)), np.float16),
        costs=np.zeros(shape),
        prefill_costs=np.zeros(shape),
        verifier_identity=questions[0].verifier_identity if questions else None,
    )
    column_by_slot = {slot: column for column, slot in enumerate(slots)}
    for row, question in enumerate(questions):
        if not (attempts := list(question.attempts.values())):
            continue
        columns = [column_by_slot[slot] for slot in question.attempts]
        keys = [attempt.record.key for attempt in attempts]
        dataset.answer_ids[row, columns] = [keys.index(key) if key else NO_ANSWER for key in keys]
        dataset.is_correct[row, columns] = [attempt.is_correct for attempt in attempts]
        dataset.is_unfinished[row, columns] = [attempt.finish in UNFINISHED_REASONS for attempt in attempts]
        dataset.features[row, columns] = [vectorize_features(attempt.record.features) for attempt in attempts]
        dataset.overlaps[row][np.ix_(columns, columns)] = [attempt.record.overlaps for attempt in attempts]
        dataset.costs[row, columns], dataset.prefill_costs[row, columns] = _split_costs(
            attempts, dataset.unit
        )
    return dataset


async def _grade_question(row: RowResult, prices: Prices) -> _GradedQuestion:
    question, trace = row.result.question, row.result.trace
    calls = {call.path: call for call in trace.calls if call.error is None}
    grades: dict[str | None, bool] = {None: False}
    attempt_counts, attempts = Counter[tuple[int, Method]](), {}
    for record in read_attempt_records(trace):
        if record.key not in grades:
            grades[record.key] = await is_correct(record.answer, row.accepted_answers, question)
        action, call = (record.model_index, record.method), calls[record.call]
        slot = AttemptSlot(*action, attempt_counts[action])
        attempts[slot] = _GradedAttempt(record, grades[record.key], reprice_call(call, prices), call.finish)
        attempt_counts[action] += 1
    identity = row.result.details.get(VERIFIER_KEY)
    return _GradedQuestion(
        row.index, question.kind or "", len(question.choices), str(identity) if identity else None, attempts
    )


def _split_costs(attempts: list[_GradedAttempt], unit: CostUnit) -> tuple[list[float], list[float]]:
    """Return each attempt's cost with a cached prompt, and its additional cost with an uncached one.

    In the collection, the first attempt paid for a shared prompt. In a simulation, another may be first.
    """
    usages = [attempt.usage for attempt in attempts]
    if unit == "dollars":
        return [usage.cost or 0 for usage in usages], [0] * len(usages)
    keys = [get_prompt_key(attempt.record.method, attempt.record.model_index) for attempt in attempts]
    prefill_tokens = defaultdict(list)
    for key, usage in zip(keys, usages, strict=True):
        prefill_tokens[key].append(usage.prompt_tokens - usage.cached_tokens)
    return (
        [usage.completion_tokens + min(prefill_tokens[key]) for key, usage in zip(keys, usages, strict=True)],
        [max(prefill_tokens[key]) - min(prefill_tokens[key]) for key in keys],
    )
