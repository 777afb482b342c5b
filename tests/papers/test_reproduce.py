"""`antmoot reproduce`, end to end, with scripted models."""

import json
import shutil
from pathlib import Path

import pytest

from antmoot import Config, Expert, InputError, ModelError, Reply, Usage, load_results, train_gate
from antmoot.backends.embeddings import LocalEncoder
from antmoot.cli import main
from antmoot.core.usage import Price
from antmoot.papers.experiments import EXPERIMENTS, ROLES
from tests.support.arithmetic_questions import make_sum_questions, parse_number, write_sum_questions
from tests.support.scripted import HashingEmbedder, ScriptedModel, get_reviewed_text

SMALL_SEARCH_FLAGS = {
    "aco": "-o aco.branch=2",
    "mot": "-o mot.depth=1 -o mot.shared_depth=1 -o mot.examples=0 -o mot.rephrase=false",
    "tot": "-o tot.depth=1",
    "xot": "-o xot.simulations=1",
    "bot": "-o bot.programs=false",
}
CHOICE_QUESTION = {"question": "What is 0 plus 1000?", "choices": ["1000", "1"], "answer": "A"}


def generate_reply(request):
    """Answer correctly if sampled or for an even number. Give high ratings only to correct solutions."""
    text = "\n".join(message.content for message in request.messages)
    correct_answer = (number := parse_number(text)) + 1000
    if request.labels:
        probability = 0.9 if str(correct_answer) in get_reviewed_text(request) else 0.1
        return dict.fromkeys(request.labels, 1 - probability) | {request.labels[0]: probability}
    if "Give only the final line" in text:
        return request.messages[-2].content
    return f"Answer: {correct_answer if request.temperature or number % 2 == 0 else 7}"


@pytest.fixture
def models(monkeypatch, tmp_path):
    models = {name: ScriptedModel(generate_reply, name, price=Price(1, 1)) for name in ("small", "large")}
    models["tuned"] = ScriptedModel(lambda _: "Answer: 1001", "tuned", price=Price(1, 1))

    async def open_model(name, _settings, **_keywords):
        if name not in models:
            raise InputError(f"unknown model {name!r}")
        return models[name]

    monkeypatch.setattr("antmoot.engine.open_model", open_model)
    monkeypatch.setattr(LocalEncoder, "encode", HashingEmbedder.embed)
    monkeypatch.chdir(tmp_path)
    write_sum_questions(tmp_path / "sums.csv", 20)
    return models


@pytest.fixture
def run_command(models, capsys):
    def run_command(arguments):
        return main(["reproduce", *arguments.split(), "-m", "large", "--out", "out"]), *capsys.readouterr()

    return run_command


@pytest.fixture
def run_experiment(run_command):
    def run_experiment(arguments):
        status, out, err = run_command(f"{arguments} --json")
        assert status == 0, err
        return json.loads(out)

    return run_experiment


def get_means(report, metric):
    measurements = (entry for entry in report["figures"] if entry["measure"] == metric)
    return {entry["strategy"]: entry["estimate"]["value"] for entry in measurements}


def get_statuses(report):
    return [result["verdict"] for result in report["rulings"]]


