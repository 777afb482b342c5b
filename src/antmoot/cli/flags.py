"""Declarations of the flags that several commands share."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from typer import Option


class AnswerKind(StrEnum):
    number = "number"
    math = "math"
    choice = "choice"
    text = "text"
    open = "open"
    code = "code"


class EffortLevel(StrEnum):
    none = "none"
    low = "low"
    medium = "medium"
    high = "high"


class SplitName(StrEnum):
    train = "train"
    test = "test"


def get_strategy_names() -> list[str]:
    from antmoot.strategies import STRATEGY_NAMES

    return list(STRATEGY_NAMES)


def declare_strategy_flag(help_text: str) -> Any:
    """Declare `--strategy`, with shell completion of its values."""
    return Option("-s", "--strategy", metavar="NAME", help=help_text, autocompletion=get_strategy_names)


# Models and strategies
ModelsFlag = Annotated[
    list[str] | None,
    Option(
        "-m",
        "--model",
        metavar="MODEL",
        help="Use this model: hf:OWNER/REPO[:QUANT], a .gguf file, a directory, PROVIDER/NAME, or a name in "
        "the config or at --base-url. Repeat the flag to build a pool, weakest model first. "
        "The default is SmolLM3-3B, run in-process.",
    ),
]
BaseUrlFlag = Annotated[
    str | None,
    Option("--base-url", metavar="URL", help="Send requests to the OpenAI-compatible server at this URL."),
]
ConfigFlag = Annotated[
    Path | None, Option("--config", metavar="FILE", help="Read models and experts from this TOML file.")
]
ConcurrencyFlag = Annotated[
    int | None, Option("--concurrency", min=1, help="Limit the number of concurrent requests to each server.")
]
StrategyFlag = Annotated[
    str | None,
    declare_strategy_flag(
        "Use this strategy, or your own as MODULE:NAME. `antmoot strategies` lists them. The default is auto."
    ),
]
OptionsFlag = Annotated[
    list[str] | None,
    Option("-o", "--option", metavar="KEY=VALUE", help="Set a strategy option. Repeat the flag for several."),
]
GateFlag = Annotated[
    Path | None,
    Option("--gate", metavar="DIR", help="Use the gate that `antmoot train gate` wrote to this directory."),
]
VerifierFlag = Annotated[
    str | None,
    Option(
        "--verifier",
        metavar="VERIFIER",
        help="Score candidates with judge, signals, a directory from `antmoot train verifier`, "
        "a function score(question, text) as MODULE:NAME, or a model in the config.",
    ),
]
ReasoningEffortFlag = Annotated[
    EffortLevel | None,
    Option("--reasoning-effort", help="Set how much a reasoning model thinks. By default auto chooses."),
]

# The task
SystemFlag = Annotated[
    str | None, Option("--system", metavar="TEXT|@FILE", help="Send this system prompt with every question.")
]
TemplateFlag = Annotated[
    str | None,
    Option(
        "--template",
        metavar="TEXT|@FILE",
        help="Build each question from this text, in which {column} is replaced by the row's cell.",
    ),
]
LabelFlag = Annotated[
    list[str] | None,
    Option("--label", metavar="LABEL", help="Allow this label as the answer. Repeat the flag for each."),
]
LabelsFileFlag = Annotated[
    Path | None,
    Option("--labels", metavar="FILE", help="Read the labels from this file: one per line, or a JSON list."),
]
SchemaFlag = Annotated[
    Path | None,
    Option("--schema", metavar="FILE", help="Answer with JSON that conforms to this JSON Schema."),
]
CheckFlag = Annotated[
    str | None,
    Option(
        "--check", metavar="MODULE:NAME", help="Accept only answers for which this function returns True."
    ),
]
KeyFlag = Annotated[
    str | None,
    Option(
        "--key", metavar="MODULE:NAME", help="Count answers as equal if this function returns equal values."
    ),
]

# Budgets
MaxCallsFlag = Annotated[
    int | None, Option("--max-calls", help="Limit the model requests per question, including retries.")
]
MaxTokensFlag = Annotated[
    int | None, Option("--max-tokens", help="Limit the sum of prompt and completion tokens per question.")
]
MaxCostFlag = Annotated[float | None, Option("--max-cost", help="Limit the cost per question, in dollars.")]
TimeoutFlag = Annotated[float | None, Option("--timeout", help="Limit the time per question, in seconds.")]
MaxTotalTokensFlag = Annotated[
    int | None,
    Option("--max-total-tokens", help="Limit the tokens of the entire run, including those before a resume."),
]
MaxTotalCostFlag = Annotated[
    float | None,
    Option("--max-total-cost", help="Limit the dollars of the entire run, including those before a resume."),
]

# Input
KindFlag = Annotated[
    AnswerKind | None,
    Option("--kind", help="Expect this kind of answer. By default it is detected from the question."),
]
DataFlag = Annotated[
    Path | None, Option("--data", metavar="PATH", help="Read the benchmark from this local copy.")
]
RowsFlag = Annotated[
    str | None,
    Option(
        "--rows", metavar="START:STOP", help="Select this range of rows. It is zero-based and excludes STOP."
    ),
]
SplitFlag = Annotated[
    SplitName | None, Option("--split", help="Select one part of a seeded split into 20% train and 80% test.")
]
LimitFlag = Annotated[
    int | None, Option("--limit", min=1, help="Select a seeded random sample of this many rows.")
]
EncodingFlag = Annotated[
    str, Option("--encoding", help="Decode a text file with this encoding, such as cp1252 or utf-16.")
]
SheetFlag = Annotated[str | None, Option("--sheet", metavar="NAME", help="Read this sheet of a workbook.")]
QuestionColumnFlag = Annotated[
    str | None,
    Option(
        "--question-column",
        metavar="NAME",
        help="Read questions from this column. By default it is detected.",
    ),
]
GoldColumnFlag = Annotated[
    str | None,
    Option(
        "--gold-column", metavar="NAME", help="Read gold answers from this column. By default it is detected."
    ),
]
ChoicesColumnFlag = Annotated[
    str | None,
    Option(
        "--choices-column",
        metavar="NAMES",
        help="Read choices from one column that contains a list, or from several columns, such as A,B,C.",
    ),
]
ContextColumnFlag = Annotated[
    str | None,
    Option(
        "--context-column",
        metavar="NAMES",
        help="Read context from these comma-separated columns. Pass '' to use no context.",
    ),
]

# Execution
SeedFlag = Annotated[
    int, Option("--seed", help="Set the random seed. The same seed produces the same requests.")
]
ReplayFlag = Annotated[
    list[Path] | None,
    Option(
        "--replay",
        metavar="DIR",
        help="Reuse the model calls recorded in this run directory. Repeat the flag for several.",
    ),
]
ParallelFlag = Annotated[
    int | None,
    Option(
        "--parallel", min=1, help="Process this many rows concurrently. The default depends on the model."
    ),
]
RayFlag = Annotated[
    str | None,
    Option(
        "--ray",
        metavar="[ADDRESS]",
        help="Process rows on a Ray cluster. Without ADDRESS, use a running cluster or start one.",
    ),
]

# Output
OutputDirectoryFlag = Annotated[
    Path | None,
    Option(
        "--out",
        metavar="DIR",
        help="Write to this directory, or resume the run in it. The default is under antmoot-runs.",
    ),
]
JsonFlag = Annotated[
    bool, Option("--json", help="Print one JSON document on standard output, even if the command fails.")
]
