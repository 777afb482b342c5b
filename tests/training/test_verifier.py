"""Training a head, with a scripted model whose hidden states reveal whether a solution is correct."""

import json
from dataclasses import replace

import numpy as np
import pytest

import antmoot
from antmoot import ACO, SC, InputError, MoT
from antmoot.core.ports import STEP_STATISTICS
from antmoot.training.verifier import train_verifier
from antmoot.training.verifier.metrics import ScoredSample, compute_metrics
from tests.support.arithmetic_questions import make_sum_questions, parse_number
from tests.support.scripted import ScriptedModel, get_last_prompt, solve_with
from tests.support.server import Server

HIDDEN_SIZE = 12


class HiddenStateModel(ScriptedModel):
    """Is correct 40% of the time. `signal` shifts one hidden unit of a correct solution."""

    signal = 3.0

    async def complete(self, request):
        rng = np.random.default_rng(request.seed)
        is_correct = request.temperature > 0 and rng.random() < 0.4
        answer = parse_number(get_last_prompt(request)) + (1000 if is_correct else 999)
        reply = await super().complete(request)
        states = rng.standard_normal((2, HIDDEN_SIZE)) + self.signal * is_correct * np.eye(HIDDEN_SIZE)[3]
        if request.projection is None:
            return replace(reply, text=f"Answer: {answer}")
        if request.projection.matrix is not None:
            states = states @ request.projection.matrix
        step_states = np.hstack([np.ones((2, len(STEP_STATISTICS))), states]).astype(np.float32)
        return replace(reply, text=f"Take route {request.seed}.\nAnswer: {answer}", step_states=step_states)


def make_model(name="scripted", signal=3.0):
    model = HiddenStateModel(lambda _: "text", name)
    model.signal = signal
    return model


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    directory = tmp_path_factory.mktemp("verifier")
    return directory, train_verifier(
        make_sum_questions(80), model=make_model(), out=directory, progress=False
    )


def test_head_beats_the_signals_on_held_out_questions(trained):
    _, report = trained
    assert (report.trained_on, report.held_out, report.usage.calls) == (64, 16, 640)
    assert min(report.head.auc_within_question, report.prefix_head.auc_within_question) > 0.9
    assert report.beats_signals and report.head.vote_gains[8].interval[0] > 0


def test_report_says_when_the_head_learns_nothing(tmp_path):
    report = train_verifier(make_sum_questions(80), model=make_model(signal=0), out=tmp_path, progress=False)
    assert not report.beats_signals


@pytest.mark.parametrize("strategy_class", [SC, MoT, ACO])
async def test_trained_head_selects_the_correct_minority(trained, strategy_class):
    strategy = strategy_class(verifier=trained[0])
    results = [await solve_with(make_model(), f"What is {n} plus 1000?", strategy) for n in range(200, 220)]
    assert sum(result.answer == str(1200 + index) for index, result in enumerate(results)) >= 16


def test_second_training_makes_no_call(trained):
    model = make_model()
    assert train_verifier(make_sum_questions(80), model=model, out=trained[0], progress=False) == trained[1]
    assert model.requests == []


def test_eval_excludes_the_training_questions(trained, tmp_path):
    strategy = SC(verifier=trained[0], samples=2)
    evaluation = antmoot.evaluate(make_sum_questions(80), strategy, model=make_model(), out=tmp_path)
    assert len(list(evaluation)) == 16


async def test_head_refuses_other_weights_by_name(trained):
    with pytest.raises(InputError, match="weights of scripted, and this run uses other"):
        await solve_with(make_model("other"), "What is 1 plus 1000?", SC(verifier=trained[0]))


@pytest.mark.parametrize(
    ("manifest_changes", "message"), [({"version": 2}, "another format"), ({}, "missing or corrupt")]
)
async def test_unreadable_head_is_refused(trained, tmp_path, manifest_changes, message):
    manifest = json.loads((trained[0] / "verifier.json").read_text()) | manifest_changes
    (tmp_path / "verifier.json").write_text(json.dumps(manifest))
    with pytest.raises(InputError, match=message):
        await solve_with(make_model(), "What is 1 plus 1000?", SC(verifier=tmp_path))


def test_served_model_is_refused_before_any_call(tmp_path):
    with Server() as server, pytest.raises(InputError, match="needs an embedded model"):
        train_verifier(make_sum_questions(80), model="mock", base_url=server.url, out=tmp_path)
    assert server.requests == []


def test_metrics_match_a_worked_example():
    easy = [ScoredSample("a", True, 0.9)] * 3 + [ScoredSample("b", False, 0.8)]
    hard = [ScoredSample("a", True, 0.7)] + [ScoredSample("b", False, 0.1)] * 3
    metrics = compute_metrics([easy, hard])
    assert (metrics.auc_within_question, metrics.auc_over_questions) == (1, 15 / 16)
    assert metrics.vote_gains[4].mean == 0.5
