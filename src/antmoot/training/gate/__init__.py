"""`antmoot train gate`: collects each expert's reply to each question once, then fits by simulation."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Unpack

from antmoot.batch.options import RunKeywords, RunOptions, create_engine
from antmoot.batch.run_directory import IGNORED_FILES, SETTINGS_FILE, get_default_directory
from antmoot.core.blocking import run_blocking
from antmoot.core.budget import Budget
from antmoot.core.errors import InputError
from antmoot.engine import Engine
from antmoot.evaluation.datasets import open_questions
from antmoot.evaluation.splits import TRAINED_ON_FILE, DatasetSplit, TrainingSetHashes, split_dataset
from antmoot.reasoning.gate_file import KNOWLEDGE_FILE, MANIFEST_FILE, NETWORK_FILE, ModelReference
from antmoot.tables import Table
from antmoot.tables.source import QuestionSource, SourceKeywords, TableInput
from antmoot.training.gate.auto_fit import Wish
from antmoot.training.gate.collection import encode_json_lines, open_collection, write_file
from antmoot.training.gate.dataset import InsufficientDataError
from antmoot.training.gate.estimate import choose_budget, estimate_plan, format_estimates
from antmoot.training.gate.examples import build_question_record
from antmoot.training.gate.guarantees import check_required_rows, sample_unlabeled_rows
from antmoot.training.gate.page import render_report_page
from antmoot.training.gate.plan import STRATEGY_NAMES, CollectionPlan, build_plan
from antmoot.training.gate.report import GateReport
from antmoot.training.gate.stages import (
    Gate,
    TrainedAuto,
    TrainedMot,
    TrainingContext,
    build_report,
    collect_attempts,
    collect_experts,
    train_auto,
    train_mot,
)

COLLECTION_DIRECTORY = "collection"
HELD_OUT_FILE = "held_out.jsonl"
REPORT_JSON_FILE = "report.json"
REPORT_PAGE_FILE = "report.html"


@dataclass(frozen=True)
class TrainedGate:
    """The result of `train_gate`."""

    directory: Path
    """The gate's directory, which is the value for a strategy's `gate` option."""
    assessment: GateReport
    """The metrics on the held-out questions."""

    @property
    def report(self) -> Path:
        """The path of the HTML report."""
        return self.directory / REPORT_PAGE_FILE


class GateKeywords(SourceKeywords, RunKeywords, total=False):
    """The keyword arguments that `train_gate` shares with `antmoot.evaluate`."""


def train_gate(
    source: TableInput,
    strategies: str | Sequence[str] = STRATEGY_NAMES,
    *,
    wish: Wish | None = None,
    options: Mapping[str, object] | None = None,
    paraphrases: int = 0,
    max_disagreement: float | None = None,
    max_error: float | None = None,
    log: Callable[[str], object] | None = None,
    **keywords: Unpack[GateKeywords],
) -> TrainedGate:
    """Train a gate for `auto`, `mot` or both. Repeating the call resumes it.

    Args:
        source: A file path, a benchmark name, or an iterable of questions with gold answers.
        strategies: "auto", "mot", or both.
        wish: The target accuracy or cost of `auto`.
        options: The collection's options, such as `{"auto.samples": 5, "mot.depth": 1}`.
        paraphrases: The maximum number of paraphrases of each training question, for `mot`.
        max_disagreement: Select the cheapest policy that, with 95% confidence, differs from the vote of all
            attempts on at most this fraction of questions. It needs no gold answers, and trains only `auto`.
        max_error: Make `auto` withhold answers so that, with 95% confidence, at most this fraction of the
            others is wrong.
        log: Receives the cost estimate and a line for each stage. By default they go to standard error.
        **keywords: The input and run options of `antmoot.evaluate`, except `budget` and `check`.
            `out` is the gate's directory, and `total` limits the spending over all resumptions.

    Returns:
        The gate's directory and its held-out metrics.

    Raises:
        InputError: An argument is invalid, or there are too few gradable questions. Nothing was spent.
        AntmootError: The collected replies are too few, or too uniform, to fit a gate.
    """
    if unsupported := sorted({"budget", "check"} & keywords.keys()):
        raise InputError(
            f"train_gate does not accept {unsupported[0]}, which would change the experts' replies"
        )
    run_keywords: dict[str, Any] = dict(keywords)
    source_keywords = {
        key: run_keywords.pop(key) for key in SourceKeywords.__optional_keys__ & keywords.keys()
    }
    question_source, run_options = QuestionSource(source, **source_keywords), RunOptions(**run_keywords)
    if run_options.out is not None:
        _check_output_directory(Path(run_options.out).expanduser())
    if run_options.seed < 0:
        raise InputError(f"seed cannot be negative, got {run_options.seed}")
    plan = build_plan(
        [strategies] if isinstance(strategies, str) else strategies, options or {}, wish, paraphrases
    ).with_bounds(max_disagreement, max_error)
    table = open_questions(question_source, training=True, graded=not max_disagreement)
    select_rows = sample_unlabeled_rows if max_disagreement else split_dataset
    split = select_rows(table, run_options.seed, question_source.limit)
    log = log or (lambda line: run_options.progress and print(line, file=sys.stderr))
    if requirement := check_required_rows(plan, split):
        log(requirement)
    return run_blocking(_run_training(plan, table, split, run_options, log))


async def _run_training(
    plan: CollectionPlan, table: Table, split: DatasetSplit, options: RunOptions, log: Callable[[str], object]
) -> TrainedGate:
    async with create_engine(options) as engine:
        plan = plan.resolve_defaults(engine)
        estimates = await estimate_plan(engine, plan, split)
        budget = choose_budget(estimates.values(), options.total, plan.target)
        for line in format_estimates(plan, split, estimates.values(), budget):
            log(line)
        directory = _choose_directory(options, engine, split)
        with open_collection(
            directory / COLLECTION_DIRECTORY, engine, replace(options, total=budget)
        ) as collection:
            context = TrainingContext(
                plan, split, engine, collection, estimates, log, options.total == Budget()
            )
            await collect_attempts(context)
            auto = await train_auto(context) if "auto" in plan.strategy_names else None
            mot, warnings = None, list(auto.warnings if auto else ())
            try:
                if plan.expert_collector:
                    mot = await train_mot(context, await collect_experts(context, plan.expert_collector))
            except InsufficientDataError as error:
                if not auto:
                    raise
                warnings.append(f"the gate is not trained for mot: {error}")
            report = build_report(context, auto, mot, warnings)
            _save_gate(
                directory, _build_manifest(engine, auto, mot), mot.files if mot else {}, report, table, split
            )
    return TrainedGate(directory, report)


def _check_output_directory(directory: Path) -> None:
    if directory.exists() and not directory.is_dir():
        raise InputError(f"{directory} is a file: --out takes a directory")
    names = {path.name for path in directory.iterdir()} - IGNORED_FILES if directory.exists() else set()
    if names and not (directory / COLLECTION_DIRECTORY / SETTINGS_FILE).is_file():
        raise InputError(
            f"{directory} contains files but no collection to resume: give --out a new or empty directory"
        )


def _choose_directory(options: RunOptions, engine: Engine, split: DatasetSplit) -> Path:
    if options.out is not None:
        return Path(options.out).expanduser()
    identities = [model.identity for model in engine.pool]
    return get_default_directory(split.table.name, {"gate": [split.table.fingerprint, identities]})


def _build_manifest(engine: Engine, auto: TrainedAuto | None, mot: TrainedMot | None) -> Gate:
    return Gate(
        models=tuple(ModelReference(name=model.name, identity=model.identity) for model in engine.pool),
        policies=(auto.policy,) if auto else (),
        mot=mot.config if mot else None,
    )


def _save_gate(
    directory: Path,
    manifest: Gate,
    mot_files: Mapping[str, bytes],
    report: GateReport,
    table: Table,
    split: DatasetSplit,
) -> None:
    """Write the gate's files. `table` has the rows as they were read, which is how `eval` hashes them."""
    rows = {row.index: row for row in split.table}
    held_out_rows = (rows[index] for index in next(iter(report.strategies.values())).held_out)
    training_indexes = {row.index for row in split.training}
    hashes = TrainingSetHashes.from_rows(row for row in table if row.index in training_indexes)
    contents = {
        **mot_files,
        f"{COLLECTION_DIRECTORY}/{HELD_OUT_FILE}": encode_json_lines(
            build_question_record(row.question, row.gold) for row in held_out_rows
        ),
        TRAINED_ON_FILE: hashes.model_dump_json().encode(),
        REPORT_JSON_FILE: report.model_dump_json(indent=1).encode(),
        REPORT_PAGE_FILE: render_report_page(report).encode(),
        MANIFEST_FILE: manifest.model_dump_json(indent=1).encode(),
    }
    # The manifest is deleted first and written last, so an interruption cannot leave a mix of two gates.
    for name in (MANIFEST_FILE, NETWORK_FILE, KNOWLEDGE_FILE):
        (directory / name).unlink(missing_ok=True)
    for name, content in contents.items():
        write_file(directory / name, content)
