import random
from collections import Counter

import pytest
from scipy.stats import beta

from antmoot import SC, Adaptive, ModelError
from tests.support.scripted import ScriptedModel, reply_in_sequence, solve_with

QUESTION = "How many legs have 3 cats?"


def make_answer_script(answers):
    return reply_in_sequence(*("Hmm." if answer == "?" else f"Answer: {answer}" for answer in answers))


def count_sequential_samples(strategy, answers):
    """Return the number of samples that the published rule takes sequentially."""
    for sample_count in range(1, len(answers) + 1):
        prefix = answers[:sample_count]
        first, second, *_ = [*sorted(Counter(prefix.replace("?", "")).values(), reverse=True), 0, 0]
        window = set(prefix[-strategy.window :])
        if {
            "beta": beta.sf(0.5, first + 1, second + 1) >= strategy.threshold,
            "lead": first - second >= strategy.lead,
            "window": sample_count % strategy.window == 0 and len(window) == 1 and window != {"?"},
        }[strategy.rule]:
            break
    return sample_count


@pytest.mark.parametrize("rule", ["beta", "window", "lead"])
async def test_adaptive_call_count_matches_sequential_sampling(rule):
    rng = random.Random(0)
    strategy = Adaptive(rule=rule, samples=14, window=3, lead=3)
    for _ in range(40):
        answers = "".join(rng.choices("123?", [6, 2, 1, 1], k=14))
        result = await solve_with(make_answer_script(answers), QUESTION, strategy)
        assert result.usage.calls == count_sequential_samples(strategy, answers), answers


@pytest.mark.parametrize(("rule", "expected_concurrency"), [("beta", 4), ("window", 4), ("lead", 2)])
async def test_adaptive_runs_required_samples_concurrently(rule, expected_concurrency):
    model = ScriptedModel(lambda _: "Answer: 12")
    result = await solve_with(model, QUESTION, Adaptive(rule=rule))
    assert (result.answer, result.stop) == ("12", "agreed")
    assert result.usage.calls == model.max_in_flight == expected_concurrency


async def test_adaptive_sends_same_requests_as_self_consistency():
    sc_model, adaptive_model = (ScriptedModel(lambda request: f"Answer: {request.seed}") for _ in range(2))
    await solve_with(sc_model, QUESTION, SC())
    result = await solve_with(adaptive_model, QUESTION, Adaptive(rule="lead"))
    assert adaptive_model.requests == sc_model.requests
    assert result.stop == "vote"


async def test_adaptive_window_rule_votes_only_on_last_window():
    result = await solve_with(make_answer_script("12131422"), QUESTION, Adaptive(rule="window", window=2))
    assert result.answer == "2"


async def test_adaptive_stops_at_first_verified_sample():
    result = await solve_with(
        make_answer_script("1111123"), QUESTION, Adaptive(), check=lambda answer: answer == "2"
    )
    assert (result.answer, result.stop, result.usage.calls) == ("2", "verified", 6)


async def test_adaptive_replaces_failed_sample():
    def script(_):
        if len(model.requests) == 4 and model.in_flight == 4:
            raise ModelError("refused")
        return "Answer: 12"

    model = ScriptedModel(script)
    result = await solve_with(model, QUESTION, Adaptive())
    assert (result.stop, len(model.requests)) == ("agreed", 5)
