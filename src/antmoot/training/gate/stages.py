"""The stages of training a gate: for each strategy, collect replies, fit, and evaluate on held-out rows."""

import hashlib
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from antmoot.backends.embeddings import DEFAULT_EMBEDDING_MODEL
from antmoot.batch.progress import Status
from antmoot.engine import Engine
from antmoot.evaluation.formatting import format_cost
from antmoot.evaluation.splits import MIN_GATE_ROWS, DatasetSplit
from antmoot.reasoning.gate_file import KNOWLEDGE_FILE, NETWORK_FILE, ModelReference
from antmoot.strategies.auto.domain import QuestionDomain
from antmoot.strategies.auto.policy import Policy
from antmoot.strategies.auto.policy_selection import AutoGate
from antmoot.strategies.auto.posterior import BoolArray
from antmoot.strategies.mot.trained_gate import MotGateConfig, serialize_network
from antmoot.training.gate.auto_data import AttemptDataset, load_attempt_dataset
from antmoot.training.gate.auto_fit import Wish, fit_policy, limit_to_recorded_attempts
from antmoot.training.gate.auto_simulation import simulate_effort
from antmoot.training.gate.certification import count_required_rows, tune_for_coverage
from antmoot.training.gate.collection import Collection, encode_json_lines, write_file
from antmoot.training.gate.dataset import InsufficientDataError, QuestionArrays
from antmoot.training.gate.estimate import CostEstimate, format_budget
from antmoot.training.gate.examples import (
    Paraphrases,
    build_solved_examples,
    insert_paraphrases,
    read_paraphrases,
    read_solved_examples,
)
from antmoot.training.gate.guarantees import limit_disagreement, limit_error
from antmoot.training.gate.mot_data import ExpertCollector, load_expert_dataset
from antmoot.training.gate.mot_fit import fit_network
from antmoot.training.gate.plan import CollectionPlan
from antmoot.training.gate.report import GateMetrics, GateReport, evaluate_network, evaluate_policy

MIN_ROWS_PER_KIND = 4
MIN_ROWS_PER_OUTCOME = 2
"""The minimum number of training questions with a correct attempt, and likewise with a wrong one."""
MIN_RELIABLE_ROWS = 100
"""The number of questions below which an estimate of accuracy is too imprecise to rely on."""


class Gate(AutoGate):
    """`gate.json`, with every section parsed."""

    mot: MotGateConfig | None = None


@dataclass(frozen=True)
class TrainingContext:
    """The inputs that all stages share."""

    plan: CollectionPlan
    split: DatasetSplit
    engine: Engine
    collection: Collection
    estimates: dict[str, CostEstimate]
    log: Callable[[str], object]
    uses_default_budget: bool


@dataclass(frozen=True)
class TrainedAuto:
    policy: Policy
    metrics: GateMetrics
    warnings: list[str]


@dataclass(frozen=True)
class CollectedExperts:
    """The inputs of a completed `mot` collection."""

    collector: ExpertCollector
    question_texts: dict[int, str]
    """By row index, including paraphrases."""
    original_indexes: dict[int, int]
    """The row index of each paraphrase's original."""
    knowledge: bytes
    """The contents of `KNOWLEDGE_FILE`. If empty, the built-in examples are used."""


@dataclass(frozen=True)
class TrainedMot:
    config: MotGateConfig
    metrics: GateMetrics
    files: dict[str, bytes]
    """The contents of its files in the gate's directory, by name."""


async def collect_attempts(context: TrainingContext) -> None:
    """Collect the attempts that `auto` is fitted to, or only the drafts that `mot` needs."""
    plan = context.plan
    if "auto" not in plan.strategy_names:
        _check_mot_budget(context, MIN_GATE_ROWS)
    context.log(f"Collecting for {plan.attempt_stage}.")
    await context.collection.collect_stage(plan.attempt_stage, context.split.table, plan.attempt_collector)


