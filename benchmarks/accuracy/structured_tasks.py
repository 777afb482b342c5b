"""One call, a vote of 8 and `auto` on labels (Banking77), records (Restaurants-8k) and tool calls (BFCL).

    python -m benchmarks.accuracy.structured_tasks DATA_DIRECTORY OUT [--model M] [--shard I/N] [--tuning]
        [--peers PYTHON]

DATA_DIRECTORY holds tasks/banking77.jsonl, tasks/restaurant8k.jsonl and tasks/bfcl.jsonl. The reporting rows
and the tuning rows are disjoint seeded samples. Repeating the command resumes it. PYTHON is an interpreter
with its_hub and k-llms, which vote on the samples of the vote of 8. Without --model, the default
model's journals are replayed: set LIVE_CALLS=1 to load it for a call that they lack.
"""

import argparse
import json
import random
import re
import subprocess
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import permutations
from pathlib import Path
from statistics import fmean, median
from typing import Any

import antmoot
from antmoot import Message, Question, Result
from antmoot.answers.declaration import declare_output
from antmoot.backends.embedded import DEFAULT_MODEL
from antmoot.backends.remote.endpoint import Provider
from antmoot.backends.remote.tools import encode_message
from antmoot.batch.results import load_results
from antmoot.core.usage import Usage
from antmoot.evaluation.statistics import PairedCounts
from benchmarks.support.arguments import create_parser, parse_shard
from benchmarks.support.models import forbid_live_calls
from benchmarks.support.paths import JOURNALS

ROW_COUNT = 150
REPLY_TOKENS = 512
STRATEGIES = {
    "cot": antmoot.CoT(reply_tokens=REPLY_TOKENS),
    "vote8": antmoot.SC(samples=8, reply_tokens=REPLY_TOKENS),
    "auto": antmoot.Auto(reply_tokens=REPLY_TOKENS),
}
BANKING_SYSTEM = "Classify the intent of a bank customer's message."
BOOKING_SYSTEM = (
    "Extract the details of a restaurant booking from the customer's message. Copy each value word for word "
    'from the message, such as "tomorrow", "7:30 pm" or "4 people". Use null for a missing detail.'
)
BOOKING_FIELDS = ("date", "time", "people", "first_name", "last_name")
BOOKING_SCHEMA = {
    "type": "object",
    "properties": {name: {"type": ["string", "null"]} for name in BOOKING_FIELDS},
    "required": list(BOOKING_FIELDS),
    "additionalProperties": False,
}
BFCL_TYPES = {"dict": "object", "float": "number", "tuple": "array", "any": "string"}

Record = dict[str, Any]


@dataclass(frozen=True)
class Case:
    question: Question
    is_correct: Callable[[str], bool]


@dataclass(frozen=True)
class Outcome:
    answer: str | None
    confidence: float | None
    usage: Usage


def build_banking_cases(records: Sequence[Record]) -> list[Case]:
    labels = sorted({record["category"] for record in records})
    history = [Message("system", BANKING_SYSTEM)]
    return [
        Case(
            Question(record["text"], history=history, kind="label", labels=labels), record["category"].__eq__
        )
        for record in records
    ]


def build_booking_cases(records: Sequence[Record]) -> list[Case]:
    history = [Message("system", BOOKING_SYSTEM)]
    return [
        Case(
            Question(record["text"], history=history, kind="json", json_schema=BOOKING_SCHEMA),
            partial(is_booking_correct, record["answer"]),
        )
        for record in records
    ]


def is_booking_correct(gold: Record, answer: str) -> bool:
    actual = json.loads(answer)
    return all(is_same_span(actual[name] or "", gold[name] or "") for name in gold)


def is_same_span(actual: str, expected: str) -> bool:
    """Accept extra words without digits, which the gold spans include unevenly: "5", but "3 people"."""
    short, long = sorted((re.findall(r"\d+|[^\W\d]+", text.lower()) for text in (actual, expected)), key=len)
    if not short:
        return not long
    is_contained = any(long[start : start + len(short)] == short for start in range(len(long)))
    return is_contained and sum(map(str.isdigit, short)) == sum(map(str.isdigit, long))


def build_tool_cases(records: Sequence[Record]) -> list[Case]:
    cases = []
    for record in records:
        *history, last_message = (Message(**message) for message in record["question"][0])
        question = Question(last_message.content, history=history)
        question = declare_output(question, tools=convert_types(record["function"]))
        cases.append(Case(question, partial(are_calls_correct, record["ground_truth"])))
    return cases


def convert_types(node: Any) -> Any:
    """Replace BFCL's Python type names with those of JSON Schema."""
    if isinstance(node, list):
        return [convert_types(item) for item in node]
    if not isinstance(node, dict):
        return node
    return {
        key: BFCL_TYPES.get(value, value)
        if key == "type" and isinstance(value, str)
        else convert_types(value)
        for key, value in node.items()
    }


def are_calls_correct(gold_calls: Sequence[Record], answer: str) -> bool:
    """Match the calls in any order, by the rules of BFCL's syntax-tree check."""
    try:
        calls = [(call["name"], call["arguments"]) for call in json.loads(answer)]
    except ValueError, TypeError, KeyError:
        return False
    return len(calls) == len(gold_calls) and any(
        all(
            name in gold and is_accepted(arguments, gold[name])
            for (name, arguments), gold in zip(calls, ordering, strict=True)
        )
        for ordering in permutations(gold_calls)
    )


