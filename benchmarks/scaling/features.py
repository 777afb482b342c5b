"""Measures labels, schemas, tool calls, verifiers and code through Python, the command and the three APIs.

Usage: python -m benchmarks.scaling.features [labels|rows|fields|items|tools|judge|code|...]...

It needs Linux and the [test] extra. A case is 10 questions, or a file's rows, against a scripted loopback
model whose samples disagree on every other question. Every answer is checked. Milliseconds are the CPU time
of the process that runs antmoot, after a warm-up. They exclude the model and the sandbox's workers.
"""

import asyncio
import csv
import json
import os
import sys
import tempfile
from collections.abc import Callable
from contextlib import chdir, closing
from functools import partial
from http.client import HTTPConnection
from pathlib import Path
from typing import NamedTuple

import antmoot
from antmoot.backends.remote.tools import encode_tool
from benchmarks.scaling.sizes import measure_process, run_command
from benchmarks.speed import serving
from benchmarks.support import api_clients, synthetic, workloads
from benchmarks.support.workloads import Workload

Solver = Callable[[Workload, list[str]], list[str]]
"""Returns the answer to each question."""

LOCAL_INTERFACES = ("Python", "Command")
ALL_INTERFACES = (*LOCAL_INTERFACES, *api_clients.APIS)


class Feature(NamedTuple):
    title: str
    unit: str
    small: int
    usual: int
    interfaces: tuple[str, ...] = ALL_INTERFACES


FEATURES = {
    "labels": Feature("Labels", "labels", 3, 50),
    "rows": Feature("A file with 20 labels", "rows", 5, 50, LOCAL_INTERFACES),
    "fields": Feature("A record", "fields", 2, 20),
    "items": Feature("A list of records", "items", 2, 20),
    "tools": Feature("Tool calls", "tools", 2, 20),
    "tool-turns": Feature("A tool loop", "calls so far", 1, 20, ("Python", *api_clients.APIS)),
    "chat": Feature("A conversation", "turns", 2, 20, ("Python", *api_clients.APIS)),
    "signals": Feature("`sc` with `signals`", "steps", 2, 10),
    "judge": Feature("`sc` with `judge`", "steps", 2, 10),
    "function": Feature("`sc` with a function", "steps", 2, 10, LOCAL_INTERFACES),
    "code": Feature("Code", "lines", 3, 20),
}


def solve_in_python(base_url: str, workload: Workload, questions: list[str]) -> list[str]:
    """Call `Engine.solve` for one question at a time."""

    async def solve_question(engine: antmoot.Engine, text: str) -> str:
        result = await engine.solve(
            antmoot.Question(
                text, history=workload.history, tool_turns=workload.tool_turns, kind=workload.kind
            ),
            workload.strategy,
            output=workload.labels or workload.schema,
            tools=workload.tools,
            verifier=workload.verifier,
        )
        return "".join(f"{call.name} {call.arguments}" for call in result.tool_calls) or result.answer

    async def solve_questions() -> list[str]:
        async with antmoot.Engine("x", base_url=base_url) as engine:
            return [await solve_question(engine, text) for text in questions]

    return asyncio.run(solve_questions())


def solve_by_command(base_url: str, workload: Workload, questions: list[str]) -> list[str]:
    """Call `antmoot run` once, or else `antmoot ask` for each question, because only it takes tools."""
    flags = ["-m", "x", f"--base-url={base_url}", "-s", workload.strategy]
    for name, value in {"verifier": workload.verifier, "kind": workload.kind}.items():
        flags += [f"--{name}={value}"] if value else []
    tools = list(map(encode_tool, workload.tools))
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        for name, value in {"labels": workload.labels, "schema": workload.schema, "tools": tools}.items():
            if value:
                Path(f"{name}.json").write_text(json.dumps(value))
                flags.append(f"--{name}={name}.json")
        if tools:
            results = (json.loads(run_command(["ask", text, "--json", *flags])) for text in questions)
            return ["".join(map("{name} {arguments}".format_map, result["value"])) for result in results]
        synthetic.save_records(Path("questions.csv"), [{"question": text} for text in questions])
        run_command(["run", "questions.csv", "--out=run", *flags])
        with Path("run/answers.csv").open(newline="") as file:
            return [row["answer"] for row in csv.DictReader(file)]


def solve_by_api(address: str, api: api_clients.Api, workload: Workload, questions: list[str]) -> list[str]:
    """Send one request at a time on one connection."""
    with closing(HTTPConnection(address)) as connection:
        return [api.request_answer(connection, workload, text) for text in questions]


def solve_and_check(solve: Solver, name: str, directory: Path, size: int) -> None:
    workload = workloads.build_workload(name, size)
    questions = workloads.make_questions(name, size, directory.name)
    for index, (question, answer) in enumerate(zip(questions, solve(workload, questions), strict=True)):
        assert workload.is_expected(answer, index), f"{question} got {answer!r}"


def main(names: list[str]) -> None:
    print("| Feature | Usual size | Interface | Small, ms | Usual, ms | Ten times, ms | Ratio |")
    print("|---|---|---|--:|--:|--:|--:|")
    with (
        serving.start_process("-m", workloads.__name__) as (upstream, _),
        serving.start_antmoot(upstream) as (address, server),
    ):
        solvers = {
            "Python": (os.getpid(), partial(solve_in_python, f"http://{upstream}")),
            "Command": (os.getpid(), partial(solve_by_command, f"http://{upstream}")),
        } | {
            title: (server.pid, partial(solve_by_api, address, api))
            for title, api in api_clients.APIS.items()
        }
        for name in names or FEATURES:
            feature = FEATURES[name]
            sizes = (feature.small, feature.small, feature.usual, 10 * feature.usual)
            for size in sizes:
                workloads.build_workload(name, size)
            for interface in feature.interfaces:
                pid, solve = solvers[interface]
                inputs = [(Path(f"{interface}{index}"), size) for index, size in enumerate(sizes)]
                costs = measure_process(pid, partial(solve_and_check, solve, name), inputs)
                _, small, usual, large = (1000 * seconds for seconds, _ in costs)
                print(
                    f"| {feature.title} | {feature.usual} {feature.unit} | {interface} | {small:,.0f}"
                    f" | {usual:,.0f} | {large:,.0f} | {large / usual:.1f} |",
                    flush=True,
                )


if __name__ == "__main__":
    main(sys.argv[1:])
