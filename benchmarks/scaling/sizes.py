"""Measures each feature on a small input, a medium one and one ten times as large, with simulated models.

Usage: python -m benchmarks.scaling.sizes [csv|xlsx|run|gate|server|...]...

It needs Linux, Chromium, and the [test], [browser] and [train] extras. Each table row is measured in a new
process, which handles the three inputs in order, so only the small input's time includes start-up.
Seconds are CPU time. Memory is the process's peak so far.
"""

import json
import os
import random
import shlex
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import closing, redirect_stderr, redirect_stdout
from functools import partial
from http.client import HTTPConnection
from io import StringIO
from itertools import combinations_with_replacement
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks.speed import serving
from benchmarks.support import synthetic

Inputs = list[tuple[Path, int]]
"""The directory and the size of each of the three inputs."""
Costs = Iterator[tuple[float, float]]
"""For each input, the seconds and the peak bytes."""


class Case(NamedTuple):
    unit: str
    small: int
    medium: int
    create_input: Callable[[Path, int], None]
    measurements: dict[str, Callable[[Inputs], Costs]]
    """A measurement may use the files that an earlier one wrote to the directory."""


def measure_process(pid: int, action: Callable[[Path, int], None], inputs: Inputs) -> Costs:
    process, previous_seconds = psutil.Process(pid), 0.0
    for directory, size in inputs:
        action(directory, size)
        cpu_seconds = sum(process.cpu_times()[:2])
        peak = Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]
        yield cpu_seconds - previous_seconds, 1024 * int(peak)
        previous_seconds = cpu_seconds


def measure_in_process(action: Callable[[Path, int], None]) -> Callable[[Inputs], Costs]:
    return partial(measure_process, os.getpid(), action)


def run_command(arguments: list[str]) -> str:
    """Run `antmoot` in this process, and return its standard output."""
    from antmoot.cli import main

    with redirect_stdout(stdout := StringIO()), redirect_stderr(stderr := StringIO()):
        status = main(arguments)
    assert status == 0, stderr.getvalue()
    return stdout.getvalue()


def measure_command(command_line: str) -> Callable[[Inputs], Costs]:
    """Measure `command_line`, which may contain {size} and {passages}. A model's name is its accuracy."""

    def action(directory: Path, size: int) -> None:
        from benchmarks.support.models import patch_open_model

        os.chdir(directory)
        passages = " ".join(f"--context={path.name}" for path in sorted(directory.glob("*.passage")))
        with patch_open_model(lambda name: synthetic.SimulatedModel(name, float(name))):
            run_command(shlex.split(command_line.format(size=size, passages=passages)))

    return measure_in_process(action)


def write_questions(suffix: str, directory: Path, size: int) -> None:
    synthetic.save_records(directory / f"questions.{suffix}", synthetic.make_rows(size))


def write_questions_with_passages(directory: Path, size: int) -> None:
    """As in HotpotQA, a passage is a title and its sentences."""
    pool = [[f"Title {n}", [synthetic.make_prose(24, 4 * n + k) for k in range(4)]] for n in range(2 * size)]
    rows = [
        row | {"context": random.Random(row["id"]).sample(pool, size)} for row in synthetic.make_rows(300)
    ]
    synthetic.save_records(directory / "questions.jsonl", rows)
    synthetic.save_records(
        directory / "questions.csv", [row | {"context": json.dumps(row["context"])} for row in rows]
    )


def read_and_write(suffix: str, directory: Path, _: int) -> None:
    from antmoot.tables import open_table, write_table

    table = open_table(directory / f"questions.{suffix}", graded=suffix != "txt")
    write_table(table, ({"answer": row.gold, "confidence": 0.5} for row in table), directory / suffix)


def write_passages(directory: Path, size: int) -> None:
    for n in range(size):
        (directory / f"{n}.passage").write_text(f"Box {n}: {synthetic.make_prose(120, f'{size} {n}')}")


def write_puzzles(directory: Path, _: int) -> None:
    hands = combinations_with_replacement(range(1, 14), 4)
    synthetic.save_records(directory / "24.csv", [{"Puzzles": " ".join(map(str, hand))} for hand in hands])


