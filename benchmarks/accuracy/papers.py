"""Runs the papers' experiments, by replaying benchmarks/journals.

Usage: python -m benchmarks.accuracy.papers DATA OUT [PART...]

A part is an experiment, a key of `TABLES`, or `selection`. By default, all parts run.
"""

import asyncio
import sys
from pathlib import Path
from statistics import fmean

import antmoot
from antmoot import ToT
from antmoot.answers import is_correct, read_answer
from antmoot.papers.experiments import get_experiment
from antmoot.papers.plan import ExperimentPlan
from antmoot.papers.reproduce import run_experiment
from antmoot.strategies import build_strategy
from benchmarks.accuracy.gate_mot import train_mot_gate
from benchmarks.support.models import forbid_live_calls
from benchmarks.support.paths import JOURNAL_MODEL, JOURNALS

FIRST_ROW = 336
"""The first held-out row."""


def build_paper_strategies(names):
    """Build each strategy as its paper defines it, which for `mot` and `aco` means with the judge."""
    return {
        name: build_strategy(name, {"verifier": "judge"} if name in ("mot", "aco") else {})
        for name in names.split()
    }


TABLES = {
    "main": (
        "gsm8k",
        60,
        build_paper_strategies("cot sc adaptive mot aco"),
    ),
    "baselines": (
        "gsm8k",
        20,
        build_paper_strategies("cot sc bot xot fot got debate moa mot aco") | {"tot, bfs": ToT(search="bfs")},
    ),
    "arc": ("arc", 30, build_paper_strategies("cot sc adaptive mot aco")),
}
EXPERIMENTS = [
    ("mot-accuracy", "gsm8k", 20),
    ("mot-cost", "gsm8k", 20),
    ("mot-components", "gsm8k", 10),
    ("mot-experts", "gsm8k", 20),
    ("mot-threshold", "gsm8k", 20),
    ("aco-accuracy", "gsm8k", 20),
    ("aco-iterations", "gsm8k", 12),
    ("aco-paths", "gsm8k", 12),
    ("aco-concentration", "gsm8k", 60),
    ("aco-agreement", "gsm8k", 60),
    ("aco-ants", "gsm8k", 12),
    ("aco-exponents", "gsm8k", 12),
    ("aco-scores", "gsm8k", 12),
    ("aco-mix", "gsm8k", 12),
    ("aco-no-pheromone", "gsm8k", 20),
]
OPTIONS = {"mot-components": {"mot.rounds": "1"}}
"""A second round among twelve experts can take hours on a CPU."""


def select_rows(row_count):
    return slice(FIRST_ROW, FIRST_ROW + row_count)


def evaluate_table(table, data_directory, output_directory):
    benchmark, row_count, strategies = TABLES[table]
    return antmoot.evaluate(
        benchmark,
        strategies,
        data=data_directory,
        rows=select_rows(row_count),
        baseline="cot",
        out=output_directory / table,
        model=JOURNAL_MODEL,
        replay=JOURNALS,
    )


def compute_ranking_accuracy(pairs):
    """Return how often a correct solution outranks an incorrect one, and the count of questions with both."""
    accuracies = [
        fmean(
            (correct_rating > incorrect_rating) + (correct_rating == incorrect_rating) / 2
            for correct_rating in correct_ratings
            for incorrect_rating in incorrect_ratings
        )
        for correct_ratings, incorrect_ratings in pairs
        if correct_ratings and incorrect_ratings
    ]
    return fmean(accuracies), len(accuracies)


async def collect_leaf_ratings(row):
    """Return the mean ratings of the correct solutions in the row's trees, and of the incorrect ones."""
    notes, ratings, correct_ratings, incorrect_ratings = row.result.trace.notes, {}, [], []
    for note in notes:
        if note.kind == "rating" and note.data["rating"] is not None:
            ratings.setdefault((note.data["tree"], note.data["id"]), []).append(note.data["rating"])
    for note in notes:
        if note.kind == "thought" and note.data["answer"]:
            correct = await is_correct(note.data["answer"], row.gold, row.result.question)
            if leaf_ratings := ratings.get((note.data["tree"], note.data["id"])):
                (correct_ratings if correct else incorrect_ratings).append(fmean(leaf_ratings))
    return correct_ratings, incorrect_ratings


async def report_selection_errors(results):
    """Print how often each search generates a correct solution, and how often it selects one."""
    drafts = {row.index: row.result.trace.calls[0].text for row in results if row.strategy == "cot"}
    for name in ("mot", "aco"):
        strategy_rows = [row for row in results if row.strategy == name]
        leaves = [await collect_leaf_ratings(row) for row in strategy_rows]
        shared_draft_count = sum(
            any(call.text == drafts[row.index] for call in row.result.trace.calls) for row in strategy_rows
        )
        ranking_accuracy, mixed_count = compute_ranking_accuracy(leaves)
        print(
            f"{name}: of {len(strategy_rows)}, "
            f"{sum(row.result.answer is not None for row in strategy_rows)} answered,",
            f"{shared_draft_count} began from cot's reply, "
            f"{sum(bool(correct_ratings) for correct_ratings, _ in leaves)} rated a correct",
            f"solution, {sum(row.grade.correct for row in strategy_rows)} were correct.",
            f"A correct solution is rated above an incorrect one {ranking_accuracy:.0%} of the time, "
            f"on {mixed_count} questions.",
        )
    accepted = [row.grade.correct for row in results if row.result.stop == "accepted"]
    print(f"mot accepted {len(accepted)} baselines, of which {sum(accepted)} were correct.")


async def report_generated_solutions(results):
    """Print how often `got` and `debate` generate a correct solution, whether or not they select it."""
    for name in ("got", "debate"):
        grades = [
            (row.index, call.purpose, await grade_reply(call.text, row))
            for row in results
            if row.strategy == name
            for call in row.result.trace.calls
            if call.purpose in ("solve", "merge", "refine", "debate")
        ]
        print(
            f"{name}: "
            f"a correct solution on {len({index for index, _, correct in grades if correct})} questions.",
            f"{fmean(correct for _, purpose, correct in grades if purpose == 'solve'):.0%} of drafts are "
            f"correct.",
        )


async def grade_reply(reply, row):
    answer = await read_answer(reply, row.result.question)
    return bool(answer) and await is_correct(answer.text, row.gold, row.result.question)


def main(data_directory, output_directory, *parts):
    data_directory, output_directory = Path(data_directory), Path(output_directory)
    for table in TABLES:
        if table in parts or not parts:
            print(
                evaluate_table(table, data_directory, output_directory)
                .report.with_name("comparison.md")
                .read_text("utf-8")
            )
    if "selection" in parts or not parts:
        asyncio.run(report_selection_errors(list(evaluate_table("main", data_directory, output_directory))))
        asyncio.run(
            report_generated_solutions(list(evaluate_table("baselines", data_directory, output_directory)))
        )
    for name, benchmark, row_count in EXPERIMENTS:
        if name in parts or not parts:
            gate = (
                train_mot_gate(data_directory, output_directory / "gate")
                if get_experiment(name).gate == "needed"
                else None
            )
            plan = ExperimentPlan(
                name,
                output_directory / f"{benchmark}-{row_count}",
                sources=[benchmark],
                models=[JOURNAL_MODEL],
                replay=JOURNALS,
                options=OPTIONS.get(name, {}),
                gate=gate,
                source_keywords={"data": data_directory, "rows": select_rows(row_count)},
            )
            print(run_experiment(plan).report.format_text())


if __name__ == "__main__":
    with forbid_live_calls():
        main(*sys.argv[1:])
