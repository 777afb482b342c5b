"""Measures antmoot's overhead on a remote model with 200 ms of latency: per strategy, per batch, at start-up.

Usage: python -m benchmarks.speed.remote [strategies|batch|start|cpu]... [--peer PYTHON]

`cpu` measures the client's processor time for each sample of a vote. `--peer` adds its_hub, and names the
interpreter of an environment with `pip install 'its_hub[lm]'`.

The server is the tests' scripted server, in its own process. It streams one word at a time.
"""

import argparse
import asyncio
import json
import math
import multiprocessing
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

import psutil

import antmoot
from antmoot.backends.journal import Journal, JournaledModel
from antmoot.core.ports import ModelWrapper
from antmoot.core.question import Question
from antmoot.reasoning.prompts import opening
from antmoot.strategies import STRATEGY_NAMES
from tests.support.arithmetic_questions import make_sum_questions, write_sum_questions
from tests.support.server import Server, get_prompt

LATENCY_SECONDS = 0.2
QUESTION_COUNT, SAMPLE_COUNT, CONCURRENCY = 400, 8, 64
SECONDS_PER_CALL = 1000.0
COMMAND = [sys.executable, "-m", "antmoot"]
PEER_CLIENT_PATH = Path(__file__).with_name("peer_client.py")
CPU_ROUND_COUNT, CPU_QUESTION_COUNT = 5, 120
CPU_SETTINGS = {
    "merged, streamed": {},
    "merged, not streamed": {"stream": False},
    "separate, streamed": {"merge_samples": False},
    "separate, not streamed": {"merge_samples": False, "stream": False},
}


def make_inconsistent_reply(body):
    """Return a reply that varies with the seed, so that no strategy stops early."""
    rng = random.Random(f"{get_prompt(body)} {body.get('seed')}")
    if body.get("max_tokens", math.inf) <= 16:
        return rng.choice(("Yes", "No", "No", "1", "2"))
    steps = [f"Then {rng.randint(1, 9)} * 7 = {rng.randint(1, 99)}." for _ in range(5)]
    return "\n".join([*steps, f"Answer: {rng.randint(41, 43)}"])


def run_server(make_script, pipe):
    with Server(make_script(), latency=lambda _: LATENCY_SECONDS, max_choices=128) as server:
        pipe.send(server.url)
        pipe.recv()


@contextmanager
def start_server_process(make_script):
    """Yield the server's URL and its process."""
    parent_pipe, child_pipe = multiprocessing.Pipe()
    process = multiprocessing.Process(target=run_server, args=(make_script, child_pipe))
    process.start()
    try:
        yield parent_pipe.recv(), process
    finally:
        process.kill()
        process.join()


def get_inconsistent_script():
    return make_inconsistent_reply


class FixedDurationModel(ModelWrapper):
    """Reports one large duration for every call, so that a run's seconds measure its critical path."""

    async def complete(self, request):
        return replace(await self.model.complete(request), seconds=SECONDS_PER_CALL)


async def time_strategies(url):
    first, second = (row["question"] for row in make_sum_questions(2))
    async with antmoot.Engine("mock", base_url=url) as engine:
        for name in STRATEGY_NAMES:
            await engine.solve(first, name)  # Loads what the strategy needs.
            result = await engine.solve(second, name)
            depth = round(
                (await engine.solve(second, name, wrap_model=FixedDurationModel)).seconds / SECONDS_PER_CALL
            )
            ratio = result.seconds / (depth * LATENCY_SECONDS)
            print(f"{name:9} {result.usage.calls:3} calls, a chain of {depth:2}: {ratio:.2f}x", flush=True)


def measure_strategies(url):
    asyncio.run(time_strategies(url))


def measure_batch(url):
    with tempfile.TemporaryDirectory() as directory:
        questions = write_sum_questions(Path(directory, "sums.csv"), QUESTION_COUNT)
        options = f"-s sc -m mock --base-url {url} --concurrency {CONCURRENCY} --json".split()
        start_time, initial_cpu_seconds = time.perf_counter(), get_child_cpu_seconds()
        output = run_command([*COMMAND, "eval", questions, *options, "--out", Path(directory, "out")])
        seconds = time.perf_counter() - start_time
    assert json.loads(output)["sc"]["calls"] == SAMPLE_COUNT
    ideal_seconds = QUESTION_COUNT * SAMPLE_COUNT / CONCURRENCY * LATENCY_SECONDS
    print(f"eval: {seconds:.1f} s, {seconds / ideal_seconds:.2f}x the {ideal_seconds:g} s of waiting")
    print(f"CPU time: {get_child_cpu_seconds() - initial_cpu_seconds:.1f} s")


