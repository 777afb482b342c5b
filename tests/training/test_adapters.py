"""`antmoot train expert`, on a tiny random model."""

# ruff: noqa: F811 - the fixture is imported

import json
import runpy
from pathlib import Path

import pytest

from antmoot import AntmootError, InputError
from antmoot.cli import main
from antmoot.config import Config
from antmoot.evaluation.splits import hold_out
from antmoot.tables import Columns, QuestionSource, open_table
from antmoot.training.adapters.config import BaseModelSpec, LoraOptions
from antmoot.training.adapters.dataset import ExampleExtractor, build_completion, build_prompt
from antmoot.training.adapters.expert import train_expert
from tests.support.arithmetic_questions import make_sum_questions, write_sum_questions
from tests.support.tiny_model import interrupt_at, load_weights, tiny, write_adapter  # noqa: F401

ANTS = Path(__file__).parents[2] / "examples/ants"
SUM = "How many are 2 and 3?"
PROOF = "Suppose that it is.\nThat is absurd."


@pytest.mark.parametrize(
    ("row", "reply", "kind"),
    [
        ({"question": SUM, "answer": 5}, "Answer: 5", "number"),
        ({"question": SUM, "solution": "5"}, "Answer: 5", "number"),
        ({"question": SUM, "answer": "2+3 = <<2+3=5>>5\n#### 5"}, "2+3 = 5\nAnswer: 5", "number"),
        ({"question": SUM, "Rationale": "Add.", "answer": 5}, "Add.\nAnswer: 5", "number"),
        ({"question": SUM, "solution": r"So \boxed{5}."}, "So \\boxed{5}.\nAnswer: 5", "number"),
        ({"prompt": SUM, "completion": "Add.\nAnswer: 5"}, "Add.\nAnswer: 5", "number"),
        ({"question": "Which flies?", "choices": ["cod", "owl"], "answer": 1}, "Answer: B", "choice"),
        ({"question": "Is the root of 2 rational?", "solution": PROOF}, PROOF, "open"),
        ({"question": "Write a greeting.", "output": "Hello"}, "Hello", "open"),
    ],
)
def test_extract_example_formats_reply(row, reply, kind):
    table = open_table([row])
    [example] = ExampleExtractor(table, Columns(), None).extract_examples(table)
    assert (example.reply, example.question.kind) == (reply, kind)


@pytest.mark.parametrize(
    ("task", "gold", "reply"),
    [({"labels": ["bug", "billing"]}, "Bug", "bug"), ({"output": {"type": "object"}}, {"n": 2}, '{"n": 2}')],
)
def test_extract_example_teaches_a_label_or_record_as_the_whole_reply(task, gold, reply):
    table = QuestionSource([{"body": "It broke.", "answer": gold}], template="{body}", **task).open_table()
    [example] = ExampleExtractor(table, Columns(), None).extract_examples(table)
    assert example.reply == reply


def test_hold_out_keeps_duplicates_on_one_side():
    rows = make_sum_questions(30)
    table = open_table(rows + [row | {"question": row["question"].upper()} for row in rows])
    training, held_out = ({row.gold for row in split} for split in hold_out(table, 5, seed=0))
    assert (len(training), len(held_out), training & held_out) == (25, 5, set())


