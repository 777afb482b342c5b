"""Iterative Reasoning Preference Optimization (Pang et al., arXiv 2404.19733).

Each round samples solutions, pairs correct ones with incorrect ones, and trains the adapter on the pairs.
"""

import hashlib
import json
import shutil
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import cycle, islice
from math import ceil
from pathlib import Path
from typing import Unpack

from pydantic import Field

from antmoot.answers import read_answer
from antmoot.backends.embedded import open_embedded
from antmoot.backends.embedded.sources import ADAPTER_CONFIG_FILE, ADAPTER_WEIGHTS_FILE
from antmoot.batch.options import RunOptions
from antmoot.batch.results import RowResult, load_results
from antmoot.batch.run_directory import check_run_settings, lock_directory
from antmoot.config import Config
from antmoot.core.blocking import run_blocking
from antmoot.core.errors import InputError, require_extra
from antmoot.core.files import write_atomically
from antmoot.core.strategy import Strategy
from antmoot.core.usage import Usage
from antmoot.evaluation.datasets import filter_gradable_rows, open_questions
from antmoot.evaluation.grading import grade_answer
from antmoot.evaluation.splits import hold_out
from antmoot.strategies.cot import CoT
from antmoot.strategies.sc import SC
from antmoot.tables import Row, Table, sample
from antmoot.tables.source import QuestionSource, SourceKeywords, TableInput, wrap_read_errors
from antmoot.training.adapters.config import BaseModelSpec, LoraOptions
from antmoot.training.adapters.dataset import ExampleExtractor, TrainingRecord, build_completion, build_prompt
from antmoot.training.runs import RoundMetrics, TrainingReport, load_grades, run_graded

CONCURRENT_CALLS = 32


class IrpoOptions(LoraOptions):
    """The hyperparameters of IRPO."""

    rounds: int = Field(default=4, ge=1, le=100)
    """The number of rounds of sampling and training."""
    samples: int = Field(default=30, ge=2, le=1024)
    """The number of solutions sampled per question in each round."""
    pairs: int = Field(default=10, ge=1)
    """The maximum number of preference pairs per question."""
    temperature: float = Field(default=0.8, gt=0, le=2)
    """The sampling temperature in the first two rounds."""
    late_temperature: float = Field(default=1.3, gt=0, le=2)
    """The temperature from the third round on, when incorrect solutions have become rare."""
    reply_tokens: int = Field(default=512, gt=0)
    """The maximum number of tokens in one sampled solution."""
    beta: float = Field(default=0.1, gt=0)
    """The beta of the DPO loss."""
    alpha: float = Field(default=1.0, ge=0)
    """The weight of the correct solution's negative log-likelihood."""
    learning_rate: float = Field(default=5e-5, gt=0, le=1)
    """The optimizer's initial learning rate."""


class IrpoReport(TrainingReport, frozen=True):
    """The result of `train_irpo`."""

    base_model: str
    rounds: list[RoundMetrics]
    """The held-out accuracy of `cot` before training and after each round."""
    usage: Usage
    """The usage of all sampling and evaluation."""


def train_irpo(
    source: TableInput,
    out: str | Path,
    options: IrpoOptions | None = None,
    *,
    model: str | None = None,
    config: Config | str | Path | None = None,
    solution_column: str | None = None,
    seed: int = 0,
    progress: bool = True,
    on_round: Callable[[RoundMetrics], None] = lambda _: None,
    **source_keywords: Unpack[SourceKeywords],
) -> IrpoReport:
    """Train a LoRA adapter to prefer the model's correct solutions. Repeating the call resumes it.

    Args:
        source: A file path, a benchmark name, or an iterable of rows. The rows need gold answers.
        out: The output directory, which receives the last round's adapter and `training.json`.
        options: The hyperparameters. None selects the defaults.
        model: The model to train: `hf:OWNER/REPO`, a model or adapter directory, or a name in `config`.
        config: A config, or the path of its TOML file.
        solution_column: The column of worked solutions. None detects it by name.
        seed: The seed for holding out questions, sampling and training.
        progress: Whether to show progress on standard error.
        on_round: Receives the metrics of each round, starting with round 0, the untrained model.
        **source_keywords: The fields of `QuestionSource`, which select and parse the rows.

    Returns:
        The row counts, the metrics of each round, and the total usage.

    Raises:
        InputError: The rows or the model cannot be used, the first round yields no preference pair, or
            `out` holds a run with other settings.
        AntmootError: Every question failed, or the training diverged or ran out of GPU memory.
    """
    options, base_model = options or IrpoOptions(), BaseModelSpec.from_name(model, config)
    question_source = QuestionSource(source, **source_keywords)
    table = open_questions(question_source, training=True, solution_column=solution_column)
    table = sample(table, question_source.limit, seed) if question_source.limit else table
    training, held_out = hold_out(filter_gradable_rows(table), options.held_out, seed)
    with wrap_read_errors(table.name):
        extractor = ExampleExtractor(table, question_source.columns, solution_column)
        solutions = {
            row.index: example.reply
            for row in training
            if (example := extractor.extract_example(row)) and example.has_reasoning
        }
    settings = {
        "questions": [table.fingerprint, hashlib.sha256(json.dumps(solutions).encode()).hexdigest()],
        "model": [base_model.source, *base_model.identity],
        **options.model_dump(exclude={"rounds"}),  # A resumed run may add rounds.
        "seed": seed,
    }
    with require_extra("train", "adapters"):
        from antmoot.training.adapters.trainer import CHECKPOINT_DIRECTORY, AdapterTrainer, release_memory

    with lock_directory(out) as directory:
        check_run_settings(directory, settings, has_started=any(directory.glob("round-*/*/journal.jsonl")))
        sampler = _Sampler(options, seed, progress)
        initial_grades = sampler.grade_questions(base_model, held_out, directory / "round-0")
        rounds = [RoundMetrics.from_grades(0, 0, initial_grades, initial_grades)]
        on_round(rounds[0])
        for round_number in range(1, options.rounds + 1):
            round_directory = directory / f"round-{round_number}"
            pairs = sampler.sample_pairs(base_model, training, solutions, round_directory, round_number)
            if not pairs:
                break
            if not (round_directory / ADAPTER_CONFIG_FILE).exists():
                trainer = AdapterTrainer(base_model, options, round_directory, seed + round_number, progress)
                trainer.train_dpo(trainer.filter_usable_records(pairs), options.beta, options.alpha)
                del trainer
                release_memory()  # The sampler loads its own copy of the weights.
            shutil.rmtree(round_directory / CHECKPOINT_DIRECTORY, ignore_errors=True)
            base_model = replace(base_model, adapter=round_directory)
            grades = sampler.grade_questions(base_model, held_out, round_directory)
            rounds.append(RoundMetrics.from_grades(round_number, len(pairs), grades, initial_grades))
            on_round(rounds[-1])
        if len(rounds) == 1:
            raise InputError(
                "no question had both a correct and an incorrect solution, so there is no preference pair:"
                " use questions that the model sometimes answers correctly, or add worked solutions"
            )
        for file_name in (ADAPTER_WEIGHTS_FILE, ADAPTER_CONFIG_FILE):
            with write_atomically(directory / file_name) as partial_path:
                shutil.copyfile(directory / f"round-{rounds[-1].number}" / file_name, partial_path)
        report = IrpoReport(
            base_model=base_model.pretrained_name,
            trained_on=len(training),
            held_out=len(held_out),
            skipped_count=len(table) - len(training) - len(held_out),
            rounds=rounds,
            usage=sampler.usage,
        )
        report.save(directory)
        return report


