"""Training a gate, from rows to a directory that strategies load."""

import json
import random
import re
from collections import Counter

import pytest

import antmoot
from antmoot import AntmootError, Budget, InputError, MoT, Reply
from antmoot.backends.embeddings import LocalEncoder
from antmoot.core.usage import Price, Usage
from antmoot.strategies.auto import Auto
from antmoot.training.gate import train_gate
from antmoot.training.gate.auto_fit import Wish
from tests.support.fake_experts import EXPERTS, make_model, make_pool, make_questions
from tests.support.scripted import HashingEmbedder, ScriptedModel, get_last_prompt

SMALL_TREES = {"depth": 1, "branch": 1, "shared_depth": 1, "shared_branch": 1, "rephrase": False, "k_max": 2}
MOT_OPTIONS = {"experts": EXPERTS, **SMALL_TREES}


@pytest.fixture(autouse=True)
def use_hashing_embedder(monkeypatch):
    monkeypatch.setattr(LocalEncoder, "encode", HashingEmbedder.embed)


def run_training(out, rows, strategies, models, **options):
    return train_gate(rows, strategies, out=out / "gate", model=models, progress=False, **options)


def count_requests(models):
    return sum(len(model.requests) for model in models)


def evaluate_live(trained, strategies, models):
    held_out, out = trained.directory / "collection/held_out.jsonl", trained.directory.with_name("live")
    return antmoot.evaluate(held_out, strategies, model=models, out=out, progress=False)


def assert_metrics_match(metric_row, evaluation, name):
    scores = evaluation.comparison.strategies[name]
    assert (metric_row.accuracy, metric_row.cost) == pytest.approx((scores.accuracy, scores.cost))


def test_auto_held_out_metrics_match_live_evaluation(tmp_path):
    models = make_pool()
    trained = run_training(
        tmp_path, make_questions(160), "auto", models, options={"methods": "decompose", "varied": 2}
    )
    metrics = trained.assessment.strategies["auto"]
    efforts = {effort: Auto(gate=trained.directory, effort=effort) for effort in ("medium", "low", "high")}
    evaluation = evaluate_live(trained, efforts, models)
    for metric_row, effort in zip(metrics.rows, efforts, strict=False):
        assert_metrics_match(metric_row, evaluation, effort)
    confidences = [row.result.confidence for row in evaluation if row.strategy == "medium"]
    simulated_total = sum(confidence * count for confidence, _, count in metrics.calibration)
    assert simulated_total == pytest.approx(sum(confidences), rel=1e-4)  # A collection rounds text overlaps.
    assert (metrics.training_count, len(metrics.held_out), metrics.baseline_name) == (120, 40, "large alone")
    assert metrics.rows[0].cost < metrics.rows[-1].cost / 2


def make_sampling_model(name, accuracy, price):
    """Return a model whose n-th sample for a question is the same in every run, regardless of the seed.

    It writes programs on request. On a third of the questions, most of its replies are truncated.
    """
    sample_counts = Counter()

    def script(request):
        text = get_last_prompt(request)
        number = int(re.findall(r"are (\d+) and", text)[-1])
        is_program = "Python" in "".join(message.content for message in request.messages)
        sample_counts[number] += bool(request.temperature)
        rng = random.Random(f"{name} {number} {is_program} {request.temperature and sample_counts[number]}")
        if number % 3 == 0 and rng.random() < 0.8:
            usage = Usage(calls=1, prompt_tokens=20, completion_tokens=50).with_cost(Price(price, price))
            return Reply("Add them, one by", usage, "length")
        answer = number + 1000 + (0 if rng.random() < accuracy else rng.randint(1, 4))
        reasoning = f"Add them{', one by one' * rng.randint(0, 30)}.\nAnswer: {answer}"
        return f"```python\nprint({answer})\n```" if is_program else reasoning

    return ScriptedModel(script, name, price=Price(price, price))