async def train_auto(context: TrainingContext) -> TrainedAuto:
    """Fit a policy to the collected attempts, and evaluate it on the held-out rows."""
    pool, target, warnings = context.engine.pool, context.plan.target, list[str]()
    prices = {model.name: model.price for model in pool}
    dataset = await load_attempt_dataset(context.collection.read_results("auto"), prices)
    if bound := context.plan.max_disagreement:
        _check_row_count(context, "auto", len(dataset), count_required_rows(bound))
        policy, metrics = limit_disagreement(dataset, len(pool), bound)
        return TrainedAuto(_add_domain(context, policy, dataset), metrics, warnings)
    _check_row_count(context, "auto", len(dataset))
    kind_counts = Counter(dataset.kinds.tolist())
    if rare_kinds := sorted(kind for kind, count in kind_counts.items() if count < MIN_ROWS_PER_KIND):
        warnings.append(
            f"auto stays untrained on {', '.join(rare_kinds)} questions:"
            f" there are fewer than {MIN_ROWS_PER_KIND}"
        )
    dataset = dataset[~np.isin(dataset.kinds, rare_kinds)]
    is_held_out = _get_held_out_mask(context, "auto", dataset)
    training = dataset[~is_held_out]
    _check_outcomes_vary(training.is_correct, training.is_attempted & ~training.is_correct)

    context.log("Fitting auto.")
    policy = fit_policy(training, target, seed=context.collection.options.seed)
    policy = limit_to_recorded_attempts(policy, training)
    if context.plan.max_error and not target:
        policy = tune_for_coverage(policy, training, context.plan.max_error)
    metrics = evaluate_policy(policy, training, dataset[is_held_out], [model.name for model in pool])
    if target and (warning := _describe_missed_target(target, policy, training, metrics)):
        warnings.append(warning)
    if bound := context.plan.max_error:
        policy, certificate = limit_error(policy, dataset[is_held_out], bound)
        metrics = metrics.model_copy(update={"notes": [certificate, *metrics.notes]})
    return TrainedAuto(_add_domain(context, policy, dataset), metrics, warnings)


async def collect_experts(context: TrainingContext, collector: ExpertCollector) -> CollectedExperts:
    """Collect the paraphrases, build the solved examples, and run every expert on every question."""
    collection, split, plan = context.collection, context.split, context.plan
    if "auto" in plan.strategy_names:
        # The default budget is spent on `mot` only if it covers enough rows for a reliable gate.
        min_rows = min(MIN_RELIABLE_ROWS, len(split.table)) if context.uses_default_budget else MIN_GATE_ROWS
        _check_mot_budget(context, min_rows)
    paraphrases: Paraphrases = {}
    if plan.paraphrase_collector:
        context.log("Collecting paraphrases.")
        await collection.collect_stage(
            "paraphrases", split.table.with_rows(split.training), plan.paraphrase_collector
        )
        paraphrases = read_paraphrases(collection.read_results("paraphrases"))
    if collector.knowledge:
        examples = read_solved_examples(collector.knowledge)
    else:
        examples = await build_solved_examples(
            split.training, collection.read_results(plan.attempt_stage), paraphrases
        )
    if knowledge := encode_json_lines(examples):
        path = collection.directory / f"{hashlib.sha256(knowledge).hexdigest()[:8]}.{KNOWLEDGE_FILE}"
        write_file(path, knowledge)
        collector = collector.model_copy(update={"knowledge": path})
    rows, original_indexes = insert_paraphrases(list(split.table), paraphrases)
    context.log("Collecting for mot.")
    await collection.collect_stage("mot", split.table.with_rows(rows), collector)
    return CollectedExperts(
        collector, {row.index: row.question.text for row in rows}, original_indexes, knowledge
    )


async def train_mot(context: TrainingContext, collected: CollectedExperts) -> TrainedMot:
    """Fit the network to the collected experts, and evaluate it on the held-out rows."""
    collection, mot, texts = context.collection, collected.collector, collected.question_texts
    _check_row_count(context, "mot", collection.statuses["mot"].finished - collection.statuses["mot"].failed)
    context.log("Fitting mot.")
    dataset = await load_expert_dataset(collection.read_results("mot", texts))
    is_held_out = _get_held_out_mask(context, "mot", dataset)
    training, held_out = dataset[~is_held_out], dataset[is_held_out]
    _check_outcomes_vary(training.is_correct, ~training.is_correct)

    questions = await context.engine.embedder.embed([texts[index] for index in dataset.indexes.tolist()])
    roles = await context.engine.embedder.embed([expert.profile for expert in mot.experts])
    gate = fit_network(
        training, questions[~is_held_out], roles, mot, collected.original_indexes, collection.options.seed
    )
    metrics = evaluate_network(gate, len(training), held_out, questions[is_held_out], roles, mot)

    embeddings, identities = context.engine.config.embeddings, context.estimates["mot"].identities
    model_names = dict.fromkeys(mot.get_model_names())
    config = MotGateConfig(
        experts=mot.experts,
        models=tuple(ModelReference(name=name, identity=identities[name]) for name in model_names),
        embedder=embeddings.model if embeddings else DEFAULT_EMBEDDING_MODEL,
        threshold=gate.threshold,
        k_max=gate.k_max,
        knowledge=bool(collected.knowledge),
        options=mot.model_dump(mode="json", exclude_unset=True, exclude={*MotGateConfig.model_fields}),
    )
    files = {NETWORK_FILE: serialize_network(gate.network, roles)}
    if collected.knowledge:
        files[KNOWLEDGE_FILE] = collected.knowledge
    return TrainedMot(config, metrics, files)


