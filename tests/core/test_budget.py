"""Budget arithmetic, and enforcement under any order of calls that finish, fail and are cancelled."""

import asyncio
import math
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from antmoot.core.budget import MIN_REPLY_TOKENS, Budget, BudgetTracker
from antmoot.core.errors import BudgetExceededError
from antmoot.core.ports import Request
from antmoot.core.question import Message
from antmoot.core.usage import Price, Usage
from tests.support.scripted import ScriptedModel

budgets = st.builds(
    Budget,
    calls=st.none() | st.integers(1, 12),
    tokens=st.none() | st.integers(1, 2000),
    cost=st.none() | st.floats(1e-6, 0.005),
)
models = st.builds(ScriptedModel, st.none(), price=st.builds(Price, st.integers(0, 3), st.integers(0, 9)))
requests = st.builds(
    lambda words, limit: Request((Message("user", "word" * words),), limit),
    st.integers(0, 99),
    st.integers(1, 400),
)


def is_within(budget, usage):
    spent = [(usage.calls, budget.calls), (usage.tokens, budget.tokens), (usage.cost or 0, budget.cost)]
    return all(limit is None or amount <= limit * (1 + 1e-9) for amount, limit in spent)


@settings(derandomize=True, deadline=None, database=None, max_examples=200)
@given(budgets, st.lists(st.tuples(models, requests), min_size=1, max_size=16), st.integers())
async def test_tracker_never_exceeds_limits_and_refuses_only_calls_that_cannot_fit(budget, calls, seed):
    tracker, rng, reservations, bills = BudgetTracker(budget), random.Random(seed), [], []

    async def yield_randomly():
        for _ in range(rng.randrange(6)):
            await asyncio.sleep(0)

    async def send_call(model, request):
        def get_usage(tokens):
            return (
                model.quote(request).model_copy(update={"completion_tokens": tokens}).with_cost(model.price)
            )

        await yield_randomly()
        min_tokens = min(request.max_tokens, MIN_REPLY_TOKENS)
        try:
            reservation = await tracker.reserve(model, request)
        except BudgetExceededError:
            assert not reservations
            assert not is_within(budget, tracker.spent + get_usage(min_tokens + 1))
            return
        reservations.append(reservation)
        assert min_tokens <= reservation.completion_tokens <= request.max_tokens
        assert is_within(budget, Usage.total([tracker.spent, *reservations]))
        try:
            await yield_randomly()
        finally:
            bill = rng.choice([None, reservation, get_usage(rng.randint(0, reservation.completion_tokens))])
            bills.append(bill or Usage())
            reservations.remove(reservation)
            tracker.settle(reservation, bill)

    tasks = [asyncio.create_task(send_call(*arguments)) for arguments in calls]
    for task in rng.sample(tasks, len(tasks) // 4):
        await yield_randomly()
        task.cancel()
    _, stuck = await asyncio.wait(tasks, timeout=10)
    assert not stuck
    for task in tasks:
        if not task.cancelled():
            task.result()  # Re-raises a failed assertion.
    assert tracker.spent == Usage.total(bills)


BUDGET = Budget(calls=10, tokens=1000, cost=2.0, seconds=5)
USAGE = Usage(calls=2, prompt_tokens=300, completion_tokens=100, cost=0.5)


def test_used_fraction_is_that_of_the_tightest_limit():
    assert (BUDGET.get_used_fraction(USAGE), BUDGET.get_coverage(USAGE)) == (0.4, 2.5)
    assert (Budget().get_used_fraction(USAGE), Budget().get_coverage(USAGE)) == (0, math.inf)


def test_remaining_budget_subtracts_usage_and_raises_when_exhausted():
    assert BUDGET.get_remaining(USAGE) == Budget(calls=8, tokens=600, cost=1.5, seconds=5)
    with pytest.raises(BudgetExceededError) as raised:
        Budget(tokens=400).get_remaining(USAGE)
    assert raised.value.limit == "max_tokens"


def test_exhausted_shared_budget_admits_no_call():
    assert BUDGET.subtract_runs([USAGE, USAGE]) == Budget(calls=6, tokens=200, cost=1.0)
    assert Budget(calls=2).subtract_runs([USAGE]) == Budget(tokens=1)


def test_affordable_calls_reserve_at_most_half_of_a_limit():
    per_call, reserved = Usage(calls=1, prompt_tokens=50), Usage(calls=1, prompt_tokens=900)
    assert BUDGET.count_affordable_calls(USAGE, per_call, reserved) == 2
    assert Budget().count_affordable_calls(USAGE, per_call, reserved) == math.inf
