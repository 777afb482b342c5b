"""Cross-validates a trained gate over several models, by replaying their recorded replies.

Usage: python -m benchmarks.accuracy.routing DATA OUT [SET...]

DATA contains zeroeval_gsm8k and zeroeval_math_l5 (github.com/WildEval/ZeroEval, Apache-2.0), mmlu_pro
(github.com/TIGER-AI-Lab/MMLU-Pro, Apache-2.0) and routellm (github.com/lm-sys/RouteLLM, Apache-2.0).
Prices are assumed, and a token is four characters. GSM8K also gets an error analysis at its first target.
"""

import asyncio
import csv
import gzip
import json
import sys
from dataclasses import dataclass
from itertools import permutations
from pathlib import Path

import numpy as np

import antmoot
from antmoot import Question, Reply, Usage
from antmoot.core.usage import Price
from antmoot.reasoning.prompts import format_question
from antmoot.training.gate.auto_calibration import compute_calibration_error
from antmoot.training.gate.auto_data import AttemptCollector, load_attempt_dataset
from antmoot.training.gate.auto_fit import Wish, evaluate_single_models, fit_policy
from antmoot.training.gate.auto_simulation import simulate_effort
from antmoot.training.gate.report import compute_random_routing_accuracy
from benchmarks.support.models import SubstituteModel

FOLD_COUNT, SHUFFLE_COUNT = 3, 5
COST_TARGETS = {
    "zeroeval_gsm8k": [0.07, 0.1],
    "zeroeval_math_l5": [1.45],
    "mmlu_pro": [0.6],
    "routellm": [0.5],
}
"""As multiples of the best model's cost."""
MAX_CASCADE_LENGTH = 5
PRICES = {
    "gpt-4o-mini": Price(0.15, 0.6),
    "gpt-4o": Price(2.5, 10),
    "gpt-4-1106": Price(10, 30),
    "gemini-1.5-pro": Price(1.25, 5),
    "mixtral": Price(0.6, 0.6),
    "-72b": Price(1.2, 1.2),
    "-70b": Price(0.88, 0.88),
    **dict.fromkeys(["-27b", "-32b"], Price(0.8, 0.8)),
    **dict.fromkeys(["-7b", "-8b", "-9b"], Price(0.1, 0.1)),
    **dict.fromkeys(["-2b", "-3b"], Price(0.03, 0.03)),
}


