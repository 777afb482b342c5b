"""Compares `mot`'s trained gate with selection by similarity and at random, by replaying the journals.

Usage: python -m benchmarks.accuracy.gate_mot DATA OUT

The gate is trained on GSM8K's tuning rows. Its report holds out only a quarter of them, which is too few in
so small a collection, so this script cross-validates.
"""

import asyncio
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np

from antmoot import train_gate
from antmoot.backends.factory import open_embedder
from antmoot.evaluation.benchmarks import open_benchmark
from antmoot.strategies.mot.gate import compute_similarities
from antmoot.training.gate.collection import read_successful_results
from antmoot.training.gate.mot_data import ExpertCollector, load_expert_dataset
from antmoot.training.gate.mot_fit import fit_network, sample_random_scores, simulate_panel
from benchmarks.support.models import forbid_live_calls
from benchmarks.support.paths import JOURNAL_MODEL, JOURNALS

FOLD_COUNT = 5
TUNING_ROWS = """
44 45 48 49 51 52 54 55 56 57 58 61 62 66 67 69 74 75 77 79 81 82 83 84 85 86 89 90 91 92 93 94 95 98 100
103 104 105 106 110 111 112 113 116 117 121 122 123 124 125 127 129 131 132 133 134 135 136 137 139 140
142 143
"""
"""The rows from 44 to 143 that were collected, in shuffled order, within 300,000 computed tokens."""
SMALL_TREES = {"depth": 1, "branch": 1, "shared_depth": 1, "shared_branch": 1}
OPTIONS = SMALL_TREES | {"examples": 0, "rephrase": False}


async def load_collection(run_directory):
    rows = list(read_successful_results(run_directory, "mot"))
    mot = ExpertCollector.model_validate(rows[0].result.options)
    async with open_embedder() as embedder:
        questions = await embedder.embed([row.result.question.text for row in rows])
        roles = await embedder.embed([expert.profile for expert in mot.experts])
    return await load_expert_dataset(rows), questions, roles, mot


def cross_validate(dataset, questions, roles, mot):
    """Return each selector's correctness, cost and expert count on each question."""
    folds = np.random.default_rng(0).permutation(len(dataset)) % FOLD_COUNT
    outcomes = defaultdict(lambda: np.zeros((3, len(dataset))))
    for fold in range(FOLD_COUNT):
        is_held_out = folds == fold
        fitted_gate = fit_network(dataset[~is_held_out], questions[~is_held_out], roles, mot, {})
        trained_scores = [fitted_gate.network.compute_probabilities(questions[is_held_out], roles)]
        similarity_scores = [compute_similarities(questions[is_held_out], roles)]
        selectors = {"trained gate": (trained_scores, fitted_gate.threshold, fitted_gate.k_max)}
        for k in dict.fromkeys([mot.k_max, 1]):
            selectors[f"trained gate, top {k}"] = trained_scores, 0, k
            selectors[f"similarity, top {k}"] = similarity_scores, 0, k
            selectors[f"{k} at random"] = sample_random_scores(similarity_scores[0].shape), 0, k
        selectors["every expert"] = similarity_scores, 0, len(roles)
        for name, (score_samples, threshold, k) in selectors.items():
            results = [
                simulate_panel(dataset[is_held_out], scores, mot, threshold, k) for scores in score_samples
            ]
            outcomes[name][:, is_held_out] = np.mean(
                [[result.is_correct, result.costs, result.expert_counts] for result in results], axis=0
            )
    return outcomes | {
        "baseline alone": (dataset.is_baseline_correct, dataset.baseline_costs, np.zeros(len(dataset)))
    }


def train_mot_gate(data_directory, output_directory):
    table = open_benchmark("gsm8k", path=Path(data_directory))
    tuning_rows = [row for row in table if str(row.index) in TUNING_ROWS.split()]
    rows = [{"question": row.question.text, "answer": row.gold} for row in tuning_rows]
    return train_gate(
        rows,
        "mot",
        out=output_directory,
        options=OPTIONS,
        kind="number",
        model=JOURNAL_MODEL,
        replay=JOURNALS,
    ).directory


def main(data_directory, output_directory):
    [run_directory] = train_mot_gate(data_directory, output_directory).glob("collection/mot-*")
    dataset, questions, roles, mot = asyncio.run(load_collection(run_directory))
    outcomes = cross_validate(dataset, questions, roles, mot)
    untrained = outcomes[f"similarity, top {mot.k_max}"][0]
    print(
        f"| {len(dataset):,} questions, no debate | Accuracy | Difference from untrained | Experts "
        f"| {dataset.unit} |"
    )
    print("|---|--:|--:|--:|--:|")
    for name, (is_correct, costs, expert_counts) in outcomes.items():
        gains = 100 * (is_correct - untrained)
        difference = f"{gains.mean():+z.1f} ± {1.96 * gains.std() / len(dataset) ** 0.5:.1f}"
        print(
            f"| {name} | {is_correct.mean():.1%} | {difference} | {expert_counts.mean():.1f} "
            f"| {costs.mean():,.5g} |"
        )


if __name__ == "__main__":
    with forbid_live_calls():
        main(*sys.argv[1:])
