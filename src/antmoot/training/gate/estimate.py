"""Estimates the cost of a collection with a dry run, and chooses its budget."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import islice

from antmoot.core.budget import Budget
from antmoot.core.errors import InputError
from antmoot.core.ports import Model, ModelWrapper, Reply, Request
from antmoot.core.strategy import Strategy
from antmoot.core.usage import Usage
from antmoot.engine import Engine
from antmoot.evaluation.formatting import format_count
from antmoot.evaluation.splits import DatasetSplit
from antmoot.tables import Table
from antmoot.training.gate.auto_fit import Wish
from antmoot.training.gate.plan import CollectionPlan

DRY_RUN_ROW_COUNT = 8
CHARACTERS_PER_TOKEN = 4
ASSUMED_REPLY_TOKENS, ASSUMED_REPLY_LINES = 200, 5
DEFAULT_MAX_DOLLARS, DEFAULT_MAX_TOKENS = 5.0, 5_000_000


@dataclass(frozen=True)
class CostEstimate:
    """The expected usage of one stage."""

    stage: str
    row_count: int
    usage_by_model: dict[str, Usage]
    identities: dict[str, str]
    """Each model's identity by name, including the models outside the pool that experts name."""

    @property
    def total_usage(self) -> Usage:
        return Usage.total(self.usage_by_model.values())


class _DryRunModel(ModelWrapper):
    """Sends no request. Its replies have a typical length, and vary with the seed as sampled replies do."""

    async def complete(self, request: Request) -> Reply:
        line_length = ASSUMED_REPLY_TOKENS * CHARACTERS_PER_TOKEN // ASSUMED_REPLY_LINES
        step = f"Step {request.seed} ".ljust(line_length, "x")
        lines = [step] if "\n" in request.stop else [*[step] * ASSUMED_REPLY_LINES, f"Answer: {request.seed}"]
        text = request.labels[0] if request.labels else "\n".join(lines)
        prompt_length = sum(len(message.content) for message in request.messages) + len(request.prefill)
        usage = Usage(
            calls=1,
            prompt_tokens=prompt_length // CHARACTERS_PER_TOKEN,
            completion_tokens=min(len(text) // CHARACTERS_PER_TOKEN + 1, request.max_tokens),
        )
        return Reply(text, usage.with_cost(self.price))


async def estimate_plan(engine: Engine, plan: CollectionPlan, split: DatasetSplit) -> dict[str, CostEstimate]:
    """Return the estimate of each stage of `plan`, by stage name."""
    row_count, training_count = len(split.table), len(split.training)
    paraphrase_count = training_count * plan.paraphrase_collector.count if plan.paraphrase_collector else 0
    stages = [
        (plan.attempt_stage, plan.attempt_collector, row_count),
        ("paraphrases", plan.paraphrase_collector, training_count),
        ("mot", plan.expert_collector, row_count + paraphrase_count),
    ]
    return {
        stage: await _estimate_stage(engine, stage, collector, split.table, count)
        for stage, collector, count in stages
        if collector
    }


def choose_budget(estimates: Collection[CostEstimate], requested: Budget, target: Wish | None) -> Budget:
    """Return `requested`, or the default if it has no limit. Raise `InputError` for a missing price."""
    costs = {name: usage.cost for estimate in estimates for name, usage in estimate.usage_by_model.items()}
    unpriced_names, has_cost = [name for name, cost in costs.items() if cost is None], any(costs.values())
    if unpriced_names and (has_cost or requested.cost):
        raise InputError(
            f"there is no price for {', '.join(unpriced_names)}:"
            " set input_price and output_price in a config, to 0 for a model that is free"
        )
    if target and target.cost and target.cost < 1 and not has_cost:
        raise InputError(f"the models have no price, so cost is in tokens per question: got {target.cost:g}")
    if requested != Budget():
        return requested
    return Budget(cost=DEFAULT_MAX_DOLLARS) if has_cost else Budget(tokens=DEFAULT_MAX_TOKENS)


def format_estimates(
    plan: CollectionPlan, split: DatasetSplit, estimates: Collection[CostEstimate], budget: Budget
) -> Iterator[str]:
    """Yield the lines that are shown before anything is spent."""
    yield f"{split.table.name}: {len(split.training):,} training questions, {len(split.held_out):,} held out."
    if split.left_out:
        yield f"Excluded: {split.omissions}."
    yield f"Estimate, at {ASSUMED_REPLY_TOKENS} tokens per reply with no cache (thinking adds far more):"
    for estimate in estimates:
        questions = format_count(estimate.row_count, "question")
        yield f"  {estimate.stage}, on {questions}: {_format_usage(estimate.total_usage)}"
        if len(estimate.usage_by_model) > 1:
            yield from (
                f"    {name}: {_format_usage(usage)}" for name, usage in estimate.usage_by_model.items()
            )
    yield f"The limit is {format_budget(budget)}."
    if budget.get_coverage(Usage.total(estimate.total_usage for estimate in estimates)) < 1:
        priority = ", starting with auto's" if len(plan.strategy_names) > 1 else ""
        yield f"That is below the estimate: the gate is fitted to the replies within the limit{priority}."


def format_budget(budget: Budget) -> str:
    limits = [
        budget.cost and f"${budget.cost:,g} (--max-total-cost)",
        budget.tokens and f"{budget.tokens:,} tokens (--max-total-tokens)",
        budget.calls and f"{budget.calls:,} calls",
    ]
    return " and ".join(str(limit) for limit in limits if limit)


async def _estimate_stage(
    engine: Engine, stage: str, collector: Strategy, table: Table, row_count: int
) -> CostEstimate:
    """Extrapolate to `row_count` rows from a dry run on the first rows of `table`."""
    rows, usages, identities = list(islice(table, DRY_RUN_ROW_COUNT)), defaultdict[str, Usage](Usage), {}

    def wrap_model(model: Model) -> Model:
        identities[model.name] = model.identity
        return _DryRunModel(model)

    for row in rows:
        for call in (await engine.solve(row.question, collector, wrap_model=wrap_model)).trace.calls:
            usages[call.model] += call.usage
    scaled = {
        name: _scale_usage(usages[name], row_count / len(rows)) for name in identities if name in usages
    }
    return CostEstimate(stage, row_count, scaled, identities)


def _scale_usage(usage: Usage, factor: float) -> Usage:
    return Usage(
        calls=round(usage.calls * factor),
        prompt_tokens=round(usage.prompt_tokens * factor),
        completion_tokens=round(usage.completion_tokens * factor),
        cost=usage.cost and usage.cost * factor,
    )


def _format_usage(usage: Usage) -> str:
    dollars = "" if usage.cost is None else f", ${usage.cost:,.{2 if usage.cost >= 0.1 else 4}f}"
    return f"{format_count(usage.calls, 'call')}, {usage.tokens:,} tokens{dollars}"
