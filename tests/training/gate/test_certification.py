"""Gates with a certified `max_disagreement` or `max_error`."""

import random
import re

import numpy as np
import pytest

import antmoot
from antmoot import AntmootError, Auto, InputError
from antmoot.training.gate import train_gate
from antmoot.training.gate.certification import certify_error, count_required_rows
from tests.support.fake_experts import make_questions
from tests.support.scripted import ScriptedModel, get_last_prompt


def make_model(guess_count=4):
    """Return a model that guesses on every fifth question, and is otherwise correct."""

    def script(request):
        number = int(re.findall(r"are (\d+) and", get_last_prompt(request))[-1])
        error = random.Random(f"{number} {request.seed}").randrange(guess_count) * (number % 5 == 0)
        return f"{request.seed}. Add them.\nAnswer: {number + 1000 + error}"

    return ScriptedModel(script)


def run_training(directory, rows, model, **options):
    return train_gate(rows, out=directory / "gate", model=model, progress=False, **options)


def test_required_rows_match_exact_binomial_test():
    assert [count_required_rows(bound) for bound in (0.05, 0.02, 0.01)] == [59, 149, 299]


def test_certified_error_bound_holds_on_most_samples():
    rng, violations, thresholds = np.random.default_rng(0), 0, []
    for _ in range(200):
        confidences = rng.uniform(0.7, 1, 1000)
        if (threshold := certify_error(confidences, rng.random(1000) < confidences, 0.1)) is not None:
            violations += (1 - threshold) / 2 > 0.1
            thresholds.append(threshold)
    assert violations <= 10 and len(thresholds) > 170 and np.median(thresholds) < 0.88


def test_max_disagreement_needs_no_gold_and_matches_live_run(tmp_path):
    questions = [{"question": row["question"]} for row in make_questions(100)]
    trained = run_training(tmp_path, questions, make_model(), max_disagreement=0.1)
    metrics = trained.assessment.strategies["auto"]
    certified, full_vote = metrics.rows
    assert 0.9 < certified.accuracy < full_vote.accuracy == 1 and certified.cost < full_vote.cost / 2
    assert "all 8 attempts on at most 10% of questions" in metrics.notes[0]

    answers = antmoot.run(questions, Auto(gate=trained.directory), model=make_model(), out=tmp_path / "live")
    results = [row.result for row in answers]
    assert np.mean([len(result.trace.calls) for result in results]) == pytest.approx(
        float(re.search(r"\d+\.\d+", metrics.notes[1])[0]), abs=0.02
    )
    assert not any(result.is_calibrated for result in results)


def test_max_error_withholds_uncertain_answers(tmp_path):
    options = {"strategies": "auto", "options": {"methods": "sample", "samples": 2}, "max_error": 0.2}
    trained = run_training(tmp_path, make_questions(120), make_model(100), **options)
    assert "at most 20% of the answers" in trained.assessment.strategies["auto"].notes[0]
    questions = make_questions(160)[120:]
    answers = antmoot.run(
        questions, Auto(gate=trained.directory), model=make_model(100), out=tmp_path / "live"
    )
    grades = [row.result.answer == questions[row.index]["answer"] for row in answers if row.result.answer]
    assert 30 <= len(grades) < 40 and np.mean(grades) > 0.8


def test_uncertifiable_max_error_is_an_error(tmp_path):
    rows = [row | {"answer": "1"} if index % 2 else row for index, row in enumerate(make_questions(120))]
    with pytest.raises(AntmootError, match=r"max_error=0\.1 cannot be certified on 30 held-out"):
        run_training(
            tmp_path, rows, make_model(), strategies="auto", options={"methods": "sample"}, max_error=0.1
        )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_disagreement": 0.02}, "needs at least 149 questions"),
        ({"max_error": 0.05}, "59 held-out questions, so 236 in all"),
        ({"max_error": 0}, "must be a fraction"),
        ({"max_disagreement": float("nan")}, "must be a fraction"),
        ({"max_disagreement": 0.1, "max_error": 0.1}, "excludes max_error"),
        ({"max_error": 0.1, "strategies": "mot"}, "only to auto"),
    ],
)
def test_invalid_bound_is_rejected_before_any_call(tmp_path, options, message):
    model = make_model()
    with pytest.raises(InputError, match=message):
        run_training(tmp_path, make_questions(100), model, **options)
    assert not model.requests
