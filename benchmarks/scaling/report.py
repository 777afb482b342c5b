"""Measures the comparison report's size, memory use and opening time as the question count grows.

Usage: python -m benchmarks.scaling.report

It needs the [browser] extra and Chromium.
"""

import shutil
import tempfile
import time
import tracemalloc
from pathlib import Path

from antmoot.core.usage import Usage
from antmoot.evaluation.comparison import compare
from antmoot.evaluation.outcomes import Outcome
from antmoot.report import write_reports


def make_outcome_streams(question_count):
    def generate_outcomes(calls):
        for index in range(question_count):
            yield Outcome(
                index=index,
                question=f"Question {index}. " + "How many legs have the ants? " * 8,
                gold="42",
                answer="42",
                correct=index * calls % 7 > 1,
                usage=Usage(calls=calls, prompt_tokens=90 * calls, completion_tokens=200 * calls),
                reasoning="An ant has six legs. " * 40,
            )

    return {
        name: generate_outcomes(calls) for name, calls in {"cot": 1, "sc": 8, "tot": 13, "mot": 19}.items()
    }


def write_report(question_count, directory):
    return write_reports(
        compare(make_outcome_streams(question_count), title="legs", models=[]),
        make_outcome_streams(question_count),
        directory,
    )


def main():
    from playwright.sync_api import sync_playwright

    print("questions  file MB  peak MB  open s  filter ms")
    with tempfile.TemporaryDirectory() as directory, sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page(offline=True)
        write_report(10, Path(directory))
        for question_count in (1000, 10_000):
            tracemalloc.start()
            path = write_report(question_count, Path(directory))
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            start = time.perf_counter()
            page.goto(path.as_uri())
            page.locator(".question").first.wait_for()
            open_seconds = time.perf_counter() - start
            filter_milliseconds = page.evaluate(
                """() => {
                    const start = performance.now(), text = document.getElementById("text");
                    text.value = "ants 99";
                    text.dispatchEvent(new Event("input"));
                    document.body.offsetHeight;
                    return performance.now() - start;
                }"""
            )
            size = path.stat().st_size
            print(
                f"{question_count:9}  {size / 1e6:7.1f}  {peak / 1e6:7.1f}  {open_seconds:6.1f}  "
                f"{filter_milliseconds:9.0f}"
            )


if __name__ == "__main__":
    main()