def write_large_result(directory: Path, calls: int) -> None:
    (directory / "result.json").write_text(synthetic.make_large_result(calls // 2).model_dump_json())


def measure_server(action: Callable[[str, int], None], inputs: Inputs) -> Costs:
    """Measure the `antmoot serve` process, excluding its client and its backend."""
    with (
        serving.start_process(serving.__file__, "backend") as (upstream, _),
        serving.start_antmoot(upstream) as (address, server),
    ):
        yield from measure_process(server.pid, lambda _, size: action(address, size), inputs)


def send_requests(address: str, size: int) -> None:
    def run_client(offset: int) -> None:
        with closing(HTTPConnection(address)) as connection:
            assert all(
                serving.check_reply(connection, n, "auto", n % 2 == 0) for n in range(offset, size, 20)
            )

    with ThreadPoolExecutor(20) as pool:
        list(pool.map(run_client, range(20)))


def send_conversations(address: str, size: int) -> None:
    history = [
        {"role": ("user", "assistant")[n % 2], "content": synthetic.make_prose(60, n)} for n in range(size)
    ]
    with closing(HTTPConnection(address)) as connection:
        assert all(serving.check_reply(connection, n, "auto", history=history) for n in range(20))


def measure_page(name: str, selector: str, inputs: Inputs) -> Costs:
    """Measure the page's main thread until the first frame that shows `selector`, and its script's heap."""
    from playwright.sync_api import sync_playwright

    from scripts.screenshot import AWAIT_PAINT

    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        for directory, _ in inputs:
            with browser.new_page(offline=True) as page:
                devtools = page.context.new_cdp_session(page)
                devtools.send("Performance.enable", {"timeDomain": "threadTicks"})
                page.goto((directory / name).as_uri())
                page.evaluate(
                    f"async () => {{ while (!document.querySelector('{selector}')) await {AWAIT_PAINT} }}"
                )
                page.evaluate(AWAIT_PAINT)
                metrics = {m["name"]: m["value"] for m in devtools.send("Performance.getMetrics")["metrics"]}
            yield metrics["TaskDuration"], metrics["JSHeapTotalSize"]


def build_cases() -> dict[str, Case]:
    def build_copy_measurement(suffix: str) -> dict[str, Callable[[Inputs], Costs]]:
        return {f"Read and write {suffix}": measure_in_process(partial(read_and_write, suffix))}

    def create_no_input(*_: object) -> None:
        pass

    csv = partial(write_questions, "csv")
    train = "train gate questions.csv -m 0.6 -m 0.9 --max-total-tokens 1000000000 --out gate"
    run = {
        "run": measure_command("run questions.csv -m 0.8 --out run"),
        "run again, with nothing left to do": measure_command("run questions.csv -m 0.8 --out run"),
        "view a run": measure_command("view run --no-open"),
        "Its page in Chromium": partial(measure_page, "run/view.html", ".question"),
    }
    gate = {"train gate": measure_command(train), "train gate again, which only fits": measure_command(train)}
    xot = {
        "train xot": measure_command(
            "train xot game24 --data 24.csv -o rounds=1 -o episodes={size} -o held_out=10 --out xot"
        )
    }
    ask = {"ask": measure_command("ask 'How many coins does Box 3 hold?' -m 0.8 {passages} --html page.html")}
    trace = {
        "view a result": measure_command("view result.json --no-open"),
        "Its page in Chromium": partial(measure_page, "result.view.html", ".box"),
    }
    formats = ("csv", "txt", "jsonl", "json", "parquet", "xlsx")
    return {
        **{
            suffix: Case("rows", 10, 10_000, partial(write_questions, suffix), build_copy_measurement(suffix))
            for suffix in formats
        },
        "cells": Case(
            "passages a row",
            1,
            10,
            write_questions_with_passages,
            build_copy_measurement("csv") | build_copy_measurement("jsonl"),
        ),
        "run": Case("rows", 10, 300, csv, run),
        "gate": Case("rows", 20, 40, csv, gate),
        "xot": Case("episodes", 5, 10, write_puzzles, xot),
        "ask": Case("passages", 5, 100, write_passages, ask),
        "server": Case(
            "requests", 10, 100, create_no_input, {"serve": partial(measure_server, send_requests)}
        ),
        "chat": Case(
            "turns", 2, 100, create_no_input, {"serve 20 chats": partial(measure_server, send_conversations)}
        ),
        "trace": Case("calls", 20, 400, write_large_result, trace),
    }


def create_inputs(name: str, inputs: Inputs) -> None:
    for directory, size in inputs:
        directory.mkdir()
        build_cases()[name].create_input(directory, size)


def run_measurement(name: str, label: str, inputs: Inputs) -> list[tuple[float, float]]:
    return list(build_cases()[name].measurements[label](inputs))


def main(names: list[str]) -> None:
    print("| Work | Size | Small, s | That size, s | Ten times, s | Time ratio | Peak MB | Memory ratio |")
    print("|---|---|--:|--:|--:|--:|--:|--:|")
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as executor:
        for name in names or build_cases():
            case = build_cases()[name]
            with tempfile.TemporaryDirectory() as directory:
                inputs = [
                    (Path(directory, str(size)), size) for size in (case.small, case.medium, 10 * case.medium)
                ]
                executor.submit(create_inputs, name, inputs).result()
                for label in case.measurements:
                    (small, _), (medium, memory), (large, peak) = executor.submit(
                        run_measurement, name, label, inputs
                    ).result()
                    print(
                        f"| {label} | {case.medium:,} {case.unit} | {small:.2f} | {medium:.2f} | {large:.2f}"
                        f" | {large / medium:.1f} | {peak / 1e6:.0f} | {peak / memory:.2f} |",
                        flush=True,
                    )


if __name__ == "__main__":
    main(sys.argv[1:])
