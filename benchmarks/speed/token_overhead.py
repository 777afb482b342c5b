"""Measures the processor time that the embedded engine spends in Python for each generated token.

Usage: python -m benchmarks.speed.token_overhead [-m MODEL] [--samples N] [--tokens N]

The time is that of the engine's thread, outside `llama_decode`. The reference is one `max` over each row of
logits, taken in alternate steps: no sampler can read the logits faster.
"""

import argparse
import asyncio
import time
from collections import Counter
from unittest.mock import patch

import llama_cpp

from antmoot import Engine, Question, Request
from antmoot.backends.embedded import DEFAULT_MODEL
from antmoot.backends.embedded.generation import Generation
from antmoot.backends.embedded.worker import ModelWorker
from antmoot.reasoning.prompts import opening

QUESTION = Question("A tank fills in 6 hours and drains in 9. How many hours does it take to fill?")


class StepProfiler:
    """Wraps the engine's step, its call of `llama_decode`, and its sampling of a token."""

    def __init__(self):
        self.totals, self._step = Counter(), Counter()
        self._is_reference_step = False

    def wrap_decode(self, decode):
        def timed_decode(*arguments):
            start = time.thread_time()
            status = decode(*arguments)
            self._step["decode"] += time.thread_time() - start
            return status

        return timed_decode

    def wrap_sampling(self, generate_tokens):
        def counted_sampling(generation, node, row=None):
            length = len(generation.sequence.tokens)
            if self._is_reference_step and row is not None:
                self._step["rows"] += 1
                logits, start = generation._llama.get_logits(row), time.thread_time()
                logits.max()
                self._step["reference"] += time.thread_time() - start
            reply = generate_tokens(generation, node, row)
            self._step["tokens"] += len(generation.sequence.tokens) - length
            return reply

        return counted_sampling

    def wrap_step(self, run_step):
        def timed_step(worker):
            self._step, start = Counter(), time.thread_time()
            run_step(worker)
            seconds, step = time.thread_time() - start, self._step
            if self._is_reference_step:
                self.totals.update(reference=step["reference"], reference_tokens=step["rows"])
            else:
                self.totals.update(python=seconds - step["decode"], python_tokens=step["tokens"])
            self._is_reference_step = not self._is_reference_step

        return timed_step

    def get_milliseconds_per_token(self, name):
        return 1000 * self.totals[name] / self.totals[f"{name}_tokens"]


async def main(model, samples, tokens):
    profiler = StepProfiler()
    requests = [Request(opening(QUESTION), tokens, temperature=1.0, seed=seed) for seed in range(samples)]
    async with Engine(model) as engine:
        await engine.pool[0].complete(Request(opening(QUESTION), 1))
        with (
            patch.object(llama_cpp, "llama_decode", profiler.wrap_decode(llama_cpp.llama_decode)),
            patch.object(Generation, "generate_tokens", profiler.wrap_sampling(Generation.generate_tokens)),
            patch.object(ModelWorker, "_run_step", profiler.wrap_step(ModelWorker._run_step)),
        ):
            await asyncio.gather(*map(engine.pool[0].complete, requests))
    python, reference = map(profiler.get_milliseconds_per_token, ("python", "reference"))
    print("| Tokens | Python, ms per token | One pass over the logits, ms | Ratio |\n|--:|--:|--:|--:|")
    print(
        f"| {profiler.totals['python_tokens']} | {python:.3f} | {reference:.3f} | {python / reference:.1f} |"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("-m", "--model", default=DEFAULT_MODEL)
    parser.add_argument("--samples", type=int, default=64)
    parser.add_argument("--tokens", type=int, default=24)
    asyncio.run(main(**vars(parser.parse_args())))
