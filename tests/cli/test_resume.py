"""Resumption of `antmoot run` after its process is stopped during a search."""

import csv
import json
import signal
import subprocess
import sys
import threading
from collections import Counter

import pytest

from antmoot.cli import main
from tests.support.arithmetic_questions import make_solution, make_sum_questions, write_sum_questions
from tests.support.interrupts import INTERRUPTIBLE_PYTHON_ARGUMENTS
from tests.support.server import HANG, Server, get_prompt

ROW_COUNT, SAMPLE_COUNT = 3, 4
CALL_COUNT = ROW_COUNT * SAMPLE_COUNT
# Python ignores SIGXFSZ, so a write beyond the file size limit is partial and fails, as on a full disk.
FILE_SIZE_LIMITED_MAIN = (
    "import resource, sys; from antmoot.cli import main;"
    " resource.setrlimit(resource.RLIMIT_FSIZE, (12000, 12000)); sys.exit(main())"
)
BACKGROUND_JOB_MAIN = (
    "import signal, sys; from antmoot.cli import main;"
    " signal.signal(signal.SIGINT, signal.SIG_IGN); sys.exit(main())"
)

requires_unix = pytest.mark.skipif(sys.platform == "win32", reason="needs Unix signals and limits")


class BatchCommand:
    def __init__(self, server, directory):
        self.server, self.output_directory = server, directory / "out"
        self.arguments = [
            *(
                "run",
                str(write_sum_questions(directory / "sums.csv", ROW_COUNT)),
                "--out",
                str(self.output_directory),
                "-m",
                "mock",
            ),
            *("-s", "sc", "-o", f"samples={SAMPLE_COUNT}", "--base-url", server.url, "--concurrency", "1"),
        ]
        self.processes = []
        self.stalled = threading.Event()

    def start_process(self, *python_arguments):
        command = [
            sys.executable,
            *python_arguments,
            *self.arguments,
            "--parallel",
            "1",
        ]
        self.processes.append(process := subprocess.Popen(command, stderr=subprocess.PIPE, text=True))
        return process

    def start_and_stall_after(self, call_count, python_arguments=INTERRUPTIBLE_PYTHON_ARGUMENTS):
        def reply_or_hang(body):
            if len(self.server.requests) != call_count + 1:
                return make_solution(get_prompt(body))
            self.stalled.set()
            return HANG

        self.server.reply = reply_or_hang
        process = self.start_process(*python_arguments)
        assert self.stalled.wait(60)
        return process

    def read_rows(self):
        with (self.output_directory / "answers.csv").open(encoding="utf-8-sig", newline="") as file:
            return list(csv.DictReader(file))

    def resume_run(self, request_count=CALL_COUNT):
        """Finish the run, and return the indexes of the requests that were sent twice."""
        assert main(self.arguments) == 0
        assert [row["antmoot_answer"] for row in self.read_rows()] == [
            row["answer"] for row in make_sum_questions(ROW_COUNT)
        ]
        request_counts = Counter(json.dumps(body, sort_keys=True) for body in self.server.requests)
        assert len(request_counts) == request_count
        return [index for index, count in enumerate(request_counts.values()) if count > 1]


@pytest.fixture
def batch(tmp_path):
    with Server() as server:
        yield (batch := BatchCommand(server, tmp_path))
        for process in batch.processes:
            process.kill()
            process.communicate()


@requires_unix
@pytest.mark.parametrize(
    ("signal_name", "python_arguments", "message", "exit_status"),
    [
        ("SIGINT", INTERRUPTIBLE_PYTHON_ARGUMENTS, "interrupted", 130),
        ("SIGTERM", INTERRUPTIBLE_PYTHON_ARGUMENTS, "terminated", 143),
        ("SIGTERM", ["-c", BACKGROUND_JOB_MAIN], "terminated", 143),
    ],
)
def test_run_writes_answers_and_resumes_after_signal(
    batch, signal_name, python_arguments, message, exit_status
):
    process = batch.start_and_stall_after(6, python_arguments)
    process.send_signal(getattr(signal, signal_name))
    stderr = process.communicate(timeout=60)[1]
    assert stderr.splitlines()[-1] == f"antmoot: {message}" and "Traceback" not in stderr
    assert "answers.csv" in stderr and process.returncode == exit_status
    assert [row["error"] for row in batch.read_rows()] == ["", *["unfinished: the run was interrupted"] * 2]
    assert batch.resume_run() == [6]


def test_run_rejects_second_process_and_resumes_after_kill(batch, capsys):
    process = batch.start_and_stall_after(6)
    assert main(batch.arguments) == 2
    assert "in use by another run" in capsys.readouterr().err
    process.kill()
    process.wait(60)
    assert batch.resume_run() == [6]


def test_merged_run_repeats_only_the_request_in_flight_after_kill(batch):
    batch.server.max_choices = SAMPLE_COUNT
    batch.arguments[batch.arguments.index("--concurrency") + 1] = str(SAMPLE_COUNT)
    process = batch.start_and_stall_after(1)
    process.kill()
    process.wait(60)
    assert batch.resume_run(request_count=ROW_COUNT) == [1]
    assert [body["n"] for body in batch.server.requests] == [SAMPLE_COUNT] * (ROW_COUNT + 1)


def test_run_resumes_after_truncated_records(batch):
    process = batch.start_and_stall_after(6)
    process.kill()
    process.wait(60)
    for path in batch.output_directory.glob("*.jsonl"):
        path.write_bytes(path.read_bytes()[:-20])
    assert batch.resume_run() == [5, 6]
    for path in batch.output_directory.glob("*.jsonl"):
        assert {json.loads(line)["version"] for line in path.read_bytes().splitlines()} == {1}


@requires_unix
def test_run_resumes_after_full_disk(batch):
    batch.server.reply = lambda body: "Let me think. " * 110 + make_solution(get_prompt(body))
    process = batch.start_process("-B", "-c", FILE_SIZE_LIMITED_MAIN)
    stderr = process.communicate(timeout=60)[1]
    line = stderr.splitlines()[-1]
    assert "Traceback" not in stderr
    assert process.returncode == 1
    assert "cannot write" in line
    assert "journal.jsonl" in line
    journaled_count = (batch.output_directory / "journal.jsonl").read_text().count("Let me think. " * 110)
    assert SAMPLE_COUNT < journaled_count < 2 * SAMPLE_COUNT
    assert batch.resume_run() == [journaled_count]
