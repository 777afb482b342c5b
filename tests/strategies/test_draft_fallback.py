"""Strategies that prepare before they solve return a draft if the timeout expires."""

import pytest

from antmoot import Budget
from tests.support.scripted import ScriptedModel, solve_with

QUESTION = "What is 3 times 4?"


@pytest.mark.parametrize("name", ["bot", "xot"])
async def test_strategy_returns_draft_if_timeout_interrupts_preparation(name):
    model = ScriptedModel(
        lambda _: "Answer: 12", latency=lambda request: 0 if request.messages == draft_prompt else 60
    )
    draft_prompt = (await solve_with(lambda _: "Answer: 12", QUESTION, "cot")).trace.calls[0].messages
    result = await solve_with(model, QUESTION, name, budget=Budget(seconds=0.5))
    assert (result.answer, result.stop) == ("12", "timeout")