def pair_solutions(correct: list[str], incorrect: list[str], max_pairs: int) -> list[tuple[str, str]]:
    """Pair solutions by cycling through both lists, as the paper does, but without duplicate pairs."""
    correct, incorrect = list(dict.fromkeys(correct)), list(dict.fromkeys(incorrect))
    return list(dict.fromkeys(islice(zip(cycle(correct), cycle(incorrect)), max_pairs)))


async def _build_pairs(
    row: Row, row_result: RowResult, provided_solution: str | None, max_pairs: int
) -> list[TrainingRecord]:
    question = row_result.result.question

    async def is_correct(text: str) -> bool:
        answer = await read_answer(text, question)
        return (await grade_answer(row, answer.text_with_unit if answer else None)).correct

    # A solution column may hold another model's replies, so it is graded too.
    correct = [provided_solution] if provided_solution and await is_correct(provided_solution) else []
    incorrect: list[str] = []
    # Truncated replies are excluded because they have no ending to learn.
    for text in (call.text for call in row_result.result.trace.calls if call.finish == "stop"):
        (correct if await is_correct(text) else incorrect).append(text)
    return [
        {
            "prompt": build_prompt(question),
            "chosen": build_completion(chosen),
            "rejected": build_completion(rejected),
        }
        for chosen, rejected in pair_solutions(correct, incorrect, max_pairs)
    ]


@dataclass
class _Sampler:
    """Generates solutions with the embedded backend, and accumulates their usage."""

    options: IrpoOptions
    seed: int
    progress: bool
    usage: Usage = field(default_factory=Usage)

    def grade_questions(self, spec: BaseModelSpec, table: Table, round_directory: Path) -> list[bool]:
        """Return whether the greedy answer to each row is correct."""
        run_directory = round_directory / "held-out"
        self._run_strategy(spec, table, CoT(reply_tokens=self.options.reply_tokens), run_directory, self.seed)
        return load_grades(run_directory)

    def sample_pairs(
        self,
        spec: BaseModelSpec,
        table: Table,
        solutions: dict[int, str],
        round_directory: Path,
        round_number: int,
    ) -> list[TrainingRecord]:
        """Sample solutions and pair them. `solutions` maps a row's index to its worked solution."""
        options, run_directory = self.options, round_directory / "samples"
        temperature = options.temperature if round_number <= 2 else options.late_temperature
        strategy = SC(samples=options.samples, temperature=temperature, reply_tokens=options.reply_tokens)
        self._run_strategy(spec, table, strategy, run_directory, self.seed + round_number)

        async def collect_pairs() -> list[TrainingRecord]:
            return [
                pair
                for row, row_result in zip(table, load_results(run_directory), strict=True)
                for pair in await _build_pairs(row, row_result, solutions.get(row.index), options.pairs)
            ]

        return run_blocking(collect_pairs())

    def _run_strategy(
        self, spec: BaseModelSpec, table: Table, strategy: Strategy, run_directory: Path, seed: int
    ) -> None:
        async def solve_rows() -> Usage:
            settings = spec.settings.model_dump(include={"context", "threads", "gpu_layers"})
            parallel = ceil(CONCURRENT_CALLS / (strategy.samples if isinstance(strategy, SC) else 1))
            model = await open_embedded(spec.source, adapter=spec.adapter, **settings)
            try:
                run_options = RunOptions(
                    out=run_directory, model=model, parallel=parallel, seed=seed, progress=self.progress
                )
                return await run_graded(run_options, table, strategy)
            finally:
                await model.close()

        self.usage += run_blocking(solve_rows())
