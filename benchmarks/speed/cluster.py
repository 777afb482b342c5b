"""Measures the driver's CPU time per call with Ray, and how soon Ctrl-C cancels calls in flight.

Usage: python -m benchmarks.speed.cluster

It needs the [ray] extra and a Unix system.
"""

import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import ray

import antmoot
from antmoot.batch.ray.connection import patch_ray
from benchmarks.support.models import ConstantModel

ROW_COUNT, SAMPLE_COUNT = 200, 8


def measure_driver_milliseconds(cluster):
    questions = [f"How many eggs do {n} hens lay at three each?" for n in range(ROW_COUNT)]
    with tempfile.TemporaryDirectory() as directory:
        start = time.process_time()
        answers = antmoot.run(
            questions,
            antmoot.SC(samples=SAMPLE_COUNT),
            model=ConstantModel(latency=0.01),
            out=directory,
            ray=cluster,
            progress=False,
        )
        assert (answers.status.failed, answers.status.spent.calls) == (0, ROW_COUNT * SAMPLE_COUNT)
        return 1000 * (time.process_time() - start) / (ROW_COUNT * SAMPLE_COUNT)


def measure_cancel_seconds(*flags):
    """Return the seconds from Ctrl-C until an unresponsive server sees its connection close."""
    with tempfile.TemporaryDirectory() as directory, socket.create_server(("127.0.0.1", 0)) as server:
        (source := Path(directory, "questions.txt")).write_text("What is 3 plus 4?\n")
        url = f"http://127.0.0.1:{server.getsockname()[1]}/v1"
        command = [
            "run",
            source,
            "-s",
            "cot",
            "-m",
            "mock",
            "--base-url",
            url,
            "--out",
            Path(directory, "out"),
        ]
        with subprocess.Popen([sys.executable, "-m", "antmoot", *command, *flags]) as process:
            with server.accept()[0] as connection:
                connection.recv(1)
                start = time.monotonic()
                process.send_signal(signal.SIGINT)
                while connection.recv(65536):
                    pass
                seconds = time.monotonic() - start
            assert process.wait() == 130
    return seconds


def main():
    print(
        f"Ctrl-C: {measure_cancel_seconds():.2f} s alone, "
        f"{measure_cancel_seconds('--ray', 'local'):.2f} s on Ray"
    )
    with patch_ray(starts_nodes=True):
        ray.init("local", num_cpus=2)
    measure_driver_milliseconds(False)  # Warm up, to exclude imports.
    local_milliseconds, ray_milliseconds = map(measure_driver_milliseconds, (False, True))
    print(f"driver's CPU time per call: {local_milliseconds:.2f} ms alone, {ray_milliseconds:.2f} ms on Ray")


if __name__ == "__main__":
    main()