@pytest.mark.parametrize("accuracies", [[0.6], [0.6, 0.8]])
def test_auto_simulation_matches_live_run_with_samples_programs_and_truncation(tmp_path, accuracies):
    def make_models():
        return [
            make_sampling_model(f"model{index}", accuracy, 1 + index)
            for index, accuracy in enumerate(accuracies)
        ]

    options = {"methods": "sample+program", "samples": 4}
    wish = Wish(accuracy=1) if len(accuracies) > 1 else None
    trained = run_training(tmp_path, make_questions(120), "auto", make_models(), options=options, wish=wish)
    metrics = trained.assessment.strategies["auto"]
    evaluation = evaluate_live(trained, {"auto": Auto(gate=trained.directory)}, make_models())
    assert_metrics_match(metrics.rows[0], evaluation, "auto")
    results = [row.result for row in evaluation]
    simulated_total = sum(confidence * count for confidence, _, count in metrics.calibration)
    assert simulated_total == pytest.approx(sum(result.confidence or 0 for result in results), rel=1e-4)
    assert {"sample", "program"} <= {call.purpose for result in results for call in result.trace.calls}
    # A search whose replies are all truncated ends at the strongest model's second. The fit limits the other.
    failed_searches = [
        [call.model for call in result.trace.calls]
        for result in results
        if all(call.finish == "length" for call in result.trace.calls)
    ]
    assert {models.count(make_models()[-1].name) for models in failed_searches} == {2}


def test_evaluation_excludes_training_questions(tmp_path):
    models = make_pool()
    trained = run_training(tmp_path, make_questions(20), "auto", models, options={"varied": 0})
    strategies, held_out = (
        ["cot", Auto(gate=trained.directory)],
        trained.assessment.strategies["auto"].held_out,
    )
    evaluation = antmoot.evaluate(
        make_questions(22), strategies, model=models, out=tmp_path / "all", progress=False
    )
    assert {row.index for row in evaluation} == {*held_out, 20, 21}
    assert "rows that trained the gate or network were left out: 15" in evaluation.status.warnings
    training_rows = [row for index, row in enumerate(make_questions(20)) if index not in held_out]
    with pytest.raises(InputError, match="trained on every chosen row"):
        antmoot.evaluate(training_rows, strategies, model=models, out=tmp_path / "none")


def test_mot_gate_selects_specialists_and_metrics_match_live_evaluation(tmp_path):
    model = make_model("one", 0.4, 1)
    trained = run_training(tmp_path, make_questions(100), "mot", model, options=MOT_OPTIONS)
    gated, similar, random_row, *_ = trained.assessment.strategies["mot"].rows
    assert gated.accuracy > max(similar.accuracy, random_row.accuracy) + 0.2
    options = {key: value for key, value in MOT_OPTIONS.items() if key != "k_max"} | {"debate": False}
    strategies = {
        "gated": MoT(gate=trained.directory, debate=False),
        "similar": MoT(knowledge=trained.directory / "knowledge.jsonl", k_max=2, verifier="judge", **options),
    }
    evaluation = evaluate_live(trained, strategies, model)
    assert_metrics_match(gated, evaluation, "gated")
    assert_metrics_match(similar, evaluation, "similar")


def test_examples_exclude_current_and_held_out_questions(tmp_path):
    model, rows = make_model("one", 0.8), make_questions(24)
    trained = run_training(
        tmp_path, rows, "mot", model, options=MOT_OPTIONS | {"examples": 50}, paraphrases=2
    )
    metrics = trained.assessment.strategies["mot"]
    held_out = [rows[index]["question"] for index in metrics.held_out]
    assert (metrics.training_count, len(held_out)) == (2 * 18, 6)
    prompts = [get_last_prompt(request).partition("Now solve:") for request in model.requests]
    example_prompts = [
        (examples, question.split("\n\n")[1]) for examples, separator, question in prompts if separator
    ]
    assert sum(question.startswith("Tell me: ") for _, question in example_prompts) >= 18
    for examples, question in example_prompts:
        assert not any(text in examples for text in [question.removeprefix("Tell me: "), *held_out])
    assert not any(text in before for before, _, _ in prompts if "Rewrite" in before for text in held_out)


def test_examples_use_row_solution_or_correct_reply(tmp_path):
    rows = [
        row | {"solution": "By hand, it is easy." * (index % 2)}
        for index, row in enumerate(make_questions(40))
    ]
    trained = run_training(tmp_path, rows, "mot", make_model("one", 0.5), options=MOT_OPTIONS)
    examples = list(map(json.loads, (trained.directory / "knowledge.jsonl").read_text().splitlines()))
    assert all(example["solution"].endswith(f"\nAnswer: {example['answer']}") for example in examples)
    assert {example["solution"][:7] for example in examples} == {"By hand", "Add the"}


