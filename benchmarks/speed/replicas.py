"""Measures the throughput of three rate-limited replicas, of one, and of three when one is killed mid-run.

Usage: python -m benchmarks.speed.replicas
"""

import tempfile
import threading
import time
from contextlib import ExitStack

import antmoot
from benchmarks.speed.remote import start_server_process
from tests.support.arithmetic_questions import make_solution, make_sum_questions
from tests.support.flaky import make_rate_limited_script
from tests.support.server import get_prompt

CALLS_PER_SECOND, BURST = 20, 10
QUESTION_COUNT, SAMPLE_COUNT = 240, 4
KILL_DELAY_SECONDS = 4.0


def make_script():
    return make_rate_limited_script(lambda body: make_solution(get_prompt(body)), CALLS_PER_SECOND, BURST)


def measure_throughput(replica_count, *, kill=False):
    rows = make_sum_questions(QUESTION_COUNT)
    with ExitStack() as stack:
        urls, processes = zip(
            *(stack.enter_context(start_server_process(make_script)) for _ in range(replica_count)),
            strict=True,
        )
        config = antmoot.Config(models={"m": {"model": "mock", "base_url": urls, "merge_samples": False}})
        output_directory = stack.enter_context(tempfile.TemporaryDirectory())
        if kill:
            threading.Timer(KILL_DELAY_SECONDS, processes[0].kill).start()
        start = time.perf_counter()
        outcome = antmoot.run(
            rows,
            antmoot.SC(samples=SAMPLE_COUNT),
            model="m",
            config=config,
            out=output_directory,
            progress=False,
        )
        rate = QUESTION_COUNT / (time.perf_counter() - start)
        correct_count = sum(
            not row_result.error and row_result.result.answer == row["answer"]
            for row_result, row in zip(outcome, rows, strict=True)
        )
    print(
        f"{replica_count} replicas{', one killed' * kill}: {rate:.1f} questions per second, "
        f"{correct_count} of {QUESTION_COUNT} correct without errors, {outcome.status.spent.calls} requests",
        flush=True,
    )
    return rate


if __name__ == "__main__":
    print(f"ratio {measure_throughput(3) / measure_throughput(1):.2f}")
    measure_throughput(3, kill=True)
