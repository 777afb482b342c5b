"""Compares untrained `auto` with Adaptive-Consistency (at most 40 samples), on recorded samples.

Usage: python -m benchmarks.accuracy.auto_recorded DATA [SET_PREFIX]

DATA contains boinf (github.com/jkomiyama/BoInf-code-publish), rasc_gpt4 (github.com/wan19990901/SC_conf)
and cascade_date (github.com/MurongYue/LLM_MoT_cascade). Only each sample's answer and length are used.

The two constants of `first_answers` are chosen on MATH-500, leaving one model out at a time: a model's row
uses the candidate that is most accurate on the other models, within `MAX_TOKEN_RATIO` on each of them.
No constant is chosen on the other sets. A second table varies the order of the MATH-500 rows.
"""

import asyncio
import csv
import gzip
import json
import sys
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from unittest.mock import patch

import numpy as np

from antmoot import Auto, Engine, Question, Reply, Usage
from antmoot.strategies.auto import first_answers
from benchmarks.accuracy.stopping_rules import GOLD, NO_ANSWER, RULES, encode_samples, simulate_rules
from benchmarks.support.models import SubstituteModel

RUNS_PER_SET, MAX_PASSES = 5000, 50
"""The number of `auto` runs per set, divided among its questions."""
MAX_TOKEN_RATIO = 0.3
CANDIDATES = list(product([0.01, 0.02], [0.7, 0.8, 0.9]))
"""Pairs of `MAX_OVERTURN_RATE` and `LIMIT_QUANTILE`. These models' errors are mostly in long replies, which
would favour a higher rate. That is unsafe for a model whose errors do not depend on the length."""
DEFAULT_CONSTANTS = first_answers.MAX_OVERTURN_RATE, first_answers.LIMIT_QUANTILE


class RecordedModel(SubstituteModel):
    """Serves a question's recorded samples at random. No greedy reply is recorded, so drafts are samples."""

    samples = ()

    def __init__(self, is_reasoning_model):
        super().__init__("recording")
        self.is_reasoning_model, self.rng = is_reasoning_model, np.random.default_rng(0)

    async def complete(self, request):
        return build_reply(self.samples, self.rng.integers(len(self.samples)), self.is_reasoning_model)


def build_reply(samples, index, is_reasoning_model):
    """Return a reply with the answer and the length of sample `index`, and a text that no other has."""
    answer, tokens = samples[index]
    text = "" if answer == NO_ANSWER else f"Answer: {answer}"
    usage = Usage(calls=1, completion_tokens=tokens)
    if is_reasoning_model:
        return Reply(text, usage, thinking=chr(256 + index))
    return Reply(f"{chr(256 + index) * tokens}\n{text}", usage)


