"""Compares `auto`, which thinks only in doubt, with always thinking and never thinking.

Usage: python -m benchmarks.accuracy.auto_thinking DATA OUT [--model M] [--shard I/N] [--limit N]

The questions are the reporting ones of MATH-500 and MMLU, alternately. The default model's calls are replayed
from benchmarks/journals; set LIVE_CALLS=1 for any other. Repeating the command resumes it.
"""

import argparse
from pathlib import Path

import antmoot
from antmoot import Auto, CoT
from antmoot.backends.embedded import DEFAULT_MODEL
from benchmarks.accuracy.auto_default import print_comparison
from benchmarks.support.arguments import parse_shard
from benchmarks.support.models import ThinkingReplayOnlyModel, forbid_live_calls
from benchmarks.support.paths import JOURNALS
from benchmarks.support.question_sets import REPLY_TOKENS, load_question_set

STRATEGIES = {
    "never thinking": CoT(reply_tokens=REPLY_TOKENS),
    "always thinking": CoT(reply_tokens=REPLY_TOKENS, reasoning_effort="medium"),
    "auto": Auto(reply_tokens=REPLY_TOKENS),
}


def select_rows(data, limit):
    # The second benchmark of each set has its odd indexes.
    math_rows, choice_rows = (
        list(load_question_set(name, data))[1::2] for name in ("reporting", "reporting-choice")
    )
    return [row for pair in zip(math_rows, choice_rows, strict=True) for row in pair][:limit]


def main(data, out, model, shard, limit):
    rows = select_rows(data, limit)
    records = [{"question": row.question, "answer": row.gold} for row in rows[parse_shard(shard)]]
    evaluation = antmoot.evaluate(records, STRATEGIES, out=out, model=model, replay=JOURNALS, progress=False)
    print_comparison(evaluation, "always thinking", [("auto", "never thinking")])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--shard", default="0/1")
    parser.add_argument("--limit", type=int, default=60)
    with forbid_live_calls(ThinkingReplayOnlyModel):
        main(**vars(parser.parse_args()))
