import json

import pytest

import antmoot
from antmoot import SC, Budget, InputError, ModelError, Reply, Strategy, Usage
from antmoot.core.errors import FatalError
from antmoot.evaluation.datasets import open_questions, uses_f1
from antmoot.reasoning.attempts import attempt
from antmoot.tables import QuestionSource
from tests.support.arithmetic_questions import (
    make_adding_model,
    make_solution,
    make_sum_questions,
    parse_number,
)
from tests.support.scripted import ScriptedModel, get_last_prompt


def set_call_durations(directory, seconds):
    path = directory / "journal.jsonl"
    entries = [json.loads(line) | {"seconds": seconds} for line in path.read_text().splitlines()]
    path.write_text("".join(json.dumps(entry) + "\n" for entry in entries))


def test_evaluate_counts_failed_rows_and_excludes_rows_without_gold(tmp_path):
    def script(request):
        if (number := parse_number(get_last_prompt(request))) == 0:
            raise ModelError("refused")
        return "Answer: 7" if number == 1 else make_solution(get_last_prompt(request))

    rows = make_sum_questions(5)
    rows[4]["answer"] = ""
    rows.append({"question": "What is 1 divided by 0?", "answer": "N/A"})
    rows.append({"question": "Not text: \ud800", "answer": "1"})
    evaluation = antmoot.evaluate(rows, "cot", model=(model := ScriptedModel(script)), out=tmp_path)
    cot = evaluation.comparison.strategies["cot"]
    assert (cot.questions, cot.accuracy, cot.failed) == (5, 0.4, 2)
    assert evaluation.status.warnings == {"rows with no gold answer or no question were left out: 2"}
    assert not any(row["answer"] in str(model.requests) for row in rows[1:4])
    assert evaluation.report.is_file()


def test_shared_calls_are_sent_once_and_charged_to_each_strategy(tmp_path):
    strategies = antmoot.sweep(["sc"], {"samples": [1, 4, 8]})
    evaluation = antmoot.evaluate(
        make_sum_questions(3), strategies, model=(model := make_adding_model()), out=tmp_path
    )
    all_metrics = evaluation.comparison.strategies.values()
    assert len(model.requests) == evaluation.status.spent.calls == 3 * 8
    assert [metrics.calls for metrics in all_metrics] == [1, 4, 8]
    assert len({metrics.completion_tokens / metrics.calls for metrics in all_metrics}) == 1


def test_strategy_order_rotates_between_rows(tmp_path):
    antmoot.evaluate(
        make_sum_questions(4),
        ["cot", SC(samples=1)],
        model=(model := make_adding_model()),
        out=tmp_path,
        parallel=1,
    )
    assert [request.temperature for request in model.requests[::2]] == [0, 0.7, 0, 0.7]


class Chains(Strategy):
    async def solve(self, run):
        async def run_chain(length):
            return [await attempt(run, temperature=1) for _ in range(length)]

        await run.map(run_chain, [1, 3, 2])
        return await attempt(run)


def test_strategy_name_can_be_overridden(tmp_path):
    class Named(Chains):
        name = "three chains"

    evaluation = antmoot.evaluate(
        make_sum_questions(1), [Chains(), Named()], model=make_adding_model(), out=tmp_path
    )
    assert list(evaluation.comparison.strategies) == ["chains", "three chains"]


def test_replayed_duration_follows_critical_path(tmp_path):
    strategies = ["cot", "sc", Chains()]
    antmoot.evaluate(make_sum_questions(2), strategies, model=make_adding_model(), out=tmp_path / "a")
    set_call_durations(tmp_path / "a", 1000)
    replayed = antmoot.evaluate(
        make_sum_questions(2),
        strategies,
        model=make_adding_model(),
        out=tmp_path / "b",
        replay=tmp_path / "a",
    )
    assert replayed.status.spent.calls == 0
    assert [round(metrics.seconds, -3) for metrics in replayed.comparison.strategies.values()] == [
        1000,
        1000,
        4000,
    ]


def test_replayed_call_respects_timeout(tmp_path):
    antmoot.evaluate(make_sum_questions(1), "cot", model=make_adding_model(), out=tmp_path / "a")
    set_call_durations(tmp_path / "a", 1000)
    options = {"out": tmp_path / "b", "replay": tmp_path / "a", "budget": Budget(seconds=0.01)}
    [row] = antmoot.evaluate(make_sum_questions(1), "cot", model=make_adding_model(), **options)
    assert (row.result.stop, row.grade.correct) == ("timeout", False)


def test_rows_then_split_then_limit_select_questions(tmp_path):
    def select_indexes(name, **options):
        rows = antmoot.evaluate(
            make_sum_questions(40),
            "cot",
            model=make_adding_model(),
            out=tmp_path / name,
            rows=slice(10, 30),
            **options,
        )
        return {row.index for row in rows}

    train, test = select_indexes("a", split="train"), select_indexes("b", split="test")
    assert (len(train), len(test), train | test) == (4, 16, set(range(10, 30)))
    assert len(select_indexes("c", split="test", limit=5) & test) == 5


def test_game24_check_verifies_and_grades(tmp_path):
    (data := tmp_path / "24.csv").write_text("Rank,Puzzles\n1,1 2 3 4\n2,1 1 1 8\n")
    model = ScriptedModel(lambda _: "Answer: 1 * 2 * 3 * 4")
    valid, invalid = antmoot.evaluate("game24", SC(samples=2), data=data, model=model, out=tmp_path / "out")
    assert (valid.grade.correct, valid.result.verified) == (True, True)
    assert (invalid.grade.correct, invalid.result.stop) == (False, "check_failed")