def read_recorded_sets(directory):
    """Yield each set's name, whether its model is a reasoning model, and its questions' samples."""
    for path in sorted(directory.glob("boinf/analysis_*.jsonl.gz"), reverse=True):
        rows = list(map(json.loads, gzip.decompress(path.read_bytes()).splitlines()))
        name = path.name.removeprefix("analysis_").removesuffix(".jsonl.gz").replace("_", ", ", 1)
        yield name, True, [encode_samples(row["gold_answer"], row["all_answers"]) for row in rows]
    for path in sorted(directory.glob("rasc_gpt4/*.csv.gz")):
        with gzip.open(path, "rt", encoding="utf-8", newline="") as file:
            questions = [
                encode_samples(
                    normalize_number(row["Correct Answer"]),
                    [
                        (normalize_number(row[f"Final Answer_{i}"]), len(row[f"CoT_{i}"]) // 4)
                        for i in range(40)
                    ],
                )
                for row in csv.DictReader(file)
            ]
        yield f"{path.name.partition('.')[0]}, GPT-4", False, questions
    rows = json.loads(gzip.decompress((directory / "cascade_date/gpt35_cot_40.json.gz").read_bytes()))
    lengths = ([len(text) // 4 for text in row["generated"]] for row in rows)
    yield (
        "Dates, GPT-3.5",
        False,
        [
            encode_samples(row["answer"], zip(row["results"], row_lengths, strict=True))
            for row, row_lengths in zip(rows, lengths, strict=True)
        ],
    )


def normalize_number(number):
    return number.strip(" $.").replace(",", "").removesuffix(".0")


def patch_constants(constants):
    overturn_rate, quantile = constants
    return patch.multiple(first_answers, MAX_OVERTURN_RATE=overturn_rate, LIMIT_QUANTILE=quantile)


def count_passes(questions):
    return min(MAX_PASSES, RUNS_PER_SET // len(questions))


async def replay_auto(questions, is_reasoning_model, strategy):
    """Yield the pass index, question index and result of each run.

    Each pass has a new engine and a new order, so `auto` learns only from earlier questions of that pass.
    """
    model = RecordedModel(is_reasoning_model)
    for pass_index in range(count_passes(questions)):
        async with Engine(model) as engine:
            for index in model.rng.permutation(len(questions)):
                model.samples = questions[index]
                yield pass_index, index, await engine.solve(Question("Problem", kind="number"), strategy)


@dataclass
class Baseline:
    """The mean outcomes of the reference rules. Shape (question, 2): accuracy in percent, and tokens."""

    one_sample: np.ndarray
    adaptive: np.ndarray

    @classmethod
    def simulate(cls, questions):
        rng = np.random.default_rng(0)
        outcomes = np.array([simulate_rules(samples, rng) for samples in questions])
        return cls(*(outcomes[:, list(RULES).index(rule)] for rule in ("One sample", "Beta 0.95")))

    def compare(self, outcomes):
        """Return the accuracy difference from Adaptive-Consistency, its 95% margin, and the token ratio."""
        gains = outcomes[:, 0] - self.adaptive[:, 0]
        margin = 1.96 * gains.std() / len(gains) ** 0.5
        return gains.mean(), margin, outcomes[:, 1].mean() / self.adaptive[:, 1].mean()


@dataclass
class RecordedSearches:
    """The engine's searches on one set, with every first answer confirmed.

    An accepted first answer only truncates a search, so any constants and row order can be applied later.
    """

    baseline: Baseline
    searches: np.ndarray
    """Shape (pass, question, 4): the answer and the tokens after the first attempt, and after all."""

    @classmethod
    async def record(cls, questions, is_reasoning_model, effort):
        searches = np.zeros((count_passes(questions), len(questions), 4), int)
        with patch_constants((0, 0)):
            async for *index, result in replay_auto(questions, is_reasoning_model, Auto(effort=effort)):
                searches[*index] = (
                    int(result.trace.notes[0].data["answer"] or NO_ANSWER),
                    result.trace.calls[0].usage.completion_tokens,
                    int(result.answer or NO_ANSWER),
                    result.usage.completion_tokens,
                )
        return cls(Baseline.simulate(questions), searches)

    def compare_confirmed(self):
        """Return `Baseline.compare` of the searches as they were recorded."""
        return self._compare(self.searches[..., 2:])

    def compare_learned(self, constants, sort_keys=None, process_count=1):
        """Return `Baseline.compare` with first answers accepted under `constants`.

        The rows are in order of `sort_keys`, or else shuffled. Each of `process_count` consecutive parts
        starts without statistics, as a resumed run does.
        """
        rng, outcomes = np.random.default_rng(0), self.searches[..., 2:].copy()
        with patch_constants(constants):
            for searches, pass_outcomes in zip(self.searches.tolist(), outcomes, strict=True):
                order = rng.permutation(len(searches))
                if sort_keys is not None:
                    order = order[np.argsort(sort_keys[order], kind="stable")]
                for indexes in np.array_split(order, process_count):
                    statistics = first_answers.FirstAnswerStatistics()
                    for index in indexes:
                        first_answer, first_tokens, final_answer, _ = searches[index]
                        if first_answer == NO_ANSWER:
                            continue
                        if statistics.should_accept(first_tokens):
                            pass_outcomes[index] = first_answer, first_tokens
                        else:
                            statistics.record_outcome(first_tokens, first_answer != final_answer)
        return self._compare(outcomes)

    def _compare(self, outcomes):
        answers, tokens = outcomes.transpose(2, 0, 1)
        return self.baseline.compare(np.column_stack([100 * (answers == GOLD).mean(0), tokens.mean(0)]))


def select_constants(comparisons):
    """Return the index of the most accurate candidate within the token limit, or else of the cheapest.

    `comparisons` has shape (model, candidate, 3), with the values of `Baseline.compare`.
    """
    gains, token_ratios = comparisons[..., 0].mean(axis=0), comparisons[..., 2].max(axis=0)
    return np.lexsort((-gains, np.maximum(token_ratios, MAX_TOKEN_RATIO)))[0]


def print_comparison(name, baseline, constants, comparison):
    gain, margin, token_ratio = comparison
    print(
        f"| {name} | {len(baseline.adaptive)} | {baseline.one_sample[:, 0].mean():.1f} "
        f"| {baseline.adaptive[:, 0].mean():.1f} | {constants} "
        f"| {gain:+z.2f} ± {margin:.2f} | {token_ratio:.3f}x |",
        flush=True,
    )


def print_held_out_models(math_sets):
    comparisons = np.array(
        [[recorded.compare_learned(constants) for constants in CANDIDATES] for recorded in math_sets.values()]
    )
    held_out = []
    for index, (name, recorded) in enumerate(math_sets.items()):
        selected = select_constants(np.delete(comparisons, index, axis=0))
        held_out.append(comparisons[index, selected])
        print_comparison(f"{name}, medium effort", recorded.baseline, CANDIDATES[selected], held_out[-1])
    gain, _, token_ratio = np.mean(held_out, axis=0)
    print(f"\nMean of the held-out models: {gain:+z.2f} points at {token_ratio:.3f}x.")
    print(f"Chosen on all models: {CANDIDATES[select_constants(comparisons)]}. Default: {DEFAULT_CONSTANTS}.")


def print_row_orders(math_sets):
    def compare_orders(recorded):
        accuracies, tokens = recorded.baseline.one_sample.T
        orders = {
            "Shuffled": {},
            "File order": {"sort_keys": np.arange(len(tokens))},
            "Easiest first": {"sort_keys": -accuracies},
            "Hardest first": {"sort_keys": accuracies},
            "Shortest first": {"sort_keys": tokens},
            "Longest first": {"sort_keys": -tokens},
            "Shuffled, resumed halfway": {"process_count": 2},
        }
        comparisons = {
            label: recorded.compare_learned(DEFAULT_CONSTANTS, **orders[label]) for label in orders
        }
        return comparisons | {"A new engine for each row": recorded.compare_confirmed()}

    print(
        "\n| Row order | Mean difference | Worst difference | Mean tokens | Most tokens |\n|---|" + "--:|" * 4
    )
    comparisons = list(map(compare_orders, math_sets.values()))
    for label in comparisons[0]:
        gains, _, ratios = np.transpose([comparison[label] for comparison in comparisons])
        print(
            f"| {label} | {gains.mean():+z.2f} | {gains.min():+z.2f} "
            f"| {ratios.mean():.3f}x | {ratios.max():.3f}x |"
        )


async def main(directory, prefix=""):
    print("| Set | n | One sample | Adaptive-Consistency | Constants | `auto`'s difference | Tokens |")
    print("|---|" + "--:|" * 6)
    math_sets = {}
    for name, is_reasoning_model, questions in read_recorded_sets(Path(directory)):
        if not name.startswith(prefix):
            continue
        effort = "high" if name.startswith("aime") else "medium"
        recorded = await RecordedSearches.record(questions, is_reasoning_model, effort)
        if name.startswith("math500"):
            math_sets[name] = recorded
        else:  # No first answer is accepted at high effort, or from a model that does not think.
            print_comparison(f"{name}, {effort} effort", recorded.baseline, "", recorded.compare_confirmed())
    if len(math_sets) > 1:
        print_held_out_models(math_sets)
    if math_sets:
        print_row_orders(math_sets)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
