import itertools
import json
from functools import reduce
from operator import getitem
from unittest.mock import Mock

import pytest

from antmoot import Auto, Budget, InputError, ModelError, Question, Reply, Usage
from antmoot.backends.embedded import DEFAULT_MODEL
from antmoot.reasoning.gate_file import MANIFEST_FILE
from tests.strategies.auto.support import QUESTION, make_answering_model, write_gate
from tests.support.scripted import ScriptedModel, get_last_prompt, get_purposes, reply_in_sequence, solve_with


async def test_auto_is_default_and_stops_when_two_attempts_agree():
    model = make_answering_model(42, 42)
    result = await solve_with(model, QUESTION, None)
    assert (result.strategy, result.answer, result.stop) == ("auto", "42", "confident")
    assert [request.temperature for request in model.requests] == [0, 0.7]
    first, second = (note.data["beliefs"][0]["probability"] for note in result.trace.notes)
    assert first < second == result.confidence
    assert result.details["calibrated"] is False


async def test_auto_continues_after_disagreement():
    result = await solve_with(make_answering_model(1, 2, 3, 2), QUESTION, "auto")
    assert (result.answer, result.usage.calls) == ("2", 4)


async def test_lower_effort_stops_sooner():
    results = [
        await solve_with(make_answering_model(*range(40)), QUESTION, Auto(effort=effort))
        for effort in ("low", "medium", "high")
    ]
    low, medium, high = (result.usage.calls for result in results)
    assert low < medium < 8 < high < 24
    assert results[1].stop == "hopeless" and results[1].confidence < 0.2


async def test_false_equation_loses_tie():
    script = reply_in_sequence("So 6 * 7 = 48.\nAnswer: 48", "So 6 * 7 = 42.\nAnswer: 42")
    result = await solve_with(script, QUESTION, Auto(attempts=2))
    assert result.answer == "42"
    assert result.trace.notes[0].data["faults"] == ["a false equation"]


@pytest.mark.parametrize(("cheap", "expected_calls"), [((42, 42), 0), ((41, 42), 1)])
async def test_strong_model_is_called_only_on_disagreement(cheap, expected_calls):
    models = [make_answering_model(*cheap, name="cheap"), make_answering_model(42, name="strong")]
    result = await solve_with(models, QUESTION, "auto")
    assert (result.answer, [len(model.requests) for model in models]) == ("42", [2, expected_calls])


async def test_failing_cheap_model_is_skipped():
    models = [
        ScriptedModel(reply_in_sequence(ModelError("down")), name="cheap"),
        make_answering_model(42, 42, name="strong"),
    ]
    result = await solve_with(models, QUESTION, "auto")
    assert result.answer == "42" and result.warnings


async def test_low_confidence_answer_is_withheld_with_or_without_budget():
    for budget, stop in [(Budget(), "unsure"), (Budget(calls=2), "max_calls")]:
        result = await solve_with(
            make_answering_model(*range(9)), QUESTION, Auto(min_confidence=0.8), budget=budget
        )
        assert (result.answer, result.stop) == (None, stop)
        assert result.confidence < 0.8


async def test_cheap_model_thinking_does_not_stop_search():
    def reply_with_thinking(request):
        return Reply(f"Answer: {request.seed}", Usage(calls=1, completion_tokens=900), thinking="Easy.")

    models = [ScriptedModel(reply_with_thinking, name="cheap"), make_answering_model(42, 42, name="strong")]
    assert (await solve_with(models, QUESTION, "auto")).answer == "42"


@pytest.mark.parametrize("finish", ["length", "refusal"])
async def test_model_is_unavailable_after_two_unfinished_replies(finish):
    result = await solve_with(lambda _: Reply("", Usage(calls=1), finish), QUESTION, "auto")
    assert (result.answer, result.usage.calls) == (None, 2)


async def test_duplicate_long_sample_produces_warning():
    result = await solve_with(lambda _: "Count the eggs. " * 30 + "\nAnswer: 4", QUESTION, "auto")
    assert "ignoring temperature" in result.warnings[0]


async def test_duplicate_long_record_produces_no_warning():
    question = Question("Extract.", kind="json", json_schema={"type": "object"})
    result = await solve_with(lambda _: f'{{"quote": "{"Count the eggs. " * 30}"}}', question, "auto")
    assert result.usage.calls > 1 and not result.warnings


async def test_untrained_policy_does_not_prefer_integers():
    result = await solve_with(make_answering_model(2.5, 3), "How many hours does it take?", Auto(attempts=2))
    assert result.answer == "2.5"


