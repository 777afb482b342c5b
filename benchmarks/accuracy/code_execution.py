"""One call against the vote by execution, on HumanEval with its tests hidden from the strategies.

    python -m benchmarks.accuracy.code_execution DATA_DIRECTORY OUT [--model M] [--shard I/N] [--holdout]

DATA_DIRECTORY holds tasks/humaneval.jsonl. All code runs in the sandbox, so a task is eligible only if its
reference solution passes its tests there. The default model's calls are replayed from benchmarks/journals;
set LIVE_CALLS=1 for any other. Repeating the command resumes it.
"""

import argparse
import asyncio
import json
import random
from collections.abc import Sequence
from statistics import fmean

import antmoot
from antmoot.backends.embedded import DEFAULT_MODEL
from antmoot.backends.sandbox import MontySandbox
from antmoot.batch.results import load_results
from benchmarks.accuracy.structured_tasks import format_gain
from benchmarks.support.arguments import create_parser, parse_shard
from benchmarks.support.models import forbid_live_calls
from benchmarks.support.paths import JOURNALS

TASK_COUNT = 50
REPLY_TOKENS = 640
STRATEGIES = {
    "cot": antmoot.CoT(reply_tokens=REPLY_TOKENS),
    "vote8": antmoot.SC(samples=8, reply_tokens=REPLY_TOKENS),
    "auto": antmoot.Auto(reply_tokens=REPLY_TOKENS),
}

Task = dict[str, str]


async def run_tests(tasks: Sequence[Task], programs: Sequence[str | None]) -> list[bool]:
    """Return whether each program passes its task's tests. The prompt supplies imports and helpers."""
    sandbox = MontySandbox()

    async def test_program(task: Task, program: str) -> bool:
        parts = [task["prompt"], program, task["test"], f"check({task['entry_point']})", "print('passed')"]
        execution = await sandbox.execute("\n".join(parts))
        return not execution.error and execution.output.endswith("passed")

    try:
        return [
            program is not None and await test_program(task, program)
            for task, program in zip(tasks, programs, strict=True)
        ]
    finally:
        await sandbox.close()


def select_tasks(arguments: argparse.Namespace) -> list[Task]:
    lines = (arguments.data_directory / "tasks/humaneval.jsonl").read_text(encoding="utf-8").splitlines()
    tasks = [json.loads(line) for line in lines]
    grades = asyncio.run(run_tests(tasks, [task["prompt"] + task["canonical_solution"] for task in tasks]))
    print(f"{sum(grades)} of {len(tasks)} reference solutions pass in the sandbox")
    random.Random(0).shuffle(order := list(range(len(tasks))))
    eligible = [tasks[index] for index in order if grades[index]]
    return eligible[TASK_COUNT * arguments.holdout :][: min(arguments.limit, TASK_COUNT)][
        parse_shard(arguments.shard)
    ]


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--holdout", action="store_true", help="use 50 other tasks, without the vote of 8")
    parser.add_argument("--limit", type=int, default=TASK_COUNT, help="the number of tasks")
    arguments = parser.parse_args()
    tasks = select_tasks(arguments)
    questions = [
        antmoot.Question(f"Complete this Python function.\n\n{task['prompt']}", kind="code") for task in tasks
    ]
    split = "holdout" if arguments.holdout else "tuning"
    strategies = {name: STRATEGIES[name] for name in ("cot", "auto")} if arguments.holdout else STRATEGIES
    grades, table_rows = {}, []
    for name, strategy in strategies.items():
        output_directory = arguments.out / f"humaneval-{split}-{name}-{arguments.shard.replace('/', 'of')}"
        antmoot.run(
            questions,
            strategy,
            out=output_directory,
            model=arguments.model or DEFAULT_MODEL,
            base_url=arguments.base_url,
            replay=JOURNALS,
        )
        results = [row.result for row in load_results(output_directory)]
        grades[name] = asyncio.run(run_tests(tasks, [result.answer for result in results]))
        cells = [
            name,
            f"{fmean(grades[name]):.1%}",
            "" if name == "cot" else format_gain(grades[name], grades["cot"]),
            f"{fmean(result.usage.calls for result in results):.1f}",
            f"{fmean(result.usage.completion_tokens for result in results):.0f}",
        ]
        table_rows.append(f"| {' | '.join(cells)} |")
    print(f"\n| HumanEval, n = {len(tasks)} | Passed | Against cot | Calls | Generated tokens |")
    print("|---|--:|--:|--:|--:|", *table_rows, sep="\n")


if __name__ == "__main__":
    with forbid_live_calls():
        main()
