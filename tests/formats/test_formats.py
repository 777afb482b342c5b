"""Files that version 0.1 wrote open whole and do their job. If not, fix the reader, not the sample."""

import json
import shutil
from pathlib import Path

import pytest

import antmoot
from antmoot.answers.game24 import Puzzle
from antmoot.backends.embeddings import LocalEncoder
from antmoot.backends.journal import JournalEntry
from antmoot.backends.jsonl import read_records
from antmoot.cli import main
from antmoot.strategies.bot.templates import TemplateStore
from antmoot.training.gate.stages import Gate
from tests.formats.samples import QUESTION, STRATEGIES, Fixed, encode, make_adding_model
from tests.support.arithmetic_questions import make_sum_questions
from tests.support.fake_experts import EXPERTS, make_pool, make_questions
from tests.support.scripted import ScriptedModel


@pytest.fixture(autouse=True)
def copy_samples(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).with_name("v1"), tmp_path / "copy"))
    monkeypatch.setattr(LocalEncoder, "encode", encode)


def load_json(name):
    return json.loads(Path(name).read_bytes())


def load_json_lines(name):
    return [json.loads(line) for line in Path(name).read_bytes().splitlines()]


def assert_preserved(written, opened):
    """Assert that every stored value was loaded. A later version may add keys."""
    opened = opened.model_dump(mode="json", by_alias=True) if hasattr(opened, "model_dump") else opened
    if isinstance(written, dict):
        for key, value in written.items():
            assert_preserved(value, opened[key])
    elif isinstance(written, list):
        for pair in zip(written, opened, strict=True):
            assert_preserved(*pair)
    else:
        assert written == opened


def test_result_opens_and_renders():
    result = antmoot.Result.model_validate(load_json("result.json"))
    assert_preserved(load_json("result.json"), result)
    assert (result.answer, result.usage) == ("1001", result.trace.usage)
    assert main(["view", "result.json", "--out", "page.html", "--no-open"]) == 0
    assert QUESTION in Path("page.html").read_text("utf-8")


def test_run_results_open_with_their_traces():
    rows = {(row.index, row.strategy): row for row in antmoot.load_results("run")}
    assert len(rows) == 4
    for written in load_json_lines("run/results.jsonl"):
        row = rows[written["index"], written["strategy"]]
        del written["packed_trace"], written["result"]["trace"]
        assert_preserved(written, row)
        assert row.result.trace.usage == row.result.usage != antmoot.Usage()


def test_run_older_than_an_option_resumes_only_at_its_default():
    settings = load_json("run/run.json")
    del settings["antmoot"]["strategies"]["cot"][1]["reply_tokens"]
    Path("run/run.json").write_text(json.dumps(settings))
    antmoot.evaluate(make_sum_questions(2), STRATEGIES, model=make_adding_model(), out="run")
    changed = [antmoot.CoT(reply_tokens=9), *STRATEGIES[1:]]
    with pytest.raises(antmoot.InputError, match="other settings"):
        antmoot.evaluate(make_sum_questions(2), changed, model=make_adding_model(), out="run")


@pytest.mark.parametrize("name", ["mot", "aco"])
def test_run_older_than_the_verifier_option_resumes_with_the_judge(name):
    def answer_questions(**keywords):
        questions = make_sum_questions(2)
        return list(antmoot.run(questions, name, model=make_adding_model(), out=name, **keywords))

    expected = answer_questions(verifier="judge")
    settings = load_json(f"{name}/run.json")
    del settings["antmoot"]["strategies"][name][1]["verifier"]
    Path(name, "run.json").write_text(json.dumps(settings))
    Path(name, "results.jsonl").unlink()
    for rows in (answer_questions(), answer_questions(verifier="judge")):
        assert [row.result.usage for row in rows] == [row.result.usage for row in expected]
    with pytest.raises(antmoot.InputError, match="other settings"):
        answer_questions(verifier="signals")


def test_finished_run_resumes_without_calls():
    model, before = make_adding_model(), Path("run/results.jsonl").read_bytes()
    evaluation = antmoot.evaluate(make_sum_questions(2), STRATEGIES, model=model, out="run")
    assert [metrics.accuracy for metrics in evaluation.comparison.strategies.values()] == [1, 1]
    assert (model.requests, evaluation.status.spent.calls) == ([], 6)
    assert Path("run/results.jsonl").read_bytes() == before


def test_journal_replays_with_no_new_call():
    path, model = Path("calls/journal.jsonl"), make_adding_model()
    assert_preserved(load_json_lines(path), [entry for _, entry in read_records(path, JournalEntry)])
    result = antmoot.solve(QUESTION, Fixed(), model=model, replay=path)
    assert (result.answer, result.confidence, result.usage.calls, model.requests) == ("1001", 0.75, 3, [])


def test_gate_controls_auto_and_mot():
    assert_preserved(load_json("gate/gate.json"), Gate.model_validate(load_json("gate/gate.json")))
    question = make_questions(21)[-1]["question"]
    assert antmoot.solve(question, antmoot.Auto(gate="gate"), model=make_pool()).details["calibrated"]
    mot = antmoot.solve(
        question, antmoot.MoT(gate="gate", experts=EXPERTS, early_stop=False), model=make_pool()
    )
    [experts] = (note.data["experts"] for note in mot.trace.notes if note.kind == "gate")
    # What the network gave when it was written.
    assert [expert["score"] for expert in experts] == pytest.approx([0.992, 0.814, 0.020], abs=1e-3)
    prompt_text = "".join(message.content for call in mot.trace.calls for message in call.messages)
    assert any(example["question"] in prompt_text for example in load_json_lines("gate/knowledge.jsonl"))


def test_template_store_gives_its_template():
    [template] = load_json("templates.json")["templates"]
    assert_preserved([template], TemplateStore(Path("templates.json")).load())
    model = make_adding_model()
    result = antmoot.solve("What is 2 plus 1000?", antmoot.BoT(store="templates.json"), model=model)
    assert (result.answer, result.details["template"]) == ("1002", template["description"])
    assert template["steps"] in model.requests[-1].messages[-1].content


def test_xot_network_guides_a_search():
    model = ScriptedModel(lambda _: "Answer: 24")
    result = antmoot.solve(Puzzle((4, 4, 6, 8)).question, antmoot.XoT(network="xot"), model=model)
    assert (result.stop, "trained network" in result.details["form"]) == ("accepted", True)
