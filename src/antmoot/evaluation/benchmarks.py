"""Opens public benchmarks by name, from the Hugging Face hub or from a local copy."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from antmoot.answers.game24 import Puzzle
from antmoot.core.errors import AntmootError, InputError
from antmoot.core.question import Kind
from antmoot.tables import Columns, Row, Table
from antmoot.tables.cells import format_cell
from antmoot.tables.columns import normalize_column_name
from antmoot.tables.gold import FROM_ZERO
from antmoot.tables.json_rows import read_items
from antmoot.tables.layout import Layout
from antmoot.tables.rows import RowParser
from antmoot.tables.sheet import Record
from antmoot.tables.source import read_file, wrap_read_errors
from antmoot.tables.task import TableTask

MATH_SUBJECTS = (
    "algebra",
    "counting_and_probability",
    "geometry",
    "intermediate_algebra",
    "number_theory",
    "prealgebra",
    "precalculus",
)
SHARD = "00000-of-00001.parquet"


@dataclass(frozen=True)
class Benchmark:
    """The location and answer kind of one split of a benchmark."""

    kind: Kind
    repository: str
    files: Sequence[str]
    """The paths of the question files in the hub's dataset repository."""
    patterns: Sequence[str]
    """Glob patterns for the question files in other distributions, in order of preference."""
    f1: bool = False
    """Whether exact match and token F1 are also reported."""
    identifying_columns: Sequence[str] = ()
    """The columns that identify its files, if they would be graded differently as ordinary tables."""


BENCHMARKS = {
    "gsm8k": Benchmark("number", "openai/gsm8k", [f"main/test-{SHARD}"], ["test[.-]*", "data/test.jsonl"]),
    "math": Benchmark(
        "math",
        "EleutherAI/hendrycks_math",
        [f"{subject}/test-{SHARD}" for subject in MATH_SUBJECTS],
        ["test/*/*.json", "test[.-]*"],
        identifying_columns=["problem", "solution", "level", "type"],
    ),
    "math500": Benchmark(
        "math",
        "HuggingFaceH4/MATH-500",
        ["test.jsonl"],
        ["*500*.jsonl*"],
        identifying_columns=["problem", "solution", "level", "unique_id"],
    ),
    "aime2024": Benchmark(
        "number", "HuggingFaceH4/aime_2024", [f"data/train-{SHARD}"], ["aime*24*", "test.*"]
    ),
    "mmlu": Benchmark(
        "choice", "cais/mmlu", [f"all/test-{SHARD}"], ["test/*_test.csv", "*_test.csv", "test[.-]*"]
    ),
    "hotpotqa": Benchmark(
        "text",
        "hotpotqa/hotpot_qa",
        [f"distractor/validation-{SHARD}"],
        ["*dev_distractor*", "validation[.-]*"],
        f1=True,
        identifying_columns=["question", "context", "supporting_facts"],
    ),
    "arc": Benchmark(
        "choice",
        "allenai/ai2_arc",
        [f"ARC-Challenge/test-{SHARD}"],
        ["ARC-Challenge-Test.jsonl", "test[.-]*"],
    ),
    "game24": Benchmark(
        "text",
        "nlile/24-game",
        [f"data/train-{SHARD}"],
        ["24.csv"],
        identifying_columns=["Puzzles", "Solved rate"],
    ),
}
TRAINING_SETS = {
    name: replace(BENCHMARKS[name], files=files, patterns=patterns)
    for name, files, patterns in [
        ("gsm8k", [f"main/train-{SHARD}"], ["train[.-]*", "data/train.jsonl"]),
        ("math", [f"{subject}/train-{SHARD}" for subject in MATH_SUBJECTS], ["train/*/*.json", "train[.-]*"]),
        # MMLU's auxiliary training set consists of other benchmarks, so its validation set is used.
        ("mmlu", [f"all/validation-{SHARD}"], ["val/*_val.csv", "validation[.-]*", "dev/*_dev.csv"]),
        ("hotpotqa", ["distractor/train-00000-of-00002.parquet"], ["hotpot_train*", "train[.-]*"]),
        ("arc", [f"ARC-Challenge/train-{SHARD}"], ["ARC-Challenge-Train.jsonl", "train[.-]*"]),
    ]
}
TRAINING_SETS["math500"] = TRAINING_SETS["math"]
BENCHMARK_ALIASES = {
    "aime": "aime2024",
    "aime24": "aime2024",
    "arcc": "arc",
    "arcchallenge": "arc",
    "gameof24": "game24",
    "24game": "game24",
    "hotpot": "hotpotqa",
}


def resolve_benchmark_name(alias: str) -> str | None:
    """Return the name in `BENCHMARKS` for an alias such as MATH-500, or None if it is unknown."""
    name = re.sub(r"[-_ ]", "", alias.casefold())
    name = BENCHMARK_ALIASES.get(name, name)
    return name if name in BENCHMARKS else None


def identify_benchmark(columns: Sequence[str]) -> str | None:
    """Return the name of the benchmark whose identifying columns are all in `columns`."""
    for name, benchmark in BENCHMARKS.items():
        if benchmark.identifying_columns and {*benchmark.identifying_columns} <= {*columns}:
            return name
    return None


def _identify_directory(directory: Path) -> str | None:
    """Return the benchmark whose files `directory` holds, if it or its parent is named after that one."""
    directory = directory.absolute()
    names = (
        name for path in (directory, directory.parent) for name in BENCHMARKS if _is_named_after(name, path)
    )
    return next((name for name in names if _match_files(name, BENCHMARKS[name], directory)), None)


