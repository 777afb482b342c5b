"""Planning of an experiment's runs. Inputs are validated here, before any model call."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Literal

from antmoot.batch.inputs import get_input_paths, hash_path
from antmoot.batch.options import RunKeywords
from antmoot.batch.run_directory import DEFAULT_RUNS_DIRECTORY, get_default_directory
from antmoot.config import Config
from antmoot.core.errors import InputError
from antmoot.core.strategy import Strategy
from antmoot.evaluation.benchmarks import BENCHMARKS, resolve_benchmark_name
from antmoot.evaluation.datasets import open_questions
from antmoot.papers.experiments import Experiment, get_experiment
from antmoot.tables.source import QuestionSource, SourceKeywords

DEFAULT_OUTPUT_DIRECTORY = DEFAULT_RUNS_DIRECTORY / "papers"
BENCHMARK_PLACEHOLDER = "{benchmark}"
TRAIN_GATE_HINT = (
    "run `antmoot train gate TRAINING_FILE -s mot --out gate` with the same models, and add --gate gate"
)


@dataclass(frozen=True)
class PlannedRun:
    """One call of `evaluate`."""

    benchmark: str
    """The name of the questions in claims and in the report."""
    source: str
    data: str | None
    """The path of the benchmark's local copy."""
    strategies: dict[str, Strategy]
    models: Sequence[str]
    directory: Path


@dataclass(frozen=True)
class ExperimentPlan:
    """An experiment with the user's settings for it."""

    name: str
    output_directory: Path = DEFAULT_OUTPUT_DIRECTORY
    sources: Sequence[str] = ()
    """Benchmark names, benchmark directories or files. If empty, the paper's benchmarks are used."""
    models: Sequence[str] = ()
    config: Config = field(default_factory=Config)
    replay: Sequence[Path] = ()
    options: Mapping[str, object] = field(default_factory=dict)
    """Strategy options, with keys of the form `STRATEGY.KEY`."""
    gate: Path | None = None
    irpo_model: str | None = None
    split: Literal["train", "test"] | None = None
    source_keywords: SourceKeywords = field(default_factory=SourceKeywords)
    """Keywords for `evaluate`. `data` is resolved for each benchmark."""
    run_keywords: RunKeywords = field(default_factory=RunKeywords)
    """Keywords for `evaluate`. The fields above override theirs, and `total` is divided among the runs."""

    @cached_property
    def experiment(self) -> Experiment:
        return get_experiment(self.name)

    @property
    def strategy_options(self) -> dict[str, object]:
        """`options`, with `gate` as an option of `mot`."""
        return {**self.options, **({"mot.gate": self.gate} if self.gate else {})}

    def build_runs(self) -> list[PlannedRun]:
        """Validate the plan, read every benchmark, and return the runs."""
        self._validate()
        requested_sources = self.sources or self.experiment.benchmarks
        sources = list(
            dict.fromkeys(resolve_benchmark_name(source) or source for source in requested_sources)
        )
        data_paths = self._resolve_data_paths(sources)
        runs: list[PlannedRun] = []
        for source in sources:
            data = data_paths.get(source)
            questions = replace(QuestionSource(source, **self.source_keywords), data=data)
            table = open_questions(questions)
            # A benchmark's directory or file gets the benchmark's name, unless another source has that name.
            used_names = {*sources, *(run.benchmark for run in runs)}
            benchmark = table.name if table.name in BENCHMARKS.keys() - used_names else source
            for strategies, models in self._build_strategy_groups(benchmark, table.name):
                directory = self._get_run_directory(source, table.fingerprint, strategies, models)
                runs.append(PlannedRun(benchmark, source, data, strategies, models, directory))
        return runs

    def _validate(self) -> None:
        name, experiment = self.name, self.experiment
        if experiment.gate == "needed" and not self.gate:
            raise InputError(f"{name} requires a trained gate: {TRAIN_GATE_HINT}")
        if experiment.requires_pool and len(set(self.models)) < 2:
            raise InputError(f"{name} requires at least 2 different models: repeat -m, weakest first")
        if self.gate and experiment.gate == "unused":
            raise InputError(f"{name} does not accept --gate")
        if self.irpo_model and not experiment.includes_irpo:
            raise InputError(f"{name} does not accept --irpo")
        strategy_names = list(dict.fromkeys(variant.strategy for variant in experiment.variants))
        for key in self.options:
            if key.rpartition(".")[0] not in strategy_names:
                raise InputError(
                    f"option {key!r} must have the form STRATEGY.KEY, "
                    f"with a strategy of {name}: {', '.join(strategy_names)}"
                )

    def _resolve_data_paths(self, sources: Sequence[str]) -> dict[str, str]:
        """Return the path of the local copy for each source that `data` applies to."""
        if not (data := self.source_keywords.get("data")):
            return {}
        # If no source is a benchmark name, `data` goes to all of them, so that `open_questions` rejects it.
        benchmarks = [source for source in sources if source in BENCHMARKS] or sources
        if len(benchmarks) > 1 and not _contains_multiple_benchmarks(Path(data)):
            raise InputError(
                f"--data {data} is a copy of a single benchmark: select that benchmark with -b, "
                "or pass a directory with a subdirectory for each benchmark"
            )
        return {benchmark: _expand_placeholder(data, benchmark) for benchmark in benchmarks}

    def _build_strategy_groups(
        self, benchmark: str, table_name: str
    ) -> Iterator[tuple[dict[str, Strategy], Sequence[str]]]:
        """Yield the strategies and models of each run. IRPO has a separate run, since its model differs."""
        options = {key: _expand_placeholder(value, benchmark) for key, value in self.strategy_options.items()}
        strategies: dict[str, Strategy] = {}
        for variant in self.experiment.variants:
            strategies |= variant.build_strategies(table_name, options, self.config)
        yield strategies, self.models
        if self.irpo_model:
            yield {"irpo": strategies["cot"]}, [_expand_placeholder(self.irpo_model, benchmark)]

    def _get_run_directory(
        self, source: str, fingerprint: str, strategies: Mapping[str, Strategy], models: Sequence[str]
    ) -> Path:
        """Return a directory named by a hash of all settings that affect the results.

        The runs on one source are siblings and replay each other's journals, so a larger `limit` pays only
        for the new questions.
        """
        parameters = [
            self.source_keywords.get("rows"),
            self.split,
            self.source_keywords.get("limit"),
            self.run_keywords.get("seed"),
            self.run_keywords.get("base_url"),
            self.run_keywords.get("budget"),
            *self.config.experts,
            *self.config.ants,
        ]
        settings = {
            "questions": fingerprint,
            "models": list(models),
            "strategies": {name: strategy.model_dump(mode="json") for name, strategy in strategies.items()},
            "files": list(map(hash_path, get_input_paths(strategies.values()))),
            "setup": list(map(str, parameters)),
        }
        source_directory = self.output_directory / "-".join(re.findall(r"\w+", Path(source).name))
        return source_directory / get_default_directory(self.name, settings).name


def _expand_placeholder(template: object, benchmark: str) -> str:
    return str(template).replace(BENCHMARK_PLACEHOLDER, benchmark)


def _contains_multiple_benchmarks(data: Path) -> bool:
    """Check that `data` has a path per benchmark. Otherwise one test.jsonl would be read for all of them."""
    return BENCHMARK_PLACEHOLDER in str(data) or any(
        resolve_benchmark_name(child.name) for child in data.expanduser().glob("*")
    )
