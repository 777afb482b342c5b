import json

import antmoot
from tests.support.arithmetic_questions import make_adding_model, make_sum_questions, write_sum_questions
from tests.support.scripted import ScriptedModel, reply_in_sequence


def run_sums(directory, model=None, **keywords):
    return antmoot.run(
        make_sum_questions(3), "cot", model=model or make_adding_model(), out=directory, **keywords
    )


def read_rows(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_unedited_output_is_replaced(tmp_path):
    first = run_sums(tmp_path, total=antmoot.Budget(calls=1))
    second = run_sums(tmp_path)
    assert (second.path, second.status.warnings) == (first.path, set())
    assert [row["error"] for row in read_rows(second.path)] == [None] * 3


def test_edited_output_is_kept(tmp_path):
    edited_path = run_sums(tmp_path).path
    edited_path.write_text(edited_text := edited_path.read_text().replace("1001", "corrected"))
    for _ in range(2):
        result = run_sums(tmp_path)
        assert (edited_path.read_text(), result.path.name) == (edited_text, "antmoot_answers.jsonl")
        assert result.status.warnings == {
            f"{edited_path} was edited, and is kept: the answers are in {result.path}"
        }
    result.path.write_text("also edited")
    assert read_rows(run_sums(tmp_path).path)[1]["antmoot_answer"] == "1001"
    assert result.path.read_text() == "also edited"


def test_output_edited_during_run_is_kept(tmp_path):
    path = run_sums(tmp_path, total=antmoot.Budget(calls=1)).path
    run_sums(tmp_path, make_adding_model(lambda *_: path.write_text("edited") and None))
    assert path.read_text() == "edited"


def test_output_without_manifest_is_backed_up(tmp_path):
    path = run_sums(tmp_path).path
    (tmp_path / "outputs.json").unlink()
    path.write_text("possibly edited")
    assert len(read_rows(run_sums(tmp_path).path)) == 3
    assert (tmp_path / "answers_backup.jsonl").read_text() == "possibly edited"


def test_input_in_output_directory_is_kept(tmp_path):
    source, out = write_sum_questions(tmp_path / "sums.csv", 2), tmp_path / "out"
    path = antmoot.run(source, "cot", model=make_adding_model(), out=out).path
    source.replace(path)
    contents = path.read_bytes()
    assert antmoot.run(path, "cot", model=make_adding_model(), out=out).path.name == "antmoot_answers.csv"
    assert path.read_bytes() == contents


def test_output_has_unit_best_guess_and_runner_up(tmp_path):
    model = ScriptedModel(reply_in_sequence(*["Answer: 72 km/h"] * 2, "Answer: 70 km/h"))
    question = "A train covers 144 km in 2 hours. What is its speed?"
    [row] = read_rows(antmoot.run([question], antmoot.SC(samples=3), model=model, out=tmp_path).path)
    assert (row["answer"], row["unit"], row["best_guess"]) == ("72", "km/h", "72 km/h")
    assert row["runner_up"] == "70 km/h"


def test_withheld_row_has_best_guess(tmp_path):
    strategy = antmoot.Auto(min_confidence=1, attempts=1)
    [row] = read_rows(
        antmoot.run(make_sum_questions(1), strategy, model=make_adding_model(), out=tmp_path).path
    )
    assert (row["antmoot_answer"], row["best_guess"], row["runner_up"]) == (None, "1000", None)


def test_output_has_value_and_confidence_of_each_field(tmp_path):
    vendor = {"type": "object", "properties": {"name": {"type": "string"}}}
    properties = {"cost": {"type": "number"}, "vendor": {"$ref": "#/$defs/Vendor"}, "tags": {"type": "array"}}
    schema = {"type": "object", "properties": properties, "$defs": {"Vendor": vendor}}
    replies = (json.dumps({"cost": cost, "vendor": {"name": "Müller"}, "tags": ["é"]}) for cost in (5, 5, 6))
    model = ScriptedModel(reply_in_sequence(*replies))
    keywords = {"output": schema, "total": antmoot.Budget(calls=3), "out": tmp_path}
    result = antmoot.run(["Extract A.", "Extract B."], antmoot.SC(samples=3), model=model, **keywords)
    row, unfinished_row = read_rows(result.path)
    assert (row["answer.cost"], row["vendor.name"], row["tags"], row["cost"]) == (5, "Müller", '["é"]', None)
    assert row["answer.cost_confidence"] < row["vendor.name_confidence"] == row["tags_confidence"]
    assert list(unfinished_row) == list(row)