def measure_startup(_):
    def time_command(command, *, get_end_time=time.perf_counter):
        start_time = time.perf_counter()
        run_command(command)
        return get_end_time() - start_time

    def format_median(command, **options):
        return f"{statistics.median(time_command(command, **options) for _ in range(5)):.2f} s"

    print("python alone:", format_median([sys.executable, "-c", ""]))
    print("antmoot --help:", format_median([*COMMAND, "--help"]))
    print("import antmoot:", format_median([sys.executable, "-c", "import antmoot"]))
    arrivals = []
    with Server(lambda _: arrivals.append(time.perf_counter()) or "Answer: 4") as server:
        ask_command = [*COMMAND, "ask", "What is 2 + 2?", "-s", "cot", "-m", "mock", "--base-url", server.url]
        print("first request of ask:", format_median(ask_command, get_end_time=arrivals.pop))


def create_config(url, settings):
    model_settings = {"model": "mock", "base_url": url, "concurrency": CONCURRENCY, **settings}
    return antmoot.Config(models={"mock": model_settings})


def time_engine_votes(url, settings, rows):
    """Return the processor seconds of an engine that traces and journals every sample."""

    async def solve_rows(journal):
        pending_rows, wrap_model = iter(rows), partial(JournaledModel, journal=journal)

        async def solve_pending_rows():
            for row in pending_rows:
                assert (await engine.solve(row["question"], "sc", wrap_model=wrap_model)).answer

        async with antmoot.Engine("mock", config=create_config(url, settings)) as engine:
            await asyncio.gather(*(solve_pending_rows() for _ in range(CONCURRENCY // SAMPLE_COUNT)))

    start_time = time.process_time()
    with tempfile.TemporaryDirectory() as directory, Journal(Path(directory)) as journal:
        asyncio.run(solve_rows(journal))
    assert journal.budget_tracker.spent.calls == len(rows) * SAMPLE_COUNT
    return time.process_time() - start_time


def time_batch_votes(url, settings, rows):
    """Return the processor seconds of `antmoot.run`, which also stores the results and writes a table."""
    start_time = time.process_time()
    with tempfile.TemporaryDirectory() as directory:
        config = create_config(url, settings)
        outcome = antmoot.run(rows, "sc", model="mock", config=config, out=directory, progress=False)
    assert outcome.status.spent.calls == len(rows) * SAMPLE_COUNT
    return time.process_time() - start_time


def time_peer_votes(url, process, rows):
    """Return the processor seconds that its_hub takes for the same prompts. It never streams or merges."""
    prompts = [opening(Question(row["question"], kind="number")) for row in rows]
    job = {
        "peer": "its_hub",
        "url": url,
        "samples": SAMPLE_COUNT,
        "temperature": antmoot.SC().temperature,
        "max_tokens": antmoot.SC().reply_tokens,
        "in_flight": CONCURRENCY // SAMPLE_COUNT,
        "conversations": [list(map(asdict, messages)) for messages in prompts],
    }
    start_time = sum(process.cpu_times()[:2])
    print(json.dumps(job), file=process.stdin, flush=True)
    assert len(json.loads(process.stdout.readline())) == len(rows)
    return sum(process.cpu_times()[:2]) - start_time


def measure_cpu_time(url, peer_python):
    """Print each side's median over interleaved rounds, and the median and range of its ratio to its_hub."""
    rows = make_sum_questions(CPU_QUESTION_COUNT)
    sides = {name: partial(time_engine_votes, url, settings) for name, settings in CPU_SETTINGS.items()}
    sides["batch, merged, streamed"] = partial(time_batch_votes, url, {})
    command, pipes = (
        [peer_python, "-I", PEER_CLIENT_PATH],
        dict.fromkeys(("stdin", "stdout"), subprocess.PIPE),
    )
    with psutil.Popen(command, text=True, **pipes) if peer_python else nullcontext() as process:
        if process:
            sides["its_hub"] = partial(time_peer_votes, url, process)
        for time_votes in sides.values():
            time_votes(rows[:SAMPLE_COUNT])  # Loads the modules.
        rounds = [
            {name: time_votes(rows) for name, time_votes in sides.items()} for _ in range(CPU_ROUND_COUNT)
        ]
    for name in sides:
        seconds = statistics.median(times[name] for times in rounds) / (len(rows) * SAMPLE_COUNT)
        line = f"{name:23} {1000 * seconds:.2f} ms per sample"
        if peer_python:
            ratios = [times[name] / times["its_hub"] for times in rounds]
            line += f", {statistics.median(ratios):.2f}x its_hub ({min(ratios):.2f} to {max(ratios):.2f})"
        print(line)


def get_child_cpu_seconds():
    return os.times().children_user + os.times().children_system


def run_command(command):
    return subprocess.run(command, check=True, capture_output=True).stdout


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", choices=("strategies", "batch", "start", "cpu"))
    parser.add_argument("--peer", metavar="PYTHON")
    arguments = parser.parse_args()
    parts = {
        "strategies": measure_strategies,
        "batch": measure_batch,
        "start": measure_startup,
        "cpu": partial(measure_cpu_time, peer_python=arguments.peer),
    }
    with start_server_process(get_inconsistent_script) as (url, _):
        for name in arguments.parts or parts:
            parts[name](url)
