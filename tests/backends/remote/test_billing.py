"""Costs of lost replies and cache writes, and prices that change during a run."""

import itertools
import time
from datetime import UTC, datetime

import pytest

from antmoot import Budget
from antmoot.backends.remote.endpoint import get_list_price
from antmoot.core.errors import BudgetExceededError
from antmoot.core.usage import Price, Usage
from tests.support.remote import make_request, make_run, open_remote_model
from tests.support.server import DONE, DROP, Completion, Events, delta, event

PRICE = Price(100, 1000)
USAGE = {"prompt_tokens": 9, "completion_tokens": 90}


@pytest.mark.parametrize(
    "lost_reply",
    [
        Events([delta("x")], dropped=True),
        Events([delta("x")]),
        Events([delta("1" * 90, "stop")], dropped=True),
        DROP,
    ],
    ids=["reset", "closed", "before usage", "no response"],
)
async def test_cost_limit_holds_when_lost_replies_are_billed(lost_reply):
    complete_reply = Events([delta("1" * 90, "stop"), event({"usage": USAGE}), DONE])
    replies = itertools.cycle([complete_reply, complete_reply, lost_reply])
    async with open_remote_model(lambda _: next(replies), price=PRICE) as (server, model):
        run, billed = make_run(model, budget=Budget(cost=1)), 0
        with pytest.raises(BudgetExceededError):
            for _ in range(100):
                await run.ask(make_request(max_tokens=100))
    for body in server.requests:
        billed += Usage(prompt_tokens=9, completion_tokens=min(90, body["max_tokens"])).with_cost(PRICE).cost
    assert 0.7 < billed <= 1


async def test_cache_writes_are_priced_and_reserved():
    usage = {
        "prompt_tokens": 900,
        "completion_tokens": 10,
        "prompt_tokens_details": {"cache_write_tokens": 800},
    }
    async with open_remote_model(Completion("7", usage=usage), prefix="openai", model="gpt-6.3-astra") as (
        _,
        model,
    ):
        reply = await model.complete(make_request())
        assert reply.usage.cost == pytest.approx((100 * 8 + 800 * 10 + 10 * 40) / 1e6)
        with pytest.raises(BudgetExceededError):
            await make_run(model, budget=Budget(cost=0.009)).ask(make_request())


def test_list_price_follows_time_of_day(monkeypatch):
    def get_output_price(hour):
        monkeypatch.setattr(time, "time", datetime(2027, 1, 11, hour, tzinfo=UTC).timestamp)
        return get_list_price("deepseek", "deepseek-v4-pro").output

    assert get_output_price(2) == 2 * get_output_price(12)