def build_report(
    context: TrainingContext, auto: TrainedAuto | None, mot: TrainedMot | None, training_warnings: list[str]
) -> GateReport:
    """Combine the strategies' metrics with the warnings of training and of the collection."""
    results: dict[str, TrainedAuto | TrainedMot | None] = {"auto": auto, "mot": mot}
    strategies = {name: result.metrics for name, result in results.items() if result}
    statuses, warnings = context.collection.statuses, [*training_warnings]
    for name in strategies:
        if description := _describe_missing_rows(statuses[name]):
            warnings.append(f"for {name}, {description}")
    if (held_out_count := min(len(metrics.held_out) for metrics in strategies.values())) < MIN_RELIABLE_ROWS:
        warnings.append(
            f"with {held_out_count} held-out questions the metrics are imprecise: see the intervals"
        )
    warnings += sorted({warning for status in statuses.values() for warning in status.warnings})
    return GateReport(
        title=context.split.table.name,
        models=[model.name for model in context.engine.pool],
        strategies=strategies,
        warnings=warnings,
        spent=context.collection.total_usage,
    )


def _add_domain(context: TrainingContext, policy: Policy, dataset: AttemptDataset) -> Policy:
    indexes = set(dataset.indexes.tolist())
    questions = [row.question for row in context.split.table if row.index in indexes]
    return policy.with_fields(domain=QuestionDomain.from_questions(questions))


def _describe_missed_target(
    target: Wish, policy: Policy, training: AttemptDataset, metrics: GateMetrics
) -> str:
    """Return a warning if `policy` misses `target` on the training or the held-out rows, or else ""."""
    result, held_out_row = simulate_effort(policy, training), metrics.rows[0]
    for split_name, accuracy, cost in [
        ("training", result.is_correct.mean(), result.costs.mean()),
        ("held-out", held_out_row.accuracy, held_out_row.cost),
    ]:
        if accuracy < (target.accuracy or 0) or cost > (target.cost or np.inf):
            actual = f"{accuracy:.1%} for {format_cost(cost, training.unit)}"
            return f"the target is not met on the {split_name} questions, where auto reaches {actual}"
    return ""


def _get_held_out_mask(context: TrainingContext, stage: str, dataset: QuestionArrays) -> BoolArray:
    """Return which rows are held out. Raise `InsufficientDataError` if either side is empty."""
    is_held_out = np.isin(dataset.indexes, list(context.split.held_out))
    if is_held_out.all() or not is_held_out.any():
        description = _describe_missing_rows(context.collection.statuses[stage])
        raise InsufficientDataError(f"too few questions remain to evaluate a gate: {description}")
    return is_held_out


def _check_mot_budget(context: TrainingContext, min_rows: int) -> None:
    """Raise `InsufficientDataError` if the budget covers fewer than `min_rows` rows of a new `mot` stage."""
    collection, estimate = context.collection, context.estimates["mot"]
    row_count = estimate.row_count * collection.get_remaining_budget("mot").get_coverage(estimate.total_usage)
    if row_count < min_rows and not (collection.options.replay or collection.has_started("mot")):
        raise InsufficientDataError(
            f"the limit of {format_budget(collection.options.total)} covers about {int(row_count)} questions"
            f" for mot, which needs {min_rows}: raise it and run again"
        )


def _check_row_count(
    context: TrainingContext, stage: str, row_count: int, min_rows: int = MIN_GATE_ROWS
) -> None:
    if row_count < min_rows:
        description = _describe_missing_rows(context.collection.statuses[stage])
        raise InsufficientDataError(f"a gate needs at least {min_rows} questions, but {description}")


def _check_outcomes_vary(is_correct: BoolArray, is_wrong: BoolArray) -> None:
    for mask, opposite_outcome, advice in [
        (is_correct, "wrong", "check the gold answers, or use a stronger model"),
        (is_wrong, "correct", "these questions need no gate, so add harder ones"),
    ]:
        if mask.any(axis=1).sum() < MIN_ROWS_PER_OUTCOME:
            extent = "all but one" if mask.any() else "all"
            raise InsufficientDataError(
                f"every expert was {opposite_outcome} on {extent} of the training questions: {advice}"
            )


def _describe_missing_rows(status: Status) -> str:
    """Return how many rows are unfinished or failed and why, or "" if there are none."""
    causes = []
    if status.unfinished:
        causes.append(f"{status.stopped} (raise it and run again to resume)")
    if status.failed:
        first_error = f" (first: {' '.join(status.first_error.split())})" if status.first_error else ""
        causes.append(f"{status.failed:,} failed{first_error}, which a rerun retries")
    summary = f"only {status.finished - status.failed:,} of {status.planned:,} questions were answered"
    return f"{summary}: {', and '.join(causes)}" if causes else ""
