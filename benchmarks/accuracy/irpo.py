"""Trains SmolLM2-135M with IRPO on generated arithmetic questions.

Usage: python -m benchmarks.accuracy.irpo OUT [ROUNDS]

As in the paper, each training question's worked solution counts as one correct reply. The same command with
a larger ROUNDS resumes after the last round.
"""

import random
import sys
from itertools import product
from pathlib import Path

from antmoot.config import Config, ModelSettings
from antmoot.training.adapters.irpo import IrpoOptions, train_irpo

CONFIG = Config(models={"base": ModelSettings(model="hf:HuggingFaceTB/SmolLM2-135M-Instruct", threads=1)})
IRPO_OPTIONS = {"samples": 3, "pairs": 1, "reply_tokens": 48, "rank": 8, "learning_rate": 5e-4, "batch": 4}
WORDS_BY_SIGN = {"+": "more", "-": "less"}


def make_row(number, step, sign):
    answer = number + int(f"{sign}{step}")
    return {
        "question": f"What number is {step} {WORDS_BY_SIGN[sign]} than {number}?",
        "answer": answer,
        "solution": f"{number} {sign} {step} = {answer}.\nAnswer: {answer}",
    }


def print_round(metrics):
    print(
        f"| {metrics.number} | {metrics.sample_count} | {metrics.accuracy:.0%} |",
        "{:.0%} to {:.0%} |".format(*metrics.interval),
        "{:+.0%} to {:+.0%} |".format(*metrics.gain_interval),
        flush=True,
    )


def main(output_directory, rounds=1):
    problems = random.Random(0).sample(list(product(range(10, 26), range(2, 10), WORDS_BY_SIGN)), 180)
    print("| Round | Pairs | Accuracy | 95% interval | Gain |")
    options = IrpoOptions(**IRPO_OPTIONS, rounds=rounds, held_out=80)
    train_irpo(
        [make_row(*problem) for problem in problems],
        output_directory,
        options,
        model="base",
        config=CONFIG,
        on_round=print_round,
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]), *map(int, sys.argv[2:]))
