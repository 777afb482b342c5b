"""Measures the peak memory and CPU time of a run over 10,000 and 100,000 rows, with a constant model.

Usage: python -m benchmarks.scaling.streaming [run|eval]

It needs a Unix system.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROW_COUNTS = (10_000, 100_000)


def run_command(command, row_count, directory):
    import antmoot
    from benchmarks.support.models import ConstantModel

    with (source := directory / "questions.csv").open("w") as file:
        file.write("question,answer\n")
        file.writelines(f"How many eggs do {n} hens lay at three each?,{3 * n}\n" for n in range(row_count))
    run_batch = {"run": antmoot.run, "eval": antmoot.evaluate}[command]
    status = run_batch(source, "cot", model=ConstantModel(), out=directory / "out", progress=False).status
    assert (status.finished, status.failed, status.spent.calls) == (row_count, 0, row_count)


def measure_subprocess(command, row_count):
    with tempfile.TemporaryDirectory() as directory:
        child = subprocess.Popen([sys.executable, "-m", __spec__.name, command, str(row_count), directory])
        _, status, usage = os.wait4(child.pid, 0)
    assert status == 0
    return usage.ru_maxrss, usage.ru_utime + usage.ru_stime


def main(command="run"):
    (small_memory, small_time), (large_memory, large_time) = (
        measure_subprocess(command, row_count) for row_count in ROW_COUNTS
    )
    print(f"memory ratio {large_memory / small_memory:.2f}, time ratio {large_time / small_time:.1f}")
    print(f"{1000 * large_time / ROW_COUNTS[-1]:.2f} ms per row")


if __name__ == "__main__":
    match sys.argv[1:]:
        case [command, row_count, directory]:
            run_command(command, int(row_count), Path(directory))
        case arguments:
            main(*arguments)
