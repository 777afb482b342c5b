"""The training data of `mot`: every expert's approval and solution, from which any panel can be simulated."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from pydantic import BaseModel

from antmoot.answers import is_correct
from antmoot.batch.results import RowResult
from antmoot.core.run import Run
from antmoot.core.solution import Answer, Solution
from antmoot.core.trace import parse_path
from antmoot.core.usage import CostUnit, Usage, choose_cost_unit
from antmoot.strategies.auto.posterior import NO_ANSWER, BoolArray, FloatArray, IntArray
from antmoot.strategies.mot import MoT
from antmoot.strategies.mot.panel import ActiveExpert, request_approval
from antmoot.training.gate.dataset import QuestionArrays, reprice_call

_STORED_KEYS = {"validation_usage": "validating", "solution_usage": "solving"}


class ExpertRecord(
    BaseModel, alias_generator=lambda name: _STORED_KEYS.get(name, name), validate_by_name=True
):
    """The outcome of one expert, or of the baseline, on one question."""

    answer: Answer | None = None
    confidence: float = 0.0
    approval: float = 0.0
    """The probability that the expert accepts the baseline."""
    validation_usage: Usage = Usage()
    solution_usage: Usage = Usage()


class ExpertRecords(BaseModel):
    """The `details` of an `ExpertCollector`'s result."""

    baseline: ExpertRecord
    experts: list[ExpertRecord]


class ExpertCollector(MoT):
    """Runs every expert's validation and tree search. It omits the debate, which depends on the panel."""

    name = "audition"

    async def solve(self, run: Run) -> Solution:
        prices = {name: model.price for name, model in run.models.items()}
        baseline = await self.solve_baseline(run)
        baseline_call_count = len(run.trace.calls)
        baseline_usage = Usage.total(reprice_call(call, prices) for call in run.trace.calls)
        records = ExpertRecords(
            baseline=ExpertRecord(answer=baseline.answer, solution_usage=baseline_usage),
            experts=[ExpertRecord() for _ in self.experts],
        )

        async def run_expert(index: int) -> Solution:
            expert, record = self.experts[index], records.experts[index]
            if baseline.is_valid:
                record.approval = await request_approval(run, expert, baseline) or 0.0
            entry = await self.solve_with_expert(run, ActiveExpert(expert, 1.0))
            record.answer, record.confidence = entry.solution.answer, entry.confidence
            return entry.solution

        solutions = await run.map(run_expert, range(len(self.experts)))
        usages = defaultdict[tuple[int, bool], Usage](Usage)
        for call in run.trace.calls[baseline_call_count:]:
            expert_index = parse_path(call.path)[1]
            usages[expert_index, call.purpose == "validate"] += reprice_call(call, prices)
        for index, record in enumerate(records.experts):
            record.validation_usage, record.solution_usage = usages[index, True], usages[index, False]
        run.details.update(records.model_dump(mode="json", by_alias=True, exclude_defaults=True))
        return baseline if baseline.is_valid else solutions[0]


@dataclass(frozen=True)
class ExpertDataset(QuestionArrays):
    """Graded expert records. The baseline's arrays have shape (question,), the others (question, expert)."""

    is_baseline_correct: BoolArray
    baseline_costs: FloatArray
    approvals: FloatArray
    validation_costs: FloatArray
    answer_ids: IntArray
    is_correct: BoolArray
    confidences: FloatArray
    costs: FloatArray


async def load_expert_dataset(results: Iterable[RowResult]) -> ExpertDataset:
    """Grade the results of an `ExpertCollector`. `results` must not be empty."""
    indexes, usages, records, grades = [], [], [], []
    for row in results:
        details = ExpertRecords.model_validate(row.result.details)
        indexes.append(row.index)
        usages.append(row.result.usage)
        records.append([details.baseline, *details.experts])
        grades.append(await _grade_records(records[-1], row))
    unit = choose_cost_unit(usages)
    values = [[_get_values(record, unit) for record in row_records] for row_records in records]
    # Column 0 is the baseline.
    answer_ids, correctness = np.array(grades).transpose(2, 0, 1)
    confidences, approvals, validation_costs, costs = np.array(values, float).transpose(2, 0, 1)
    return ExpertDataset(
        unit,
        indexes=np.array(indexes),
        is_baseline_correct=correctness[:, 0] > 0,
        baseline_costs=costs[:, 0],
        approvals=approvals[:, 1:],
        validation_costs=validation_costs[:, 1:],
        answer_ids=answer_ids[:, 1:],
        is_correct=correctness[:, 1:] > 0,
        confidences=confidences[:, 1:],
        costs=costs[:, 1:],
    )


async def _grade_records(records: list[ExpertRecord], row: RowResult) -> list[tuple[int, bool]]:
    """Return each record's answer id and whether the answer is correct."""
    texts = {record.answer.key: record.answer.text_with_unit for record in records if record.answer}
    grades = {
        key: (answer_id, await is_correct(text, row.accepted_answers, row.result.question))
        for answer_id, (key, text) in enumerate(texts.items())
    }
    return [grades[record.answer.key] if record.answer else (NO_ANSWER, False) for record in records]


def _get_values(record: ExpertRecord, unit: CostUnit) -> tuple[float, ...]:
    """Return the confidence, the approval, the validation cost and the solution cost."""
    usages = record.validation_usage, record.solution_usage
    costs = ((usage.cost or 0) if unit == "dollars" else usage.computed_tokens for usage in usages)
    return record.confidence, record.approval, *costs