async def test_timeout_returns_posterior_confidence():
    delays = itertools.chain([0, 0], itertools.repeat(60))
    model = make_answering_model(1, 2, latency=lambda _: next(delays))
    result = await solve_with(model, QUESTION, "auto", budget=Budget(seconds=1))
    assert result.stop == "timeout"
    assert result.confidence == result.trace.notes[-1].data["beliefs"][0]["probability"] < 0.5


async def test_agreement_does_not_stop_search_with_check():
    result = await solve_with(
        make_answering_model(1, 1, 1, 1, 7), QUESTION, "auto", check=lambda answer: answer == "7"
    )
    assert (result.answer, result.stop, result.usage.calls) == ("7", "verified", 5)


async def test_open_question_makes_one_direct_call():
    model = ScriptedModel(lambda _: "Hello!")
    result = await solve_with(model, "hello", Auto(effort="high"))
    assert (result.answer, result.stop, result.confidence) == ("Hello!", "chat", None)
    assert [message.content for request in model.requests for message in request.messages] == ["hello"]


@pytest.mark.parametrize(("sentence_count", "expected"), [(12, (1, "chat")), (1, (2, "confident"))])
async def test_long_prose_under_fixed_prompt_is_not_sampled_again(sentence_count, expected):
    reply = "The empire declined for many reasons. " * sentence_count
    result = await solve_with(
        lambda _: reply, Question("Why did Rome fall?", kind="text", is_prompt_fixed=True), "auto"
    )
    assert (result.usage.calls, result.stop) == expected


async def test_width_sends_concurrent_attempts():
    model = make_answering_model(42, 42, 42, latency=lambda _: 0.01)
    await solve_with(model, QUESTION, Auto(width=3))
    assert model.max_in_flight == 3


async def test_ant_continues_attempt_with_recurring_answer():
    model = make_answering_model(1, 2, 2, 2, prefills=True)
    result = await solve_with(model, QUESTION, Auto(methods="sample+ant", effort="high", attempts=4))
    assert get_purposes(result) == ["sample", "sample", "sample", "ant"]
    assert model.requests[-1].prefill in ("1. Count them.\n", "2. Count them.\n")
    assert result.trace.notes[-1].data["parent"] in [call.path for call in result.trace.calls[1:3]]


async def test_judge_compares_two_closely_ranked_answers():
    model = make_answering_model(1, 2, 2)
    result = await solve_with(model, QUESTION, Auto(methods="draft+quote+judge"))
    assert (get_purposes(result), result.answer) == (["draft", "quote", "judge"], "2")
    assert "Answer: 1" in get_last_prompt(model.requests[2]) and "Answer: 2" in get_last_prompt(
        model.requests[2]
    )


async def test_partial_wave_does_not_stop_search():
    result = await solve_with(
        make_answering_model(1, 2, 2), QUESTION, Auto(methods="draft+quote+judge", width=3)
    )
    assert (get_purposes(result), result.answer) == (["draft", "quote", "judge"], "2")


async def test_program_runs_in_sandbox():
    result = await solve_with(lambda _: "```python\nprint(6 * 7)\n```", QUESTION, Auto(methods="program"))
    assert result.answer == "42"


@pytest.mark.parametrize("response", [{"A": 0.02, "B": 0.98}, "B"])
async def test_glance_reads_label_probabilities_or_letter(response):
    result = await solve_with(
        lambda _: response, Question("Which floats?", ["iron", "cork"]), Auto(methods="glance")
    )
    assert result.answer == "B"


async def test_inapplicable_methods_are_rejected():
    with pytest.raises(InputError, match="glance"):
        await solve_with(make_answering_model(1), QUESTION, Auto(methods="glance"))


async def test_gate_is_calibrated_only_for_its_question_kinds(tmp_path):
    auto = Auto(gate=write_gate(tmp_path, none_logit=0))
    covered_result = await solve_with(make_answering_model(42), QUESTION, auto)
    assert (covered_result.usage.calls, covered_result.details["calibrated"]) == (1, True)
    uncovered_result = await solve_with(
        make_answering_model("Oslo", "Oslo"), "Which city is Norway's capital?", auto
    )
    assert (uncovered_result.usage.calls, uncovered_result.details["calibrated"]) == (2, False)
    assert uncovered_result.warnings == [
        "the gate is not used for text questions: it was trained on number questions"
    ]


