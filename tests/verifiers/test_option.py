"""The `verifier` option in every strategy that has it."""

import itertools
import json
import sys
import zlib
from dataclasses import replace

import numpy as np
import pytest

from antmoot import ACO, SC, Budget, Engine, InputError, MoT
from antmoot.core.verifier import REWARD_IDENTITY_PREFIX
from antmoot.strategies import build_strategy
from tests.support.scripted import HashingEmbedder, ScriptedModel, get_purposes, solve_with

QUESTION = "A box holds 6 eggs. How many are in 7 boxes?"
CORRECT, INCORRECT = "Seven boxes hold 6 * 7 = 42 eggs.\nAnswer: 42", "Add them: 6 + 7 = 13 eggs.\nAnswer: 13"
STRATEGIES = {
    "sc": {"samples": 12},
    "adaptive": {"samples": 12, "threshold": 0.9999},
    "auto": {"effort": "high"},
    "tot": {"samples": 9},
    "fot": {"trees": 12},
    "got": {"drafts": 12},
    "mot": {},
    "aco": {},
}


def reply_mostly_incorrectly(request):
    """Greedy replies and 60% of the samples are incorrect, and the model approves of everything."""
    if request.labels:
        return request.labels[0]
    is_correct = request.temperature and zlib.crc32(str(request.seed).encode()) % 10 < 4
    text = (
        CORRECT
        if "6 * 7" in request.prefill or (is_correct and "6 + 7" not in request.prefill)
        else INCORRECT
    )
    return text.removeprefix(request.prefill)


def score_multiplication(question, text):
    assert question == QUESTION
    return 0.98 if "6 * 7" in text else 0.02


async def count_correct(strategy, seed_count=10):
    model = ScriptedModel(reply_mostly_incorrectly, prefills=True)
    results = [await solve_with(model, QUESTION, strategy, seed=seed) for seed in range(seed_count)]
    return sum(result.answer == "42" for result in results)


@pytest.mark.parametrize("name", STRATEGIES)
async def test_function_verifier_overrules_an_incorrect_majority(name):
    assert (
        await count_correct(build_strategy(name, STRATEGIES[name] | {"verifier": score_multiplication})) >= 8
    )


async def test_plain_vote_follows_the_incorrect_majority():
    assert await count_correct(SC(samples=12)) <= 4


@pytest.mark.parametrize(("high", "low"), [(9, 1), (-1.5, -6), (4, -4), (True, False)])
async def test_scores_outside_the_unit_interval_keep_their_order(high, low):
    strategy = SC(samples=12, verifier=lambda _, text: high if "6 * 7" in text else low)
    assert await count_correct(strategy) >= 9


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda *_: "good", "finite number, but returned 'good'"),
        (lambda *_: float("nan"), "finite number"),
        (lambda *_: np.array([0.2, 0.8]), "finite number"),
        (lambda *_: 1 / 0, "verifier raised ZeroDivisionError"),
    ],
)
async def test_broken_function_stops_the_run(function, message):
    with pytest.raises(InputError, match=message):
        await solve_with(lambda _: CORRECT, QUESTION, SC(verifier=function))


