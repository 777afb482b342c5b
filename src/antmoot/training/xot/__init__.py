"""Training XoT's network by alternating self-play and fitting."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Unpack, cast

from pydantic import Field

from antmoot.answers.game24 import find_puzzle
from antmoot.batch.options import BatchKeywords, RunOptions, parse_keywords
from antmoot.batch.run_directory import check_run_settings, lock_directory
from antmoot.core.blocking import run_blocking
from antmoot.core.errors import InputError, require_extra
from antmoot.core.files import wrap_write_errors, write_atomically
from antmoot.core.strategy import Options
from antmoot.core.usage import Usage
from antmoot.evaluation.datasets import filter_gradable_rows, open_questions
from antmoot.evaluation.splits import TRAINED_ON_FILE, TrainingSetHashes, hold_out
from antmoot.strategies.xot import XoT
from antmoot.strategies.xot.network import NETWORK_FILE, load_network
from antmoot.tables import Table, sample
from antmoot.tables.source import TableInput
from antmoot.training.runs import RoundMetrics, TrainingReport
from antmoot.training.xot.self_play import Game24SelfPlay, QuestionSelfPlay, TrainingSample


class XotOptions(Options):
    """The options of `train_xot`."""

    rounds: int = Field(default=3, ge=1, le=100)
    """The number of rounds of self-play and fitting."""
    episodes: int = Field(default=300, ge=1)
    """The number of questions searched in each round."""
    simulations: int | None = Field(default=None, ge=1, le=100_000)
    """The number of MCTS simulations, as in the `xot` strategy."""
    epochs: int = Field(default=30, ge=1, le=10_000)
    """The number of passes over the samples in each round."""
    held_out: int | None = Field(default=None, ge=1)
    """The number of questions held out for the report. The default is a tenth, and at most 1,000."""


class XotReport(TrainingReport, frozen=True):
    """The `training.json` of an XoT network."""

    form: str
    """The task type that the network was trained for."""
    rounds: list[RoundMetrics]
    usage: Usage


def train_xot(  # type: ignore[misc]  # `out` is also a key of BatchKeywords.
    source: TableInput,
    out: str | Path,
    recipe: XotOptions | None = None,
    *,
    on_round: Callable[[RoundMetrics], None] = lambda _: None,
    **keywords: Unpack[BatchKeywords],
) -> XotReport:
    """Train the policy and value network of `xot`. Repeating an interrupted call resumes it.

    Args:
        source: A file path, a benchmark name, or an iterable of questions.
        out: The output directory, which `XoT(network=...)` then loads.
        recipe: The training options.
        on_round: A callback that receives the held-out metrics of each round, starting with round 0.
        **keywords: The fields of `QuestionSource` and `RunOptions`, such as `rows`, `model` and `seed`.

    Returns:
        The report, which is also written to `training.json` in `out`.

    Raises:
        InputError: The source mixes task types or is too small, every search has the same reward,
            or `out` belongs to another run.
        AntmootError: A total limit stopped the training.
    """
    recipe = recipe or XotOptions()
    question_source, run_options = parse_keywords(source, cast(BatchKeywords, keywords))
    table = open_questions(question_source, training=True)
    if question_source.limit is not None:
        table = sample(table, question_source.limit, run_options.seed)
    training, held_out = hold_out(filter_gradable_rows(table), recipe.held_out, run_options.seed)
    self_play = _create_self_play(table, run_options)
    with require_extra("train", "XoT's networks"):
        from antmoot.training.xot.trainer import fit_network

    async def run_rounds(directory: Path) -> list[RoundMetrics]:
        xot, samples = XoT(simulations=recipe.simulations), list[TrainingSample]()
        initial_grades = await self_play.grade_rows(held_out, xot, directory / "round-0" / "held-out")
        rounds = [RoundMetrics.from_grades(0, 0, initial_grades, initial_grades)]
        on_round(rounds[0])
        for number in range(1, recipe.rounds + 1):
            round_directory = directory / f"round-{number}"
            round_directory.mkdir(exist_ok=True)
            questions = sample(training, recipe.episodes, run_options.seed + number)
            samples += await self_play.collect_samples(questions, xot, round_directory / "searches")
            if len({training_sample.reward for training_sample in samples}) < 2:
                raise InputError("every search had the same reward, so there is nothing to learn from")
            if not (round_directory / NETWORK_FILE).exists():
                fit_network(
                    self_play.task_type, self_play.action_count, samples, recipe.epochs, run_options.seed
                ).save(round_directory)
            xot = XoT(simulations=recipe.simulations, network=round_directory)
            grades = await self_play.grade_rows(held_out, xot, round_directory / "held-out")
            rounds.append(RoundMetrics.from_grades(number, len(samples), grades, initial_grades))
            on_round(rounds[-1])
        network = load_network(xot.network, self_play.task_type)
        assert network
        network.save(directory)
        return rounds

    with lock_directory(out) as output_directory:
        settings = {
            "questions": table.fingerprint,
            "seed": run_options.seed,
            **recipe.model_dump(exclude={"rounds"}),
        }
        has_started = any(output_directory.glob(f"round-*/{NETWORK_FILE}"))
        check_run_settings(output_directory, settings, has_started=has_started)
        rounds = run_blocking(run_rounds(output_directory.resolve()))
        report = XotReport(
            trained_on=len(training),
            held_out=len(held_out),
            skipped_count=len(table) - len(training) - len(held_out),
            form=self_play.task_type,
            rounds=rounds,
            usage=self_play.usage,
        )
        hashes_path = output_directory / TRAINED_ON_FILE
        with wrap_write_errors(hashes_path), write_atomically(hashes_path) as partial_path:
            partial_path.write_text(TrainingSetHashes.from_rows(training).model_dump_json(), "utf-8")
        report.save(output_directory)
        return report


def _create_self_play(table: Table, options: RunOptions) -> Game24SelfPlay | QuestionSelfPlay:
    puzzle_flags = {bool(find_puzzle(replace(row.question, kind="text"))) for row in table}
    if len(puzzle_flags) > 1:
        raise InputError(f"{table.name} mixes games of 24 with other questions: a network has one task type")
    return Game24SelfPlay(options) if puzzle_flags.pop() else QuestionSelfPlay(options)