@dataclass
class RecordedModel(SubstituteModel):
    replies: dict[str, tuple[str, str]]
    """The original prompt and its reply, by question."""

    def __post_init__(self):
        self.price = next(price for part, price in PRICES.items() if part in self.name.lower())

    async def complete(self, request):
        prompt, text = self.replies[request.messages[-1].content]
        usage = Usage(calls=1, prompt_tokens=len(prompt) // 4, completion_tokens=len(text) // 4 + 1)
        return Reply(text, usage.with_cost(self.price))


def read_zeroeval(directory, kind):
    for path in directory.glob("*.json.gz"):
        for row in json.loads(gzip.decompress(path.read_bytes())):
            question = Question((row.get("question") or row["problem"]).strip(), kind=kind)
            gold = row["answer"].lstrip("# ")
            yield path.name.removesuffix(".json.gz"), question, gold, row["chat_history"][0], row["output"][0]


def read_mmlu_pro(directory):
    for path in directory.glob("*.jsonl.gz"):
        for row in map(json.loads, gzip.decompress(path.read_bytes()).splitlines()):
            question = Question(row["question"].strip(), row["options"], kind="choice")
            reply = row.get("generated_text") or row.get("model_outputs") or ""
            yield (
                path.name.removesuffix(".jsonl.gz"),
                question,
                row["answer"],
                format_question(question),
                reply,
            )


def read_routellm(directory):
    """Yield replies from recorded grades. Two incorrect replies are assumed to agree: the worst case."""
    for path in sorted(directory.glob("*/*.csv.gz")):
        with gzip.open(path, "rt", encoding="utf-8", newline="") as file:
            for row in list(csv.DictReader(file))[::7]:
                prompt = row.pop("prompt")
                question = Question(prompt.rpartition("\nA. ")[0].strip(), list("wxyz"), kind="choice")
                for model, is_correct in row.items():
                    yield model, question, "A", prompt, "A" if is_correct == "True" else "B"


READERS = {
    "zeroeval_gsm8k": lambda directory: read_zeroeval(directory, "number"),
    "zeroeval_math_l5": lambda directory: read_zeroeval(directory, "math"),
    "mmlu_pro": read_mmlu_pro,
    "routellm": read_routellm,
}


def collect_attempts(name, directory, output_directory):
    replies, rows = {}, {}
    for model, question, gold, prompt, reply in READERS[name](directory / name):
        replies.setdefault(model, {})[format_question(question)] = prompt, reply
        rows[format_question(question)] = {"question": question, "answer": gold}
    models = sorted(
        (RecordedModel(*entry) for entry in replies.items()), key=lambda m: (m.price.output, m.name)
    )
    common_rows = [rows[key] for key in sorted(rows) if all(key in model.replies for model in models)]
    antmoot.evaluate(
        common_rows,
        AttemptCollector(methods=["draft"]),
        model=models,
        out=output_directory / name,
        progress=False,
    )
    return [model.name for model in models], asyncio.run(
        load_attempt_dataset(antmoot.load_results(output_directory / name))
    )


def cross_validate(dataset, target, seed):
    """Return each question's outcome under a policy fitted on the other folds."""
    folds = np.random.default_rng(seed).permutation(len(dataset)) % FOLD_COUNT
    outcomes = np.zeros((3, len(dataset)))
    for fold in range(FOLD_COUNT):
        policy = fit_policy(dataset[folds != fold], target)
        result = simulate_effort(policy, dataset[folds == fold])
        outcomes[:, folds == fold] = result.is_correct, result.costs, result.confidences
    return outcomes


def evaluate_cascade(dataset, columns):
    """Return the accuracy and the mean cost of calling the models in `columns` until two agree."""
    answer_ids, rows = dataset.answer_ids[:, columns], np.arange(len(dataset))
    is_equal = (answer_ids[:, :, None] == answer_ids[:, None]) & (answer_ids >= 0)[:, None]
    should_stop = np.tril(is_equal, -1).any(axis=2)
    should_stop[:, -1] = True
    last = rows, should_stop.argmax(axis=1)
    costs = dataset.uncached_costs[:, columns].cumsum(axis=1)
    return dataset.is_correct[:, columns][last].mean(), costs[last].mean()


def analyze_errors(models, dataset, best, cost_ratio):
    """Yield lines on what bounds a gate at `cost_ratio` times the cost of the model `best`."""
    is_correct, answer_ids = dataset.is_correct, dataset.answer_ids
    costs = dataset.uncached_costs / dataset.uncached_costs[:, best].mean()
    for index, model in enumerate(models):
        yield f"{model}: {is_correct[:, index].mean():.1%} at {costs[:, index].mean():.3f}x"
    is_solvable = is_correct.any(axis=1)
    oracle_cost = np.where(is_correct, costs, np.inf).min(axis=1)[is_solvable].sum() / len(dataset)
    yield f"An oracle that calls the cheapest correct model: {is_solvable.mean():.1%} at {oracle_cost:.3f}x"
    yield f"No model matches the gold answer on {(~is_solvable).sum()} questions"

    first, second = [index for index in costs.mean(axis=0).argsort() if is_correct[:, index].mean() > 0.8][:2]
    agrees = (answer_ids[:, first] == answer_ids[:, second]) & (answer_ids[:, first] >= 0)
    loss = (is_correct[agrees, best].sum() - is_correct[agrees, first].sum()) / len(dataset)
    yield (
        f"{models[first]} and {models[second]} agree on {agrees.mean():.0%} of the questions."
        f" Accepting those answers loses {100 * loss:.1f} points against {models[best]}"
    )

    accuracies, cascade_costs = np.transpose(
        [
            evaluate_cascade(dataset, list(columns))
            for length in range(1, MAX_CASCADE_LENGTH + 1)
            for columns in permutations(range(len(models)), length)
        ]
    )
    ratios = cascade_costs / dataset.uncached_costs[:, best].mean()
    gains = 100 * (accuracies - is_correct[:, best].mean())
    yield (
        f"Of {len(gains):,} cascades that stop when two models agree, chosen with the test answers in view,"
        f" the best within {cost_ratio}x is {gains[ratios <= cost_ratio].max():+.1f} points,"
        f" and the cheapest within one point costs {ratios[gains >= -1].min():.3f}x"
    )


def main(directory, output_directory, *names):
    print("| Set | n | Best model | Cost target | Accuracy | Difference | Cost | Random routing | ECE |")
    print("|---|--:|---|---|--:|--:|--:|--:|--:|")
    analysis = []
    for name in names or READERS:
        models, dataset = collect_attempts(name, Path(directory), Path(output_directory))
        single_models = evaluate_single_models(dataset)
        best = max(single_models, key=single_models.get)
        accuracy, best_cost = single_models[best]
        if name == "zeroeval_gsm8k":
            analysis += analyze_errors(models, dataset, best, COST_TARGETS[name][0])
        targets = {f"{ratio}x its cost": Wish(cost=ratio * best_cost) for ratio in COST_TARGETS[name]}
        for label, target in {"none": None, **targets}.items():
            is_correct, cost, confidence = np.stack(
                [cross_validate(dataset, target, seed) for seed in range(SHUFFLE_COUNT)], 1
            )
            calibration_error = np.mean(
                list(map(compute_calibration_error, confidence, is_correct, strict=True))
            )
            random_accuracy = compute_random_routing_accuracy(single_models.values(), cost.mean())
            gains = 100 * (is_correct - dataset.is_correct[:, best])
            print(
                f"| {name} | {len(dataset):,} | {models[best]}, {accuracy:.1%} "
                f"| {label} | {is_correct.mean():.1%} "
                f"| {gains.mean():+z.1f} ± {1.96 * gains.std() / len(dataset) ** 0.5:.1f} "
                f"| {cost.mean() / best_cost:.3f}x | {random_accuracy:.1%} "
                f"| {calibration_error:.3f} |",
                flush=True,
            )
    print("", *analysis, sep="\n- ")


if __name__ == "__main__":
    main(*sys.argv[1:])