def test_hotpotqa_reports_exact_match_and_f1(tmp_path):
    row = {"question": "Where is it?", "answer": "north wales", "context": [["Map", ["It is there."]]]}
    (data := tmp_path / "dev.json").write_text(json.dumps([row]))
    model = ScriptedModel(lambda _: "Answer: Wales")
    evaluation = antmoot.evaluate("hotpotqa", "cot", data=data, model=model, out=tmp_path / "out")
    cot = evaluation.comparison.strategies["cot"]
    assert (cot.exact_match, cot.f1) == (0, pytest.approx(2 / 3))


@pytest.mark.parametrize(
    ("source", "data", "title", "kind"),
    [
        ("sets/gsm8k", None, "gsm8k", "number"),
        ("gsm8k", "sets", "gsm8k", "number"),
        ("sets/gsm8k/test.jsonl", None, "test.jsonl", None),
        ("sets/math", None, "math500", "math"),
        ("MATH-500", "sets", "math500", "math"),
        ("sets/math/math500.jsonl", None, "math500", "math"),
        ("sets/mmlu/test", None, "mmlu", "choice"),
        ("sets/hops.jsonl", None, "hotpotqa", "text"),
        ("sets/puzzles.csv", None, "game24", "text"),
        ("arc", None, "arc", "choice"),
    ],
)
def test_open_questions_identifies_local_benchmark(tmp_path, monkeypatch, source, data, title, kind):
    monkeypatch.chdir(tmp_path)
    for name, content in {
        "sets/gsm8k/test.jsonl": {"question": "2 + 2?", "answer": "#### 4"},
        "sets/math/math500.jsonl": {"problem": "2 + 2?", "solution": "4", "level": 1, "unique_id": "a"},
        "sets/mmlu/test/sums_test.csv": "2 + 2?,3,4,5,6,B",
        "sets/hops.jsonl": {"question": "Who?", "answer": "Al", "context": [], "supporting_facts": []},
        "sets/puzzles.csv": "Rank,Puzzles,Solved rate\n1,1 2 3 4,99%",
        "arc/test.jsonl": {"question": "2 + 2?", "choices": ["3", "4"], "answerKey": "B"},
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content if isinstance(content, str) else json.dumps(content))
    table = open_questions(QuestionSource(source, data=data))
    [row] = table
    assert (table.name, uses_f1(table), bool(row.check)) == (title, title == "hotpotqa", title == "game24")
    assert row.check or (None if row.has_table_kind else row.question.kind) == kind


def test_report_includes_choices(tmp_path):
    rows = [{"question": "Legs of an ant?", "choices": ["four", "half a dozen"], "answer": "B"}]
    evaluation = antmoot.evaluate(rows, "cot", model=ScriptedModel(lambda _: "Answer: B"), out=tmp_path)
    assert '["four","half a dozen"]' in evaluation.report.read_text("utf-8")


def test_stopped_run_writes_partial_report(tmp_path):
    def script(request):
        if parse_number(get_last_prompt(request)) == 3:
            raise FatalError("the server is gone")
        return make_solution(get_last_prompt(request))

    with pytest.raises(FatalError):
        antmoot.evaluate(make_sum_questions(9), "cot", model=ScriptedModel(script), out=tmp_path, parallel=1)
    cot = json.loads((tmp_path / "comparison.json").read_text())["strategies"]["cot"]
    assert (cot["questions"], cot["missing"], cot["accuracy"]) == (3, 6, 1)


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("gsm9k", {}, "neither a file nor a benchmark"),
        ("gsm8k", {"sheet": "one"}, "fixed format"),
        (make_sum_questions(2), {"data": "copy"}, "benchmark's name"),
        (make_sum_questions(2), {"baseline": "sc"}, "not among"),
        (make_sum_questions(2), {"rows": slice(2, 9)}, "none is in that range"),
        (["No gold here?"], {}, "gold"),
    ],
)
def test_invalid_input_is_rejected_before_any_write(tmp_path, source, options, message):
    with pytest.raises(InputError, match=message):
        antmoot.evaluate(source, "cot", model=make_adding_model(), out=tmp_path / "out", **options)
    assert not list(tmp_path.iterdir())


def test_cache_hits_from_other_strategies_are_not_credited(tmp_path):
    cached_prompts = set()

    def reply_with_cache(request):
        cached = 1000 if request.messages in cached_prompts else 200
        cached_prompts.add(request.messages)
        usage = Usage(calls=1, prompt_tokens=1000, cached_tokens=cached, completion_tokens=10)
        return Reply(make_solution(get_last_prompt(request)), usage)

    evaluation = antmoot.evaluate(
        make_sum_questions(3), ["cot", SC(samples=2)], model=ScriptedModel(reply_with_cache), out=tmp_path
    )
    assert [metrics.computed_tokens for metrics in evaluation.comparison.strategies.values()] == [810, 820]


def test_row_of_totals_is_not_counted_as_wrong(tmp_path):
    (path := tmp_path / "sums.csv").write_text("question,answer\nWhat is 1 + 1?,2\nWhat is 3 - 1?,2\n,4\n")
    evaluation = antmoot.evaluate(
        path, "cot", model=ScriptedModel(lambda _: "Answer: 2"), out=tmp_path / "run"
    )
    assert evaluation.comparison.strategies["cot"].accuracy == 1
    assert evaluation.status.warnings == {"rows with no gold answer or no question were left out: 1"}