async def test_early_abort_applies_to_at_most_two_replies(tmp_path):
    def script(request):
        text = "In base two, 1 + 1 = 10.\n"
        return Reply(text, Usage(calls=1), "abandoned") if request.should_abort else f"{text}Answer: 10"

    result = await solve_with(script, QUESTION, Auto(gate=write_gate(tmp_path, early_abort=True)))
    assert result.answer == "10"
    assert [call.finish for call in result.trace.calls[:3]] == ["abandoned", "abandoned", "stop"]


async def test_gate_with_other_models_or_version_is_rejected(tmp_path):
    auto = Auto(gate=write_gate(tmp_path))
    with pytest.raises(InputError, match=r"scripted.*other"):
        await solve_with(make_answering_model(1, name="other"), QUESTION, auto)
    (newer_directory := tmp_path / "newer_directory").mkdir()
    (newer_directory / MANIFEST_FILE).write_text(json.dumps({"version": 99, "models": []}))
    with pytest.raises(InputError, match="format"):
        await solve_with(make_answering_model(1), QUESTION, Auto(gate=newer_directory))


def make_town_question(repeats):
    towns = [f"Town {name}: {'A quiet place. ' * repeats}" for name in "ABCDEFGH"]
    return Question("Who founded Tarn?", context=[*towns, "Tarn: founded by Venn."])


async def test_skim_is_greedy_and_then_sampled():
    model = make_answering_model(*["Venn"] * 5, name=DEFAULT_MODEL)
    result = await solve_with(model, make_town_question(40), Auto(methods="skim"))
    assert (result.answer, set(get_purposes(result)), result.details["calibrated"]) == (
        "Venn",
        {"skim"},
        False,
    )
    assert [request.temperature for request in model.requests[:2]] == [0, 0.7]
    assert (
        "founded by Venn" in get_last_prompt(model.requests[0])
        and get_last_prompt(model.requests[0]).count("Town") == 3
    )


@pytest.mark.parametrize("name", ["other", DEFAULT_MODEL])
async def test_full_context_is_used_by_default(name):
    model = make_answering_model(*["Venn"] * 9, name=name)
    await solve_with(model, make_town_question(40), "auto")
    assert all(get_last_prompt(request).count("Town") == 8 for request in model.requests)


@pytest.mark.parametrize("printed", ["3 * 1.1", "True", "None", "[3, 1.1]", "print", "float('inf')"])
async def test_invalid_program_output_is_not_ranked(printed):
    script = reply_in_sequence("3 * 1.1 = 3.3\nAnswer: 3.30", f"print({printed})")
    result = await solve_with(script, "What is 3 times 1.1?", Auto(methods="draft+program"))
    assert [belief["answer"] for belief in result.trace.notes[-1].data["beliefs"]] == ["3.30"]
    assert "print" not in result.reasoning


async def test_invalid_program_output_is_not_fallback_answer():
    result = await solve_with(reply_in_sequence("print(None)"), QUESTION, Auto(methods="program"))
    assert (result.answer, result.stop) == (None, "no_answer")


@pytest.mark.parametrize(
    ("prose", "printed", "answers"),
    [
        ("10/3", "10 / 3", {"10/3"}),
        ("-10/3", "-1 - 7 / 3", {"-10/3"}),
        ("3.33", "10 / 3", {"3.33", "10/3"}),
        ("355/113", "3.141592653589793", {"355/113", "3.14159265359"}),
    ],
)
async def test_program_float_matches_exact_fraction_but_not_rounded_value(prose, printed, answers):
    script = reply_in_sequence(f"Answer: {prose}", f"print({printed})")
    result = await solve_with(script, "What is 10 divided by 3?", Auto(methods="draft+program"))
    assert {belief["answer"] for belief in result.trace.notes[-1].data["beliefs"]} == answers


async def test_sandbox_start_failure_affects_only_program(monkeypatch):
    monkeypatch.setattr("pydantic_monty.AsyncMonty", Mock(side_effect=RuntimeError("no worker")))
    result = await solve_with(
        reply_in_sequence("Answer: 4", "print(4)"), QUESTION, Auto(methods="draft+program")
    )
    assert result.answer == "4" and "sandbox did not start" in result.warnings[0]


@pytest.mark.parametrize("section", [(), ("policies", 0), ("policies", 0, "moves", 0)])
async def test_gate_with_unknown_key_is_rejected(tmp_path, section):
    path = write_gate(tmp_path) / MANIFEST_FILE
    manifest = json.loads(path.read_text())
    reduce(getitem, section, manifest)["misspelled"] = 1
    path.write_text(json.dumps(manifest))
    with pytest.raises(InputError, match="misspelled"):
        await solve_with(make_answering_model(1), QUESTION, Auto(gate=tmp_path))
