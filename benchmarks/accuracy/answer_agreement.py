"""Measures how often answer extraction and grading agree with the labels published with recorded replies.

Usage: python -m benchmarks.accuracy.answer_agreement DATA [--half development] [--show]

The rules were developed on the even rows of each file. The odd rows are held out, and are the default.
Each question's kind is inferred, as it is for a user.
"""

import argparse
import asyncio
import gzip
import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from scipy.stats import binomtest

from antmoot.answers import is_correct, read_answer, recognise
from antmoot.core.question import Question

HALVES = {"development": slice(0, None, 2), "held-out": slice(1, None, 2)}


class LabelledReply(NamedTuple):
    question: Question
    reply: str
    gold: str
    correct: bool


def load_rows(path: Path) -> list[Any]:
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8") as file:
        return [json.loads(line) for line in file] if ".jsonl" in path.suffixes else json.load(file)


def read_gsm8k_solutions(data_directory: Path, half: slice) -> Iterator[LabelledReply]:
    for row in load_rows(data_directory / "recorded/models/gsm8k_example_model_solutions.jsonl.gz")[half]:
        gold = row["ground_truth"].rpartition("A: ")[2]
        for model in ("6b_finetuning", "6b_verification", "175b_finetuning", "175b_verification"):
            yield LabelledReply(
                Question(row["question"]), row[model]["solution"], gold, row[model]["is_correct"]
            )


def read_processbench(data_directory: Path, half: slice) -> Iterator[LabelledReply]:
    problems = [row for path in data_directory.glob("benchmarks/gsm8k/*") for row in load_rows(path)]
    golds = {"".join(row["question"].split()): row["answer"] for row in problems}
    for row in load_rows(data_directory / "recorded/labelled/processbench_gsm8k.json")[half]:
        gold = golds["".join(row["problem"].split())]
        yield LabelledReply(
            Question(row["problem"]), "\n\n".join(row["steps"]), gold, row["final_answer_correct"]
        )


def read_qwen_math(data_directory: Path, half: slice) -> Iterator[LabelledReply]:
    for row in load_rows(data_directory / "recorded/samples/qwen25_math_cot_100x8.jsonl.gz")[half]:
        for reply, score in zip(row["response"], row["score"], strict=True):
            yield LabelledReply(Question(row["question"]), reply, row["gt"], score)


def read_mmlu_pro(data_directory: Path, half: slice) -> Iterator[LabelledReply]:
    for path in sorted(data_directory.glob("recorded/models/mmlu_pro/*")):
        for row in load_rows(path)[half]:
            question = Question(row["question"], choices=row["options"])
            reply = row.get("generated_text") or row.get("model_outputs") or ""
            yield LabelledReply(question, reply, row["answer"], row["pred"] == row["answer"])


def read_zeroeval(data_directory: Path, half: slice) -> list[Any]:
    return [
        row
        for path in sorted(data_directory.glob("recorded/models/zeroeval_*/*"))
        for row in load_rows(path)[half]
    ]


async def report_agreement(name: str, replies: Iterator[LabelledReply], show: bool) -> None:
    verdicts: Counter[tuple[bool, bool]] = Counter()
    for question, reply, gold, label in replies:
        answer = await read_answer(reply, question)
        verdict = await is_correct(answer.text if answer else None, gold, question)
        verdicts[verdict, label] += 1
        if show and verdict != label:
            print(f"  label {label}, gold {gold[-12:]!r}, read {answer and answer.text!r}: {reply[-220:]!r}")
    agreement = binomtest(verdicts[True, True] + verdicts[False, False], verdicts.total())
    low, high = agreement.proportion_ci(method="wilson")
    print(
        f"{name}: {agreement.statistic:.2%} of {agreement.n} (95% interval {low:.2%} to {high:.2%}); "
        f"{verdicts[True, False]} accepted and {verdicts[False, True]} rejected against the label"
    )


async def report_json_replies(data_directory: Path, half: slice) -> None:
    """Compare extracted answers with the `answer` field of valid JSON replies, which have no labels."""
    counts: Counter[str] = Counter()
    for row in read_zeroeval(data_directory, half):
        question, reply = Question(row.get("question") or row["problem"]), row["output"][0]
        answer = await read_answer(reply, question)
        counts.update(replies=1, read=answer is not None)
        try:
            field = str(json.loads(reply[reply.find("{") : reply.rfind("}") + 1])["answer"])
        except ValueError, KeyError:
            continue
        if field.isdecimal():
            counts.update(valid=1, same=answer is not None and answer.text == str(int(field)))
    print(
        f"ZeroEval: {counts['read']} of {counts['replies']} replies read; "
        f"{counts['same']} of {counts['valid']} valid replies with an integer field give that integer"
    )


def report_kinds(data_directory: Path, half: slice) -> None:
    for file in ("gsm8k/test.jsonl", "math/math500_test.jsonl", "hotpotqa/dev_distractor_500.jsonl.gz"):
        texts = [
            row.get("question") or row["problem"]
            for row in load_rows(data_directory / "benchmarks" / file)[half]
        ]
        kinds = Counter(recognise(Question(text)).kind for text in texts)
        print(f"Kinds in {file}: {dict(kinds.most_common())}")


async def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path, help="the directory that contains benchmarks/ and recorded/")
    parser.add_argument("--half", choices=HALVES, default="held-out")
    parser.add_argument("--show", action="store_true", help="print each disagreement")
    options = parser.parse_args()
    half = HALVES[options.half]
    sources = {
        "GSM8K": read_gsm8k_solutions,
        "ProcessBench": read_processbench,
        "Qwen2.5-Math": read_qwen_math,
        "MMLU-Pro": read_mmlu_pro,
    }
    for name, source in sources.items():
        await report_agreement(name, source(options.data, half), options.show)
    await report_json_replies(options.data, half)
    report_kinds(options.data, half)


if __name__ == "__main__":
    asyncio.run(main())