def count_requests(models):
    return sum(len(model.requests) for model in models.values())


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_every_experiment_has_data_for_each_claim(name, models, run_experiment):
    experiment, arguments = EXPERIMENTS[name], [name, "--data", "copies/{benchmark}.jsonl"]
    Path("copies").mkdir()
    for benchmark in experiment.benchmarks:
        # The second gold answer is wrong, so no strategy matches it.
        rows = (
            [CHOICE_QUESTION]
            if benchmark in ("arc", "mmlu")
            else [make_sum_questions(2)[1], make_sum_questions(4)[3] | {"answer": "5"}]
        )
        Path(f"copies/{benchmark}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    claim_benchmarks = [claim.benchmark for claim in experiment.claims if claim.benchmark]
    arguments += (
        []
        if claim_benchmarks
        else ["-b", next(benchmark for benchmark in experiment.benchmarks if benchmark != "arc")]
    )
    arguments += [
        SMALL_SEARCH_FLAGS.get(strategy, "")
        for strategy in {variant.strategy for variant in experiment.variants}
    ]
    arguments += ["-m small"] * experiment.requires_pool + ["--irpo tuned"] * experiment.includes_irpo
    arguments += ["-o aco.beta=0"] * (name == "aco-concentration")  # Otherwise all ants take one path.
    if experiment.gate == "needed":
        experts = 'experts = [{ role = "Cook" }, { role = "Sailor", model = "tuned" }]'
        Path("experts.toml").write_text(experts)
        options = {"depth": 1, "branch": 1, "shared_depth": 1, "rephrase": False}
        train_gate(
            make_sum_questions(20), "mot", out="gate", model="large", config="experts.toml", options=options
        )
        arguments += ["--gate gate --config experts.toml"]
    report = run_experiment(" ".join(arguments))
    assert set(get_statuses(report)) == {"too few questions to tell"}
    assert len({result["claim"]["says"] for result in report["rulings"]}) == len(experiment.claims)
    assert report == json.loads(Path(f"out/{name}.json").read_text("utf-8"))
    assert all(Path("out", path).is_file() for path in report["reports"])


def test_claim_status_follows_answers_and_missing_adapter_is_reported(run_command, run_experiment):
    arguments = "aco-accuracy -b sums.csv -o tot.depth=1"
    status, out, _ = run_command(arguments)
    assert (status, out.strip()) == (0, Path("out/aco-accuracy.txt").read_text("utf-8").strip())
    assert "sums.csv: holds\n    accuracy against cot: +50.0 points (" in out
    assert "sums.csv: not tested" in out and "antmoot train irpo" in out
    report = run_experiment(f"{arguments} --irpo tuned")
    assert get_means(report, "accuracy") == {"cot": 0.5, "tot": 1, "aco": 1, "irpo": 0.05}
    assert get_statuses(report) == ["holds", "too few questions to tell", "holds"]


def test_experiments_and_larger_limits_reuse_calls(models, run_experiment):
    run_experiment("aco-agreement -b sums.csv --limit 2")
    request_count = count_requests(models)
    run_experiment("aco-concentration -b sums.csv --limit 2")
    assert count_requests(models) == request_count > 0
    run_experiment("aco-concentration -b sums.csv --limit 3")
    requests = models["large"].requests
    assert (
        len(
            {
                parse_number(request.messages[-1].content)
                for request in requests[request_count:]
                if request.labels
            }
        )
        == 1
    )


def test_shares_and_efficiency_match_independent_computation(models, run_experiment):
    experts_flag = "-o mot.experts=Historian+Accountant+Geometer"
    report = run_experiment(f"mot-shares -b sums.csv --rows 0:1 -m small {experts_flag}")
    [row] = load_results(Path("out", report["reports"][0]).parent)
    small_model_tokens = sum(call.usage.tokens for call in row.result.trace.calls if call.model == "small")
    assert get_means(report, "share of experts on the strongest model") == {"mot": pytest.approx(1 / 3)}
    assert get_means(report, "share of tokens on small") == {
        "mot": small_model_tokens / row.result.usage.tokens
    }
    assert get_statuses(report) == ["not tested"] * 2

    report = run_experiment(
        f"mot-cost -b sums.csv --limit 3 {SMALL_SEARCH_FLAGS['mot']} {SMALL_SEARCH_FLAGS['tot']}"
    )
    comparison = json.loads(Path("out", report["reports"][0]).with_name("comparison.json").read_text("utf-8"))
    for metric in ("calls", "cost", "efficiency"):
        expected = {name: metrics[metric] for name, metrics in comparison["strategies"].items()}
        assert get_means(report, metric) == pytest.approx(expected)


def test_cached_prompt_is_charged_as_in_eval(models, run_experiment):
    cached_prompts = set()

    def reply_with_cache(request):
        cached = 900 * (request.messages in cached_prompts)
        cached_prompts.add(request.messages)
        return Reply("Answer: 1000", Usage(calls=1, prompt_tokens=1000, cached_tokens=cached))

    models["large"].script, models["large"].price = reply_with_cache, None
    report = run_experiment(
        f"mot-cost -b sums.csv --rows 0:1 {SMALL_SEARCH_FLAGS['mot']} {SMALL_SEARCH_FLAGS['tot']}"
    )
    directory = Path("out", report["reports"][0]).parent
    comparison = json.loads((directory / "comparison.json").read_text("utf-8"))["strategies"]
    assert get_means(report, "cost") == {
        name: metrics["computed_tokens"] / 1000 for name, metrics in comparison.items()
    }
    assert any(
        row.result.usage.computed_tokens < comparison[row.strategy]["computed_tokens"]
        for row in load_results(directory)
    )


def test_irpo_run_uses_cot_options(models, run_experiment):
    run_experiment("aco-accuracy -b sums.csv --limit 1 -o tot.depth=1 -o cot.reply_tokens=77 --irpo tuned")
    assert [request.max_tokens for request in models["tuned"].requests] == [77]


def test_different_ants_use_separate_run_directory(run_experiment):
    Path("ants.toml").write_text('ants = [{ role = "Cook" }]')
    arguments = "aco-agreement -b sums.csv --limit 1"
    assert (
        run_experiment(arguments)["reports"] != run_experiment(f"{arguments} --config ants.toml")["reports"]
    )


def test_tot_and_aco_have_equal_depth_on_math():
    _, tot, aco = (
        variant.build_strategies("math", {}, Config()) for variant in EXPERIMENTS["aco-accuracy"].variants
    )
    assert tot["tot"].depth == aco["aco"].depth == 8


def test_benchmark_directory_gets_benchmark_name_and_data_skips_files(run_experiment):
    Path("copies/math").mkdir(parents=True)
    Path("copies/math/test.jsonl").write_text(json.dumps(make_sum_questions(1)[0]))
    for arguments in ("-b copies/math", "-b math -b sums.csv --data copies"):
        report = run_experiment(f"aco-accuracy {arguments} --limit 1 -o tot.depth=1")
        row = next(
            row for row in load_results(Path("out", report["reports"][0]).parent) if row.strategy == "aco"
        )
        assert (report["rulings"][0]["benchmark"], row.result.options["depth"]) == ("math", 8)


def test_failed_rows_do_not_refute_claims(models, run_command):
    def reject_label_requests(request):
        if request.labels:
            raise ModelError("refused")
        return generate_reply(request)

    models["large"].script = reject_label_requests
    status, out, _ = run_command("aco-accuracy -b sums.csv --limit 5 -o tot.depth=1")
    assert (status, out.count("not tested")) == (1, 3)
    assert "Failed rows are excluded: tot 5, aco 5." in out


def test_edited_file_uses_new_directory_and_reuses_calls(models, run_experiment):
    arguments = "aco-agreement -b few.csv"
    write_sum_questions(Path("few.csv"), 1)
    first, request_count = run_experiment(arguments), count_requests(models)
    write_sum_questions(Path("few.csv"), 2)
    assert run_experiment(arguments)["reports"] != first["reports"]
    assert not any("What is 0 plus" in str(request) for request in models["large"].requests[request_count:])


def test_budget_and_input_flags_are_applied(models, run_experiment):
    Path("french.csv").write_text("Énoncé,Clé\nWhat is 2 plus 1000?,1002\n", "cp1252")
    input_flags = "--encoding cp1252 --question-column Énoncé --gold-column Clé"
    report = run_experiment(f"aco-agreement -b french.csv {input_flags} --max-calls 2")
    assert (get_means(report, "accuracy"), count_requests(models)) == ({"aco": 1}, 2)


def test_efficiency_is_omitted_without_correct_answers(models, run_experiment):
    models["large"].script = lambda _: "Answer: 7"
    report = run_experiment(
        f"mot-cost -b sums.csv --limit 1 {SMALL_SEARCH_FLAGS['mot']} {SMALL_SEARCH_FLAGS['tot']}"
    )
    assert (get_means(report, "efficiency"), get_statuses(report)[-1]) == ({}, "not tested")


def test_accuracy_by_iteration_grades_each_leading_path(run_experiment):
    report = run_experiment("aco-iterations -b sums.csv -o aco.beta=0 -o aco.colony=1 -o aco.iterations=4")
    rows = list(load_results(Path("out", report["reports"][0]).parent))
    curve = [get_means(report, f"accuracy after {number}")["aco"] for number in (1, 2, 3, 4)]
    paths = [(row.gold, row.result.details["leading_paths"]) for row in rows]
    assert curve == [
        sum(leaders[index]["answer"] == gold for gold, leaders in paths) / 20 for index in range(4)
    ]
    assert len(set(curve)) > 1
    assert get_statuses(report)[1] == "not tested"  # There were no later iterations.


def test_no_pheromone_variant_selects_best_path(run_experiment):
    report = run_experiment("aco-no-pheromone -b sums.csv -o aco.beta=0 -o aco.branch=2 -o aco.iterations=1")
    selected_best_path = {"aco": set(), "no pheromone": set()}
    for row in load_results(Path("out", report["reports"][0]).parent):
        [note] = (note.data for note in row.result.trace.notes if note.kind == "iteration")
        best = max(note["walks"], key=lambda walk: walk["quality"])
        selected_best_path[row.strategy].add(note["leader"] == best["leaf"])
    assert selected_best_path == {"aco": {True, False}, "no pheromone": {True}}


def test_total_budget_covers_all_benchmarks_and_run_resumes(models, run_command):
    shutil.copy("sums.csv", "more.csv")
    arguments = "aco-agreement -b sums.csv -b more.csv --limit 4 -o aco.reply_tokens=50"
    status, out, err = run_command(f"{arguments} --max-total-tokens 4000")
    entries = [json.loads(line) for path in Path("out").rglob("journal.jsonl") for line in path.open()]
    usages = [entry["usage"] for entry in entries if "state" not in entry]
    assert 2000 < sum(usage["prompt_tokens"] + usage["completion_tokens"] for usage in usages) <= 4000
    assert (status, "stopped early" in out, "unfinished" in err) == (1, True, True)
    assert run_command(arguments)[0] == 0


def test_roles_are_unique_and_repeated_ants_keep_configured_model():
    assert len({expert.role for expert in ROLES}) == len(ROLES) == 64
    config = Config(ants=[Expert(role=letter, model=f"tuned-{letter}") for letter in "abcde"])
    [science] = EXPERIMENTS["aco-mix"].variants[2].build_strategies("gsm8k", {}, config).values()
    assert science.get_model_names() == ["tuned-b"] * 5


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("mot-table", "choose from mot-accuracy"),
        ("mot-threshold -b sums.csv", "antmoot train gate"),
        ("mot-shares -b sums.csv", "repeat -m"),
        ("mot-cost -b sums.csv --gate nowhere", "nowhere"),
        ("aco-accuracy -b sums.csv --irpo nowhere", "unknown model"),
        ("mot-experts -b sums.csv --gate gate", "does not accept --gate"),
        ("mot-cost -b sums.csv --irpo tuned", "does not accept --irpo"),
        ("mot-cost -b sums.csv -b gsm9k", "neither a file nor a benchmark"),
        ("mot-cost --data sums.csv", "copy of a single benchmark"),
        ("mot-cost -b sums.csv -o depth=1", "STRATEGY.KEY"),
        ("mot-cost -b sums.csv -o mot.depth=1,2", "depth"),
        ("aco-ants -b sums.csv -o aco.colony=4", "aco.colony is fixed"),
    ],
)
def test_invalid_usage_is_rejected_before_any_request(models, run_command, arguments, message):
    status, _, err = run_command(arguments)
    assert (status, count_requests(models), message in err.splitlines()[-1]) == (2, 0, True)


def test_missing_file_of_later_benchmark_is_rejected_before_any_request(models, run_command):
    shutil.copy("sums.csv", "more.csv")
    shutil.copy("sums.csv", "solved-sums.csv")
    status, _, err = run_command("mot-cost -b sums.csv -b more.csv -o mot.knowledge=solved-{benchmark}")
    assert (status, count_requests(models), "solved-more.csv" in err) == (2, 0, True)


def test_listing_and_manual_name_every_experiment_and_claim(run_command):
    assert [line.split()[0] for line in run_command("")[1].splitlines()] == list(EXPERIMENTS)
    assert list(json.loads(run_command("--json")[1])) == list(EXPERIMENTS)
    manual = (Path(__file__).parents[2] / "benchmarks/README.md").read_text("utf-8")
    for name, experiment in EXPERIMENTS.items():
        assert f"`{name}`" in manual
        assert all(claim.statement.removesuffix(".") in manual for claim in experiment.claims)
