"""Fits `auto`'s built-in multiple-choice policy, and prints the candidates that it chose from.

Usage: python -m scripts.default_policy DATA OUT [--write] [--replay JOURNAL...]

A candidate is a set of features and of methods. It is cross-validated at each effort's token budget, over
shuffles of the samples. Their accuracies differ by less than the noise, so the choice is the simplest
candidate whose confidence has nearly the lowest Brier score. Only tuning questions are read.
"""

import argparse
import asyncio
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

import antmoot
from antmoot.backends.embedded import DEFAULT_MODEL
from antmoot.reasoning.gate_file import MANIFEST_FILE
from antmoot.strategies.auto.domain import QuestionDomain
from antmoot.strategies.auto.policy_selection import DEFAULT_GATE_DIRECTORY, AutoGate
from antmoot.training.gate.auto_data import AttemptCollector, load_attempt_dataset
from antmoot.training.gate.auto_fit import fit_policy
from antmoot.training.gate.auto_simulation import THRESHOLD_GRID, simulate_policy
from antmoot.verifiers.features import FEATURE_NAMES
from benchmarks.support.models import forbid_live_calls
from benchmarks.support.paired_adaptive import PairedAdaptive
from benchmarks.support.paths import JOURNALS
from benchmarks.support.question_sets import REPLY_TOKENS, load_recorded_rows

COLLECTOR = AttemptCollector(methods="draft+sample+glance", samples=4, reply_tokens=REPLY_TOKENS)
COST_RATIOS = {"low": 0.3, "medium": 0.42, "high": 0.7}
"""The tokens that each effort spends, relative to `adaptive`."""
FEATURE_SETS = {
    "no features": (),
    "label odds": ("label_odds",),
    "label odds and entropy": ("label_odds", "entropy"),
    "all features": FEATURE_NAMES,
}
"""In order of increasing complexity."""
BRIER_TOLERANCE = 0.005
FOLD_COUNT, SHUFFLE_COUNT = 4, 4


def collect_attempts(rows, output_directory, journals):
    """Return the graded attempts, and the mean tokens of `adaptive`."""
    records = [{"question": row.question, "answer": row.gold} for row in rows]
    evaluate = partial(antmoot.evaluate, records, model=DEFAULT_MODEL, replay=journals, progress=False)
    adaptive = evaluate(PairedAdaptive(reply_tokens=REPLY_TOKENS), out=output_directory / "adaptive")
    dataset = asyncio.run(load_attempt_dataset(evaluate(COLLECTOR, out=output_directory / "attempts")))
    generated_tokens = np.mean([row.result.usage.completion_tokens for row in adaptive])
    return dataset, generated_tokens + dataset.prefill_costs[:, 0].mean()


def fit_features(dataset, feature_names):
    policy = fit_policy(replace(dataset, features=dataset.features * np.isin(FEATURE_NAMES, feature_names)))
    weights = {name: weight for name, weight in policy.feature_weights.items() if name in feature_names}
    return policy.with_fields(feature_weights=weights)


def keep_methods(policy, methods):
    return policy.with_fields(actions=[action for action in policy.actions if action.method in methods])


def shuffle_samples(dataset, rng):
    order, samples = np.arange(len(dataset.slots)), dataset.columns_by_action["sample", 0]
    order[samples] = rng.permutation(samples)
    names = ("answer_ids", "is_correct", "is_unfinished", "features", "costs")
    arrays = {name: getattr(dataset, name)[:, order] for name in names}
    return replace(dataset, **arrays, overlaps=dataset.overlaps[:, order][:, :, order])


def simulate_shuffles(policy, dataset, effort):
    rng = np.random.default_rng(0)
    return [simulate_policy(policy, shuffle_samples(dataset, rng), effort) for _ in range(SHUFFLE_COUNT)]


def fit_thresholds(policy, dataset, costs_by_effort):
    """Return `policy` with the lowest threshold at which each effort stays within its tokens."""
    thresholds = {}
    for effort, max_cost in costs_by_effort.items():
        curves = [trajectories.compute_curve() for trajectories in simulate_shuffles(policy, dataset, effort)]
        _, costs = np.mean(curves, axis=0)
        thresholds[effort] = float(THRESHOLD_GRID[np.argmax(costs <= max(max_cost, costs.min()))])
    return policy.with_fields(thresholds=thresholds)


def score_policy(policy, dataset):
    """Return the accuracy and the Brier score, averaged over the efforts."""
    outcomes = [
        trajectories.apply_threshold(threshold)
        for effort, threshold in policy.thresholds.items()
        for trajectories in simulate_shuffles(policy, dataset, effort)
    ]
    is_correct = np.array([outcome.is_correct for outcome in outcomes])
    confidences = np.array([outcome.confidences for outcome in outcomes])
    return is_correct.mean(), ((confidences - is_correct) ** 2).mean()


def select_candidate(dataset, costs_by_effort):
    """Print every candidate, and return the features and the methods of the best."""
    folds = np.arange(len(dataset)) // 2 % FOLD_COUNT  # The two benchmarks alternate.
    splits = [(dataset[folds != fold], dataset[folds == fold]) for fold in range(FOLD_COUNT)]
    scores = {}
    print(f"| n = {len(dataset)} | Accuracy | Brier score |\n|---|--:|--:|")
    for label, feature_names in FEATURE_SETS.items():
        policies = [fit_features(training, feature_names) for training, _ in splits]
        for methods in (("draft", "sample"), COLLECTOR.methods):
            fold_scores = [
                score_policy(
                    fit_thresholds(keep_methods(policy, methods), training, costs_by_effort), held_out
                )
                for policy, (training, held_out) in zip(policies, splits, strict=True)
            ]
            accuracy, brier_score = np.mean(fold_scores, axis=0)
            scores[feature_names, methods] = brier_score
            print(f"| {'+'.join(methods)}, {label} | {accuracy:.1%} | {brier_score:.3f} |", flush=True)
    max_score = min(scores.values()) + BRIER_TOLERANCE
    return next(candidate for candidate, score in scores.items() if score <= max_score)


def build_policy(rows, dataset, adaptive_cost):
    costs_by_effort = {effort: ratio * adaptive_cost for effort, ratio in COST_RATIOS.items()}
    feature_names, methods = select_candidate(dataset, costs_by_effort)
    policy = fit_thresholds(
        keep_methods(fit_features(dataset, feature_names), methods), dataset, costs_by_effort
    )
    return policy.with_fields(domain=QuestionDomain.from_questions([row.question for row in rows]))


def main(data, out, write, replay):
    rows = load_recorded_rows("tuning-choice", data)
    policy = build_policy(rows, *collect_attempts(rows, out, replay))
    print(policy.model_dump_json(exclude={"domain"}))
    if write:
        gate = AutoGate(models=[{"name": DEFAULT_MODEL, "identity": DEFAULT_MODEL}], policies=[policy])
        (DEFAULT_GATE_DIRECTORY / MANIFEST_FILE).write_text(gate.model_dump_json() + "\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--write", action="store_true", help="Replace the built-in policy.")
    parser.add_argument("--replay", type=Path, nargs="+", default=JOURNALS)
    with forbid_live_calls():
        main(**vars(parser.parse_args()))
