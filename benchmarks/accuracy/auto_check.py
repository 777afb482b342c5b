"""Compares the tokens that `auto` and independent sampling need to pass a check.

Usage: python -m benchmarks.accuracy.auto_check OUT [CONFIG]

Each riddle applies three operations to an unknown number. The check applies them to the answer.
"""

import asyncio
import random
import sys
from pathlib import Path

import numpy as np

from antmoot import Adaptive, Auto, Engine
from antmoot.backends.journal import Journal, JournaledModel
from antmoot.batch.results import RowResult, count_precached_tokens, get_min_cached_tokens
from benchmarks.support.models import forbid_live_calls
from benchmarks.support.paths import JOURNAL_MODEL, JOURNALS

RIDDLE_COUNT, MAX_ATTEMPTS = 30, 8
STRATEGIES = {
    "Independent samples": Adaptive(rule="lead", lead=MAX_ATTEMPTS, samples=MAX_ATTEMPTS),
    "auto": Auto(),
}
OPERATIONS = {
    "multiply by {}": lambda number, operand: number * operand,
    "add {}": lambda number, operand: number + operand,
    "take away {}": lambda number, operand: number - operand,
}


def generate_riddle(seed):
    rng = random.Random(seed)
    steps = [(template, rng.randint(2, 9)) for template in rng.sample(list(OPERATIONS), 3)]

    def apply_steps(number):
        for template, operand in steps:
            number = OPERATIONS[template](number, operand)
        return number

    final_value = apply_steps(rng.randint(11, 30))
    description = ", then ".join(template.format(operand) for template, operand in steps)
    question = f"I think of a number. I {description}, and get {final_value}. What number did I think of?"
    return question, lambda answer: answer.isdecimal() and apply_steps(int(answer)) == final_value


async def main(output_directory, config=None):
    output_directory.mkdir(parents=True, exist_ok=True)
    with Journal(output_directory, replay=JOURNALS) as journal:
        async with (
            Engine(JOURNAL_MODEL, config=config) as model_engine,
            Engine(JournaledModel(model_engine.pool[0], journal)) as engine,
        ):

            async def solve_with_strategies(question, check):
                return [
                    await engine.solve(question, strategy, check=check) for strategy in STRATEGIES.values()
                ]

            pairs = await asyncio.gather(
                *(solve_with_strategies(*generate_riddle(seed)) for seed in range(RIDDLE_COUNT))
            )
    # The sampler runs first, so the question is cached for `auto`, which is still charged for it.
    tokens = np.array([count_charged_tokens(pair) for pair in pairs])
    solved = np.array([[bool(result.verified) for result in pair] for pair in pairs])
    print(
        f"| {RIDDLE_COUNT} riddles | Verified | Calls | Tokens | Tokens per verified answer "
        f"|\n|---|--:|--:|--:|--:|"
    )
    for index, name in enumerate(STRATEGIES):
        calls, strategy_tokens = np.mean([pair[index].usage.calls for pair in pairs]), tokens[:, index]
        solved_count = solved[:, index].sum()
        print(
            f"| {name} | {solved_count} | {calls:.1f} | {strategy_tokens.mean():.0f} "
            f"| {strategy_tokens.sum() / solved_count:.0f} |"
        )
    resamples = np.random.default_rng(0).integers(RIDDLE_COUNT, size=(10_000, RIDDLE_COUNT))
    sampling_tokens, auto_tokens = (tokens[resamples].sum(axis=1) / solved[resamples].sum(axis=1)).T
    print(
        "Ratio, 95% by bootstrap: {:.2f} to {:.2f}".format(
            *np.percentile(auto_tokens / sampling_tokens, [2.5, 97.5])
        )
    )


def count_charged_tokens(results):
    rows = [
        RowResult(
            index=0, strategy=result.strategy, result=result, found_cached=count_precached_tokens(result)
        )
        for result in results
    ]
    return [row.get_charged_usage(get_min_cached_tokens(rows)).computed_tokens for row in rows]


if __name__ == "__main__":
    with forbid_live_calls():
        asyncio.run(main(Path(sys.argv[1]), *sys.argv[2:]))