def is_accepted(actual: Any, expected: Any) -> bool:
    """In `expected`, an object lists the accepted values of each key, and "" allows the key to be absent."""
    if isinstance(expected, dict):
        return (
            isinstance(actual, dict)
            and actual.keys() <= expected.keys()
            and all(
                any(is_accepted(actual.get(key, ""), option) for option in options)
                for key, options in expected.items()
            )
        )
    if isinstance(expected, list):
        return (
            isinstance(actual, list)
            and len(actual) == len(expected)
            and all(map(is_accepted, actual, expected, strict=True))
        )
    if isinstance(expected, str):
        return isinstance(actual, str) and normalize_string(actual) == normalize_string(expected)
    return bool(actual == expected)


def normalize_string(text: str) -> str:
    return re.sub(r"[ ,./\-_*^]", "", text).lower().replace("'", '"')


TASKS = {"banking77": build_banking_cases, "restaurant8k": build_booking_cases, "bfcl": build_tool_cases}


def select_cases(task: str, arguments: argparse.Namespace) -> list[Case]:
    lines = (arguments.data_directory / "tasks" / f"{task}.jsonl").read_text(encoding="utf-8").splitlines()
    cases = TASKS[task]([json.loads(line) for line in lines])
    random.Random(0).shuffle(cases)
    start = ROW_COUNT if arguments.tuning else 0
    return cases[start : start + min(arguments.limit, ROW_COUNT)][parse_shard(arguments.shard)]


def solve_cases(cases: Sequence[Case], task: str, name: str, arguments: argparse.Namespace) -> list[Result]:
    split = "tuning" if arguments.tuning else "reporting"
    output_directory = arguments.out / f"{task}-{split}-{name}-{arguments.shard.replace('/', 'of')}"
    antmoot.run(
        [case.question for case in cases],
        STRATEGIES[name],
        out=output_directory,
        model=arguments.model or DEFAULT_MODEL,
        base_url=arguments.base_url,
        config=arguments.config,
        replay=JOURNALS,
    )
    return [row.result for row in load_results(output_directory)]


def run_peers(python: Path, task: str, votes: Sequence[Result]) -> dict[str, list[Outcome]]:
    """Return each peer's outcomes on the samples of `votes`, with the usage of those that it requested."""
    samples = [
        [
            encode_message(Message("assistant", call.text, call.tool_calls), Provider())
            for call in vote.trace.calls
        ]
        for vote in votes
    ]
    command = [python, Path(__file__).with_name("peer_votes.py"), task]
    output = subprocess.check_output(command, input=json.dumps(samples), text=True)
    return {
        name: [
            Outcome(answer, confidence, Usage.total(call.usage for call in vote.trace.calls[:sample_count]))
            for vote, (answer, confidence, sample_count) in zip(votes, rows, strict=True)
        ]
        for name, rows in json.loads(output).items()
    }


def compute_confident_half_error(results: Sequence[Outcome], grades: Sequence[bool]) -> float:
    """Return the error rate of the most confident half, in expectation over the order of tied rows."""
    confidences = [-1.0 if result.answer is None else result.confidence or 0.0 for result in results]
    threshold, half = median(confidences), len(results) / 2
    rows = list(zip(confidences, grades, strict=True))
    above = [not grade for confidence, grade in rows if confidence > threshold]
    tied = [not grade for confidence, grade in rows if confidence == threshold]
    return (sum(above) + (half - len(above)) * fmean(tied or [0])) / half


def format_gain(grades: Sequence[bool], baseline: Sequence[bool]) -> str:
    pairs = list(zip(grades, baseline, strict=True))
    counts = PairedCounts(len(pairs), pairs.count((True, False)), pairs.count((False, True)))
    return "{:+.1f} ({:+.1f} to {:+.1f})".format(
        *(100 * gain for gain in (counts.gain, *counts.compute_interval()))
    )


def print_table(task: str, cases: Sequence[Case], results: dict[str, list[Outcome]]) -> None:
    grades = {
        name: [
            result.answer is not None and case.is_correct(result.answer)
            for case, result in zip(cases, strategy_results, strict=True)
        ]
        for name, strategy_results in results.items()
    }
    print(
        f"\n| {task}, n = {len(cases)} | Accuracy | Against cot | Against vote8 | Calls | Generated tokens "
        "| All tokens | No answer | Error rate | Error rate, confident half |\n|---" + "|--:" * 9 + "|"
    )
    for name, rows in results.items():
        cells = [
            name,
            f"{fmean(grades[name]):.1%}",
            *(
                "" if name == other else format_gain(grades[name], grades[other])
                for other in ("cot", "vote8")
            ),
            f"{fmean(row.usage.calls for row in rows):.1f}",
            f"{fmean(row.usage.completion_tokens for row in rows):.0f}",
            f"{fmean(row.usage.prompt_tokens + row.usage.completion_tokens for row in rows):.0f}",
            str(sum(row.answer is None for row in rows)),
            f"{1 - fmean(grades[name]):.1%}",
            f"{compute_confident_half_error(rows, grades[name]):.1%}",
        ]
        print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--config")
    parser.add_argument("--tuning", action="store_true", help="use the tuning rows")
    parser.add_argument("--task", action="append", choices=TASKS, help="default: all")
    parser.add_argument("--limit", type=int, default=ROW_COUNT, help="rows for each task")
    parser.add_argument("--peers", type=Path, help="a Python interpreter with its_hub and k-llms")
    arguments = parser.parse_args()
    for task in arguments.task or TASKS:
        cases = select_cases(task, arguments)
        with nullcontext() if arguments.model else forbid_live_calls():
            results = {name: solve_cases(cases, task, name, arguments) for name in STRATEGIES}
        outcomes = {
            name: [Outcome(result.answer, result.confidence, result.usage) for result in rows]
            for name, rows in results.items()
        }
        if arguments.peers:
            outcomes |= run_peers(arguments.peers, task, results["vote8"])
        print_table(task, cases, outcomes)


if __name__ == "__main__":
    main()
