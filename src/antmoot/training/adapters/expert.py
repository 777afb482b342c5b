"""Supervised fine-tuning of an expert: a LoRA adapter that learns the replies in a file."""

import hashlib
import json
import shutil
from pathlib import Path
from typing import Unpack

from antmoot.backends.embedded.sources import ADAPTER_CONFIG_FILE
from antmoot.batch.run_directory import check_run_settings, lock_directory
from antmoot.config import Config
from antmoot.core.errors import InputError, require_extra
from antmoot.evaluation.datasets import open_questions
from antmoot.evaluation.splits import hold_out
from antmoot.tables import Table, sample
from antmoot.tables.columns import format_column_names
from antmoot.tables.source import QuestionSource, SourceKeywords, TableInput, wrap_read_errors
from antmoot.training.adapters.config import BaseModelSpec, LoraOptions
from antmoot.training.adapters.dataset import ExampleExtractor, TrainingRecord, build_completion, build_prompt
from antmoot.training.runs import TrainingReport


class ExpertReport(TrainingReport, frozen=True):
    """The result of `train_expert`. Losses are in nats per token of the held-out replies."""

    base_model: str
    loss_before: float
    loss_after: float


def train_expert(
    source: TableInput,
    out: str | Path,
    options: LoraOptions | None = None,
    *,
    model: str | None = None,
    config: Config | str | Path | None = None,
    solution_column: str | None = None,
    seed: int = 0,
    progress: bool = True,
    **source_keywords: Unpack[SourceKeywords],
) -> ExpertReport:
    """Fine-tune a LoRA adapter on answers, worked solutions, or both. Repeating the call resumes it.

    Args:
        source: A file path, a benchmark name, or an iterable of rows.
        out: The output directory, which receives the adapter and `training.json`.
        options: The hyperparameters. None selects the defaults.
        model: The model to fine-tune: `hf:OWNER/REPO`, a model or adapter directory, or a name in `config`.
        config: A config, or the path of its TOML file.
        solution_column: The column of worked solutions. None detects it by name.
        seed: The seed for sampling rows, holding out questions and training.
        progress: Whether to show progress on standard error.
        **source_keywords: The fields of `QuestionSource`, which select and parse the rows.

    Returns:
        The row counts, and the held-out loss before and after training.

    Raises:
        InputError: The rows or the model cannot be used, or `out` holds a run with other settings.
        AntmootError: The training diverged or ran out of GPU memory.
    """
    options, base_model = options or LoraOptions(), BaseModelSpec.from_name(model, config)
    table, extractor = _open_examples(QuestionSource(source, **source_keywords), solution_column, seed)
    with wrap_read_errors(table.name):
        answered_rows = table.with_rows(row for row in table if extractor.extract_example(row))
    splits = [_build_records(split, extractor) for split in hold_out(answered_rows, options.held_out, seed)]
    settings = {
        "examples": hashlib.sha256(json.dumps(splits).encode()).hexdigest(),
        "model": base_model.identity,
        **options.model_dump(),
        "seed": seed,
    }
    with require_extra("train", "adapters"):
        from antmoot.training.adapters.trainer import CHECKPOINT_DIRECTORY, AdapterTrainer

    with lock_directory(out) as directory:
        stored_report = ExpertReport.load(directory) if (directory / ADAPTER_CONFIG_FILE).exists() else None
        has_started = bool(stored_report) or any(directory.glob(f"{CHECKPOINT_DIRECTORY}/*"))
        check_run_settings(directory, settings, has_started=has_started)
        if stored_report:
            return stored_report
        trainer = AdapterTrainer(base_model, options, directory, seed, progress)
        training, held_out = map(trainer.filter_usable_records, splits)
        loss_before, loss_after = trainer.train_sft(training, held_out)
        report = ExpertReport(
            base_model=base_model.pretrained_name,
            trained_on=len(training),
            held_out=len(held_out),
            skipped_count=len(table) - len(training) - len(held_out),
            loss_before=loss_before,
            loss_after=loss_after,
        )
        report.save(directory)
        shutil.rmtree(directory / CHECKPOINT_DIRECTORY)
        return report


def _open_examples(
    source: QuestionSource, solution_column: str | None, seed: int
) -> tuple[Table, ExampleExtractor]:
    """Return the selected rows and their extractor. A file may have solutions instead of gold answers."""
    table = open_questions(source, training=True, graded=False, solution_column=solution_column)
    with wrap_read_errors(table.name):
        extractor = ExampleExtractor(table, source.columns, solution_column)
        if not (extractor.gold_key or extractor.solution_key):
            raise InputError(
                f"no answer or solution column was found among {format_column_names(table.columns)}:"
                " name it with --gold-column or --solution-column"
            )
    if extractor.gold_key and not any(row.gold for row in table):
        # This reads lists of aliases, or else raises the error in the gold column.
        table = open_questions(source, training=True, graded=True, solution_column=solution_column)
    return (sample(table, source.limit, seed) if source.limit else table), extractor


def _build_records(table: Table, extractor: ExampleExtractor) -> list[TrainingRecord]:
    return [
        {"prompt": build_prompt(example.question), "completion": build_completion(example.reply)}
        for example in extractor.extract_examples(table)
    ]
