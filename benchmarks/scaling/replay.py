"""Measures replay, grading and reporting for 1,000 and 10,000 questions, through `antmoot eval --replay`.

Usage: python -m benchmarks.scaling.replay

Each size is first recorded from a scripted model. Only the replay is measured. It needs a Unix system.
"""

import os
import sys
import tempfile
from pathlib import Path

ROW_COUNTS = (1, 1000, 10_000)
"""The first measures start-up."""
STRATEGY_FLAGS = ["-s", "cot", "-s", "sc", "-o", "samples=3"]
CALLS_PER_QUESTION = 4
REASONING = "The first number is small, so count on from the second.\n" * 8


def run_evaluation(directory, output_directory, replay=None):
    from antmoot.cli import main
    from benchmarks.support.models import patch_open_model
    from tests.support.arithmetic_questions import make_solution
    from tests.support.scripted import ScriptedModel, get_last_prompt

    model = ScriptedModel(
        lambda request: f"Try {request.seed}.\n{REASONING}{make_solution(get_last_prompt(request))}"
    )

    os.chdir(directory)
    with patch_open_model(lambda _: model):
        status = main(
            [
                "eval",
                "sums.csv",
                *STRATEGY_FLAGS,
                "--out",
                output_directory,
                *(["--replay", replay] if replay else []),
            ]
        )
    assert status == 0
    assert bool(model.requests) != bool(replay)


def measure_subprocess(*arguments):
    """Run this module in a subprocess, and return its CPU seconds and peak memory."""
    discard_stdout = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
    command = [sys.executable, "-m", __spec__.name, *arguments]
    _, status, usage = os.wait4(
        os.posix_spawn(sys.executable, command, os.environ, file_actions=discard_stdout), 0
    )
    assert status == 0
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss


def measure_replay(row_count):
    from tests.support.arithmetic_questions import write_sum_questions

    with tempfile.TemporaryDirectory() as directory:
        write_sum_questions(Path(directory, "sums.csv"), row_count)
        measure_subprocess(directory, "recorded")
        return measure_subprocess(directory, "replayed", "recorded")


def main():
    (startup_time, _), (small_time, small_memory), (large_time, large_memory) = map(
        measure_replay, ROW_COUNTS
    )
    print(f"CPU time: {small_time:.1f} s and {large_time:.1f} s, of which start-up is {startup_time:.1f} s")
    net_ratio = (large_time - startup_time) / (small_time - startup_time)
    print(f"time ratio {large_time / small_time:.1f}, or {net_ratio:.1f} without start-up")
    print(f"memory ratio {large_memory / small_memory:.2f}")
    print(
        f"{1000 * large_time / ROW_COUNTS[-1]:.2f} ms per question, "
        f"of {CALLS_PER_QUESTION} calls and 2 results"
    )


if __name__ == "__main__":
    run_evaluation(*sys.argv[1:]) if sys.argv[1:] else main()
