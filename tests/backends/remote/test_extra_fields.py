"""A config entry's `extra_body` and `reasoning_effort`, and fields forwarded from a server's client."""

import pytest
from pydantic import ValidationError

from antmoot import SC
from antmoot.backends.default_effort import DefaultEffortModel
from antmoot.backends.factory import ModelSettings
from antmoot.backends.remote import forward_fields
from tests.support.remote import make_request, open_configured_model, open_remote_model, solve_at
from tests.support.server import Server


async def test_extra_body_is_merged_and_changes_identity():
    extra_body = {"top_k": 5, "temperature": 0.3, "chat_template_kwargs": {"token": "secret"}}
    identities = set()
    with Server() as server:
        for settings in (
            {},
            {"reasoning_effort": "none"},
            {"reasoning_effort": "none", "extra_body": extra_body},
        ):
            async with open_configured_model(server, "m", **settings) as model:
                await model.complete(make_request())
                identities.add(model.identity)
    body = server.requests[-1]
    assert (body["top_k"], body["temperature"]) == (5, 0.3)
    assert body["chat_template_kwargs"] == {"enable_thinking": False, "thinking": False, "token": "secret"}
    assert len(identities) == 3
    assert "secret" not in str(identities)


@pytest.mark.parametrize("field", ["max_tokens", "n", "messages"])
def test_extra_body_cannot_override_budgeted_field(field):
    with pytest.raises(ValidationError, match=f"{field} is set by antmoot"):
        ModelSettings(model="mock", extra_body={field: 9})


async def test_forwarded_fields_reach_only_calls_in_block():
    with Server("Answer: 42") as server:
        with forward_fields({"store": False, "n": 9}):
            await solve_at(server, SC(samples=2))
        await solve_at(server, SC(samples=2))
    assert [body.get("store") for body in server.requests] == [False, False, None, None]
    assert [body.get("n") for body in server.requests] == [2, None, 2, None]


async def test_default_effort_applies_unless_request_sets_one():
    async with open_remote_model(prefix="ollama") as (server, model):
        wrapper = DefaultEffortModel(model, "high")
        for effort in (None, "none"):
            await wrapper.complete(make_request(reasoning_effort=effort))
    assert [body["reasoning_effort"] for body in server.requests] == ["high", "none"]
    assert wrapper.identity != model.identity
