"""Trains a verifier head: sample solutions, grade them, fit, and report on held-out questions."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

from pydantic import Field

from antmoot.answers import recognise
from antmoot.batch.options import BatchKeywords, create_engine, parse_keywords
from antmoot.batch.results import load_results
from antmoot.batch.run_directory import check_run_settings, lock_directory
from antmoot.core.activations import sigmoid
from antmoot.core.blocking import run_blocking
from antmoot.core.errors import InputError
from antmoot.core.files import wrap_write_errors, write_atomically
from antmoot.core.ports import get_capacity
from antmoot.core.strategy import Options
from antmoot.core.usage import Usage
from antmoot.evaluation.datasets import filter_gradable_rows, open_questions
from antmoot.evaluation.splits import TRAINED_ON_FILE, TrainingSetHashes, hold_out
from antmoot.tables import sample
from antmoot.tables.source import TableInput
from antmoot.training.runs import TrainingReport, run_graded
from antmoot.training.verifier.dataset import SampleCollector, SampleDataset, load_samples
from antmoot.training.verifier.fit import compute_logits, fit_head
from antmoot.training.verifier.metrics import (
    MeanDifference,
    ScoredSample,
    VerifierMetrics,
    compute_auc,
    compute_metrics,
)
from antmoot.verifiers.head import HeadManifest, HeadVerifier

HELD_OUT_FRACTION = 0.2


class VerifierOptions(Options):
    """The options of `train_verifier`."""

    samples: int = Field(default=8, ge=2, le=256)
    """The number of solutions sampled for each question."""
    temperature: float = Field(default=0.7, gt=0, le=2)
    """The sampling temperature."""
    reply_tokens: int = Field(default=2048, gt=0)
    """The maximum number of tokens in one solution."""
    held_out: int | None = Field(default=None, ge=1)
    """The number of questions held out for the report. The default is a fifth."""


class VerifierReport(TrainingReport, frozen=True):
    """The `training.json` of a verifier head. All metrics are on the held-out questions."""

    head: VerifierMetrics
    prefix_head: VerifierMetrics
    """The scores of one random prefix of each solution, against the solution's grade."""
    signals: VerifierMetrics
    auc_gain: MeanDifference | None
    """The head's AUC within a question minus that of the free signals."""
    usage: Usage

    @property
    def beats_signals(self) -> bool:
        """Whether the confidence interval of `auc_gain` is above zero."""
        return self.auc_gain is not None and self.auc_gain.interval[0] > 0


def train_verifier(
    source: TableInput, options: VerifierOptions | None = None, **keywords: Unpack[BatchKeywords]
) -> VerifierReport:
    """Train a head on the embedded model's hidden states. Repeating an interrupted call resumes it.

    Args:
        source: A file path, a benchmark name, or an iterable of questions with gold answers.
        options: The sampling options.
        **keywords: The input format, model and limits, as for `antmoot.run`. `out` is required, and is the
            directory to pass as `verifier`.

    Returns:
        The report, which is also written to `training.json` in `out`.

    Raises:
        InputError: The model is not embedded, or there are too few questions.
        AntmootError: A total limit stopped the sampling.
    """
    options = options or VerifierOptions()
    question_source, run_options = parse_keywords(source, keywords)
    if run_options.out is None or run_options.check:
        raise InputError("train_verifier needs out, the output directory, and takes no check")
    table = open_questions(question_source, training=True)
    gradable = filter_gradable_rows(table)
    if question_source.limit is not None:
        table = gradable = sample(gradable, question_source.limit, run_options.seed)
    held_out_count = options.held_out or int(HELD_OUT_FRACTION * len(gradable))
    training, held_out = hold_out(gradable, held_out_count, run_options.seed)
    collector = SampleCollector(**options.model_dump(exclude={"held_out"}))

    async def collect_samples(directory: Path) -> tuple[HeadManifest, list[SampleDataset], Usage]:
        async with create_engine(run_options) as engine:  # Keeps the weights loaded for both runs.
            model = engine.pool[-1]
            if not get_capacity(model).is_in_process:
                raise InputError(f"{model.name} runs on a server, and a head needs an embedded model")
            kinds = {kind for row in training if (kind := recognise(row.question).kind)}
            manifest = HeadManifest(model=model.name, identity=model.identity, kinds=tuple(sorted(kinds)))
            datasets, usages = [], list[Usage]()
            for name, rows in (("training", training), ("held-out", held_out)):
                total = run_options.total.subtract_runs(usages)
                stage = replace(run_options, out=directory / name, total=total)
                usages.append(await run_graded(stage, rows, collector))
                datasets.append(await load_samples(load_results(directory / name)))
            return manifest, datasets, Usage.total(usages)

    with lock_directory(run_options.out) as directory:
        check_run_settings(directory, {"training": "verifier"}, has_started=any(directory.glob("*/")))
        manifest, (training_samples, held_out_samples), usage = run_blocking(collect_samples(directory))
        head = HeadVerifier.from_weights(manifest, fit_head(training_samples))
        report = VerifierReport(
            trained_on=len(training),
            held_out=len(held_out),
            skipped_count=len(table) - len(gradable),
            usage=usage,
            **evaluate_head(head, held_out_samples),
        )
        with wrap_write_errors(directory):
            with write_atomically(directory / TRAINED_ON_FILE) as partial_path:
                partial_path.write_text(TrainingSetHashes.from_rows(training).model_dump_json(), "utf-8")
            head.save(directory)
            report.save(directory)
        return report


def evaluate_head(head: HeadVerifier, dataset: SampleDataset) -> dict[str, Any]:
    """Return the metric fields of a `VerifierReport`."""
    solutions, prefixes = (
        _group_by_question(dataset, sigmoid(compute_logits(head.weights[row], dataset.features[:, row])))
        for row in range(2)
    )
    signals = _group_by_question(dataset, dataset.signal_scores)
    auc_pairs = zip(map(compute_auc, solutions), map(compute_auc, signals), strict=True)
    differences = [first - second for first, second in auc_pairs if first is not None and second is not None]
    return {
        "head": compute_metrics(solutions),
        "prefix_head": compute_metrics(prefixes),
        "signals": compute_metrics(signals),
        "auc_gain": MeanDifference.from_differences(differences) if differences else None,
    }


def _group_by_question(dataset: SampleDataset, scores: Iterable[float]) -> list[list[ScoredSample]]:
    groups = defaultdict(list)
    for question_id, key, is_correct, score in zip(
        dataset.question_ids, dataset.answer_keys, dataset.correct, scores, strict=True
    ):
        groups[question_id].append(ScoredSample(str(key), bool(is_correct), float(score)))
    return list(groups.values())
