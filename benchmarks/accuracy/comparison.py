"""Simulates the interval coverage and the false positive rate of the comparison's statistics.

Usage: python -m benchmarks.accuracy.comparison
"""

import functools

import numpy as np

from antmoot.evaluation.statistics import ALPHA, PairedCounts, adjust_p_values

RATES = [(0.01, 0.01), (0.05, 0), (0.1, 0.1), (0.15, 0.05), (0.3, 0.1), (0.3, 0.3)]
"""The probabilities of a win and of a loss."""
RUN_COUNT = 10_000


def main():
    rng = np.random.default_rng(0)
    compute_interval = functools.cache(lambda *counts: PairedCounts(*counts).compute_interval())
    compute_p_value = functools.cache(lambda *counts: PairedCounts(*counts).p_value)
    print("questions  lowest coverage  false 'pays' of 1  of 12")
    for question_count in (10, 30, 100, 500):
        coverages = []
        for win, loss in RATES:
            draws = rng.multinomial(question_count, [win, loss, 1 - win - loss], RUN_COUNT).tolist()
            intervals = (compute_interval(question_count, wins, losses) for wins, losses, _ in draws)
            coverages.append(np.mean([low <= win - loss <= high for low, high in intervals]))
        # Equally good strategies, each of which differs from the baseline on a fifth of the questions.
        correct_counts = rng.binomial(question_count, 0.5, (RUN_COUNT, 1))
        runs = np.stack(
            [
                rng.binomial(rows, 0.2, (RUN_COUNT, 12))
                for rows in (question_count - correct_counts, correct_counts)
            ],
            -1,
        )
        false_positive_rates = []
        for strategy_count in (1, 12):
            false_positive_count = 0
            for run in runs[:, :strategy_count].tolist():
                adjusted = adjust_p_values([compute_p_value(question_count, *counts) for counts in run])
                false_positive_count += any(
                    p < ALPHA and wins > losses for p, (wins, losses) in zip(adjusted, run, strict=True)
                )
            false_positive_rates.append(false_positive_count / RUN_COUNT)
        print(
            f"{question_count:9}  {min(coverages):15.1%}  {false_positive_rates[0]:17.1%}  "
            f"{false_positive_rates[1]:5.1%}"
        )


if __name__ == "__main__":
    main()
