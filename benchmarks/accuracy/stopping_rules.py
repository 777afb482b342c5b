"""Replays voting and its stopping rules through the engine, on recorded samples of large models.

Usage: python -m benchmarks.accuracy.stopping_rules DATA [--repeats N]

Each figure is checked against a simulation of the rule that shares no code with the strategies.
DATA contains analysis_math500_*.jsonl, gzipped or not, from github.com/jkomiyama/BoInf-code-publish (MIT).
"""

import argparse
import asyncio
import gzip
import json
from pathlib import Path

import numpy as np
from scipy.special import betainc

from antmoot import SC, Adaptive, Engine, Question, Reply, Usage
from benchmarks.support.models import SubstituteModel

MODELS = ["EXAONE-Deep-32B", "NVIDIA-Nemotron-Nano-9B-v2", "Qwen3-14B"]
MAX_SAMPLES = 40
SIMULATION_COUNT = 400
NO_ANSWER, GOLD = 0, 1

_VOTES = np.arange(MAX_SAMPLES + 1)
_IS_CONFIDENT = betainc(_VOTES[None, :] + 1, _VOTES[:, None] + 1, 0.5) >= 0.95
# Each strategy with an independent stopping predicate on the sample count and the two highest vote counts.
RULES = {
    "One sample": (SC(samples=1), lambda drawn, first, second: drawn >= 1),
    "Vote of 8": (SC(samples=8), lambda drawn, first, second: drawn >= 8),
    "Beta 0.95": (Adaptive(samples=MAX_SAMPLES), lambda drawn, first, second: _IS_CONFIDENT[first, second]),
    "Lead of 2": (
        Adaptive(samples=MAX_SAMPLES, rule="lead", lead=2),
        lambda _, first, second: first - second >= 2,
    ),
    "Lead of 3": (
        Adaptive(samples=MAX_SAMPLES, rule="lead", lead=3),
        lambda _, first, second: first - second >= 3,
    ),
}


class RecordedModel(SubstituteModel):
    """Serves one question's recorded samples. The request's seed selects the sample."""

    samples = ()

    async def complete(self, request):
        answer, tokens = self.samples[request.seed % len(self.samples)]
        return Reply(
            "" if answer == NO_ANSWER else f"Answer: {answer}", Usage(calls=1, completion_tokens=tokens)
        )


async def replay_strategy(questions, strategy, repeats):
    """Return the accuracy in percent and the tokens, by question and repeat."""
    model, outcomes = RecordedModel("recording"), np.zeros((2, len(questions), repeats))
    async with Engine(model) as engine:
        for index, samples in enumerate(questions):
            model.samples = samples
            for seed in range(repeats):
                result = await engine.solve(Question(f"Problem {index}", kind="number"), strategy, seed=seed)
                outcomes[:, index, seed] = 100 * (result.answer == str(GOLD)), result.usage.completion_tokens
    return outcomes


def simulate_rules(samples, rng):
    """Return each rule's mean accuracy in percent and mean tokens on one question."""
    answers, tokens = rng.choice(samples, (SIMULATION_COUNT, MAX_SAMPLES)).transpose(2, 0, 1)
    counts = (answers[..., None] == np.arange(GOLD, max(answers.max(), GOLD + 1) + 1)).cumsum(axis=1)
    *_, second, first = np.sort(counts).transpose(2, 0, 1)
    # A tie goes to the answer seen first, which is each of the tied ones equally often.
    points = 100 * (counts[..., 0] == first) * (first > 0) / (counts == first[..., None]).sum(axis=2)
    drawn = np.broadcast_to(_VOTES[1:], answers.shape)
    means = []
    for _, should_stop in RULES.values():
        last = (
            np.arange(SIMULATION_COUNT),
            (should_stop(drawn, first, second) | (drawn == MAX_SAMPLES)).argmax(axis=1),
        )
        means.append((points[last].mean(), tokens.cumsum(axis=1)[last].mean()))
    return means


def compute_mean_and_margin(values):
    """Return the mean, and its 95% margin under resampling for the same questions."""
    return values.mean(), 1.96 * np.sqrt(values.var(axis=1, ddof=1).mean() / values.size)


def read_questions(directory, model):
    """Yield each question's samples."""
    path = next(directory.glob(f"analysis_math500_{model}.jsonl*"), None)
    if path is None:
        raise SystemExit(f"{directory} has no analysis_math500_{model}.jsonl")
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8") as file:
        for row in map(json.loads, file):
            yield encode_samples(row["gold_answer"], row["all_answers"])


def encode_samples(gold, samples):
    """Replace each answer, which is already normalized, with an integer id."""
    answer_ids = {"": NO_ANSWER, gold or None: GOLD}
    return [(answer_ids.setdefault(answer, len(answer_ids)), tokens) for answer, tokens in samples]


async def main(directory, repeats):
    print("| Model | Rule | Accuracy | Simulated | Tokens | Simulated |\n|---|---|---|---|---|---|")
    rng = np.random.default_rng(0)
    for model in MODELS:
        questions = list(read_questions(directory, model))
        simulated = np.mean([simulate_rules(samples, rng) for samples in questions], axis=0)
        for (rule, (strategy, _)), expected_means in zip(RULES.items(), simulated, strict=True):
            cells = [model, rule]
            outcomes = await replay_strategy(questions, strategy, repeats)
            for values, expected_mean, digits in zip(outcomes, expected_means, (1, 0), strict=True):
                mean, margin = compute_mean_and_margin(values)
                marker = " *" if abs(mean - expected_mean) > margin else ""
                cells += [
                    f"{mean:,.{digits}f} ± {margin:,.{digits}f}",
                    f"{expected_mean:,.{digits}f}{marker}",
                ]
            print(f"| {' | '.join(cells)} |", flush=True)
    print("\n* Outside the interval.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("directory", type=Path)
    parser.add_argument("--repeats", type=int, default=6, choices=range(2, 101), metavar="N")
    asyncio.run(main(**vars(parser.parse_args())))