def test_gate_stores_copy_of_user_knowledge_file(tmp_path):
    knowledge_path, model = tmp_path / "examples.csv", make_model("one", 0.5)
    knowledge_path.write_text("question,answer,explanation\nHow many plums are 2 and 3?,5,Count them all.\n")
    trained = run_training(
        tmp_path, make_questions(20), "mot", model, options=MOT_OPTIONS | {"knowledge": knowledge_path}
    )
    knowledge_path.unlink()
    model.requests.clear()
    antmoot.solve(
        make_questions(21)[-1]["question"], MoT(gate=trained.directory, early_stop=False), model=model
    )
    assert "How many plums are 2 and 3?\nCount them all.\nAnswer: 5" in get_last_prompt(model.requests[0])


def test_estimate_precedes_calls_and_later_models_make_one_draft(tmp_path):
    models, lines = make_pool(), []
    trained = run_training(
        tmp_path,
        make_questions(20),
        "auto",
        models,
        log=lambda line: lines.append((line, count_requests(models))),
    )
    before = "\n".join(line for line, calls in lines if not calls)
    assert f"auto, on 20 questions: {trained.assessment.spent.calls} calls" in before
    assert "large: 20 calls" in before
    assert "The limit is $5" in before
    assert [len(model.requests) for model in models] == [140, 20, 20]


def test_budget_spans_stages_and_resumptions_without_repeating_calls(tmp_path):
    def train_with_limit(out, model, tokens):
        options = MOT_OPTIONS | {"auto.samples": 1, "reply_tokens": 200}
        return run_training(
            out, make_questions(40), (), model, options=options, total=Budget(tokens=tokens)
        ).assessment

    complete, model = (
        train_with_limit(tmp_path / "complete", make_model("one", 0.6), 10**7),
        make_model("one", 0.6),
    )
    with pytest.raises(AntmootError, match=r"only \d of 40 .* max-total-tokens"):
        train_with_limit(tmp_path, model, 5000)
    assert not (tmp_path / "gate/gate.json").exists()
    auto_only = train_with_limit(tmp_path, model, 35_000)
    assert list(auto_only.strategies) == ["auto"]
    assert "not trained for mot" in auto_only.warnings[0]
    assert not any("Your role" in get_last_prompt(request) for request in model.requests)
    partial = train_with_limit(tmp_path, model, limit := complete.spent.tokens - 10_000)
    assert partial.spent.tokens <= limit
    assert 20 <= partial.strategies["mot"].training_count < complete.strategies["mot"].training_count
    resumed = train_with_limit(tmp_path, model, 10**7)
    assert resumed.strategies == complete.strategies
    assert (
        resumed.spent.calls == len(model.requests) <= complete.spent.calls + 3
    )  # A limit can truncate a reply.