def test_train_expert_command_produces_usable_adapter(tiny, tmp_path, capsys):
    file, out = tmp_path / "sevens.csv", tmp_path / "sevens"
    rows = [f"What is {n} minus {n - 7}?,7\n" for n in range(7, 30)]
    file.write_text("".join(["question,answer\n", *rows, "Blank?,\n", "What is <|im_end|>?,7\n"]))
    command = ["train", "expert", str(file), "--out", str(out), "-m", str(tiny), "--json"]
    assert main([*command, "-o", "learning_rate=0.01", "-o", "batch=4", "-o", "epochs=4"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["loss_after"] < report["loss_before"] / 4
    assert (report["trained_on"], report["held_out"], report["left_out"]) == (21, 2, 2)
    assert {path.suffix for path in out.glob("[!.]*")} == {".json", ".safetensors"}

    assert main(["ask", "What is 40 minus 33?", "-m", str(out), "-s", "cot", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["answer"] == "7"
    assert main(command) == 2
    assert "other settings (learning_rate, epochs, batch)" in capsys.readouterr().err


def test_interrupted_training_resumes_to_same_adapter(tiny, tmp_path, monkeypatch):
    def run_training(name, seed=0):
        return train_expert(
            make_sum_questions(18), tmp_path / name, LoraOptions(batch=4), model=str(tiny), seed=seed
        )

    uninterrupted_report = run_training("uninterrupted")
    steps = interrupt_at(3, monkeypatch)
    with pytest.raises(KeyboardInterrupt):
        run_training("resumed")
    (partial_checkpoint := tmp_path / "resumed/checkpoints/checkpoint-3").mkdir()
    (partial_checkpoint / "trainer_state.json").write_text('{"glo')
    assert run_training("resumed") == run_training("resumed") == uninterrupted_report
    assert steps == [1, 2, 3, 3, 4, 5]
    assert load_weights(tmp_path / "resumed") == load_weights(tmp_path / "uninterrupted")
    assert run_training("other", seed=1) != uninterrupted_report


def test_prefix_sharing_preserves_loss_and_gradient(tiny, tmp_path):
    model = write_adapter(tmp_path, tiny)
    import transformers
    import trl

    from antmoot.training.adapters.prefix_sharing import enable_prefix_sharing

    tokenizer, examples = transformers.AutoTokenizer.from_pretrained(tiny), []
    table = open_table(make_sum_questions(12)[8:])
    for example in ExampleExtractor(table, Columns(), None).extract_examples(table):
        tokens = tokenizer.apply_chat_template(
            build_prompt(example.question) + build_completion(example.reply)
        )["input_ids"]
        examples.append({"input_ids": tokens, "labels": [-100] * (len(tokens) - 5) + tokens[-5:]})

    def compute_loss_and_gradients(collate):
        model.zero_grad()
        (loss := model(**(batch := collate(examples))).loss).backward()
        gradients = [weight.grad.flatten().tolist() for weight in model.parameters() if weight.requires_grad]
        return batch["input_ids"].numel(), [
            loss.item(),
            *(gradient for layer in gradients for gradient in layer),
        ]

    collate = trl.trainer.sft_trainer.DataCollatorForLanguageModeling(pad_token_id=0)
    token_count, expected = compute_loss_and_gradients(collate)
    shared_token_count, actual = compute_loss_and_gradients(
        enable_prefix_sharing(model.get_base_model().base_model, collate)
    )
    assert actual == pytest.approx(expected, abs=1e-4) and shared_token_count < token_count / 4


@pytest.mark.parametrize(
    ("rows", "keywords", "message"),
    [
        (make_sum_questions(9), {}, "needs 10 different questions"),
        (["What is 2 + 2?"] * 20, {}, "no answer or solution column"),
        (make_sum_questions(20), {"solution_column": "steps"}, "no column is named 'steps'"),
        (make_sum_questions(20), {"options": LoraOptions(held_out=20)}, "leaves none"),
        (make_sum_questions(20), {"options": LoraOptions(max_length=16)}, "raise max_length"),
        (make_sum_questions(20), {"model": "openai/gpt-4o"}, "cannot be trained"),
        ([{"question": SUM, "choices": ["4", "5"], "answer": "Z"}], {}, "none of the 2 choices"),
    ],
)
def test_train_expert_rejects_invalid_input(tiny, tmp_path, rows, keywords, message):
    with pytest.raises(InputError, match=message):
        train_expert(rows, tmp_path, **{"model": str(tiny)} | keywords)


@pytest.mark.parametrize("stage", ["__init__", "get_eval_dataloader", "training_step"])
def test_out_of_memory_error_is_reported_at_every_stage(tiny, tmp_path, monkeypatch, stage):
    import torch

    def raise_out_of_memory(*_, **__):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(f"antmoot.training.adapters.trainer.SFTTrainer.{stage}", raise_out_of_memory)
    with pytest.raises(AntmootError, match="GPU ran out of memory"):
        train_expert(make_sum_questions(20), tmp_path, model=str(tiny))


def test_nonempty_output_directory_is_not_modified(tiny, tmp_path):
    write_adapter(tmp_path, tiny)
    initial_weights = load_weights(tmp_path)
    with pytest.raises(InputError, match="new or empty"):
        train_expert(write_sum_questions(tmp_path / "sums.csv", 20), tmp_path, model=str(tiny))
    assert load_weights(tmp_path) == initial_weights


def test_ants_example_parses_each_dataset_format(tmp_path):
    options = [{"label": "A", "text": "cod"}, {"label": "B", "text": "owl"}]
    science_row = {
        "question": "Which flies?",
        "choices": ["cod", "owl"],
        "answer": 1,
        "hint": "",
        "solution": "Wings.",
    }
    science_trace = {
        "prompt": "Say.\nQuestion:\nWhich flies?\n\nChoices:\nA. cod\nB. owl\n\nReasoning:",
        "answer": "Wings.\nAnswer:B",
    }
    files = {
        "proofnet/valid.jsonl": {
            "nl_statement": "Prove it.",
            "nl_proof": f"\\begin{{proof}}\n\n{PROOF}\\end{{proof}}",
        },
        "scienceqa/rows.jsonl": science_row,
        "scienceqa/train.json": [science_trace],
        "logiqa/Eval.txt": "\nb\nOwls fly.\nWhich flies?\nA.cod\nB.owl\nC.eel\nD.ant\n",
        "commonsenseqa/train_rand_split.jsonl": {
            "answerKey": "B",
            "question": {"stem": "Which?", "choices": options},
        },
    }
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(content if isinstance(content, str) else json.dumps(content))
    runpy.run_path(ANTS / "prepare.py")["prepare"](tmp_path, tmp_path / "out")
    tables = {path.stem: open_table(path) for path in (tmp_path / "out").iterdir()}
    assert {
        ant: [example.reply for example in ExampleExtractor(table, Columns(), None).extract_examples(table)]
        for ant, table in tables.items()
    } == {
        "maths": [PROOF],
        "science": ["Wings.\nAnswer: B"] * 2,
        "logic": ["Answer: B"],
        "common-sense": ["Answer: B"],
    }

    config = Config.load(ANTS / "ants.toml")
    adapters = {Path(config.models[ant.model].adapter).name for ant in config.ants}
    assert adapters == {*tables, "task"}


def test_pretrained_name_omits_quantization():
    assert BaseModelSpec.from_name("hf:a/b:Q4_0", None).pretrained_name == "a/b"
