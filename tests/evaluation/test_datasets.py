"""For training, a benchmark name never selects the test questions that `antmoot eval` uses."""

import json
from pathlib import Path

import huggingface_hub
import pytest

from antmoot import InputError
from antmoot.cli import main
from antmoot.evaluation.benchmarks import BENCHMARKS, TRAINING_SETS
from antmoot.evaluation.datasets import open_questions
from antmoot.tables import QuestionSource

FILES = {
    "sets/gsm8k/test.jsonl": {"question": "Test?", "answer": "#### 1"},
    "sets/gsm8k/train.jsonl": {"question": "Training?", "answer": "#### 2"},
    "sets/math/math500.jsonl": {"problem": "Test?", "solution": r"\boxed{1}"},
    "sets/math/train.jsonl": {"problem": "Training?", "solution": r"\boxed{2}"},
    "sets/mmlu/test/art_test.csv": "Test?,3,4,5,6,B",
    "sets/mmlu/val/art_val.csv": "Training?,3,4,5,6,B",
    "sets/arc/test.jsonl": {"question": "Test?", "choices": ["3", "4"], "answerKey": "B"},
    "sets/game24/24.csv": "Rank,Puzzles\n1,1 2 3 4\n2,4 4 6 8",
}


@pytest.fixture(autouse=True)
def _write_datasets(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, content in FILES.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(content if isinstance(content, str) else json.dumps(content))


def open_training_texts(source, data=None, rows=None):
    table = open_questions(QuestionSource(source, data=data, rows=rows), training=True)
    return [row.question.text for row in table]


@pytest.mark.parametrize(
    ("source", "data"), [("gsm8k", "sets"), ("sets/gsm8k", None), ("MATH-500", "sets"), ("sets/mmlu", None)]
)
def test_name_or_directory_selects_training_set(source, data):
    assert open_training_texts(source, data) == ["Training?"]


def test_download_fetches_training_set(monkeypatch):
    def download_file(_repository, file, **_):
        return "sets/gsm8k/train.jsonl" if "train" in file else "sets/gsm8k/test.jsonl"

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download_file)
    assert open_training_texts("gsm8k") == ["Training?"]
    assert not any(
        {*benchmark.files} & {*BENCHMARKS[name].files} for name, benchmark in TRAINING_SETS.items()
    )


def test_test_set_requires_explicit_file_or_rows():
    assert (
        open_training_texts("gsm8k", "sets/gsm8k/test.jsonl")
        == open_training_texts("sets/gsm8k/test.jsonl")
        == ["Test?"]
    )
    assert len(open_training_texts("game24", "sets", slice(1))) == 1
    with pytest.raises(InputError, match="game24 has only test questions: choose some with --rows"):
        open_training_texts("game24", "sets")


@pytest.mark.parametrize("command", ["gate", "expert", "irpo", "xot"])
def test_train_commands_do_not_fall_back_to_test_set(command, capsys):
    assert main(["train", command, "arc", "--data", "sets", "--out", "out"]) == 2
    assert "holds no training questions of arc" in capsys.readouterr().err
