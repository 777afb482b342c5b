"""Results by label, by field and by confidence, and intervals over repeated rows."""

import json
import re

import pytest

import antmoot
from antmoot.report.details import build_detail_tables
from tests.support.outcomes import make_comparison, make_outcomes
from tests.support.scripted import ScriptedModel, get_last_prompt


def evaluate_replies(directory, replies_and_golds, strategies="cot", **keywords):
    """Evaluate a model that gives each row the reply that is paired with its gold answer."""
    replies = [reply for reply, _ in replies_and_golds]
    model = ScriptedModel(lambda request: replies[int(re.search(r"item (\d+)", get_last_prompt(request))[1])])
    rows = [
        {"text": f"Read item {index}", "answer": gold} for index, (_, gold) in enumerate(replies_and_golds)
    ]
    return antmoot.evaluate(rows, strategies, model=model, out=directory, **keywords)


def make_scored_outcomes(grades_and_confidences):
    outcomes = make_outcomes([grade for grade, _ in grades_and_confidences])
    return [
        outcome.model_copy(update={"confidence": confidence})
        for outcome, (_, confidence) in zip(outcomes, grades_and_confidences, strict=True)
    ]


def test_evaluate_reports_labels_and_confusion(tmp_path):
    pairs = [("bug", "bug"), ("bug", "<b>|x"), ("<b>|x", "<b>|x"), ("unknown", "unknown")]
    evaluation = evaluate_replies(tmp_path, pairs, labels=["bug", "<b>|x", "unknown"], system="Triage.")
    metrics = json.loads((tmp_path / "comparison.json").read_text())["strategies"]["cot"]
    assert metrics["confusion"] == {
        "<b>|x": {"bug": 1, "<b>|x": 1},
        "bug": {"bug": 1},
        "unknown": {"unknown": 1},
    }
    assert metrics["labels"]["bug"] == {"questions": 1, "accuracy": 1, "precision": 0.5}
    assert r"| \<b\>\|x | 2 | 50.0% | 100.0% |" in (tmp_path / "comparison.md").read_text()
    assert '<th scope="row">&lt;b&gt;|x</th>' in evaluation.report.read_text()


def test_evaluate_reports_fields(tmp_path):
    gold = {"day": "Monday", "people": 2}
    pairs = [(json.dumps(gold), gold), (json.dumps(gold | {"people": 3}), gold)]
    comparison = evaluate_replies(tmp_path, pairs, output={"type": "object"}).comparison
    assert comparison.strategies["cot"].accuracy == 0.5
    assert build_detail_tables(comparison)[0].rows == [["/day", "100.0%"], ["/people", "50.0%"]]


def test_evaluate_accepts_any_alias(tmp_path):
    pairs = [(f"Answer: {answer}", ["New York", "NYC"]) for answer in ("NYC", "New York", "Boston")]
    assert [row.grade.correct for row in evaluate_replies(tmp_path, pairs)] == [True, True, False]


def test_repeated_rows_have_the_intervals_of_the_distinct_questions(tmp_path):
    rows = [{"question": f"What is {number} + 1?", "answer": 3 if number < 6 else 4} for number in range(10)]
    model = ScriptedModel(lambda request: "Answer: 3" if request.temperature else "Answer: 4")
    once, repeated = (
        antmoot.evaluate(
            rows * count, ["cot", antmoot.SC(samples=2)], model=model, out=tmp_path / str(count)
        ).comparison
        for count in (1, 10)
    )
    expected, actual = once.strategies["sc"], repeated.strategies["sc"]
    assert (actual.questions, actual.interval) == (100, pytest.approx(expected.interval))
    assert actual.difference.interval == pytest.approx(expected.difference.interval)
    assert actual.difference.p_value == pytest.approx(expected.difference.p_value)
    assert "100 rows hold 10 distinct questions" in repeated.warnings[0]


def test_threshold_separates_confident_rows():
    outcomes = make_scored_outcomes(
        [("1", 0.9)] * 40 + [("1", 0.6)] * 40 + [("0", 0.4)] * 18 + [("!", 0.99)] * 2
    )
    metrics = make_comparison({"auto": outcomes}).strategies["auto"]
    assert [(point.min_confidence, point.coverage) for point in metrics.coverage] == [
        (0.4, 0.98),
        (0.6, 0.8),
        (0.9, 0.4),
    ]
    threshold = metrics.threshold
    assert (threshold.min_confidence, threshold.is_reached) == (0.6, True)
    assert (threshold.held_out.answered, threshold.held_out.accuracy) == (40, 1)
    assert (
        make_comparison({"auto": outcomes}, precision=0.5).strategies["auto"].threshold.min_confidence == 0.4
    )


def test_threshold_is_reported_on_rows_that_did_not_choose_it():
    thresholds = [
        make_comparison({"auto": make_scored_outcomes([(grade, 0.9) for grade in grades * 20])})
        .strategies["auto"]
        .threshold
        for grades in ("10", "01")
    ]
    # The halves alternate, so one half is wholly right and the other wholly wrong.
    results = {
        (threshold.min_confidence, threshold.held_out and threshold.held_out.accuracy)
        for threshold in thresholds
    }
    assert results == {(0.9, 0), (None, None)}
    assert not any(threshold.is_reached for threshold in thresholds)


def test_evaluate_rejects_a_percentage_as_precision():
    with pytest.raises(antmoot.InputError, match="`precision`"):
        antmoot.evaluate([], "cot", precision=95)


def test_evaluate_grades_the_unit(tmp_path):
    pairs = [("Answer: 15 km", "15 km"), ("Answer: 15 cm", "15 km")]
    assert [row.grade.correct for row in evaluate_replies(tmp_path, pairs, kind="number")] == [True, False]