async def test_function_is_stored_and_loaded_by_reference(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.path", [*sys.path])
    (tmp_path / "egg_scores.py").write_text(
        "async def score(question, text):\n    return float('42' in text)\n"
    )
    assert await count_correct(SC(samples=12, verifier="egg_scores:score")) >= 9
    with pytest.raises(InputError, match="cannot import 'egg_scores:missing'"):
        await solve_with(lambda _: CORRECT, QUESTION, SC(verifier="egg_scores:missing"))
    result = await solve_with(lambda _: CORRECT, QUESTION, SC(verifier=score_multiplication))
    assert result.options["verifier"].endswith(":score_multiplication")


class RewardModel(ScriptedModel):
    identity = f"{REWARD_IDENTITY_PREFIX}scripted"

    async def complete(self, request):
        scores = [0.9, 0.9 if "42" in request.messages[-1].content else 0.01]
        return replace(await super().complete(request), text=json.dumps(scores))


async def test_reward_calls_are_traced_and_budgeted():
    pool = [RewardModel(lambda _: "", "reward"), ScriptedModel(reply_mostly_incorrectly)]
    result = await solve_with(pool, QUESTION, SC(samples=12, verifier="reward"))
    assert (result.answer, get_purposes(result).count("reward"), result.usage.calls) == ("42", 12, 24)
    result = await solve_with(pool, QUESTION, SC(samples=12, verifier="reward"), budget=Budget(calls=15))
    assert (result.usage.calls, result.stop) == (15, "max_calls")


async def test_another_model_judges():
    judge = ScriptedModel(lambda request: "Yes" if "42" in request.messages[-1].content else "No", "large")
    async with Engine([judge, ScriptedModel(reply_mostly_incorrectly)], embedder=HashingEmbedder()) as engine:
        result = await engine.solve(QUESTION, SC(samples=12, verifier="large"))
    assert (result.answer, len(judge.requests)) == ("42", 12)


async def test_signals_downweight_a_false_equation():
    replies = iter(["So 6 * 7 = 41.\nAnswer: 41", "So 6 * 7 = 42.\nAnswer: 42"])
    model = ScriptedModel(lambda _: next(replies))
    assert (await solve_with(model, QUESTION, SC(samples=2, verifier="signals"))).answer == "42"
    assert all(request.return_logprobs for request in model.requests)


@pytest.mark.parametrize("strategy", [MoT(), ACO()])
async def test_default_search_makes_no_rating_calls_and_stops_on_agreement(strategy):
    model = ScriptedModel(lambda request: CORRECT.removeprefix(request.prefill), prefills=True)
    result = await solve_with(model, QUESTION, strategy)
    assert (result.answer, result.confidence) == ("42", pytest.approx(1))
    assert not {"rate", "validate", "debate"} & set(get_purposes(result))
    assert result.stop in ("agreed", "converged")


async def test_aco_deposits_more_on_an_answer_that_recurs_independently():
    replies = iter([CORRECT, "There are 7 boxes of 6.\nAnswer: 42", INCORRECT])
    strategy = ACO(colony=3, iterations=1, verifier=lambda *_: 0.5)
    result = await solve_with(ScriptedModel(lambda _: next(replies), prefills=True), QUESTION, strategy)
    [iteration] = (note.data for note in result.trace.notes if note.kind == "iteration")
    assert [walk["quality"] for walk in iteration["walks"]] == [0.5, 1.0, 0.5]
    assert (result.answer, result.confidence) == ("42", pytest.approx(0.75))
    assert [vote["share"] for vote in result.votes] == pytest.approx([0.75, 0.25])


@pytest.mark.parametrize("strategy_class", [MoT, ACO])
async def test_search_does_not_stop_early_on_scores_of_an_unknown_scale(strategy_class):
    model = ScriptedModel(lambda request: INCORRECT.removeprefix(request.prefill), prefills=True)
    probable, unscaled = [
        await solve_with(model, QUESTION, strategy_class(verifier=lambda *_, score=score: score))
        for score in (0.99, 2)
    ]
    assert unscaled.usage.calls > probable.usage.calls


async def test_aco_does_not_converge_on_a_rejected_answer():
    result = await solve_with(lambda _: INCORRECT, QUESTION, ACO(iterations=6), check=lambda _: False)
    assert result.details["iterations"] == 6


async def test_aco_merges_records_by_field():
    records = itertools.cycle(['{"a":0,"b":1,"c":1}', '{"a":1,"b":0,"c":1}', '{"a":1,"b":1,"c":0}'])
    schema = {"type": "object", "properties": dict.fromkeys("abc", {"type": "integer"})}  # noqa: RUF024
    result = await solve_with(lambda _: next(records), "Extract it.", ACO(colony=3), output=schema)
    assert result.value == {"a": 1, "b": 1, "c": 1}


async def test_step_that_begins_like_the_previous_one_is_kept_whole():
    def script(request):
        return "x = 12 / 2\nAnswer: 6" if request.prefill else "x = 1\nAnswer: 1"

    strategy = build_strategy("tot", {"search": "bfs", "depth": 2, "verifier": lambda _, text: "6" in text})
    result = await solve_with(ScriptedModel(script, prefills=True), QUESTION, strategy)
    assert result.reasoning == "x = 1\nx = 12 / 2\nAnswer: 6"