def test_default_budget_skips_unaffordable_mot(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    models = [make_model("small", 0.6, 0.1), make_model("large", 0.9, 8)]
    trained = train_gate(make_questions(40), model=models, options={"varied": 0}, progress=False)
    assert (list(trained.assessment.strategies), count_requests(models)) == (["auto"], 80)
    assert "mot, which needs 40" in trained.assessment.warnings[0]
    assert trained.directory.parent.name == "antmoot-runs"


def test_new_target_makes_no_calls_and_new_rows_make_only_their_calls(tmp_path):
    models, drafts = make_pool(), {"varied": 0}
    run_training(tmp_path, make_questions(40), "auto", models, options=drafts)
    retrained = run_training(
        tmp_path, make_questions(40), "auto", models, options=drafts, wish=Wish(cost=1e-9)
    )
    assert count_requests(models) == 120
    assert "the target is not met on the training questions" in retrained.assessment.warnings[0]
    assert (
        run_training(tmp_path, make_questions(50), "auto", models, options=drafts).assessment.spent.calls
        == count_requests(models)
        == 150
    )


def test_changed_price_is_refitted_without_new_calls(tmp_path):
    def train_and_get_costs(model):
        trained = run_training(
            tmp_path, make_questions(20), (), model, options=MOT_OPTIONS | {"methods": "draft"}
        )
        return [metrics.rows[-1].cost for metrics in trained.assessment.strategies.values()]

    mistyped, corrected = make_model("one", 0.6, 0.01), make_model("one", 0.6, 0.1)
    assert [10 * cost for cost in train_and_get_costs(mistyped)] == pytest.approx(
        train_and_get_costs(corrected)
    )
    assert not corrected.requests


def test_unpriced_runs_do_not_hide_cost_of_priced_runs():
    runs = [Usage(calls=1, prompt_tokens=9), Usage(calls=1, prompt_tokens=9, cost=3)]
    assert Budget(cost=5).subtract_runs(runs) == Budget(cost=2)


def test_ungradable_rows_are_excluded_and_rare_kind_stays_untrained(tmp_path):
    unusable_rows = [
        {"question": antmoot.Question("Write a poem about the sea.", kind="open"), "answer": "Waves"},
        {"question": "How many more?", "answer": ""},
        {"question": "How many fewer?", "answer": "N/A"},
        {"question": "How many pots and pans are 5?", "choices": ["6", "1005"], "answer": "B"},
        {"question": make_questions(1)[0]["question"].upper(), "answer": "1000"},
    ]
    lines = []
    trained = run_training(
        tmp_path, make_questions(24) + unusable_rows, "auto", make_model("one", 0.6), log=lines.append
    )
    assert lines[1].startswith("Excluded: 1 open-ended")
    assert lines[1].endswith("2 with no gold answer, 1 repeated.")
    assert "untrained on choice" in trained.assessment.warnings[0]
    assert json.loads((trained.directory / "gate.json").read_text())["policies"][0]["kinds"] == ["number"]


@pytest.mark.parametrize(
    ("rows", "strategies", "options", "message"),
    [
        (make_questions(19), (), {}, "at least 20 gradable"),
        (make_questions(1) * 50, (), {}, "has 1; left out: 49 repeated"),
        (
            [row | {"answer": "7"} for row in make_questions(30)],
            (),
            {},
            "every gold answer in questions is '7'",
        ),
        (make_questions(30), "sc", {}, "auto or mot, not for 'sc'"),
        (make_questions(30), "auto", {"options": {"mot.depth": 1}}, "no option 'mot.depth'"),
        (make_questions(30), "auto", {"options": {"methods": "judge"}}, "cannot be replayed"),
        (make_questions(30), "auto", {"paraphrases": 1}, "paraphrases=1 applies only to mot"),
        (make_questions(30), "mot", {"wish": Wish(accuracy=0.9)}, "applies only to auto"),
        (make_questions(30), "auto", {"wish": Wish(cost=0.01)}, "in tokens per question"),
        (make_questions(30), "auto", {"total": Budget(cost=1)}, "no price for one"),
        (make_questions(30), "auto", {"seed": -1}, "cannot be negative"),
    ],
)
def test_invalid_input_is_rejected_before_any_call(tmp_path, rows, strategies, options, message):
    model = make_model("one", 0.5)
    with pytest.raises(InputError, match=message):
        run_training(tmp_path, rows, strategies, model, **options)
    assert not model.requests
    assert not (tmp_path / "gate").exists()


def test_price_is_required_for_all_models_or_none_and_may_be_zero(tmp_path):
    models = [make_model("local", 0.7), make_model("large", 0.9, 5)]
    with pytest.raises(InputError, match="no price for local"):
        run_training(tmp_path, make_questions(20), "auto", models)
    models[0].price = type(models[1].price)(0, 0)
    assert (
        run_training(tmp_path, make_questions(20), "auto", models).assessment.strategies["auto"].unit
        == "dollars"
    )


@pytest.mark.parametrize(("accuracy", "message"), [(0, "was wrong on all"), (1, "was correct on all")])
def test_uniform_grades_produce_no_gate_and_stop_collection(tmp_path, accuracy, message):
    model = make_model("one", accuracy)
    with pytest.raises(AntmootError, match=message):
        run_training(tmp_path, make_questions(20), (), model, options=MOT_OPTIONS | {"methods": "draft"})
    assert len(model.requests) == 20
    assert [path.name for path in (tmp_path / "gate").iterdir()] == ["collection"]


def test_directory_with_other_files_is_rejected(tmp_path):
    (tmp_path / "gate").mkdir()
    (tmp_path / "gate/report.html").write_text("mine")
    with pytest.raises(InputError, match="new or empty directory"):
        run_training(tmp_path, make_questions(20), "auto", make_pool())


def test_run_does_not_resume_when_explicit_default_overrides_gate_option(tmp_path):
    model = make_model("one", 0.5)
    gate = run_training(tmp_path, make_questions(20), "mot", model, options=MOT_OPTIONS).directory

    def run_and_get_options(out, **options):
        [row] = antmoot.run(make_questions(1), MoT(gate=gate, **options), model=model, out=tmp_path / out)
        return row.result.options

    assert "depth" not in run_and_get_options("first")
    with pytest.raises(InputError, match="other settings"):
        run_and_get_options("first", depth=2)
    assert (
        run_and_get_options("second", depth=2)["depth"]
        == run_and_get_options("second", depth=2)["depth"]
        == 2
    )
    with pytest.raises(InputError, match="other settings"):
        run_and_get_options("second")
