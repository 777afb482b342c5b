"""Compares `auto` without thinking with voting on the default model, by replaying benchmarks/journals.

Usage: python -m benchmarks.accuracy.auto_default reporting|reporting-choice DATA OUT [JOURNAL...]
"""

import sys

import numpy as np

import antmoot
from antmoot import Auto, CoT
from antmoot.backends.embedded import DEFAULT_MODEL
from antmoot.evaluation.statistics import PairedCounts
from antmoot.training.gate.auto_calibration import compute_calibration_error
from benchmarks.support.models import forbid_live_calls
from benchmarks.support.paired_adaptive import PairedAdaptive
from benchmarks.support.paths import JOURNALS
from benchmarks.support.question_sets import REPLY_TOKENS, load_recorded_rows

# A `ReplayOnlyModel` cannot switch thinking on, so `auto` does not think.
STRATEGIES = {
    "cot": CoT(reply_tokens=REPLY_TOKENS),
    "adaptive": PairedAdaptive(reply_tokens=REPLY_TOKENS),
    "auto, low": Auto(effort="low", reply_tokens=REPLY_TOKENS),
    "auto": Auto(reply_tokens=REPLY_TOKENS),
}


def format_gain(candidate, reference):
    pairs = PairedCounts(
        len(candidate), int((candidate & ~reference).sum()), int((~candidate & reference).sum())
    )
    low, high = (100 * bound for bound in pairs.compute_interval())
    return f"{100 * pairs.gain:+.1f} ({low:+.1f} to {high:+.1f})"


def print_comparison(evaluation, baseline, extra_pairs):
    """Print each strategy against `baseline`, and then each pair of a candidate and a reference."""
    metrics_by_label, rows = evaluation.comparison.strategies, sorted(evaluation, key=lambda row: row.index)
    is_correct = {
        label: np.array([row.grade.correct for row in rows if row.strategy == label])
        for label in metrics_by_label
    }
    print(f"| n = {len(is_correct[baseline])} | Accuracy | Against {baseline} | Calls | Tokens | Ratio |")
    print("|---|" + "--:|" * 5)
    for label, metrics in metrics_by_label.items():
        gain = "" if label == baseline else format_gain(is_correct[label], is_correct[baseline])
        ratio = metrics.computed_tokens / metrics_by_label[baseline].computed_tokens
        print(
            f"| {label} | {metrics.accuracy:.1%} | {gain} "
            f"| {metrics.calls:.1f} | {metrics.computed_tokens:.0f} | {ratio:.2f} |"
        )
    for candidate, reference in extra_pairs:
        gain = format_gain(is_correct[candidate], is_correct[reference])
        print(f"{candidate} compared with {reference}: {gain}")


def print_calibration(rows):
    confidences = np.array([row.result.confidence or 0 for row in rows])
    is_correct, rng = np.array([row.grade.correct for row in rows]), np.random.default_rng(0)
    noise_floor = np.mean(
        [compute_calibration_error(confidences, rng.random(len(rows)) < confidences) for _ in range(1000)]
    )
    print(
        f"n = {len(rows)} calibrated answers. Mean confidence: {confidences.mean():.2f}."
        f" ECE: {compute_calibration_error(confidences, is_correct):.3f}; if perfectly calibrated,"
        f" about {noise_floor:.3f}"
    )


def main(name, data_directory, output_directory, *journals):
    records = [
        {"question": row.question, "answer": row.gold} for row in load_recorded_rows(name, data_directory)
    ]
    evaluation = antmoot.evaluate(
        records,
        STRATEGIES,
        out=output_directory,
        model=DEFAULT_MODEL,
        replay=journals or JOURNALS,
        progress=False,
    )
    print_comparison(evaluation, "adaptive", [("adaptive", "cot"), ("auto", "cot")])
    if calibrated_rows := [row for row in evaluation if row.strategy == "auto" and row.result.is_calibrated]:
        print_calibration(calibrated_rows)


if __name__ == "__main__":
    with forbid_live_calls():
        main(*sys.argv[1:])
