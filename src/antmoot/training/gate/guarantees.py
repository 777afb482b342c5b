"""The stages of training for `max_disagreement` and `max_error`, and the rows that they need."""

import random
from collections import Counter
from dataclasses import replace

from antmoot.answers import get_output_type, recognise
from antmoot.core.errors import InputError
from antmoot.core.question import compute_question_id
from antmoot.evaluation.splits import GATE_HELD_OUT_INTERVAL, DatasetSplit
from antmoot.strategies.auto.policy import Policy
from antmoot.tables import Row, Table
from antmoot.training.gate.auto_data import AttemptDataset
from antmoot.training.gate.auto_simulation import simulate_effort
from antmoot.training.gate.certification import (
    ASSUMPTION,
    build_unlabeled_policy,
    certify_disagreement,
    certify_error,
    count_required_rows,
    grade_by_full_vote,
)
from antmoot.training.gate.dataset import InsufficientDataError
from antmoot.training.gate.plan import CollectionPlan
from antmoot.training.gate.report import GateMetrics, evaluate_agreement


def sample_unlabeled_rows(table: Table, seed: int, limit: int | None) -> DatasetSplit:
    """Select up to `limit` distinct questions at random. Nothing is fitted, so all of them are held out."""
    rows_by_id, excluded_counts = dict[str, Row](), Counter[str]()
    for row in table:
        try:
            row.question.validate()
            row = replace(row, question=recognise(row.question))
        except InputError:
            excluded_counts["that cannot be asked"] += 1
            continue
        if not get_output_type(row.question).is_comparable:
            excluded_counts["open-ended (if they have short answers, give --kind)"] += 1
        elif rows_by_id.setdefault(compute_question_id(row.question), row) is not row:
            excluded_counts["repeated"] += 1
    question_ids = sorted(rows_by_id, key=lambda question_id: random.Random(f"{seed} {question_id}").random())
    rows = [rows_by_id[question_id] for question_id in question_ids[:limit]]
    return DatasetSplit(table.with_rows(rows), frozenset(row.index for row in rows), dict(excluded_counts))


def check_required_rows(plan: CollectionPlan, split: DatasetSplit) -> str | None:
    """Raise `InputError` if `split` is too small for the plan's bound, and else describe what it needs."""
    if plan.max_disagreement:
        required_count = count_required_rows(plan.max_disagreement)
        requirement = (
            f"max_disagreement={plan.max_disagreement:g} needs at least {required_count:,} questions"
        )
    elif plan.max_error:
        required_count = count_required_rows(plan.max_error)
        requirement = (
            f"max_error={plan.max_error:g} needs at least {required_count:,} held-out questions,"
            f" so {required_count * GATE_HELD_OUT_INTERVAL:,} in all"
        )
    else:
        return None
    if len(split.held_out) < required_count:
        omissions = f" (left out: {split.omissions})" if split.left_out else ""
        raise InputError(f"{requirement}, and {split.table.name} has {len(split.table):,}{omissions}")
    return f"{requirement}. More questions certify a cheaper policy."


def limit_disagreement(dataset: AttemptDataset, model_count: int, bound: float) -> tuple[Policy, GateMetrics]:
    """Return the cheapest certified policy, and its agreement with the full vote."""
    policy = certify_disagreement(build_unlabeled_policy(dataset, model_count), dataset, bound)
    metrics = evaluate_agreement(policy, grade_by_full_vote(policy, dataset))
    certificate = (
        f"With 95% confidence, auto at medium effort differs from the vote of all {len(dataset.slots)}"
        f" attempts on at most {bound * 100:g}% of questions, {ASSUMPTION}. That vote may be wrong."
    )
    return policy, metrics.model_copy(update={"notes": [certificate, *metrics.notes]})


def limit_error(policy: Policy, held_out: AttemptDataset, bound: float) -> tuple[Policy, str]:
    """Return `policy` with the lowest certified `min_confidence`, and the certificate's text."""
    result = simulate_effort(policy, held_out)
    if (min_confidence := certify_error(result.confidences, result.is_correct, bound)) is None:
        raise InsufficientDataError(
            f"max_error={bound:g} cannot be certified on {len(held_out):,} held-out questions, of which auto"
            f" gets {result.is_correct.mean():.1%} correct: raise it or add questions, and run again"
        )
    certificate = (
        f"With 95% confidence, at most {bound * 100:g}% of the answers of auto at medium effort are wrong,"
        f" {ASSUMPTION}. It withholds answers below a confidence of {min_confidence:.3f}, and answers"
        f" {(result.confidences >= min_confidence).mean():.0%} of the held-out questions. The table includes"
        " the withheld answers."
    )
    return policy.with_fields(min_confidence=min_confidence), certificate
