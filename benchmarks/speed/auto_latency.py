"""Compares the time, tokens and accuracy of `auto` with and without `low_latency`.

Usage: python -m benchmarks.speed.auto_latency [DATA]

The first rows use the tests' scripted server, which answers each call after 200 ms. With DATA (as for
`accuracy.auto_recorded`), further rows replay recorded samples, each of which takes a time in proportion
to its length. The sides alternate on each question. Cancelled calls count with the tokens generated so far.
"""

import asyncio
import random
import re
import sys
import time
from contextlib import AsyncExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from antmoot import Auto, Engine, Question, Usage
from antmoot.core.errors import CallCancelled
from benchmarks.accuracy.auto_recorded import build_reply, read_recorded_sets
from benchmarks.accuracy.stopping_rules import GOLD
from benchmarks.speed.remote import start_server_process
from benchmarks.support.models import SubstituteModel
from tests.support.server import get_prompt

SIDES = {"one call": Auto(attempts=1), "default": Auto(), "low_latency": Auto(low_latency=True)}
SERVER_QUESTION_COUNT, SERVER_ACCURACIES = 60, (0.9, 0.7, 0.5)
RECORDED_SETS = ("math500, Qwen3-14B", "math500, NVIDIA", "GSM8K_hard", "Dates")
MEDIAN_REPLY_SECONDS, RECORDED_QUESTIONS_IN_FLIGHT = 1.0, 32


def get_question_index(prompt):
    return int(re.findall(r"Problem (\d+)", prompt)[-1])


def create_script(accuracy):
    """Return a server script whose reply is correct with probability `accuracy`, depending on the seed."""

    def script(body):
        rng = random.Random(f"{get_prompt(body)} {body.get('seed')}")
        answer = GOLD if rng.random() < accuracy else GOLD + rng.randint(1, 4)
        return f"Count {rng.randrange(10**6)} items.\nAnswer: {answer}"

    return script


@dataclass
class TimedRecordedModel(SubstituteModel):
    """Serves the recorded sample that the seed selects, at a constant number of tokens per second."""

    questions: list
    is_reasoning_model: bool

    def __post_init__(self):
        median_tokens = np.median([tokens for samples in self.questions for _, tokens in samples])
        self.tokens_per_second = median_tokens / MEDIAN_REPLY_SECONDS

    async def complete(self, request):
        samples = self.questions[get_question_index(request.messages[-1].content)]
        reply = build_reply(samples, request.seed % len(samples), self.is_reasoning_model)
        token_count, start_time = reply.usage.completion_tokens, time.monotonic()
        try:
            await asyncio.sleep(token_count / self.tokens_per_second)
        except asyncio.CancelledError:
            generated_count = min(int((time.monotonic() - start_time) * self.tokens_per_second), token_count)
            raise CallCancelled(Usage(calls=1, completion_tokens=generated_count)) from None
        return reply


async def compare_sides(label, create_engine, question_count, in_flight):
    """Print one row for each side of `auto`, with times relative to one call."""
    outcomes, semaphore = np.zeros((len(SIDES), question_count, 4)), asyncio.Semaphore(in_flight)

    async def solve_question(index):
        question = Question(f"Problem {index}", kind="number")
        async with semaphore:
            for side_outcomes, engine, strategy in zip(outcomes, engines, SIDES.values(), strict=True):
                result = await engine.solve(question, strategy)
                usage = result.usage
                side_outcomes[index] = result.seconds, usage.calls, usage.tokens, result.answer == str(GOLD)

    async with AsyncExitStack() as stack:
        engines = [await stack.enter_async_context(create_engine()) for _ in SIDES]
        await asyncio.gather(*map(solve_question, range(question_count)))
    seconds, calls, tokens, is_correct = outcomes.transpose(2, 0, 1)
    medians, tails = np.percentile(seconds, [50, 90], axis=1)
    for index, side in list(enumerate(SIDES))[1:]:
        print(
            f"| {label} | {question_count} | {side} | {medians[index] / medians[0]:.2f}x "
            f"| {tails[index] / tails[0]:.2f}x | {calls[index].mean():.1f} "
            f"| {tokens[index].sum() / tokens[1].sum():.2f}x | {is_correct[index].mean():.1%} |",
            flush=True,
        )


def main(directory=None):
    print("| Model | n | `auto` | Median time | 90th percentile | Calls | Tokens | Accuracy |")
    print("|---|--:|---|" + "--:|" * 5)
    for accuracy in SERVER_ACCURACIES:
        with start_server_process(partial(create_script, accuracy)) as (url, _):
            label, create_engine = f"200 ms, {accuracy:.0%} correct", partial(Engine, "model", base_url=url)
            asyncio.run(compare_sides(label, create_engine, SERVER_QUESTION_COUNT, in_flight=1))
    for name, is_reasoning_model, questions in read_recorded_sets(Path(directory)) if directory else ():
        if name.startswith(RECORDED_SETS):
            create_engine = partial(Engine, TimedRecordedModel("recording", questions, is_reasoning_model))
            asyncio.run(compare_sides(name, create_engine, len(questions), RECORDED_QUESTIONS_IN_FLIGHT))


if __name__ == "__main__":
    main(*sys.argv[1:])
