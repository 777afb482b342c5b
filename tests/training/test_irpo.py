"""`antmoot train irpo`, on a tiny random model."""

# ruff: noqa: F811 - the fixture is imported

import gc
import json
import math
import weakref

import pytest

from antmoot import AntmootError, InputError
from antmoot.batch.results import load_results
from antmoot.cli import main
from antmoot.training.adapters.config import BaseModelSpec, LoraOptions
from antmoot.training.adapters.dataset import build_completion
from antmoot.training.adapters.expert import train_expert
from antmoot.training.adapters.irpo import IrpoOptions, pair_solutions, train_irpo
from tests.support.tiny_model import interrupt_at, load_weights, tiny, write_adapter  # noqa: F401

SEVENS = [{"question": f"What is {n} minus {n - 7}?", "answer": 7} for n in range(10, 26)]
FAST_OPTIONS = {"rounds": 2, "samples": 4, "pairs": 1, "batch": 4, "held_out": 4, "reply_tokens": 8}


@pytest.fixture(scope="module")
def biased_config(tiny):
    """Return the path of a config whose model has an adapter that answers 8 more often than 7."""
    rows = [row | {"answer": 8 if n % 3 else 7} for n, row in enumerate(SEVENS * 3)]
    options = LoraOptions(learning_rate=0.01, batch=9, epochs=6)
    train_expert(rows, tiny.with_name("biased"), options, model=str(tiny))
    (config := tiny.with_name("models.toml")).write_text('[models.biased]\nmodel = "biased"\nthreads = 1')
    return config


def test_pair_solutions_cycles_without_duplicates():
    assert pair_solutions(["a", "b", "a"], ["x", "y", "z"], 4) == [
        ("a", "x"),
        ("b", "y"),
        ("a", "z"),
        ("b", "x"),
    ]
    assert pair_solutions(["a"], ["x", "x"], 10) == [("a", "x")]
    assert pair_solutions(["a"], [], 10) == pair_solutions([], ["x"], 10) == []


def test_loss_is_dpo_against_previous_round_plus_nll(tiny, tmp_path, monkeypatch):
    model = write_adapter(tmp_path, tiny)
    import torch
    import transformers

    from antmoot.training.adapters import trainer

    pair = {
        "prompt": [{"role": "user", "content": "Hi"}],
        "chosen": build_completion("Answer: 7"),
        "rejected": build_completion("No"),
    }
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny)
    start = len(tokenizer.apply_chat_template(pair["prompt"], add_generation_prompt=True)["input_ids"])
    tokens = torch.tensor([tokenizer.apply_chat_template(pair["prompt"] + pair["chosen"])["input_ids"]])
    likelihood_loss = model(tokens, labels=tokens.index_fill(1, torch.arange(start), -100)).loss.item()

    logs = []
    monkeypatch.setattr(
        trainer._ProgressCallback, "on_log", lambda *_, **details: logs.append(details["logs"])
    )
    adapter_trainer = trainer.AdapterTrainer(
        BaseModelSpec.from_name(str(tmp_path), None), LoraOptions(), tmp_path, 0, progress=False
    )
    adapter_trainer.train_dpo([pair], beta=0.1, alpha=0.5)
    assert logs[0]["loss"] == pytest.approx(math.log(2) + 0.5 * likelihood_loss, abs=1e-3)


def test_train_irpo_command_improves_accuracy_without_sampling_held_out_rows(biased_config, tmp_path, capsys):
    file, out = tmp_path / "sevens.json", tmp_path / "out"
    file.write_text(json.dumps(SEVENS))
    options = [
        f"-o{key}={value}" for key, value in (FAST_OPTIONS | {"rounds": 1, "learning_rate": 0.003}).items()
    ]
    model = ["-m", "biased", "--config", str(biased_config)]
    assert main(["train", "irpo", str(file), "--out", str(out), *model, "--json", *options]) == 0
    before, after = json.loads(capsys.readouterr().out)["rounds"]
    assert before["accuracy"] <= 0.25 and after["accuracy"] == 1
    sampled, evaluated = (
        {row.index for row in load_results(out / "round-1" / run)} for run in ("samples", "held-out")
    )
    assert (len(sampled), len(evaluated), sampled & evaluated) == (12, 4, set())
    assert load_weights(out) == load_weights(out / "round-1")


def test_interrupted_second_round_resumes_to_same_adapter(biased_config, tmp_path, monkeypatch):
    def run_training(name):
        return train_irpo(
            SEVENS, tmp_path / name, IrpoOptions(**FAST_OPTIONS), model="biased", config=biased_config
        )

    uninterrupted_report = run_training("uninterrupted")
    first_round = math.ceil(uninterrupted_report.rounds[1].sample_count / FAST_OPTIONS["batch"])
    steps = interrupt_at(first_round + 2, monkeypatch)
    with pytest.raises(KeyboardInterrupt):
        run_training("resumed")
    assert run_training("resumed").rounds == uninterrupted_report.rounds
    assert steps[first_round : first_round + 3] == [1, 2, 2]
    assert (
        load_weights(tmp_path / "resumed")
        == load_weights(tmp_path / "uninterrupted")
        != load_weights(tmp_path / "resumed/round-1")
    )


def test_trained_weights_are_freed_before_sampling(biased_config, tmp_path, monkeypatch):
    from antmoot.training.adapters import irpo, trainer

    weights, is_retained = [], []
    load_model, open_embedded = trainer.AdapterTrainer._load_model, irpo.open_embedded

    def load_and_track_model(adapter_trainer):
        model = load_model(adapter_trainer)
        weights.append(weakref.ref(model.get_input_embeddings()))
        return model

    def open_and_check_weights(*args, **settings):
        is_retained.append(any(weight() is not None for weight in weights))
        return open_embedded(*args, **settings)

    monkeypatch.setattr(trainer.AdapterTrainer, "_load_model", load_and_track_model)
    monkeypatch.setattr(irpo, "open_embedded", open_and_check_weights)
    gc.disable()
    try:
        train_irpo(
            SEVENS,
            tmp_path,
            IrpoOptions(**FAST_OPTIONS | {"rounds": 1}),
            model="biased",
            config=biased_config,
        )
    finally:
        gc.enable()
    assert weights and is_retained == [False] * 3


def test_worked_solution_provides_pair_without_correct_sample(biased_config, tmp_path):
    rows, options = (
        [row | {"answer": 99} for row in SEVENS],
        IrpoOptions(**FAST_OPTIONS | {"rounds": 1, "samples": 2}),
    )
    with pytest.raises(InputError, match="no preference pair"):
        train_irpo(rows, tmp_path / "bare", options, model="biased", config=biased_config)
    report = train_irpo(
        [row | {"solution": "Guess."} for row in rows],
        tmp_path / "worked",
        options,
        model="biased",
        config=biased_config,
    )
    assert report.rounds[1].sample_count > 6


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ({"answer": 99, "response": "A guess.\nAnswer: 5"}, "no preference pair"),
        ({"context": "Far too long. " * 5000}, "every question failed"),
    ],
)
def test_train_irpo_reports_missing_pairs_and_failed_runs(biased_config, tmp_path, cells, message):
    rows, options = [row | cells for row in SEVENS], IrpoOptions(**FAST_OPTIONS | {"rounds": 1, "samples": 2})
    with pytest.raises(AntmootError, match=message):
        train_irpo(rows, tmp_path, options, model="biased", config=biased_config)
