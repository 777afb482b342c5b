"""The disjoint question sets for training, tuning and reporting on the default model."""

from dataclasses import replace
from pathlib import Path

from antmoot.evaluation.benchmarks import open_benchmark
from antmoot.evaluation.datasets import filter_gradable_rows
from antmoot.tables import sample

DIRECTORIES = {"gsm8k": "gsm8k", "math": "math", "math500": "math", "arc": "arc_challenge", "mmlu": "mmlu"}
REPLY_TOKENS = 1024
"""The reply limit of every strategy in the recorded runs."""

# Each entry is a benchmark, whether to use its training split, and a range in a seeded shuffle of that split.
QUESTION_SETS = {
    "head": [("gsm8k", True, 0, 1000), ("math", True, 0, 900), ("arc", True, 0, 500)],
    "tuning": [("gsm8k", True, 1000, 1200), ("math", True, 1000, 1200)],
    "tuning-choice": [("arc", True, 500, 650), ("mmlu", False, 150, 300)],
    "reporting": [("gsm8k", False, 0, 150), ("math500", False, 0, 150)],
    "reporting-choice": [("arc", False, 0, 150), ("mmlu", False, 0, 150)],
}
RECORDED_ROWS = {
    "tuning-choice": [*range(70), *range(100, 170)],
    "reporting-choice": range(200),
    "reporting": range(0, 200, 2),
}
"""The rows of each set whose samples are in the journals. The even rows of `reporting` are from GSM8K."""


def load_recorded_rows(name, data_directory):
    return [row for row in load_question_set(name, data_directory) if row.index in RECORDED_ROWS[name]]


def load_question_set(name, data_directory):
    """Return one table, in which the benchmarks are interleaved so that any prefix is a fair sample."""
    ranked_rows = []
    for benchmark, training, start, stop in QUESTION_SETS[name]:
        table = open_benchmark(
            benchmark, path=Path(data_directory, DIRECTORIES[benchmark]), training=training
        )
        table = filter_gradable_rows(table)
        excluded = {row.index for row in sample(table, start, 0)} if start else set()
        rows = [row for row in sample(table, stop, 0) if row.index not in excluded]
        ranked_rows += [(rank / len(rows), row) for rank, row in enumerate(rows)]
    ranked_rows.sort(key=lambda pair: pair[0])
    return table.with_rows(replace(row, index=index) for index, (_, row) in enumerate(ranked_rows))
