"""Checks the bound of `max_disagreement` over random splits of recorded samples.

Usage: python -m benchmarks.accuracy.auto_certified DATA [BOUND]

DATA is as for `auto_recorded`. Each question's samples are dealt into groups of 8, and all groups are the
population. A split certifies a threshold on 300 random groups, and the bound holds if the threshold's
disagreement over the population is within it.
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

from antmoot import Question, Reply, Usage
from antmoot.core.solution import Solution
from antmoot.training.gate.auto_data import AttemptDataset, AttemptSlot
from antmoot.training.gate.auto_simulation import simulate_policy
from antmoot.training.gate.certification import build_unlabeled_policy, certify_disagreement
from antmoot.verifiers.features import extract_features, vectorize_features
from benchmarks.accuracy.auto_recorded import read_recorded_sets
from benchmarks.accuracy.stopping_rules import GOLD, RULES

SPLIT_COUNT, CALIBRATION_ROWS, ATTEMPT_COUNT, GROUPS_PER_QUESTION = 200, 300, 8, 5


def build_dataset(questions, is_reasoning_model):
    samples = np.array([row[: ATTEMPT_COUNT * GROUPS_PER_QUESTION] for row in questions])
    answers, tokens = samples.reshape(-1, ATTEMPT_COUNT, 2).transpose(2, 0, 1)
    question, thinking = Question("Problem", kind="number"), "." * is_reasoning_model
    lengths, length_indexes = np.unique(tokens, return_inverse=True)
    replies = (
        Reply("." * length, Usage(completion_tokens=length), thinking=thinking) for length in lengths.tolist()
    )
    features = [
        vectorize_features(extract_features(question, reply, Solution("", None))) for reply in replies
    ]
    return AttemptDataset(
        "tokens",
        np.arange(len(answers)),
        slots=(AttemptSlot(0, "draft", 0), *(AttemptSlot(0, "sample", n) for n in range(ATTEMPT_COUNT - 1))),
        kinds=np.full(len(answers), "number"),
        choice_counts=np.zeros(len(answers), int),
        answer_ids=answers - GOLD,
        is_correct=answers == GOLD,
        is_unfinished=np.zeros(answers.shape, bool),
        features=np.array(features)[length_indexes],
        overlaps=np.zeros((*answers.shape, ATTEMPT_COUNT), np.float16),
        costs=tokens.astype(float),
        prefill_costs=np.zeros(answers.shape),
    )


def compute_adaptive_cost(dataset):
    """Return the mean cost of Adaptive-Consistency on the samples of `dataset`, in their order."""
    samples = dataset.columns_by_action["sample", 0]
    columns = [*dataset.columns_by_action["draft", 0], *samples][:ATTEMPT_COUNT]
    answer_ids = dataset.answer_ids[:, columns]
    counts = (answer_ids[..., None] == np.arange(max(answer_ids.max() + 1, 2))).cumsum(axis=1)
    *_, second, first = np.sort(counts).transpose(2, 0, 1)
    should_stop = RULES["Beta 0.95"][1](None, first, second)
    should_stop[:, -1] = True
    costs = dataset.costs[:, columns].cumsum(axis=1) + dataset.prefill_costs[:, columns[:1]]
    return costs[np.arange(len(dataset)), should_stop.argmax(axis=1)].mean()


def main(directory, bound=0.02):
    bound, rng = float(bound), np.random.default_rng(0)
    print("| Set | Bound holds | Disagreement | Accuracy | Vote of 8 | Tokens | Adaptive-Consistency |")
    print("|---|" + "--:|" * 6)
    for name, is_reasoning_model, questions in read_recorded_sets(Path(directory)):
        if len(questions) < CALIBRATION_ROWS:
            continue
        dataset = build_dataset(questions, is_reasoning_model)
        policy = build_unlabeled_policy(dataset, 1)
        trajectories = simulate_policy(policy, dataset)
        agreement = replace(
            trajectories, is_correct=trajectories.answer_ids == trajectories.answer_ids[:, -1:]
        )
        outcomes = []
        for _ in range(SPLIT_COUNT):
            calibration_set = dataset[rng.integers(len(dataset), size=CALIBRATION_ROWS)]
            threshold = certify_disagreement(policy, calibration_set, bound).thresholds["medium"]
            result = trajectories.apply_threshold(threshold)
            disagreement = 1 - agreement.apply_threshold(threshold).is_correct.mean()
            outcomes.append(
                [disagreement <= bound, disagreement, result.is_correct.mean(), result.costs.mean()]
            )
        holds, disagreement, accuracy, cost = np.mean(outcomes, axis=0)
        full_cost = dataset.costs.sum(axis=1).mean()
        print(
            f"| {name} | {holds:.1%} | {disagreement:.1%} | {accuracy:.1%} "
            f"| {trajectories.is_correct[:, -1].mean():.1%} | {cost / full_cost:.2f}x "
            f"| {compute_adaptive_cost(dataset) / full_cost:.2f}x |",
            flush=True,
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