def locate_benchmark(path: Path, data: str | Path | None) -> tuple[str, Path | None]:
    """Return the benchmark that `path` names or contains, and the path of its local copy if there is one."""
    if data is None and path.is_dir() and (name := _identify_directory(path)):
        return name, path
    if name := resolve_benchmark_name(str(path)):
        return name, None if data is None else Path(data)
    if path.is_dir():
        raise InputError(
            f"{path} is a directory: name a file in it, or name a benchmark and pass it as --data"
        )
    raise InputError(f"{path} is neither a file nor a benchmark ({', '.join(BENCHMARKS)})")


def open_benchmark(name: str, *, path: Path | None = None, training: bool = False) -> Table:
    """Open a public benchmark as a table.

    Args:
        name: A name in `BENCHMARKS`, or an alias such as MATH-500.
        path: A local file or directory to read. None downloads the benchmark from the Hugging Face hub.
        training: Whether to open the training set instead of the test set.

    Returns:
        The questions, each with its gold answer or its check.

    Raises:
        InputError: `name` is unknown, the split does not exist, or `path` does not hold it.
        AntmootError: The download failed.
    """
    if (canonical_name := resolve_benchmark_name(name)) is None:
        raise InputError(f"no benchmark is named {name!r}: choose from {', '.join(BENCHMARKS)}")
    name = canonical_name
    if not (benchmark := (TRAINING_SETS if training else BENCHMARKS).get(name)):
        raise InputError(f"{name} has no training set")
    files = (
        _download_files(name, benchmark)
        if path is None
        else _find_local_files(name, benchmark, Path(path).expanduser())
    )
    if not files:
        split_name, patterns = "training" if training else "test", ", ".join(benchmark.patterns)
        raise InputError(f"{path} holds no {split_name} questions of {name} ({patterns}): name the file")
    sheet = read_items(_read_records(name, files))
    with wrap_read_errors(path or name):
        if name == "game24":
            keys = {normalize_column_name(column): column for column in sheet.header}
            layout = Layout([keys.get("numbers", "Puzzles")])
            rows: Iterator[Row] = _parse_puzzles(sheet.records, layout.question_keys[0], keys.get("amt"))
        else:
            parser = RowParser(sheet, Columns(), TableTask(benchmark.kind), graded=True, key_format=FROM_ZERO)
            rows, layout = (_normalize_row(row, name) for row in parser.parse_rows()), parser.layout
        return Table(f"{name}-train" if training else name, sheet.header, rows, sheet.writer, files, layout)


def _read_records(name: str, files: Sequence[Path]) -> Iterator[Mapping[str, object]]:
    for file in files:
        with wrap_read_errors(file):
            sheet = read_file(file, Columns(question="Puzzles" if name == "game24" else None))
        # MMLU's original files give the subject only in their names.
        match = name == "mmlu" and re.fullmatch(r"(.+)_(?:test|dev|val)\.csv", file.name)
        for record in sheet.records:
            yield {"subject": match[1], **record} if match else record


def _parse_puzzles(records: Iterable[Record], column: str, time_column: str | None) -> Iterator[Row]:
    """Yield the puzzles in the order of Tree of Thoughts: by people's solving time, and then by numbers.

    Its 24.csv has that order. The hub's copy is sorted by numbers, and has the time in `time_column`.
    """
    if time_column:
        records = sorted(records, key=lambda record: _get_solving_time(record.get(time_column)))
    for index, record in enumerate(records):
        puzzle = Puzzle.parse(record.get(column))
        yield Row(index, puzzle.question, None, record, puzzle.is_solved_by)


def _get_solving_time(cell: object) -> float:
    try:
        return float(format_cell(cell))
    except ValueError:
        return math.inf  # An unsolvable puzzle has no time.


def _normalize_row(row: Row, name: str) -> Row:
    """Strip padding and separators from an integer gold answer. Reject a row of another benchmark's kind."""
    kind = row.question.kind
    if bool(row.question.choices) != (kind == "choice"):
        raise InputError(f"question {row.index + 1} is not in the format of {name}")
    if kind == "number" and row.gold and (match := re.fullmatch(r"(-?)0*(\d[\d,]*)(?:\.0+)?", row.gold)):
        return replace(row, gold=match[1] + match[2].replace(",", ""))
    return row


def _find_local_files(name: str, benchmark: Benchmark, path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    for directory in [path, *sorted(child for child in path.glob("*") if _is_named_after(name, child))]:
        if files := _match_files(name, benchmark, directory):
            return files
    return []


def _is_named_after(name: str, directory: Path) -> bool:
    # MATH-500 is a subset of MATH, and is often stored in its directory.
    return bool((prefix := resolve_benchmark_name(directory.name)) and name.startswith(prefix))


def _match_files(name: str, benchmark: Benchmark, directory: Path) -> list[Path]:
    if all((directory / file).is_file() for file in benchmark.files):
        return [directory / file for file in benchmark.files]
    for pattern in benchmark.patterns:
        files = sorted(file for file in directory.glob(pattern) if file.is_file())
        # Subjects and shards are concatenated, but test.jsonl and test.jsonl.gz would be duplicates.
        if len({tuple(file.suffixes) for file in files}) > 1:
            raise InputError(f"{directory} holds more than one copy of {name} ({pattern}): name one file")
        if files:
            return files
    return []


def _download_files(name: str, benchmark: Benchmark) -> list[Path]:
    from antmoot.backends.hub import hub

    try:
        return [
            Path(hub.hf_hub_download(benchmark.repository, file, repo_type="dataset"))
            for file in benchmark.files
        ]
    except Exception as error:  # The hub's client does not wrap the errors of its HTTP library.
        cause = next(iter(str(error).strip().splitlines()), type(error).__name__)
        raise AntmootError(
            f"{name} could not be downloaded from {benchmark.repository} ({cause}): use a local copy"
        ) from error
